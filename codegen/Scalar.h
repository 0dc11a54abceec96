// arith and math ops as LLVM instructions.
//
// Every target computes the elements of a tile through this one emitter. Its
// code has no branches and calls no library, and it is defined for every
// input, since the lanes that pad a tile compute too:
//
//   x / 0 and x % 0           0
//   lowest / -1               lowest, with a remainder of 0
//   a shift by >= the width   0, or the sign for an arithmetic shift
//   float to integer          saturates, and NaN gives 0
//
// Of the fast-math flags, `contract` allows fused multiply-adds, `arcp` a
// division by a reciprocal, and `afn` approximations that flush subnormals. The
// others change nothing.

#ifndef TILEFUSE_CODEGEN_SCALAR_H
#define TILEFUSE_CODEGEN_SCALAR_H

#include "dialect/tile/Chip.h"
#include "dialect/tile/Ops.h"

#include "llvm/IR/IRBuilder.h"

namespace tilefuse {

struct FloatUnit;

/// The LLVM type of a scalar, or of the elements of a tile. `index` is i64.
/// Null for a type that no target computes in.
llvm::Type *convertScalarType(mlir::Type type, llvm::LLVMContext &context);

/// The bits of a float, as an integer. It looks through casts, which leaves no
/// bf16 value in code that only moves bits around.
llvm::Value *bitsOfFloat(llvm::IRBuilder<> &builder, llvm::Value *value);

/// Operands are LLVM scalars, or fixed vectors of one length.
class ScalarEmitter {
public:
  ScalarEmitter(llvm::IRBuilder<> &builder, const tile::Chip &chip);

  /// Computes one arith or math op. Of the op's own types only the elements
  /// matter, and a constant comes out as a scalar. Returns null after a
  /// diagnostic if the op is not supported.
  llvm::Value *emit(mlir::Operation *op,
                    llvm::ArrayRef<llvm::Value *> operands);

  /// The scalar in a number or a splat; null for any other attribute.
  llvm::Value *constant(mlir::Attribute scalarOrSplat);

  /// One step of a reduction.
  llvm::Value *combine(tile::ReduceKind kind, llvm::Value *lhs,
                       llvm::Value *rhs);

  /// For `sumexp`: about exp(value - maximum), where an infinite maximum counts
  /// as 0.
  llvm::Value *expBelow(llvm::Value *value, llvm::Value *maximum);

  /// Converts to the element type of `type`, with one rounding to nearest.
  llvm::Value *convertFloat(llvm::Value *value, llvm::Type *type);

private:
  using Operands = llvm::ArrayRef<llvm::Value *>;

  // Each returns null if `op` is not of the kind that it handles.
  llvm::Value *emitCast(mlir::Operation *op, llvm::Value *operand);
  llvm::Value *emitBasicFloat(mlir::Operation *op, Operands operands);
  llvm::Value *emitFloat(mlir::Operation *op, Operands operands);

  llvm::Value *emitSelect(llvm::Value *condition, llvm::Value *lhs,
                          llvm::Value *rhs);
  /// Extends a 16-bit float to f32 and leaves other values alone.
  llvm::Value *widen(llvm::Value *value);

  llvm::IRBuilder<> &builder;
  const FloatUnit &unit;
};

} // namespace tilefuse

#endif
