// One call of a function through the C API, with its tensors on a device.

#ifndef TILEFUSE_TOOLS_TILEFUSE_LAUNCH_H
#define TILEFUSE_TOOLS_TILEFUSE_LAUNCH_H

#include "runtime/jit/DeviceAccess.h"
#include "tools/tilefuse/Strides.h"

#include <deque>

namespace tilefuse::driver {

/// The C API's last error, if `status` is one.
llvm::Error toError(tilefuse_status status);

class Launch {
public:
  /// Checks and uploads the arguments, allocates results and workspace, and
  /// compiles. Results and workspace start with all bits set, which is NaN for
  /// floats, so an element that no kernel writes stands out.
  static llvm::Expected<std::unique_ptr<Launch>>
  prepare(const tilefuse_function *function, DLDevice device,
          llvm::ArrayRef<Tensor> arguments, const StridesByName &strides = {});

  const tilefuse_call &getCall() const { return call; }
  /// Those of the arguments and the results.
  uint64_t countBytes() const;

  /// Makes room for a function of the same signature, and compiles it.
  llvm::Error admit(const tilefuse_function *version);
  llvm::Error enqueue(const tilefuse_function *version) const;
  /// Those that the function updates in place.
  llvm::Error restoreArguments(llvm::ArrayRef<Tensor> originals);
  /// Those that update no argument, and the workspace.
  llvm::Error poisonResults();
  llvm::Expected<std::vector<Tensor>> download();

  /// Runs once, and waits for the results.
  llvm::Expected<std::vector<Tensor>> run();

  /// The median seconds of one run, among many in a row. Each sees what the
  /// last one left in the arguments that it updates.
  llvm::Expected<double> time();

private:
  Launch(const tilefuse_function *function, DLDevice device,
         StridesByName strides)
      : function(function), device(device), strides(std::move(strides)) {}

  struct DeviceTensor {
    const ElementType *type;
    Shape shape;
    std::unique_ptr<DeviceBuffer> buffer;
    DLTensor view;
    std::optional<StridedCopy> strided;
  };

  llvm::Expected<DeviceTensor *> upload(llvm::StringRef name,
                                        const Tensor &tensor);
  DeviceTensor &find(const DLTensor *view);
  llvm::Error addArguments(llvm::ArrayRef<Tensor> inputs);
  llvm::Error addResults();
  llvm::Expected<double> timeBatch(int64_t launches);

  const tilefuse_function *function;
  DLDevice device;
  StridesByName strides;
  /// The call points into these, so they must not move.
  std::deque<DeviceTensor> tensors;
  std::vector<tilefuse_value> arguments;
  std::vector<const DLTensor *> results;
  std::unique_ptr<DeviceBuffer> workspace;
  tilefuse_call call{.struct_size = sizeof(tilefuse_call)};
};

} // namespace tilefuse::driver

#endif
