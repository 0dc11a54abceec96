#include "runtime/jit/PythonEntries.h"

#include "runtime/jit/Cache.h"
#include "runtime/jit/DiskCache.h"
#include "runtime/launcher/Module.h"

using namespace tilefuse;
using namespace tilefuse::runtime;

// These entries grow, so they bypass the cache in memory.
static constexpr const char *tracesSection = "traces";

static std::string toEntryKey(const char *key) {
  return makeCacheKey({tracesSection, key});
}

const char *tilefuse_python_find_traces(const char *key) {
  thread_local std::string text;
  std::optional<Sections> entry =
      canUseDisk() ? readCacheEntry(toEntryKey(key)) : std::nullopt;
  text = entry ? (*entry)[tracesSection] : "";
  return text.c_str();
}

void tilefuse_python_keep_traces(const char *key, const char *label,
                                 const char *text) {
  if (canUseDisk())
    writeCacheEntry(toEntryKey(key),
                    {{labelSection, label}, {tracesSection, text}});
}

void tilefuse_python_reload(const tilefuse_function *function) {
  unwrap(function)->forgetCode();
}
