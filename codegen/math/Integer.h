// Integer arithmetic that is defined for every input.

#ifndef TILEFUSE_CODEGEN_MATH_INTEGER_H
#define TILEFUSE_CODEGEN_MATH_INTEGER_H

#include "llvm/IR/IRBuilder.h"

namespace mlir {
class Operation;
} // namespace mlir

namespace tilefuse {

/// Computes an arith or math op from integers to an integer, casts aside, by
/// the rules in Scalar.h. Null if `op` is not one that it knows.
llvm::Value *emitIntegerOp(llvm::IRBuilder<> &builder, mlir::Operation *op,
                           llvm::ArrayRef<llvm::Value *> operands);

} // namespace tilefuse

#endif
