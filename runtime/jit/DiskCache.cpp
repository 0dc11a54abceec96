#include "runtime/jit/DiskCache.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <atomic>
#include <cstdlib>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tilefuse {

using namespace runtime;
namespace fs = llvm::sys::fs;

namespace {

/// An entry names its own key, so that a renamed file is only a miss.
constexpr const char *keySection = "key";
/// A file is named by its key and this. While it is written, by both.
constexpr llvm::StringLiteral entrySuffix = ".tilefuse",
                              unfinishedSuffix = ".XXXXXX";

llvm::StringRef getVariable(const char *name) { return std::getenv(name); }

bool isEntryName(llvm::StringRef name) {
  llvm::StringRef rest = name.drop_while(llvm::isHexDigit);
  return rest != name && rest.consume_front(entrySuffix) &&
         (rest.empty() ||
          (rest.starts_with(".") && rest.size() == unfinishedSuffix.size()));
}

/// Empty if the cache is off.
std::string getEntryPath(const std::string &key) {
  const std::string directory = getCacheDirectory();
  return directory.empty() || getCacheLimit() == 0
             ? ""
             : concat(directory, "/", key, entrySuffix.str());
}

/// Entries are machine code that this process will run. So the file that is
/// read must be the very one that was found to be private.
std::optional<Sections> readPrivateFile(const std::string &path) {
  const int file =
      open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
  if (file < 0)
    return std::nullopt;
  const llvm::scope_exit closer([&] { close(file); });
  struct stat facts{};
  std::string bytes;
  if (fstat(file, &facts) != 0 || facts.st_uid != geteuid() ||
      (facts.st_mode & (S_IWGRP | S_IWOTH)) || !readAll(file, bytes).empty())
    return std::nullopt;
  Result<Sections> entry = unpackSections(bytes);
  return entry.failed() ? std::nullopt : std::optional(std::move(*entry));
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

/// Listing a large folder is slow. So this leaves a sixteenth of the limit
/// free, and a process lists again only when it has used that up.
void makeRoom(uint64_t bytes, uint64_t limit) {
  static std::atomic<uint64_t> sinceListing = INT64_MAX;
  const uint64_t slack = limit / 16;
  if ((sinceListing += bytes) <= slack)
    return;
  sinceListing = 0;
  uint64_t total = bytes + slack;
  for (const CacheFile &file : listCacheFiles())
    if ((total += file.bytes) > limit)
      unlink(file.path.c_str());
}

} // namespace

std::string getUserDirectory(const char *variable, const char *inHome) {
  // The XDG specification says to ignore an empty or relative value.
  llvm::SmallString<128> path(getVariable(variable));
  if (!path.starts_with("/")) {
    if (!llvm::sys::path::home_directory(path) || path.empty())
      return "";
    llvm::sys::path::append(path, inHome);
  }
  llvm::sys::path::append(path, "tilefuse");
  return std::string(path);
}

std::string getCacheDirectory() {
  const llvm::StringRef chosen = getVariable("TILEFUSE_CACHE_DIR");
  return chosen.empty() ? getUserDirectory("XDG_CACHE_HOME", ".cache")
                        : chosen.str();
}

uint64_t getCacheLimit() {
  double megabytes = 0;
  if (getVariable("TILEFUSE_CACHE_MB").getAsDouble(megabytes) ||
      !(megabytes >= 0))
    megabytes = 1000;
  return static_cast<uint64_t>(std::min(megabytes, 1e12) * 1e6);
}

std::optional<Sections> readCacheEntry(const std::string &key) {
  const std::string path = getEntryPath(key);
  std::optional<Sections> entry = readPrivateFile(path);
  if (!entry || (*entry)[keySection] != key)
    return std::nullopt;
  entry->erase(keySection);
  // Many file systems do not keep the time of a read.
  utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  return entry;
}

void writeCacheEntry(const std::string &key, const Sections &entry) {
  const std::string path = getEntryPath(key);
  Sections keyed = entry;
  keyed[keySection] = key;
  const std::string bytes = packSections(keyed);
  const uint64_t limit = getCacheLimit();
  if (path.empty() || bytes.size() > limit / 2 ||
      fs::create_directories(llvm::sys::path::parent_path(path),
                             /*IgnoreExisting=*/true, fs::owner_all))
    return;
  makeRoom(bytes.size(), limit);
  // LLVM's TempFile would install signal handlers in the caller's process.
  std::string temporary = path + unfinishedSuffix.str();
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0)
    return;
  // No fsync: what a power cut leaves behind fails its checksum.
  const bool written = writeAll(file, bytes);
  if (close(file) != 0 || !written ||
      rename(temporary.c_str(), path.c_str()) != 0)
    unlink(temporary.c_str());
}

std::optional<std::string> CacheFile::readLabel() const {
  std::optional<Sections> entry = readPrivateFile(path);
  return entry ? std::optional((*entry)[labelSection]) : std::nullopt;
}

std::vector<CacheFile> listCacheFiles() {
  std::vector<CacheFile> files;
  const std::string directory = getCacheDirectory();
  if (directory.empty())
    return files;
  std::error_code error;
  for (fs::directory_iterator next(directory, error, /*follow_symlinks=*/false),
       end;
       !error && next != end; next.increment(error)) {
    if (!isEntryName(llvm::sys::path::filename(next->path())))
      continue;
    const llvm::ErrorOr<fs::basic_file_status> facts = next->status();
    if (facts && fs::is_regular_file(*facts) && facts->getUser() == geteuid())
      files.push_back(
          {next->path(), facts->getSize(), facts->getLastModificationTime()});
  }
  std::ranges::sort(files, std::greater(), &CacheFile::lastUse);
  return files;
}

} // namespace tilefuse
