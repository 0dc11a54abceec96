// NVIDIA GPUs.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_CUDADEVICE_H
#define TILEFUSE_RUNTIME_LAUNCHER_CUDADEVICE_H

#include "runtime/launcher/CudaDriver.h"
#include "runtime/launcher/GpuDevice.h"
#include "runtime/launcher/Targets.h"

#include <atomic>

namespace tilefuse::runtime {

/// Works in the thread's current context if that is on this device, and
/// otherwise in the device's primary context.
class CudaDevice final : public GpuDevice {
public:
  CudaDevice(const cuda::Driver &driver, DLDevice device)
      : GpuDevice(device), driver(driver) {}

  Result<std::unique_ptr<Executable>> load(const Plan &plan,
                                           Code code) override;
  const cuda::Driver &getDriver() const override { return driver; }
  int getHandle() const { return handle; }

private:
  Result<Facts> identify() override;
  Result<int> enter() override;
  void leave(int entered) override;
  bool isCurrent() const;

  const cuda::Driver &driver;
  int handle = 0;
  Capability capability;
  /// Retained for good, so that what is loaded in it stays loaded.
  std::atomic<cuda::Handle> primaryContext = nullptr;
};

} // namespace tilefuse::runtime

#endif // TILEFUSE_RUNTIME_LAUNCHER_CUDADEVICE_H
