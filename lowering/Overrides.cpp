#include "lowering/Overrides.h"

#include "lowering/Pipeline.h"

using namespace mlir;
using namespace tilefuse;

tile::Schedule tilefuse::getOverrides(Operation *op, StringRef kernel) {
  tile::Schedule schedule = tile::scheduleOverrides(op);
  for (; op; op = op->getParentOp()) {
    auto kernels = op->getAttrOfType<DictionaryAttr>(tunedAttributeName);
    auto tuned = kernels ? kernels.getAs<tile::ScheduleAttr>(kernel) : nullptr;
    for (const tile::Schedule::FieldInfo &field : tile::Schedule::fields())
      if (tuned && !(schedule.*field.member))
        schedule.*field.member = tuned.getValue().*field.member;
  }
  return schedule;
}

size_t tilefuse::getKernelSize(Operation *op) {
  auto size = op->getParentOfType<ModuleOp>()->getAttrOfType<IntegerAttr>(
      kernelSizeAttributeName);
  return size ? size.getInt() : kernelSizes.front();
}
