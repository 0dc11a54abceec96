#include "test/runtime/NormCall.h"

#include <csignal>
#include <fstream>
#include <sys/resource.h>
#include <sys/stat.h>

namespace tilefuse::runtime::test {
namespace {

namespace fs = std::filesystem;

class Cache : public WithEmptyCache {
protected:
  void runNorm() {
    NormCall norm(3);
    ASSERT_TRUE(succeeds(launch(compile(source), norm.call)));
    EXPECT_TRUE(norm.isRight());
  }

  void expectCompiles(uint64_t count) {
    const uint64_t compiles = countCompiles();
    const uint64_t hits = tilefuse_read_counter(TILEFUSE_CACHE_HITS);
    runNorm();
    EXPECT_EQ(countCompiles() - compiles, count);
    EXPECT_EQ(tilefuse_read_counter(TILEFUSE_CACHE_HITS) - hits, 1 - count);
  }

  /// A fork has only the disk, as long as this process has not run the norm.
  bool newProcessCompiles(uint64_t count) {
    return passesInChildren(1, [&] { expectCompiles(count); });
  }

  std::vector<fs::path> listEntries() {
    return {fs::directory_iterator(cache), {}};
  }
};

TEST_F(Cache, MemoryServesASecondModule) {
  expectCompiles(1);
  fs::remove_all(cache);
  expectCompiles(0);
}

TEST_F(Cache, DiskServesASecondProcess) {
  EXPECT_TRUE(newProcessCompiles(1));
  EXPECT_TRUE(newProcessCompiles(0));
  EXPECT_EQ(fs::status(cache).permissions(), fs::perms::owner_all);
}

TEST_F(Cache, KeyHasTheSourceAndTheInstructionSet) {
  expectCompiles(1);
  source += "\n";
  expectCompiles(1);
  EXPECT_TRUE(passesInChildren(1, [&] {
    const bool isBaseline = !__builtin_cpu_supports("avx512f");
    setenv("TILEFUSE_HOST_CPU", "x86-64-v3", 1);
    expectCompiles(isBaseline ? 0 : 1);
  }));
}

TEST_F(Cache, DamageCostsOneCompile) {
  using Damage = void (*)(const fs::path &);
  ASSERT_TRUE(newProcessCompiles(1));
  for (Damage damage : std::initializer_list<Damage>{
           [](const fs::path &path) { fs::resize_file(path, 0); },
           [](const fs::path &path) {
             fs::resize_file(path, fs::file_size(path) / 2);
           },
           [](const fs::path &path) { std::fstream(path).seekp(90) << "????"; },
           [](const fs::path &path) {
             fs::permissions(path, fs::perms::all);
           }}) {
    for (const fs::path &entry : listEntries())
      damage(entry);
    EXPECT_TRUE(newProcessCompiles(1));
    EXPECT_TRUE(newProcessCompiles(0));
  }
}

TEST_F(Cache, SwappedEntriesAreMisses) {
  ASSERT_TRUE(newProcessCompiles(1));
  const std::vector<fs::path> entries = listEntries();
  ASSERT_EQ(entries.size(), 2U);
  fs::rename(entries[0], folder / "spare");
  fs::rename(entries[1], entries[0]);
  fs::rename(folder / "spare", entries[1]);
  EXPECT_TRUE(newProcessCompiles(1));
}

TEST_F(Cache, FolderThatCannotBeWrittenOnlyCostsCompiles) {
  // Permissions would not stop root, but a file in the way does.
  std::ofstream(cache) << "in the way";
  EXPECT_TRUE(newProcessCompiles(1));
  EXPECT_TRUE(newProcessCompiles(1));
  EXPECT_EQ(readText(cache), "in the way");
}

TEST_F(Cache, FullDiskOnlyCostsCompiles) {
  EXPECT_TRUE(passesInChildren(1, [&] {
    // Writes then stop partway, as on a full disk.
    const rlimit tiny{100, RLIM_INFINITY};
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tiny);
    expectCompiles(1);
  }));
  EXPECT_TRUE(listEntries().empty());
}

TEST_F(Cache, OnlyTheUsersOwnPlainFilesAreRead) {
  std::vector<std::function<void(const fs::path &)>> swaps = {
      [&](const fs::path &path) {
        fs::rename(path, folder / path.filename());
        fs::create_symlink(folder / path.filename(), path);
      },
      [](const fs::path &path) {
        fs::remove(path);
        mkfifo(path.c_str(), 0600);
      }};
  if (geteuid() == 0)
    swaps.emplace_back(
        [](const fs::path &path) { ASSERT_EQ(chown(path.c_str(), 1, 1), 0); });
  ASSERT_TRUE(newProcessCompiles(1));
  for (const auto &swap : swaps) {
    for (const fs::path &entry : listEntries()) {
      EXPECT_EQ(fs::status(entry).permissions(),
                fs::perms::owner_read | fs::perms::owner_write);
      swap(entry);
    }
    EXPECT_TRUE(newProcessCompiles(1));
  }
}

TEST_F(Cache, KeepsWhatWasUsedLastWithinItsLimit) {
  auto countBytes = [&] {
    uintmax_t bytes = 0;
    for (const fs::path &entry : listEntries())
      bytes += fs::file_size(entry);
    return bytes;
  };
  auto compilesVersion = [&](int version, uint64_t count) {
    // A file's time has a coarse clock.
    if (fs::exists(cache))
      for (const fs::path &entry : listEntries())
        fs::last_write_time(entry, fs::last_write_time(entry) -
                                       std::chrono::seconds(1));
    return passesInChildren(1, [&] {
      source += std::string(version, '\n');
      expectCompiles(count);
    });
  };
  ASSERT_TRUE(compilesVersion(0, 1));
  const uintmax_t limit = countBytes() * 7 / 2;
  setenv("TILEFUSE_CACHE_MB", std::to_string(limit / 1e6).c_str(), 1);
  std::ofstream(cache / "notes.txt").close();
  for (int version = 1; version < 6; ++version) {
    EXPECT_TRUE(compilesVersion(version, 1));
    EXPECT_TRUE(compilesVersion(0, 0));
    EXPECT_LE(countBytes(), limit);
  }
  EXPECT_TRUE(compilesVersion(5, 0));
  EXPECT_TRUE(compilesVersion(1, 1));
  EXPECT_TRUE(fs::exists(cache / "notes.txt"));
  setenv("TILEFUSE_CACHE_MB", "0", 1);
  EXPECT_TRUE(compilesVersion(0, 1));
  unsetenv("TILEFUSE_CACHE_MB");
}

TEST_F(Cache, ProcessesShareAnEmptyFolder) {
  EXPECT_TRUE(passesInChildren(8, [&] { runNorm(); }));
  EXPECT_EQ(listEntries().size(), 2U);
  EXPECT_TRUE(newProcessCompiles(0));
}

TEST_F(Cache, DefaultsToTheXdgFolder) {
  EXPECT_TRUE(passesInChildren(1, [&] {
    unsetenv("TILEFUSE_CACHE_DIR");
    setenv("HOME", folder.c_str(), 1);
    setenv("XDG_CACHE_HOME", (folder / "xdg").c_str(), 1);
    compile(source);
    EXPECT_TRUE(fs::exists(folder / "xdg/tilefuse"));
    setenv("XDG_CACHE_HOME", "relative", 1);
    compile(source + "\n");
    EXPECT_TRUE(fs::exists(folder / ".cache/tilefuse"));
  }));
}

} // namespace
} // namespace tilefuse::runtime::test
