// On few rows, a GPU's time goes into launches. So where one kernel can do the
// work of two by summing all rows at once, the launch chooses by their number.

#ifndef TILEFUSE_LOWERING_FUSION_FEWROWS_H
#define TILEFUSE_LOWERING_FUSION_FEWROWS_H

#include "lowering/fusion/LaunchPlan.h"

namespace tilefuse::fusion {

/// Appends that kernel to `body`, which holds the usual ones, if it can give
/// each row the same bits as they do.
mlir::LogicalResult addKernelForFewRows(const Partition &partition,
                                        const LaunchPlan &plan,
                                        mlir::func::FuncOp graph,
                                        mlir::Block &body);

} // namespace tilefuse::fusion

#endif
