#include "runtime/launcher/CudaDevice.h"

#include "runtime/launcher/CudaExecutable.h"

namespace tilefuse::runtime {
namespace {

struct Architecture {
  int major;
  int minor;
  const char *target;
};

constexpr Architecture architectures[] = {{9, 0, "sm_90a"}};

constexpr int maxDevices = 256;
std::atomic<CudaDevice *> devices[maxDevices];

} // namespace

Result<CudaDevice *> CudaDevice::get(int ordinal) {
  const bool inTable = ordinal >= 0 && ordinal < maxDevices;
  CudaDevice *known = inTable ? devices[ordinal].load() : nullptr;
  if (known) [[likely]]
    return known;

  Result<const cuda::Driver *> driver = cuda::Driver::get();
  if (driver.failed())
    return driver.takeStatus();
  if (!inTable || ordinal >= (*driver)->deviceCount)
    return fail(TILEFUSE_UNAVAILABLE, "there is no cuda:", ordinal,
                "; the number of NVIDIA devices is ", (*driver)->deviceCount);
  std::unique_ptr<CudaDevice> device(new CudaDevice(**driver));
  TILEFUSE_TRY(device->identify(ordinal));
  return devices[ordinal].compare_exchange_strong(known, device.get())
             ? device.release()
             : known;
}

Status CudaDevice::identify(int ordinal) {
  auto check = [&](cuda::Error error) {
    return driver.check(error, "query cuda:", ordinal);
  };
  char name[256] = {};
  int major = 0, minor = 0;
  TILEFUSE_TRY(check(driver.getDevice(&handle, ordinal)));
  TILEFUSE_TRY(check(driver.getDeviceName(name, sizeof name - 1, handle)));
  for (auto [value, attribute] :
       {std::pair(&major, cuda::deviceCapabilityMajor),
        std::pair(&minor, cuda::deviceCapabilityMinor),
        std::pair(&processors, cuda::deviceMultiprocessorCount)})
    TILEFUSE_TRY(check(driver.getDeviceAttribute(value, attribute, handle)));
  model = name;

  std::string supported;
  for (const Architecture &architecture : architectures) {
    if (architecture.major == major && architecture.minor == minor) {
      target = architecture.target;
      return {};
    }
    supported += concat(supported.empty() ? "" : ", ", architecture.major, ".",
                        architecture.minor);
  }
  return fail(TILEFUSE_UNAVAILABLE, "cuda:", ordinal, " (", model,
              ") has compute capability ", major, ".", minor,
              ", but tilefuse runs on ", supported);
}

bool CudaDevice::isCurrent() const {
  // Asking for the device of no context is an error, which tools would report.
  cuda::Handle context = nullptr;
  int current = 0;
  return driver.getCurrentContext(&context) == 0 && context &&
         driver.getCurrentDevice(&current) == 0 && current == handle;
}

Status CudaDevice::pushPrimaryContext() {
  cuda::Handle context = primaryContext;
  if (!context) {
    TILEFUSE_TRY(driver.check(driver.retainPrimaryContext(&context, handle),
                              "create a context on ", model));
    primaryContext = context;
  }
  return driver.check(driver.pushContext(context), "enter a context on ",
                      model);
}

Result<std::unique_ptr<Executable>> CudaDevice::load(const Plan &plan,
                                                     Code code) {
  auto executable =
      std::make_unique<CudaExecutable>(*this, plan, std::move(code));
  TILEFUSE_TRY(executable->load());
  return executable;
}

} // namespace tilefuse::runtime
