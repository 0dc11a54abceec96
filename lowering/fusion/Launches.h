// Which steps of a partition share a launch.

#ifndef TILEFUSE_LOWERING_FUSION_LAUNCHES_H
#define TILEFUSE_LOWERING_FUSION_LAUNCHES_H

#include "lowering/fusion/LaunchPlan.h"
#include "lowering/fusion/Order.h"

namespace tilefuse::fusion {

/// In the order in which they run.
std::vector<Order::Launch> getLaunches(const Partition &partition,
                                       LaunchPlan &plan, size_t kernelSize);

/// Empty unless all the steps are groups.
llvm::SmallVector<const Group *> getGroups(llvm::ArrayRef<const Step *> steps);

} // namespace tilefuse::fusion

#endif
