#ifndef TILEFUSE_LOWERING_ROWS_ROWKERNEL_H
#define TILEFUSE_LOWERING_ROWS_ROWKERNEL_H

#include "lowering/fusion/LaunchPlan.h"

namespace tilefuse::fusion {

/// Appends the kernel that computes `group` to the plan. It fails only for a
/// schedule of the user's that the target cannot run.
mlir::LogicalResult addRowKernel(const Group &group, LaunchPlan &plan,
                                 llvm::StringRef name);

} // namespace tilefuse::fusion

#endif
