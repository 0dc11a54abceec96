#include "runtime/launcher/CudaDriver.h"

namespace tilefuse::runtime::cuda {
namespace {

Status load(Driver &driver) {
  // In a process that already uses CUDA, this finds the copy that it loaded.
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return fail(TILEFUSE_UNAVAILABLE, "no NVIDIA driver: ", dlerror());

  gpu::Symbols symbols{library};
#define TILEFUSE_LOAD(member, symbol, ...) symbols.find(driver.member, #symbol);
  TILEFUSE_CUDA_FUNCTIONS(TILEFUSE_LOAD)
  TILEFUSE_GPU_FUNCTIONS(TILEFUSE_LOAD)
#undef TILEFUSE_LOAD

  if (driver.getVersion && driver.getVersion(&driver.version) == 0 &&
      driver.version < minimumVersion)
    return fail(TILEFUSE_UNAVAILABLE, "the NVIDIA driver supports ",
                driver.getVersionName(), ", but tilefuse needs ",
                minimumVersion / 1000, ".0 or later");
  if (symbols.missing)
    return fail(TILEFUSE_UNAVAILABLE, "the NVIDIA driver lacks ",
                symbols.missing);

  Error error = driver.init(0);
  if (error == 0)
    error = driver.getDeviceCount(&driver.deviceCount);
  if (error != 0)
    return fail(TILEFUSE_UNAVAILABLE,
                "the NVIDIA driver does not start: ", driver.takeError(error));
  return {};
}

} // namespace

Result<const Driver *> Driver::get() { return gpu::loadOnce(load); }

std::string Driver::takeError(Error error) const {
  const char *name = nullptr, *text = nullptr;
  if (getErrorName(error, &name) != 0 || getErrorString(error, &text) != 0)
    return concat("CUDA error ", error);
  return concat(text, " (", name, ")");
}

std::string Driver::getVersionName() const {
  return concat("CUDA ", version / 1000, ".", version % 1000 / 10);
}

} // namespace tilefuse::runtime::cuda
