#include "runtime/jit/DiskCache.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <cstdlib>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tilefuse {

using namespace runtime;

namespace {

/// An entry names its own key, so that a renamed file is only a miss.
constexpr const char *keySection = "key";

llvm::StringRef getVariable(const char *name) { return std::getenv(name); }

/// Entries are machine code that this process will run.
bool isPrivate(const std::string &path) {
  struct stat facts{};
  return lstat(path.c_str(), &facts) == 0 && S_ISREG(facts.st_mode) &&
         facts.st_uid == geteuid() && !(facts.st_mode & (S_IWGRP | S_IWOTH));
}

bool writeAll(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written > 0)
      bytes.remove_prefix(written);
    else if (written == 0 || errno != EINTR)
      return false;
  }
  return true;
}

} // namespace

std::string getCacheDirectory() {
  if (llvm::StringRef chosen = getVariable("TILEFUSE_CACHE_DIR");
      !chosen.empty())
    return chosen.str();
  // The XDG specification says to ignore an empty or relative value.
  llvm::SmallString<128> path(getVariable("XDG_CACHE_HOME"));
  if (!path.starts_with("/")) {
    if (!llvm::sys::path::home_directory(path) || path.empty())
      return "";
    llvm::sys::path::append(path, ".cache");
  }
  llvm::sys::path::append(path, "tilefuse");
  return std::string(path);
}

std::optional<Sections> readCacheEntry(const std::string &key) {
  const std::string directory = getCacheDirectory();
  const std::string path = concat(directory, "/", key);
  if (directory.empty() || !isPrivate(path))
    return std::nullopt;
  Result<std::string> bytes = readFile(path);
  if (bytes.failed())
    return std::nullopt;
  Result<Sections> entry = unpackSections(*bytes);
  if (entry.failed() || (*entry)[keySection] != key)
    return std::nullopt;
  entry->erase(keySection);
  return std::move(*entry);
}

void writeCacheEntry(const std::string &key, const Sections &entry) {
  const std::string directory = getCacheDirectory();
  if (directory.empty() ||
      llvm::sys::fs::create_directories(directory, /*IgnoreExisting=*/true,
                                        llvm::sys::fs::owner_all))
    return;
  // LLVM's TempFile would install signal handlers in the caller's process.
  const std::string path = concat(directory, "/", key);
  std::string temporary = path + ".tmpXXXXXX";
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0)
    return;
  Sections keyed = entry;
  keyed[keySection] = key;
  // No fsync: what a power cut leaves behind fails its checksum.
  const bool written = writeAll(file, packSections(keyed));
  if (close(file) != 0 || !written ||
      rename(temporary.c_str(), path.c_str()) != 0)
    unlink(temporary.c_str());
}

} // namespace tilefuse
