#ifndef TILEFUSE_LOWERING_ROWS_ROWKERNEL_H
#define TILEFUSE_LOWERING_ROWS_ROWKERNEL_H

#include "lowering/fusion/LaunchPlan.h"

namespace tilefuse::fusion {

/// Whether `next` can run side by side with `groups`, in one launch. Groups
/// that only add up the parts of totals do, since each is too small for its
/// own.
bool canShareKernel(llvm::ArrayRef<const Group *> groups, const Group &next);

/// Appends the kernel that computes `groups` to the plan. It fails only for a
/// schedule of the user's that the target cannot run.
mlir::LogicalResult addRowKernel(llvm::ArrayRef<const Group *> groups,
                                 LaunchPlan &plan, llvm::StringRef name);

} // namespace tilefuse::fusion

#endif
