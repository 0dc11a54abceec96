// The work of a run, for its TFLOP/s figure.

#ifndef TILEFUSE_TOOLS_TILEFUSE_FLOPS_H
#define TILEFUSE_TOOLS_TILEFUSE_FLOPS_H

#include "tools/tilefuse/Tensor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tilefuse::driver {

/// Counts attention's two matrix products over the visible scores, and one
/// operation for each element that any other float arithmetic takes in.
llvm::Expected<double> countFlops(mlir::func::FuncOp graph,
                                  llvm::ArrayRef<Tensor> arguments);

} // namespace tilefuse::driver

#endif
