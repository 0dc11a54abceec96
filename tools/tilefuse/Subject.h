// What `run` and `tune` work on: one function of a file, and a device.

#ifndef TILEFUSE_TOOLS_TILEFUSE_SUBJECT_H
#define TILEFUSE_TOOLS_TILEFUSE_SUBJECT_H

#include "runtime/jit/DeviceAccess.h"
#include "tools/tilefuse/Backward.h"
#include "tools/tilefuse/CommandLine.h"
#include "tools/tilefuse/GraphFile.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tilefuse::driver {

using OwnedModule =
    std::unique_ptr<tilefuse_module, decltype(&tilefuse_free_module)>;

struct Subject {
  static llvm::Expected<Subject> choose(const CommandLine &line);

  std::unique_ptr<llvm::MemoryBuffer> source;
  /// The runtime compiles its own copy. This one is for the driver's questions.
  GraphFile file;
  mlir::func::FuncOp graph;
  /// Of `graph` among the file's functions.
  size_t position = 0;
  OwnedModule module{nullptr, tilefuse_free_module};
  /// Without --grad, the request is empty and there is no backward function.
  GradientOptions request;
  Derivatives functions;
};

llvm::Expected<DeviceInfo> chooseDevice(const CommandLine &line);

/// Adds those that choose the function, its inputs and the device.
std::vector<Flag> addSubjectFlags(llvm::ArrayRef<Flag> own);

} // namespace tilefuse::driver

#endif
