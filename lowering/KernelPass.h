#ifndef TILEFUSE_LOWERING_KERNELPASS_H
#define TILEFUSE_LOWERING_KERNELPASS_H

#include "dialect/tile/Ops.h"

#include "mlir/Pass/Pass.h"

namespace tilefuse {

/// The shared memory that choices of buffers leave for barriers.
constexpr int64_t barrierReserve = 1024;

/// A pass that rewrites each kernel on its own.
struct KernelPassInfo {
  llvm::StringLiteral argument;
  llvm::StringLiteral description;
  mlir::LogicalResult (*rewrite)(tile::KernelOp);
  bool runsOnHost = false;
};

std::unique_ptr<mlir::Pass> createKernelPass(KernelPassInfo info);

/// The first op in the block of `op` that uses it, directly or within; or null.
mlir::Operation *firstUserOf(mlir::Operation *op);

/// Erases the ops in `region` that no side effect depends on, and the values
/// that loops and branches carry to no such end. If `isWanted` is given, only
/// the side effects of the ops that it accepts count.
void removeDeadCode(mlir::Region &region,
                    llvm::function_ref<bool(mlir::Operation *)> isWanted = {});

} // namespace tilefuse

#endif
