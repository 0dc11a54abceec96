// The compilation cache: this process's memory in front of the disk.
#ifndef TILEFUSE_RUNTIME_JIT_CACHE_H
#define TILEFUSE_RUNTIME_JIT_CACHE_H

#include "runtime/launcher/Bundle.h"

#include <initializer_list>

namespace tilefuse::runtime {

/// Without a build id, entries on disk could come from any other build.
bool canUseDisk();

/// A hash of `parts` and of this build of the compiler, in hexadecimal.
std::string makeCacheKey(std::initializer_list<std::string_view> parts);

std::optional<Sections> findInCache(const std::string &key);
void addToCache(const std::string &key, const Sections &entry);

} // namespace tilefuse::runtime

#endif // TILEFUSE_RUNTIME_JIT_CACHE_H
