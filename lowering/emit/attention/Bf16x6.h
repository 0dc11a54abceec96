// f32 matmuls on the tensor cores. An f32 is exactly the sum of three bf16, so
// a product has nine terms. The three smallest lie below f32's rounding, and
// each of the other six is one matmul.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_BF16X6_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_BF16X6_H

#include "lowering/TileBuilder.h"

namespace tilefuse {

class Bf16x6 {
public:
  /// The bf16 tiles that stand for one of f32.
  static constexpr int64_t termCount = 3;

  explicit Bf16x6(TileBuilder &builder) : b(builder) {}

  /// With `isMirrored`, the result has the bits that swapped operands would
  /// give without.
  mlir::Value multiply(mlir::Type result, mlir::Value lhs, mlir::Value rhs,
                       bool transposed, bool isMirrored = false);

private:
  /// From the largest to the smallest.
  using Terms = std::array<mlir::Value, termCount>;

  /// Right after the tile's definition, and so outside the loops that use it.
  Terms split(mlir::Value tile);
  Terms compute(mlir::Value tile);

  TileBuilder &b;
  llvm::DenseMap<mlir::Value, Terms> known;
};

} // namespace tilefuse

#endif
