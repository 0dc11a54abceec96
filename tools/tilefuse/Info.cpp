// tilefuse info

#include "codegen/Compiler.h"
#include "runtime/jit/DeviceAccess.h"
#include "runtime/jit/DiskCache.h"
#include "tools/tilefuse/Commands.h"

#include "llvm/Config/llvm-config.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace tilefuse;
using namespace tilefuse::driver;

static void printDevices() {
  outs() << "\nDevices, best first:\n";
  for (const DeviceInfo &device : listDevices()) {
    outs() << formatv("  {0,-8} ", device.id) << device.description
           << (device.description.empty() ? "" : "; ");
    if (device.target.empty())
      outs() << "cannot be used: " << device.problem << '\n';
    else
      outs() << "target " << device.target << '\n';
  }
}

static void printCache() {
  std::string folder = getCacheDirectory();
  if (folder.empty()) {
    outs() << "\nCache: off, since neither TILEFUSE_CACHE_DIR nor a home "
              "folder is set\n";
    return;
  }
  uint64_t entries = 0;
  uint64_t bytes = 0;
  std::error_code error;
  for (sys::fs::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    ErrorOr<sys::fs::basic_file_status> status = entry->status();
    if (status && sys::fs::is_regular_file(*status)) {
      ++entries;
      bytes += status->getSize();
    }
  }
  outs() << formatv("\nCache: {0} ({1} {2}, {3:f1} MB)\n", folder, entries,
                    entries == 1 ? "entry" : "entries",
                    static_cast<double>(bytes) / 1e6);
}

static Error printInfo(const CommandLine &) {
  outs() << "tilefuse " << tilefuse_version()
         << ", with LLVM and MLIR " LLVM_VERSION_STRING "\n";
  printDevices();
  outs() << "\nTargets:\n";
  for (const std::string &target : Compiler::getTargets())
    outs() << "  " << target << '\n';
  printCache();
  return Error::success();
}

Command driver::getInfoCommand() {
  return {.name = "info",
          .summary = "Show versions, devices, targets and the cache",
          .takesFile = false,
          .run = printInfo};
}
