// The part of HIP that tilefuse uses, beyond what it shares with CUDA.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_HIPDRIVER_H
#define TILEFUSE_RUNTIME_LAUNCHER_HIPDRIVER_H

#include "runtime/launcher/GpuDriver.h"

namespace tilefuse::runtime::hip {

using gpu::Error, gpu::Handle;

/// A version is a major, a minor and a patch number, in these units and ones.
constexpr int majorUnit = 10'000'000, minorUnit = 100'000;
constexpr int minimumVersion = 6 * majorUnit;

constexpr Error noDevice = 100;

/// hipDeviceProp_tR0600, whose name fixes its layout from ROCm 6.0 on. Nothing
/// else tells the architecture.
struct Properties {
  char name[256];
  char unused1[40];
  size_t sharedBytes;
  char unused2[84];
  int processors;
  char unused3[768];
  /// As in "gfx942:sramecc+:xnack-".
  char architecture[256];
  char unused4[56];
};

/// Each entry is a member of Driver, its symbol, and its parameters.
#define TILEFUSE_HIP_FUNCTIONS(X)                                              \
  X(takeLastError, hipGetLastError)                                            \
  X(getCurrentDevice, hipGetDevice, int *)                                     \
  X(setCurrentDevice, hipSetDevice, int)                                       \
  X(getProperties, hipGetDevicePropertiesR0600, Properties *, int)             \
  X(loadModule, hipModuleLoadData, Handle *, const void *)                     \
  X(unloadModule, hipModuleUnload, Handle)                                     \
  X(getKernel, hipModuleGetFunction, Handle *, Handle, const char *)           \
  X(launch, hipModuleLaunchKernel, Handle, unsigned, unsigned, unsigned,       \
    unsigned, unsigned, unsigned, unsigned, Handle, void **, void **)

struct Driver final : gpu::Driver {
  /// Loads and initialises HIP the first time that it succeeds.
  static Result<const Driver *> get();

  std::string takeError(Error error) const override;
  std::string getVersionName() const override;

  const char *(*getErrorName)(Error);
  const char *(*getErrorString)(Error);
#define TILEFUSE_DECLARE(member, symbol, ...) Error (*member)(__VA_ARGS__);
  TILEFUSE_HIP_FUNCTIONS(TILEFUSE_DECLARE)
#undef TILEFUSE_DECLARE
};

} // namespace tilefuse::runtime::hip

#endif // TILEFUSE_RUNTIME_LAUNCHER_HIPDRIVER_H
