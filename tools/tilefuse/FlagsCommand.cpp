// tilefuse flags

#include "tools/tilefuse/Commands.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>

using namespace llvm;
using namespace tilefuse::driver;

/// The folder that holds `file`, which is given relative to this library.
static Expected<std::string> findInstalled(StringRef file) {
  Dl_info self{};
  dladdr(reinterpret_cast<void *>(&getFlagsCommand), &self);
  SmallString<128> path = sys::path::parent_path(self.dli_fname), folder;
  sys::path::append(path, file);
  if (!sys::fs::exists(path) ||
      sys::fs::real_path(sys::path::parent_path(path), folder))
    return createStringError("'" + path +
                             "' is missing; run the driver from the wheel, or "
                             "from where 'cmake --install' put it");
  return std::string(folder);
}

static Error printFlags(const CommandLine &line) {
  if (line.has("--cmake")) {
    auto package = findInstalled("cmake/tilefuse/tilefuseConfig.cmake");
    if (!package)
      return package.takeError();
    outs() << "-Dtilefuse_DIR=" << *package << '\n';
    return Error::success();
  }
  std::string name = line.has("--launcher") ? "tilefuse_launcher" : "tilefuse";
  auto headers = findInstalled(TILEFUSE_HEADERS_FROM_LIBRARIES "/tilefuse.h");
  if (!headers)
    return headers.takeError();
  auto libraries = findInstalled("lib" + name + ".so");
  if (!libraries)
    return libraries.takeError();
  // Quoted only where a path needs it.
  for (const std::string &flag :
       {"-I" + *headers, "-L" + *libraries, "-Wl,-rpath," + *libraries}) {
    sys::printArg(outs(), flag, /*Quote=*/false);
    outs() << ' ';
  }
  outs() << "-l" << name << '\n';
  return Error::success();
}

Command tilefuse::driver::getFlagsCommand() {
  return {.name = "flags",
          .summary = "Print the flags that build a C program against this copy",
          .takesFile = false,
          .flags = {{"--launcher", "",
                     "Link the launcher, which runs only bundles."},
                    {"--cmake", "",
                     "Print CMake's flag for find_package(tilefuse) instead."}},
          .examples = {"# as in: cc main.c $(tilefuse flags) -o main"},
          .run = printFlags};
}
