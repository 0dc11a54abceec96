#include "lowering/select/Overrides.h"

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

bool tilefuse::setsTiles(tile::Schedule schedule) {
  schedule.prologue = schedule.epilogue = schedule.fiveMatmuls =
      schedule.smallTiles = schedule.fp8Matmuls = schedule.bf16x6 =
          schedule.splitK = schedule.decoding = std::nullopt;
  return schedule != tile::Schedule();
}
