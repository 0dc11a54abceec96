// The compilation cache on disk: one checksummed file for each key.
#ifndef TILEFUSE_RUNTIME_JIT_DISKCACHE_H
#define TILEFUSE_RUNTIME_JIT_DISKCACHE_H

#include "runtime/launcher/Bundle.h"

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace tilefuse {

/// "tilefuse" in the folder that an XDG variable names, or else in the folder
/// `inHome`. Empty if there is no home.
std::string getUserDirectory(const char *variable, const char *inHome);

/// TILEFUSE_CACHE_DIR, else "tilefuse" in the XDG cache folder. Empty if there
/// is no such place, which turns the disk cache off.
std::string getCacheDirectory();

/// In bytes: TILEFUSE_CACHE_MB million, by default a thousand million.
uint64_t getCacheLimit();

/// The section that tells a person what an entry holds.
constexpr const char *labelSection = "label";

/// Nothing if the entry is missing or damaged, or if others could have put it
/// there. It counts as a use.
std::optional<runtime::Sections> readCacheEntry(const std::string &key);

/// Readers see all of the entry or none of it. Removes the entries that were
/// used longest ago to stay within the limit. Failure is silent, since it only
/// costs a later compile.
void writeCacheEntry(const std::string &key, const runtime::Sections &entry);

struct CacheFile {
  /// Nothing for a damaged or unfinished entry.
  std::optional<std::string> readLabel() const;

  std::string path;
  uint64_t bytes = 0;
  std::chrono::sys_time<std::chrono::nanoseconds> lastUse;
};

/// This user's entries, the latest used first. The folder may hold other
/// things, which are never listed and never removed.
std::vector<CacheFile> listCacheFiles();

} // namespace tilefuse

#endif // TILEFUSE_RUNTIME_JIT_DISKCACHE_H
