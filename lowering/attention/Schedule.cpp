#include "lowering/attention/Schedule.h"

using namespace mlir;
using namespace tilefuse;
using tile::Chip;
using tile::Schedule;

namespace {

/// Every tile size is a multiple of this.
constexpr int64_t step = 16;

void fill(Schedule::Field &field, int64_t value) {
  field = field.value_or(value);
}

/// All of a dimension if `most` allows, else the size of equal parts.
int64_t partOf(int64_t dimension, int64_t most) {
  int64_t parts = llvm::divideCeil(dimension, most);
  return llvm::alignTo(llvm::divideCeil(dimension, parts),
                       parts == 1 ? step : std::min<int64_t>(most, 64));
}

int64_t sharedBytes(Type element, int64_t rows, int64_t columns) {
  return tile::SharedType::get(element.getContext(), rows, columns, element)
      .getBytes();
}

int64_t scheduleForHost(Schedule &schedule, const AttentionTraits &traits) {
  fill(schedule.rows, 64);
  fill(schedule.columns, 128);
  fill(schedule.depth, partOf(traits.keyDimension, 1024));
  return partOf(traits.valueDimension, 1024);
}

/// Products by multiply-adds, with all four operands in shared memory.
int64_t scheduleWithoutMatrixUnit(Schedule &schedule, const Chip &chip,
                                  const AttentionTraits &traits) {
  constexpr int64_t rows = 64, columns = 32;
  int64_t bytes = tile::storageBytes(traits.element);
  int64_t width = std::min<int64_t>(512 / std::max<int64_t>(bytes, 4), 128);
  while ((rows + 2 * columns) * width * bytes > chip.sharedBytes / 2)
    width /= 2;
  fill(schedule.warps, 256 / chip.waveSize);
  fill(schedule.rows, rows);
  fill(schedule.columns, columns);
  fill(schedule.depth, partOf(traits.keyDimension, width));
  return partOf(traits.valueDimension, width);
}

int64_t scheduleForMatrixUnit(Schedule &schedule, const Chip &chip,
                              const AttentionTraits &traits) {
  const tile::MatrixInstruction &matrix = *chip.matrix;
  bool whole = traits.keyDimension <= matrix.maxColumns;
  fill(schedule.depth,
       partOf(traits.keyDimension, whole ? matrix.maxColumns : 128));
  int64_t output = partOf(traits.valueDimension, matrix.maxColumns);
  fill(schedule.stages, traits.aligned && chip.hasBulkCopy ? 2 : 0);
  int64_t stages = schedule.stages.value_or(0);
  int64_t depth = schedule.depth.value_or(step);
  bool pipelined = stages > 0;

  // A narrow output leaves registers for a third team, which hides the softmax
  // that such short products cannot.
  int64_t teams = pipelined && output <= 64 && !traits.readsEachScore ? 3 : 2;
  if (!ShapedType::isDynamic(traits.queries))
    teams = std::clamp<int64_t>(llvm::divideCeil(traits.queries, matrix.rows),
                                pipelined ? 1 : 2, teams);
  if (schedule.rows)
    teams = std::clamp<int64_t>(*schedule.rows / matrix.rows, 1, 3);
  fill(schedule.warps, teams * matrix.warps);
  fill(schedule.rows, schedule.warps.value_or(0) / matrix.warps * matrix.rows);
  int64_t rows = schedule.rows.value_or(0);

  auto operandBytes = [&](int64_t columns) {
    return sharedBytes(traits.element, rows, depth) * (whole ? 1 : stages) +
           stages * (sharedBytes(traits.element, columns, depth) +
                     sharedBytes(traits.element, columns, output));
  };
  constexpr int64_t barrierBytes = 1024;
  int64_t columns = output > 192 ? 80 : output > 128 ? 96 : 128;
  if (traits.readsEachScore)
    columns = output > 128 ? 32 : 64;
  if (!pipelined)
    columns = std::max(depth, output) > 128 ? 32 : 64;
  while (columns > step &&
         operandBytes(columns) + barrierBytes > chip.sharedBytes)
    columns -= step;
  fill(schedule.columns, columns);

  fill(schedule.overlap, pipelined);
  fill(schedule.turns, pipelined);
  fill(schedule.persistent, pipelined);
  fill(schedule.bulkStore,
       pipelined && operandBytes(schedule.columns.value_or(0)) + barrierBytes +
                            sharedBytes(traits.element, rows, output) <=
                        chip.sharedBytes);
  return output;
}

} // namespace

FailureOr<AttentionTiles>
tilefuse::chooseAttentionTiles(Operation *op, const AttentionTraits &traits) {
  const Chip &chip = Chip::of(op);
  const tile::MatrixInstruction *matrix = chip.matrixFor(traits.element);
  Schedule schedule = tile::scheduleOverrides(op);
  // These belong to row kernels.
  schedule.cluster = schedule.rowThreads = std::nullopt;
  if (!matrix)
    schedule.stages = schedule.overlap = schedule.bulkStore = std::nullopt;
  if (!chip.isCpu())
    schedule.vector = traits.aligned
                          ? chip.vectorBytes / tile::storageBytes(traits.element)
                          : 1;

  int64_t output = chip.isCpu() ? scheduleForHost(schedule, traits)
                   : matrix ? scheduleForMatrixUnit(schedule, chip, traits)
                            : scheduleWithoutMatrixUnit(schedule, chip, traits);
  AttentionTiles tiles = {schedule, schedule.rows.value_or(0),
                          schedule.columns.value_or(0),
                          schedule.depth.value_or(0), output};
  if (tiles.rows < 1 || tiles.columns % step != 0 || tiles.depth % step != 0)
    return op->emitError("the schedule needs rows, and columns and a depth "
                         "that are multiples of ")
           << step;
  return tiles;
}
