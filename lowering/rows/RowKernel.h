#ifndef TILEFUSE_LOWERING_ROWS_ROWKERNEL_H
#define TILEFUSE_LOWERING_ROWS_ROWKERNEL_H

#include "lowering/fusion/LaunchPlan.h"

namespace tilefuse::fusion {

/// Whether independent groups had better run side by side in one launch.
bool canShareKernel(llvm::ArrayRef<const Group *> groups, LaunchPlan &plan);

/// Appends the kernel that computes `groups` to the plan. It fails only for a
/// schedule of the user's that the target cannot run.
mlir::LogicalResult addRowKernel(llvm::ArrayRef<const Group *> groups,
                                 LaunchPlan &plan, llvm::StringRef name);

} // namespace tilefuse::fusion

#endif
