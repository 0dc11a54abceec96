// The C API with the compiler behind it.
#include "test/runtime/FakeCuda.h"
#include "test/runtime/NormCall.h"

#include <algorithm>
#include <thread>

namespace tilefuse::runtime::test {
namespace {

class Jit : public WithEmptyCache {};

TEST_F(Jit, RunsANormOnTheCpu) {
  const ModulePtr module = compile(source);
  for (int64_t rows : {1, 5, 3000}) {
    NormCall norm(rows);
    ASSERT_TRUE(succeeds(launch(module, norm.call)));
    EXPECT_TRUE(norm.isRight());
  }
}

TEST_F(Jit, CompilesForEachLayoutButNotForEachSize) {
  const ModulePtr module = compile(source);
  const uint64_t before = countCompiles();
  for (int64_t step : {1, 2}) {
    for (int64_t rows : {2, 3, 500}) {
      NormCall norm(rows, step);
      ASSERT_TRUE(succeeds(launch(module, norm.call)));
      EXPECT_TRUE(norm.isRight());
    }
    EXPECT_EQ(countCompiles(), before + step);
  }
}

TEST_F(Jit, RefusedCallWritesNothing) {
  NormCall norm(4);
  const std::vector<float> before = norm.y;
  norm.call.results[0].shape[0] = 3;
  EXPECT_TRUE(failsWith(launch(compile(source), norm.call),
                        TILEFUSE_INVALID_ARGUMENT,
                        "expected shape [4, 64], got [3, 64]"));
  EXPECT_EQ(norm.y, before);
}

TEST_F(Jit, DiagnosticHasFileLineAndCause) {
  const std::string wrong =
      "func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
      "  return %y : tensor<4xf32>\n}";
  const tilefuse_compile_options options{sizeof options, "wrong.mlir"};
  tilefuse_module *module = nullptr;
  EXPECT_TRUE(
      failsWith(tilefuse_compile(wrong.data(), wrong.size(), &options, &module),
                TILEFUSE_COMPILE_ERROR,
                "wrong.mlir:2:10: error: use of undeclared SSA value"));
  EXPECT_EQ(module, nullptr);
}

TEST_F(Jit, PreparedLaunchDoesNotAllocate) {
  const ModulePtr module = compile(source);
  const tilefuse_function *function = tilefuse_function_at(module.get(), 0);
  NormCall norm(3000);
  const tilefuse_call *call = norm.call.describe();
  ASSERT_TRUE(succeeds(tilefuse_prepare(function, call)));
  const size_t before = countAllocations();
  const tilefuse_status status = tilefuse_launch(function, call);
  EXPECT_EQ(countAllocations(), before);
  EXPECT_TRUE(succeeds(status));
}

TEST_F(Jit, ThreadsCompileOnceAndLaunchTogether) {
  const ModulePtr module = compile(source);
  const uint64_t before = countCompiles();
  std::vector<std::jthread> threads(8);
  for (std::jthread &thread : threads)
    thread = std::jthread([&] {
      NormCall norm(600);
      for (int i = 0; i < 20; ++i)
        ASSERT_TRUE(succeeds(launch(module, norm.call)));
      EXPECT_TRUE(norm.isRight());
    });
  threads.clear();
  EXPECT_EQ(countCompiles(), before + 1);
}

TEST_F(Jit, LaunchesInTheChildOfAFork) {
  const ModulePtr module = compile(source);
  auto run = [&] {
    NormCall norm(3000);
    ASSERT_TRUE(succeeds(launch(module, norm.call)));
    EXPECT_TRUE(norm.isRight());
  };
  run();
  EXPECT_TRUE(passesInChildren(1, run));
}

class JitAttention : public Jit {
protected:
  /// Four query heads share two key heads.
  static Call makeCall(int64_t queries, int64_t keys) {
    auto heads = [](uintptr_t slot, int64_t count, int64_t length) {
      return Tensor{at(slot << 32), bf16, {1, count, length, 128}, gpu};
    };
    return {
        .tensors = {heads(1, 4, queries), heads(2, 2, keys), heads(3, 2, keys)},
        .results = {heads(4, 4, queries)},
        .workspace = at(uintptr_t{5} << 32),
        .workspaceSize = 1 << 30};
  }

  const ModulePtr module =
      compile(readText("docs/examples/causal_attention.mlir"));
};

TEST_F(JitAttention, GivesTheDriverLegalTensorMaps) {
  FakeCuda &fake = FakeCuda::get() = {};
  Call call = makeCall(300, 700);
  ASSERT_TRUE(succeeds(launch(module, call)));
  EXPECT_EQ(fake.launches.size(), 1U);
  for (Tensor &tensor : call.tensors)
    EXPECT_TRUE(std::ranges::any_of(fake.maps, [&](const auto &map) {
      return at(map.address) == tensor.data;
    }));
  for (auto [queries, keys] : {std::pair(1, 1), {5, 0}}) {
    call = makeCall(queries, keys);
    EXPECT_TRUE(succeeds(launch(module, call)));
  }
  EXPECT_EQ(fake.launches.size(), 3U);
}

TEST_F(JitAttention, ForcedTargetHasCacheEntriesOfItsOwn) {
  auto expectRunsAs = [&](const char *forced, const std::string &target,
                          uint64_t compiles) {
    EXPECT_TRUE(passesInChildren(1, [&] {
      FakeCuda::get() = {};
      setenv("TILEFUSE_PTXAS", "none", 1);
      setenv("TILEFUSE_TARGET", forced, 1);
      Call call = makeCall(300, 700);
      for (auto *side : {&call.tensors, &call.results})
        for (Tensor &tensor : *side)
          tensor.device.device_id = FakeCuda::UnusedH100;
      const uint64_t before = countCompiles();
      ASSERT_TRUE(succeeds(launch(module, call)));
      EXPECT_EQ(countCompiles() - before, compiles);
      EXPECT_NE(FakeCuda::get().launches.back().image.find(".target " + target),
                std::string::npos);
    }));
  };
  expectRunsAs("", "sm_90a", 1);
  expectRunsAs("sm_80", "sm_80", 1);
  expectRunsAs("", "sm_90a", 0);
}

TEST_F(JitAttention, ChecksSizesAgainstEachOther) {
  Call call = makeCall(8, 8);
  call.tensors[2].shape[2] = 9;
  EXPECT_TRUE(failsWith(launch(module, call), TILEFUSE_INVALID_ARGUMENT,
                        "axis 2 of 'v' is 9, but must be 8"));
  call = makeCall(8, 8);
  call.tensors[1].shape[1] = call.tensors[2].shape[1] = 3;
  EXPECT_TRUE(failsWith(launch(module, call), TILEFUSE_INVALID_ARGUMENT,
                        "axis 1 of 'q' is 4, but must be a multiple of 3"));
}

} // namespace
} // namespace tilefuse::runtime::test
