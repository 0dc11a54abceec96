// What a program needs around a launch: a list of devices, memory on them and a
// clock. The C API leaves these to its caller; the driver takes them from here.
#ifndef TILEFUSE_RUNTIME_JIT_DEVICEACCESS_H
#define TILEFUSE_RUNTIME_JIT_DEVICEACCESS_H

#include "runtime/tilefuse.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <string>
#include <vector>

namespace tilefuse {

struct DeviceInfo {
  DLDevice device;
  std::string id;          ///< "cpu", "cuda:0" or "rocm:0"
  std::string description; ///< the model, and its driver's version
  std::string target;      ///< empty if the device cannot be used
  std::string problem;     ///< why it cannot be used
};

/// GPUs first and the CPU last, so that the first usable entry is the best. A
/// driver that is missing or finds no device is one entry with a problem.
std::vector<DeviceInfo> listDevices();

/// Memory on a CPU or a GPU, aligned to 256 bytes. Copies are synchronous, and
/// ordered after launches on the default stream.
class DeviceBuffer {
public:
  static llvm::Expected<std::unique_ptr<DeviceBuffer>> allocate(DLDevice device,
                                                                size_t size);
  DeviceBuffer(const DeviceBuffer &) = delete;
  DeviceBuffer &operator=(const DeviceBuffer &) = delete;
  ~DeviceBuffer();

  void *data() const { return address; }
  size_t size() const { return bytes; }
  /// Both copy size() bytes.
  llvm::Error upload(const void *source);
  llvm::Error download(void *destination) const;

private:
  DeviceBuffer(DLDevice device, void *address, size_t bytes)
      : device(device), address(address), bytes(bytes) {}

  DLDevice device;
  void *address;
  size_t bytes;
};

/// The seconds that `device` takes over what `enqueue` launches on the default
/// stream. Waits for that work.
llvm::Expected<double> timeOnDevice(DLDevice device,
                                    llvm::function_ref<llvm::Error()> enqueue);

} // namespace tilefuse

#endif // TILEFUSE_RUNTIME_JIT_DEVICEACCESS_H
