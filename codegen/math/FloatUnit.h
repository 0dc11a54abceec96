// What a chip's floating-point hardware offers.

#ifndef TILEFUSE_CODEGEN_MATH_FLOATUNIT_H
#define TILEFUSE_CODEGEN_MATH_FLOATUNIT_H

#include "llvm/IR/Intrinsics.h"

namespace tilefuse {

namespace tile {
struct Chip;
} // namespace tile

/// All that the scalar emitter knows about a vendor.
struct FloatUnit {
  /// Whether addition, subtraction and multiplication need no widening.
  bool hasHalfArithmetic = false;
  bool hasBFloatArithmetic = false;
  /// Whether the back end handles bf16 values without calling a library.
  bool hasBFloatValues = false;
  /// Whether a maximum that passes NaN on is one instruction.
  bool hasStrictMaximum = false;

  /// The instructions that convert pairs of 8-bit floats. Each set knows only
  /// the two formats with a negative zero, or only the two without.
  enum class Float8 : uint8_t { None, Nvptx, Amdgpu, AmdgpuFnuz };
  Float8 float8 = Float8::None;

  // Instructions on one f32, or `not_intrinsic` where there is none.

  /// Within 2 ulp, subnormals included.
  llvm::Intrinsic::ID exp2 = llvm::Intrinsic::not_intrinsic;
  llvm::Intrinsic::ID rsqrt = llvm::Intrinsic::not_intrinsic;
  /// To the nearest i32, saturating, and 0 for NaN.
  llvm::Intrinsic::ID roundToInteger = llvm::Intrinsic::not_intrinsic;
  /// Approximations that may flush subnormals.
  llvm::Intrinsic::ID quickExp2 = llvm::Intrinsic::not_intrinsic;
  llvm::Intrinsic::ID quickLog2 = llvm::Intrinsic::not_intrinsic;
  llvm::Intrinsic::ID quickReciprocal = llvm::Intrinsic::not_intrinsic;
  llvm::Intrinsic::ID quickRsqrt = llvm::Intrinsic::not_intrinsic;
  llvm::Intrinsic::ID quickTanh = llvm::Intrinsic::not_intrinsic;

  static const FloatUnit &of(const tile::Chip &chip);
};

} // namespace tilefuse

#endif
