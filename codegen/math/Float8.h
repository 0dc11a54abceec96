// Conversions of the 8-bit floats, which LLVM holds as i8.
//
// Narrowing rounds to the nearest even value and saturates, infinities too. A
// NaN becomes 0x7f, or 0x80 in the formats without a negative zero. Every
// target gives these bits, with or without hardware for it.

#ifndef TILEFUSE_CODEGEN_MATH_FLOAT8_H
#define TILEFUSE_CODEGEN_MATH_FLOAT8_H

#include "codegen/math/Real.h"

namespace tilefuse {

/// From f32.
llvm::Value *narrowToFloat8(Real single, const llvm::fltSemantics &format);

/// To f16 or f32, whichever is cheaper. Both are exact.
llvm::Value *widenFloat8(llvm::IRBuilder<> &builder, const FloatUnit &unit,
                         llvm::Value *bytes, const llvm::fltSemantics &format);

} // namespace tilefuse

#endif
