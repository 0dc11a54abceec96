// The compilation cache on disk: one checksummed file for each key.
#ifndef TILEFUSE_RUNTIME_JIT_DISKCACHE_H
#define TILEFUSE_RUNTIME_JIT_DISKCACHE_H

#include "runtime/launcher/Bundle.h"

#include <optional>
#include <string>

namespace tilefuse {

/// TILEFUSE_CACHE_DIR, else "tilefuse" in the XDG cache folder. Empty if there
/// is no such place, which turns the disk cache off.
std::string getCacheDirectory();

/// Nothing if the entry is missing or damaged, or if others could have put it
/// there.
std::optional<runtime::Sections> readCacheEntry(const std::string &key);

/// Readers see all of the entry or none of it. Failure is silent, since it only
/// costs a later compile.
void writeCacheEntry(const std::string &key, const runtime::Sections &entry);

} // namespace tilefuse

#endif // TILEFUSE_RUNTIME_JIT_DISKCACHE_H
