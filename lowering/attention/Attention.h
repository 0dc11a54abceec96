#ifndef TILEFUSE_LOWERING_ATTENTION_ATTENTION_H
#define TILEFUSE_LOWERING_ATTENTION_ATTENTION_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

namespace tilefuse {

/// Whether `op`, which may be null, is an attention or its gradient.
bool isAttention(mlir::Operation *op);

/// The operands and results of such an op that end in a head dimension.
llvm::SmallVector<mlir::Value> getHeadTensors(mlir::Operation *op);

/// Appends the kernels of such an op to the launch plan at the builder's
/// position.
///
/// `lowered` maps the op's operands, its results and the values that its
/// regions capture: tensors to views of the same shape, scalars to scalars of
/// the plan. A result that it lacks is not computed. Kernel names start with
/// `name`.
mlir::LogicalResult lowerAttention(mlir::OpBuilder &builder,
                                   mlir::Operation *op,
                                   const mlir::IRMapping &lowered,
                                   llvm::StringRef name);

} // namespace tilefuse

#endif
