#ifndef TILEFUSE_LOWERING_ATTENTION_ATTENTION_H
#define TILEFUSE_LOWERING_ATTENTION_ATTENTION_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

namespace tilefuse {
namespace fuse {
class AttentionOp;
} // namespace fuse

/// Appends the kernels of `op` to the launch plan at the builder's position.
///
/// `lowered` maps the op's operands, its results and the values that its
/// regions capture: tensors to views of the same shape, scalars to scalars of
/// the plan. A result that it lacks is not stored. Kernel names start with
/// `name`.
mlir::LogicalResult lowerAttention(mlir::OpBuilder &builder,
                                   fuse::AttentionOp op,
                                   const mlir::IRMapping &lowered,
                                   llvm::StringRef name);

} // namespace tilefuse

#endif
