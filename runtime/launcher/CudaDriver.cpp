#include "runtime/launcher/CudaDriver.h"

#include <dlfcn.h>
#include <mutex>

namespace tilefuse::runtime::cuda {
namespace {

Status load(Driver &driver) {
  // In a process that already uses CUDA, this finds the copy that it loaded.
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return fail(TILEFUSE_UNAVAILABLE, "no NVIDIA driver: ", dlerror());

  const char *missing = nullptr;
#define TILEFUSE_LOAD(member, symbol, ...)                                     \
  driver.member =                                                              \
      reinterpret_cast<decltype(driver.member)>(dlsym(library, #symbol));      \
  if (!driver.member)                                                          \
    missing = #symbol;
  TILEFUSE_CUDA_FUNCTIONS(TILEFUSE_LOAD)
#undef TILEFUSE_LOAD

  if (driver.getVersion && driver.getVersion(&driver.version) == 0 &&
      driver.version < minimumVersion)
    return fail(TILEFUSE_UNAVAILABLE, "the NVIDIA driver supports CUDA ",
                driver.getVersionName(), ", but tilefuse needs ",
                minimumVersion / 1000, ".0 or later");
  if (missing)
    return fail(TILEFUSE_UNAVAILABLE, "the NVIDIA driver lacks ", missing);

  Error error = driver.init(0);
  if (error == 0)
    error = driver.getDeviceCount(&driver.deviceCount);
  if (error != 0)
    return fail(TILEFUSE_UNAVAILABLE,
                "the NVIDIA driver does not start: ", driver.describe(error));
  return {};
}

} // namespace

Result<const Driver *> Driver::get() {
  static std::mutex mutex;
  static Driver driver;
  static bool loaded = false;
  const std::scoped_lock lock(mutex);
  if (!loaded)
    TILEFUSE_TRY(load(driver));
  loaded = true;
  return &driver;
}

std::string Driver::describe(Error error) const {
  const char *name = nullptr, *text = nullptr;
  if (getErrorName(error, &name) != 0 || getErrorString(error, &text) != 0)
    return concat("CUDA error ", error);
  return concat(text, " (", name, ")");
}

std::string Driver::getVersionName() const {
  return concat(version / 1000, ".", version % 1000 / 10);
}

} // namespace tilefuse::runtime::cuda
