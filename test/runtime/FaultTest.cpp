// Faults that must leave the runtime usable, and long use that must not leak.
#include "test/runtime/FakeCuda.h"
#include "test/runtime/FakeHip.h"
#include "test/runtime/NormCall.h"

#include <fstream>
#include <thread>

namespace tilefuse::runtime::test {
namespace {

namespace fs = std::filesystem;

class Fault : public WithEmptyCache {
protected:
  static void expectRight(const ModulePtr &module, int64_t rows = 3,
                          int64_t step = 1) {
    NormCall norm(rows, step);
    ASSERT_TRUE(succeeds(launch(module, norm.call)));
    EXPECT_TRUE(norm.isRight());
  }

  static tilefuse_status launchOn(DLDevice device, const ModulePtr &module) {
    NormCall norm(3);
    norm.call.tensors[0].device = norm.call.results[0].device = device;
    return launch(module, norm.call);
  }

  /// Allocations that were not freed, open files, and bytes of mapped code.
  static std::vector<ptrdiff_t> countResources() {
    const ptrdiff_t files =
        std::distance(fs::directory_iterator("/proc/self/fd"), {});
    const ptrdiff_t code = [] {
      std::ifstream maps("/proc/self/maps");
      ptrdiff_t bytes = 0;
      for (std::string line; std::getline(maps, line);)
        if (uintptr_t begin = 0, end = 0;
            line.find(" r-xp ") != line.npos &&
            sscanf(line.c_str(), "%tx-%tx", &begin, &end) == 2)
          bytes += end - begin;
      return bytes;
    }();
    return {countLiveAllocations(), files, code};
  }
};

TEST_F(Fault, LoadsAndLaunchesLeakNothing) {
  const std::string bundle = readText("test/runtime/Inputs/format1.bundle");
  FakeCuda &fake = FakeCuda::get() = {.recording = false};
  auto cycle = [&](int loads, int launches) {
    for (int i = 0; i < loads; ++i) {
      tilefuse_module *loaded = nullptr;
      ASSERT_TRUE(succeeds(
          tilefuse_load_bundle(bundle.data(), bundle.size(), &loaded)));
      expectRight(ModulePtr(loaded));
      const ModulePtr module = compile(source);
      for (DLDevice device : {gpu, DLDevice{kDLROCM, 0}})
        ASSERT_TRUE(succeeds(launchOn(device, module)));
    }
    const ModulePtr module = compile(source);
    NormCall norm(1);
    for (int i = 0; i < launches; ++i)
      ASSERT_EQ(launch(module, norm.call), TILEFUSE_OK);
  };
  FakeHip::get() = {.recording = false};
  cycle(1, 1);
  const std::vector<ptrdiff_t> before = countResources();
  cycle(1000, 100000);
  std::vector<ptrdiff_t> after = countResources();
  // `before` is itself an allocation.
  --after[0];
  EXPECT_EQ(after, before);
  EXPECT_EQ(fake.loads, fake.unloads);
  EXPECT_EQ(FakeHip::get().loads, FakeHip::get().unloads);
}

TEST_F(Fault, RunningOutOfMemoryIsAnError) {
  EXPECT_TRUE(passesInChildren(1, [&] {
    auto isOutOfMemory = [](tilefuse_status status) {
      limitAllocations(SIZE_MAX);
      return failsWith(status, TILEFUSE_DEVICE_ERROR, "out of memory");
    };
    tilefuse_module *none = nullptr;
    limitAllocations(1000);
    EXPECT_TRUE(isOutOfMemory(tilefuse_load_bundle_file(
        SOURCE_DIR "/test/runtime/Inputs/format1.bundle", &none)));
    limitAllocations(400);
    EXPECT_TRUE(isOutOfMemory(
        tilefuse_compile(source.data(), source.size(), nullptr, &none)));
    EXPECT_EQ(none, nullptr);

    // Once LLVM has set itself up, in the middle of a compile.
    const ModulePtr module = compile(source);
    expectRight(module, 3, 2);
    NormCall norm(3);
    limitAllocations(1000);
    EXPECT_TRUE(isOutOfMemory(launch(module, norm.call)));
    expectRight(module);
  }));
}

TEST_F(Fault, BrokenPtxasIsAnErrorUntilItIsMended) {
  EXPECT_TRUE(passesInChildren(1, [&] {
    const fs::path ptxas = folder / "ptxas";
    setenv("TILEFUSE_PTXAS", ptxas.c_str(), 1);
    const ModulePtr module = compile(source);
    auto launchWith = [&](const std::string &commands) {
      std::ofstream(ptxas) << "#!/bin/sh\n[ $1 = --version ] && echo ', "
                              "V13.0.88' && exit\nfor out; do :; done\n"
                           << commands;
      fs::permissions(ptxas, fs::perms::owner_all);
      return launchOn(gpu, module);
    };
    for (auto [commands, message] :
         {std::pair("echo no luck; exit 1", "no luck"),
          {"kill -KILL $$", "Killed"},
          {"echo text > $out", "wrote no cubin"}}) {
      EXPECT_TRUE(
          failsWith(launchWith(commands), TILEFUSE_COMPILE_ERROR, message));
      expectRight(module);
    }
    EXPECT_TRUE(succeeds(launchWith("printf '\\177ELF' > $out")));
  }));
}

TEST_F(Fault, ProcessesFullOfThreadsCompileAndLaunchAtOnce) {
  EXPECT_TRUE(passesInChildren(8, [&] {
    const ModulePtr shared = compile(source);
    std::vector<std::jthread> threads;
    for (int i = 0; i < 16; ++i)
      threads.emplace_back([&, i] {
        expectRight(compile(source + std::string(i % 3, '\n')));
        expectRight(shared, 600, 1 + i % 2);
      });
  }));
}

} // namespace
} // namespace tilefuse::runtime::test
