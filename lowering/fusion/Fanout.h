// One op must fit one kernel, and so must all the copies of one result.

#ifndef TILEFUSE_LOWERING_FUSION_FANOUT_H
#define TILEFUSE_LOWERING_FUSION_FANOUT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tilefuse::fusion {

/// Nests concatenations of very many tensors, and gives a value that is
/// returned very often further names. Kernels can then end between them.
void limitFanout(mlir::func::FuncOp graph);

} // namespace tilefuse::fusion

#endif
