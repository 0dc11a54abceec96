// NVIDIA GPUs.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_CUDADEVICE_H
#define TILEFUSE_RUNTIME_LAUNCHER_CUDADEVICE_H

#include "runtime/launcher/CudaDriver.h"
#include "runtime/launcher/Device.h"

#include <atomic>

namespace tilefuse::runtime {

class CudaDevice final : public Device {
public:
  /// Fails for a GPU that no target runs on. Creates no context.
  static Result<CudaDevice *> get(int ordinal);

  const char *getTarget() const override { return target; }
  int64_t getProcessorCount() const override { return processors; }
  Result<std::unique_ptr<Executable>> load(const Plan &plan,
                                           Code code) override;

  const cuda::Driver &getDriver() const { return driver; }
  int getHandle() const { return handle; }
  const std::string &getModel() const { return model; }

  /// Calls `work` in the thread's current context if that is on this device.
  /// Otherwise the device's primary context is current just for that call.
  template <typename Work>
  Status inContext(Work work) {
    if (isCurrent()) [[likely]]
      return work();
    TILEFUSE_TRY(pushPrimaryContext());
    Status status = work();
    cuda::Handle popped = nullptr;
    driver.popContext(&popped);
    return status;
  }

private:
  explicit CudaDevice(const cuda::Driver &driver) : driver(driver) {}

  Status identify(int ordinal);
  bool isCurrent() const;
  Status pushPrimaryContext();

  const cuda::Driver &driver;
  int handle = 0;
  int processors = 0;
  const char *target = nullptr;
  std::string model;
  /// Retained for good, so that what is loaded in it stays loaded.
  std::atomic<cuda::Handle> primaryContext = nullptr;
};

} // namespace tilefuse::runtime

#endif // TILEFUSE_RUNTIME_LAUNCHER_CUDADEVICE_H
