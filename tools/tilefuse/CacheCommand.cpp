// tilefuse cache

#include "runtime/jit/DiskCache.h"
#include "tools/tilefuse/Commands.h"

#include "llvm/Support/Chrono.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace tilefuse;
using namespace tilefuse::driver;

static std::string describeFiles(ArrayRef<CacheFile> files) {
  double bytes = 0;
  for (const CacheFile &file : files)
    bytes += static_cast<double>(file.bytes);
  return formatv("{0} {1}, {2:f1} MB", files.size(),
                 files.size() == 1 ? "entry" : "entries", bytes / 1e6);
}

std::string driver::describeCache() {
  const std::string folder = getCacheDirectory();
  if (folder.empty())
    return "off, since neither TILEFUSE_CACHE_DIR nor a home folder is set";
  return formatv("{0} ({1}, of at most {2:f1} MB)", folder,
                 describeFiles(listCacheFiles()),
                 static_cast<double>(getCacheLimit()) / 1e6);
}

static Error clear() {
  const std::vector<CacheFile> files = listCacheFiles();
  for (const CacheFile &file : files)
    if (std::error_code code = sys::fs::remove(file.path))
      return createStringError("cannot remove '" + file.path +
                               "': " + code.message());
  outs() << "Removed " << describeFiles(files) << '\n';
  return Error::success();
}

static Error list() {
  for (const CacheFile &file : listCacheFiles())
    outs() << formatv("{0:%Y-%m-%d %H:%M}  {1,9} bytes  {2}\n", file.lastUse,
                      file.bytes,
                      file.readLabel().value_or("(damaged or unfinished)"));
  outs() << "Cache: " << describeCache() << '\n';
  return Error::success();
}

Command driver::getCacheCommand() {
  return {.name = "cache",
          .summary = "List the cache of compiled kernels, or clear it",
          .takesFile = false,
          .flags = {{"--clear", "", "Remove every entry, and nothing else."}},
          .run = [](const CommandLine &line) {
            return line.has("--clear") ? clear() : list();
          }};
}
