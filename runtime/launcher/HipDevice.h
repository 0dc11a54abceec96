// AMD GPUs.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_HIPDEVICE_H
#define TILEFUSE_RUNTIME_LAUNCHER_HIPDEVICE_H

#include "runtime/launcher/GpuDevice.h"
#include "runtime/launcher/HipDriver.h"

namespace tilefuse::runtime {

class HipDevice final : public GpuDevice {
public:
  HipDevice(const hip::Driver &driver, DLDevice device)
      : GpuDevice(device), driver(driver) {}

  Result<std::unique_ptr<Executable>> load(const Plan &plan,
                                           Code code) override;
  const hip::Driver &getDriver() const override { return driver; }

private:
  Result<Facts> identify() override;
  Result<int> enter() override;
  void leave(int previous) override { driver.setCurrentDevice(previous); }

  const hip::Driver &driver;
};

} // namespace tilefuse::runtime

#endif // TILEFUSE_RUNTIME_LAUNCHER_HIPDEVICE_H
