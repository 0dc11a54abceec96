#include "runtime/launcher/HipDriver.h"

#include <cstdlib>
#include <link.h>

namespace tilefuse::runtime::hip {
namespace {

/// The path of the copy of HIP that the process already has, or nothing.
/// Streams and memory belong to one copy, and PyTorch's wheels carry their own
/// under names that a search would not find.
std::string findLoadedCopy() {
  std::string found;
  dl_iterate_phdr(
      [](dl_phdr_info *object, size_t, void *result) {
        const std::string_view path = object->dlpi_name;
        if (!path.substr(path.rfind('/') + 1).starts_with("libamdhip64"))
          return 0;
        *static_cast<std::string *>(result) = path;
        return 1;
      },
      &found);
  return found;
}

Result<void *> openLibrary() {
  constexpr int mode = RTLD_NOW | RTLD_LOCAL;
  if (const std::string path = findLoadedCopy(); !path.empty())
    if (void *library = dlopen(path.c_str(), mode | RTLD_NOLOAD))
      return library;

  // A relative folder would load whatever lies in the working directory.
  const char *root = std::getenv("ROCM_PATH");
  const std::string chosen = root && *root == '/' ? concat(root, "/lib/") : "";
  std::string problems;
  for (const char *folder : {chosen.c_str(), "", "/opt/rocm/lib/"}) {
    for (const char *name : {"libamdhip64.so.7", "libamdhip64.so.6"}) {
      const std::string path = concat(folder, name);
      if (void *library = dlopen(path.c_str(), mode))
        return library;
      // A copy that is there but lacks a library of its own is worth telling.
      if (const std::string problem = dlerror();
          !problem.starts_with(path + ": cannot open"))
        problems = concat(" (", problem, ")");
    }
  }
  return fail(TILEFUSE_UNAVAILABLE,
              "no AMD runtime: cannot load libamdhip64.so.7 or .6 from "
              "$ROCM_PATH/lib, the library path or /opt/rocm/lib",
              problems);
}

Status load(Driver &driver) {
  Result<void *> library = openLibrary();
  if (library.failed())
    return library.takeStatus();

  gpu::Symbols symbols{*library};
#define TILEFUSE_LOAD(member, symbol, ...) symbols.find(driver.member, #symbol);
#define TILEFUSE_LOAD_SHARED(member, cuda, hip, ...) TILEFUSE_LOAD(member, hip)
  TILEFUSE_HIP_FUNCTIONS(TILEFUSE_LOAD)
  TILEFUSE_GPU_FUNCTIONS(TILEFUSE_LOAD_SHARED)
#undef TILEFUSE_LOAD_SHARED
#undef TILEFUSE_LOAD
  symbols.find(driver.getErrorName, "hipGetErrorName");
  symbols.find(driver.getErrorString, "hipGetErrorString");

  // Without a card, no other version of ROCm would help.
  Error error = 0;
  if (driver.getDeviceCount)
    error = driver.getDeviceCount(&driver.deviceCount);
  if (error == noDevice)
    return fail(TILEFUSE_UNAVAILABLE, "the AMD runtime finds no device");
  if (driver.getVersion && driver.getVersion(&driver.version) == 0 &&
      driver.version < minimumVersion)
    return fail(TILEFUSE_UNAVAILABLE, "the AMD runtime is ",
                driver.getVersionName(), ", but tilefuse needs ",
                minimumVersion / majorUnit, ".0 or later");
  if (symbols.missing)
    return fail(TILEFUSE_UNAVAILABLE, "the AMD runtime lacks ",
                symbols.missing);
  if (error == 0)
    error = driver.init(0);
  if (error != 0)
    return fail(TILEFUSE_UNAVAILABLE,
                "the AMD runtime does not start: ", driver.takeError(error));
  return {};
}

} // namespace

Result<const Driver *> Driver::get() { return gpu::loadOnce(load); }

std::string Driver::takeError(Error error) const {
  // HIP keeps the error for the thread, and PyTorch would blame its next
  // kernel.
  takeLastError();
  return concat(getErrorString(error), " (", getErrorName(error), ")");
}

std::string Driver::getVersionName() const {
  return concat("HIP ", version / majorUnit, ".",
                version % majorUnit / minorUnit);
}

} // namespace tilefuse::runtime::hip
