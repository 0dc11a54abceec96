#include "lowering/emit/attention/Tiles.h"

using namespace mlir;
using namespace tilefuse;

int64_t tilefuse::divideDimension(int64_t dimension, int64_t most,
                                  int64_t unit) {
  int64_t parts = llvm::divideCeilSigned(dimension, most);
  return llvm::alignTo(llvm::divideCeilSigned(dimension, parts),
                       parts == 1 ? unit : std::min<int64_t>(most, 64));
}

int64_t MainLoopTiles::depthOf(int64_t dimension) const {
  return divideDimension(dimension, maxDepth, outputStep);
}

int64_t MainLoopTiles::partOf(int64_t dimension) const {
  return divideDimension(dimension, maxOutput, outputStep);
}

void MainLoopTiles::adaptTo(const tile::Chip &chip, Type element) {
  if (!chip.mmaFor(element) && !schedule.fp8Matmuls && schedule.bf16x6 != 1)
    return;
  const tile::MmaInstruction &mma = *chip.mmaOf(schedule);
  outputStep = std::max(tileStep, mma.columnStep);
  // Longer runs of neighbours would make a partial sum of each.
  spread = mma.accumulator.runLength(1) <= 2 ? mma.columnStep : 1;
  rescalesFirst = mma.isSynchronous();
  sharesRows = mma.sharesRows(schedule);
  roundsEarly = chip.multipliesBFloat;
}

FailureOr<MainLoopTiles> MainLoopTiles::read(tile::MainLoopAttr attribute,
                                             Operation *op, Type element) {
  tile::Schedule schedule = attribute.getSchedule().getValue();
  MainLoopTiles tiles = {
      .schedule = schedule,
      .rows = schedule.rows.value_or(0),
      .columns = schedule.columns.value_or(0),
      .maxDepth = schedule.depth.value_or(0),
      .maxOutput = attribute.getMaxOutput(),
      .time = {attribute.getFixedCycles(), attribute.getBlockCycles()}};
  tiles.adaptTo(tile::Chip::of(op), element);
  if (std::min({tiles.rows, tiles.columns, tiles.maxDepth, tiles.maxOutput}) <
          1 ||
      tiles.columns % tiles.outputStep != 0 ||
      tiles.maxDepth % tiles.outputStep != 0)
    return op->emitError("the schedule needs rows, and columns and a depth "
                         "that are multiples of ")
           << tiles.outputStep;
  return tiles;
}
