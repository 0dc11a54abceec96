#include "runtime/launcher/CudaDevice.h"

#include "runtime/launcher/CudaExecutable.h"

namespace tilefuse::runtime {

static std::string toString(Capability capability) {
  return concat("compute capability ", capability.major, ".", capability.minor);
}

Result<GpuDevice::Facts> CudaDevice::identify() {
  auto check = [&](cuda::Error error) {
    return driver.check(error, "query ", getDeviceName(device));
  };
  char name[256] = {};
  int processors = 0, sharedBytes = 0;
  TILEFUSE_TRY(check(driver.getDevice(&handle, device.device_id)));
  TILEFUSE_TRY(check(driver.getDeviceName(name, sizeof name - 1, handle)));
  for (auto [value, attribute] :
       {std::pair(&capability.major, cuda::deviceCapabilityMajor),
        std::pair(&capability.minor, cuda::deviceCapabilityMinor),
        std::pair(&processors, cuda::deviceMultiprocessorCount),
        std::pair(&sharedBytes, cuda::deviceMaxSharedBytes)})
    TILEFUSE_TRY(check(driver.getDeviceAttribute(value, attribute, handle)));
  return Facts{.model = name,
               .architecture = toString(capability),
               .processors = processors,
               .sharedBytes = sharedBytes,
               .targets = listCudaTargets(capability, sharedBytes),
               .supported = toString(getCudaTargets().front().capability) +
                            " and later"};
}

bool CudaDevice::isCurrent() const {
  // Asking for the device of no context is an error, which tools would report.
  cuda::Handle context = nullptr;
  int current = 0;
  return driver.getCurrentContext(&context) == 0 && context &&
         driver.getCurrentDevice(&current) == 0 && current == handle;
}

Result<int> CudaDevice::enter() {
  if (isCurrent()) [[likely]]
    return alreadyCurrent;
  cuda::Handle context = primaryContext;
  if (!context) {
    TILEFUSE_TRY(driver.check(driver.retainPrimaryContext(&context, handle),
                              "create a context on ", getModel()));
    primaryContext = context;
  }
  TILEFUSE_TRY(driver.check(driver.pushContext(context), "enter a context on ",
                            getModel()));
  return 0;
}

void CudaDevice::leave(int /*entered*/) {
  cuda::Handle popped = nullptr;
  driver.popContext(&popped);
}

Result<std::unique_ptr<Executable>> CudaDevice::load(const Plan &plan,
                                                     Code code) {
  // Offering another generation's cubin is an error, which tools would report.
  for (const CudaTarget &target : getCudaTargets())
    if (target.name == code.target && !target.isNativeTo(capability))
      code.binary.clear();
  auto executable =
      std::make_unique<CudaExecutable>(*this, plan, std::move(code));
  TILEFUSE_TRY(executable->load());
  return executable;
}

} // namespace tilefuse::runtime
