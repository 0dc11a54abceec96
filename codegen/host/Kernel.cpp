#include "codegen/host/Kernel.h"

llvm::LogicalResult tilefuse::host::emitHostKernel(tile::KernelOp kernel,
                                                   llvm::Module &, CpuLevel) {
  return kernel.emitError("the host target cannot lower this kernel");
}
