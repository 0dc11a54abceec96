#ifndef TILEFUSE_CODEGEN_GPU_DISTRIBUTE_H
#define TILEFUSE_CODEGEN_GPU_DISTRIBUTE_H

#include "dialect/tile/Ops.h"

#include "llvm/IR/Module.h"

namespace tilefuse {

/// Adds the program of one thread of a scheduled kernel to `module`, whose
/// triple and data layout are already set.
mlir::LogicalResult emitGpuKernel(tile::KernelOp kernel, llvm::Module &module);

} // namespace tilefuse

#endif
