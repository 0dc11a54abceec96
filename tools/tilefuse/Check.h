// Judges a run's results against the interpreter. docs/driver.md has the rule.

#ifndef TILEFUSE_TOOLS_TILEFUSE_CHECK_H
#define TILEFUSE_TOOLS_TILEFUSE_CHECK_H

#include "lowering/Differentiate.h"
#include "tools/tilefuse/Tensor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tilefuse::driver {

/// Prints a line for each result, and fails if one of them is wrong.
llvm::Error checkResults(mlir::func::FuncOp graph,
                         llvm::ArrayRef<Tensor> arguments,
                         llvm::ArrayRef<Tensor> results,
                         llvm::raw_ostream &stream);

/// Likewise for the gradients that `request` wants, given the `incoming` ones.
llvm::Error checkGradients(mlir::func::FuncOp graph,
                           const GradientOptions &request,
                           llvm::ArrayRef<Tensor> arguments,
                           llvm::ArrayRef<Tensor> incoming,
                           llvm::ArrayRef<Tensor> gradients,
                           llvm::raw_ostream &stream);

} // namespace tilefuse::driver

#endif
