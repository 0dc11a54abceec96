#include "runtime/jit/DeviceAccess.h"

#include "runtime/launcher/GpuDevice.h"
#include "runtime/launcher/HostDevice.h"

#include "llvm/Support/MathExtras.h"
#include "llvm/TargetParser/Host.h"

#include <chrono>
#include <cstdlib>
#include <cstring>

namespace tilefuse {

using namespace runtime;

namespace {

constexpr size_t bufferAlignment = 256;

bool isHost(DLDevice device) { return device.device_type == kDLCPU; }

uint64_t toAddress(const void *pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

/// Runs `work`, which takes the driver and gives its error, on a GPU.
template <typename Work>
llvm::Error onGpu(DLDevice device, const std::string &action, Work work) {
  const Status status = [&] {
    Result<GpuDevice *> found = GpuDevice::get(device);
    if (found.failed())
      return found.takeStatus();
    const gpu::Driver &driver = (*found)->getDriver();
    return (*found)->inContext([&] {
      return driver.check(work(driver), action, " on ", getDeviceName(device));
    });
  }();
  return status.failed() ? llvm::createStringError(status.message())
                         : llvm::Error::success();
}

/// A driver that has no device is listed under the bare name of its `kind`.
void listGpus(DLDeviceType type, const char *kind,
              std::vector<DeviceInfo> &devices) {
  Result<const gpu::Driver *> driver = GpuDevice::findDriver(type);
  if (driver.failed() || (*driver)->deviceCount == 0) {
    devices.push_back({.device = {type, 0},
                       .id = kind,
                       .problem = driver.failed()
                                      ? driver.takeStatus().message()
                                      : "the driver finds no device"});
    return;
  }
  for (int ordinal = 0; ordinal < (*driver)->deviceCount; ++ordinal) {
    const DLDevice device{type, ordinal};
    DeviceInfo info{.device = device, .id = getDeviceName(device)};
    if (Result<GpuDevice *> found = GpuDevice::get(device); found.failed()) {
      info.problem = found.takeStatus().message();
    } else {
      info.target = (*found)->getTarget();
      info.description =
          concat((*found)->getModel(), ", ", (*found)->getProcessorCount(),
                 " multiprocessors, ", (*driver)->getVersionName());
    }
    devices.push_back(std::move(info));
  }
}

} // namespace

std::vector<DeviceInfo> listDevices() {
  std::vector<DeviceInfo> devices;
  listGpus(kDLCUDA, "cuda", devices);
  listGpus(kDLROCM, "rocm", devices);
  const Device &host = getHostDevice();
  devices.push_back(
      {.device = {kDLCPU, 0},
       .id = "cpu",
       .description = concat(llvm::sys::getHostCPUName().str(), ", ",
                             host.getProcessorCount(), " threads"),
       .target = host.getTarget()});
  return devices;
}

llvm::Expected<std::unique_ptr<DeviceBuffer>>
DeviceBuffer::allocate(DLDevice device, size_t size) {
  // An empty buffer still gets an address.
  const size_t padded =
      llvm::alignTo(std::max<size_t>(size, 1), bufferAlignment);
  const std::string action = concat("allocate ", size, " bytes");
  uint64_t address = 0;
  if (isHost(device)) {
    if (padded >= size)
      address = toAddress(std::aligned_alloc(bufferAlignment, padded));
    if (address == 0)
      return llvm::createStringError(concat("cannot ", action, " on cpu"));
  } else if (llvm::Error error =
                 onGpu(device, action, [&](const gpu::Driver &driver) {
                   return driver.allocate(&address, std::max<size_t>(size, 1));
                 })) {
    return error;
  }
  return std::unique_ptr<DeviceBuffer>(
      new DeviceBuffer(device, reinterpret_cast<void *>(address), size));
}

DeviceBuffer::~DeviceBuffer() {
  if (isHost(device))
    std::free(address);
  else
    llvm::consumeError(
        onGpu(device, "free memory", [&](const gpu::Driver &driver) {
          return driver.free(toAddress(address));
        }));
}

llvm::Error DeviceBuffer::upload(const void *source) {
  if (bytes == 0)
    return llvm::Error::success();
  if (!isHost(device))
    return onGpu(device, "write memory", [&](const gpu::Driver &driver) {
      return driver.copyToDevice(toAddress(address), source, bytes);
    });
  std::memcpy(address, source, bytes);
  return llvm::Error::success();
}

llvm::Error DeviceBuffer::download(void *destination) const {
  if (bytes == 0)
    return llvm::Error::success();
  if (!isHost(device))
    return onGpu(device, "read memory", [&](const gpu::Driver &driver) {
      return driver.copyToHost(destination, toAddress(address), bytes);
    });
  std::memcpy(destination, address, bytes);
  return llvm::Error::success();
}

llvm::Expected<double> timeOnDevice(DLDevice device,
                                    llvm::function_ref<llvm::Error()> enqueue) {
  if (isHost(device)) {
    const auto start = std::chrono::steady_clock::now();
    if (llvm::Error error = enqueue())
      return error;
    return std::chrono::duration<double>(std::chrono::steady_clock::now() -
                                         start)
        .count();
  }

  llvm::Error workError = llvm::Error::success();
  float milliseconds = 0;
  llvm::Error timerError =
      onGpu(device, "time work", [&](const gpu::Driver &driver) {
        gpu::Handle start = nullptr, stop = nullptr;
        gpu::Error error = driver.createEvent(&start, 0);
        if (error == 0)
          error = driver.createEvent(&stop, 0);
        if (error == 0)
          error = driver.recordEvent(start, nullptr);
        if (error == 0) {
          workError = llvm::joinErrors(std::move(workError), enqueue());
          error = driver.recordEvent(stop, nullptr);
        }
        if (error == 0)
          error = driver.awaitEvent(stop);
        if (error == 0)
          error = driver.getElapsedTime(&milliseconds, start, stop);
        for (gpu::Handle event : {start, stop})
          if (event)
            driver.destroyEvent(event);
        return error;
      });
  if (llvm::Error error =
          llvm::joinErrors(std::move(workError), std::move(timerError)))
    return error;
  return milliseconds * 1e-3;
}

} // namespace tilefuse
