#include "lowering/fusion/Launches.h"

#include "lowering/rows/RowKernel.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

SmallVector<const Group *> fusion::getGroups(ArrayRef<const Step *> steps) {
  auto groups = llvm::map_to_vector(
      steps, [](const Step *step) { return std::get_if<Group>(step); });
  if (llvm::is_contained(groups, nullptr))
    groups.clear();
  return groups;
}

std::vector<Order::Launch> fusion::getLaunches(const Partition &partition,
                                               LaunchPlan &plan,
                                               size_t kernelSize) {
  auto canJoin = [&](Order::Launch launch, const Step &step) {
    launch.push_back(&step);
    SmallVector<const Group *> groups = getGroups(launch);
    size_t nodes = 0;
    for (const Group *group : groups)
      nodes += group->getNodes().size();
    return !groups.empty() && nodes <= kernelSize &&
           canShareKernel(groups, plan);
  };
  return Order(partition).getLaunches(canJoin);
}
