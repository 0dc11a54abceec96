#include "runtime/launcher/GpuDevice.h"

#include "runtime/launcher/CudaDevice.h"
#include "runtime/launcher/HipDevice.h"
#include "runtime/launcher/Targets.h"

#include <algorithm>
#include <cstdlib>

namespace tilefuse::runtime {
namespace {

constexpr int maxDevices = 256;
/// NVIDIA's, then AMD's.
std::atomic<GpuDevice *> devices[2][maxDevices];

template <typename Kind>
Result<const gpu::Driver *> upcast(Result<const Kind *> driver) {
  if (driver.failed())
    return driver.takeStatus();
  return *driver;
}

} // namespace

std::string getForcedTarget() {
  const char *value = std::getenv("TILEFUSE_TARGET");
  return std::string(dropFeatures(value ? value : ""));
}

Result<const gpu::Driver *> GpuDevice::findDriver(DLDeviceType type) {
  return type == kDLROCM ? upcast(hip::Driver::get())
                         : upcast(cuda::Driver::get());
}

Result<GpuDevice *> GpuDevice::get(DLDevice device) {
  const bool isAmd = device.device_type == kDLROCM;
  const int ordinal = device.device_id;
  const bool inTable = ordinal >= 0 && ordinal < maxDevices;
  GpuDevice *known = inTable ? devices[isAmd][ordinal].load() : nullptr;
  if (known) [[likely]]
    return known;

  Result<const gpu::Driver *> driver = findDriver(device.device_type);
  if (driver.failed())
    return driver.takeStatus();
  if (!inTable || ordinal >= (*driver)->deviceCount)
    return fail(TILEFUSE_UNAVAILABLE, "there is no ", getDeviceName(device),
                "; the number of ", isAmd ? "AMD" : "NVIDIA", " devices is ",
                (*driver)->deviceCount);
  std::unique_ptr<GpuDevice> made;
  if (isAmd)
    made = std::make_unique<HipDevice>(**hip::Driver::get(), device);
  else
    made = std::make_unique<CudaDevice>(**cuda::Driver::get(), device);
  TILEFUSE_TRY(made->chooseTargets());
  return devices[isAmd][ordinal].compare_exchange_strong(known, made.get())
             ? made.release()
             : known;
}

Status GpuDevice::chooseTargets() {
  Result<Facts> found = identify();
  if (found.failed())
    return found.takeStatus();
  facts = std::move(*found);
  if (facts.targets.empty())
    return fail(TILEFUSE_UNAVAILABLE, "there is no target for ", describe(),
                "; tilefuse runs on ", facts.supported);

  targets = facts.targets;
  const std::string forced = getForcedTarget();
  if (forced.empty())
    return {};
  std::erase_if(targets, [&](const char *name) { return name != forced; });
  if (targets.empty())
    return fail(TILEFUSE_UNAVAILABLE, describe(), " runs ", join(facts.targets),
                ", but the target is set to ", forced);
  isForced = true;
  return {};
}

std::string GpuDevice::describe() const {
  return concat(getDeviceName(device), " (", facts.model, ", ",
                facts.architecture,
                isForced ? ", under TILEFUSE_TARGET)" : ")");
}

} // namespace tilefuse::runtime
