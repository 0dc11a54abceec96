#include "lowering/select/MainLoopSchedule.h"

#include "lowering/KernelPass.h"
#include "lowering/select/Bf16x6Schedule.h"
#include "lowering/select/Overrides.h"
#include "lowering/select/WarpSchedule.h"
#include "lowering/select/WarpgroupCost.h"
#include "lowering/select/WarpgroupSchedule.h"

using namespace mlir;
using namespace tilefuse;
using tile::Chip;
using tile::Schedule;

/// The columns that one kernel can accumulate. Without tensor cores, every
/// operand lies in shared memory, which sets the limit.
static int64_t maxOutput(const Chip &chip, Type element, int64_t matmuls) {
  if (chip.isCpu())
    return 1024;
  if (const tile::MmaInstruction *mma = chip.mmaFor(element))
    return mma->maxColumns;
  int64_t bytes = tile::storageBytes(element);
  int64_t width = 512 / std::max<int64_t>(bytes, 4);
  while (matmuls * 128 * width * bytes > chip.sharedBytes * 2 / 3)
    width /= 2;
  return width;
}

namespace {

bool copiesAsynchronously(const Chip &chip, const MainLoopTraits &traits) {
  if (!chip.copiesPanels)
    return chip.hasAsyncCopy;
  return !traits.widens && llvm::all_of(traits.streams, [&](int64_t dimension) {
    return llvm::alignTo(dimension, chip.warpMma->columnStep) % 64 == 0;
  });
}

/// What the function and the chip settle: the instruction and the kind of copy.
MainLoopTiles startTiles(Operation *op, const MainLoopTraits &traits,
                         const Schedule &overrides) {
  const Chip &chip = Chip::of(op);
  MainLoopTiles tiles = {overrides};
  tiles.maxOutput = maxOutput(chip, traits.element, std::ssize(traits.depths));
  Schedule &schedule = tiles.schedule;
  // These belong to row kernels.
  schedule.cluster = schedule.rowThreads = std::nullopt;
  // fp8 needs a warpgroup's MMA, with Q whole and in shared memory.
  schedule.fp8Matmuls = std::nullopt;
  if (traits.hasFloat8Scores) {
    schedule.fp8Matmuls = 1 + traits.hasFloat8Values;
    schedule.synchronous = schedule.copy = schedule.depth =
        schedule.registerOperands = std::nullopt;
  }
  // A neighbour works on whole rows, and a prologue's go to shared memory.
  if (traits.prologue) {
    schedule.depth = tiles.maxOutput;
    schedule.registerOperands = 0;
  }
  // Only the caller knows whether the kernel before is independent.
  schedule.dependentLaunch = std::nullopt;
  if (!traits.isBf16x6)
    schedule.bf16x6 = std::nullopt;
  schedule.smallTiles = schedule.decoding = std::nullopt;
  if (!chip.hasTma || !chip.mmaFor(traits.element) || traits.gathers ||
      schedule.synchronous == 1 || schedule.fillsOwnBuffers() || traits.fewRows)
    schedule.workQueue = std::nullopt;
  schedule.fiveMatmuls =
      traits.addsToQueries ? Schedule::Field(1) : std::nullopt;
  // Sorting by position says nothing of the cost under a mask that reads data,
  // so its L2 groups are smaller.
  // Ordered work tiles of one head should not start together, and wait.
  if ((traits.isMasked || traits.addsToQueries) && chip.cacheBytes &&
      !traits.fewRows)
    fill(schedule.l2Share, !traits.maskReads     ? 43
                           : traits.isBackward() ? 21
                                                 : 10);
  if (!chip.isCpu())
    schedule.vector =
        traits.aligned ? chip.vectorBytes / tile::storageBytes(traits.element)
                       : 1;
  if (traits.isBf16x6)
    return tiles;
  if (!chip.mmaFor(traits.element)) {
    schedule.stages = schedule.overlap = schedule.tmaStore = std::nullopt;
    schedule.synchronous = schedule.copy = schedule.registerOperands =
        std::nullopt;
    return tiles;
  }

  // Where TMA can feed a warpgroup, its unused rows cost nothing.
  if (traits.fewRows && chip.warpgroupMma)
    fill(schedule.synchronous, traits.gathers);
  const tile::MmaInstruction &mma = *chip.mmaOf(schedule);
  if (mma.isSynchronous() || traits.gathers)
    fill(schedule.copy, copiesAsynchronously(chip, traits)
                            ? Schedule::Async
                            : Schedule::ThroughRegisters);
  if (schedule.fillsOwnBuffers())
    schedule.pingPong = schedule.tmaStore = std::nullopt;
  tiles.adaptTo(chip, traits.element);
  return tiles;
}

/// Whether to try the usual tiles, small ones, or both.
SmallVector<bool> listTileSizes(Operation *op, const MainLoopTraits &traits,
                                const Schedule &overrides) {
  if (!isPlainWarpgroupLoop(op, traits, overrides) || traits.gathers ||
      traits.hasFloat8Scores || traits.tableColumns || traits.fewRows ||
      traits.addsToQueries)
    return {false};
  if (overrides.smallTiles)
    return {overrides.smallTiles == 1};
  // Given tiles that do not say that they are small would not fit.
  if (traits.isRagged || setsTiles(overrides) || loadsLimitSmallTiles(traits))
    return {false};
  return {false, true};
}

} // namespace

bool tilefuse::fitTogether(Operation *op, Type element, int64_t first,
                           int64_t second) {
  const Chip &chip = Chip::of(op);
  if (takesBf16x6(op, element, first, second))
    return first + second <= widestBf16x6;
  int64_t most = maxOutput(chip, element, 2);
  if (!chip.mmaFor(element))
    return std::max(first, second) <= most;
  if (divideDimension(first, first) + divideDimension(second, second) > most)
    return false;
  // CDNA's second file of registers holds both sums, so no matmul is repeated.
  if (chip.accumulatorRegisters ||
      !chip.mmaOf(tile::scheduleOverrides(op))->isSynchronous())
    return true;
  auto cost = [&](const tile::Index &depths, const tile::Index &outputs) {
    MainLoopTraits traits = {.element = element,
                             .depths = depths,
                             .outputs = outputs,
                             .streams = {first, second},
                             .length = ShapedType::kDynamic,
                             .hasColumnTerms = true,
                             .aligned = true};
    MainLoopTiles tiles = startTiles(op, traits, tile::scheduleOverrides(op));
    return chooseWarpTiles(tiles, chip, traits);
  };
  tile::Index both = {first, second};
  return cost(both, both) <= cost(both, {first}) + cost({first}, {second});
}

bool tilefuse::isFedByTma(Operation *op, const MainLoopTraits &traits,
                          const Schedule &overrides) {
  const Chip &chip = Chip::of(op);
  return chip.hasTma && chip.mmaFor(traits.element) &&
         !chip.mmaOf(overrides)->isSynchronous() &&
         !overrides.fillsOwnBuffers() && overrides.stages != 0 &&
         traits.aligned && !traits.widens;
}

bool tilefuse::isPlainWarpgroupLoop(Operation *op, const MainLoopTraits &traits,
                                    const Schedule &overrides) {
  return isFedByTma(op, traits, overrides) &&
         *llvm::max_element(traits.streams) <= 128;
}

bool tilefuse::holdsWholeRows(Operation *op, const MainLoopTraits &traits) {
  MainLoopTiles tiles = startTiles(op, traits, tile::scheduleOverrides(op));
  return llvm::all_of(
      std::array{traits.prologue, traits.epilogue}, [&](NeighbourWork work) {
        return !work || tiles.partOf(work.columns) == work.columns;
      });
}

bool tilefuse::wouldSpill(Operation *op, const MainLoopTraits &traits) {
  const Chip &chip = Chip::of(op);
  const tile::MmaInstruction *mma = chip.mmaFor(traits.element);
  if (chip.isCpu())
    return false;
  // Outside the main loop, few of a thread's scalars are live.
  if (!mma || !mma->isSynchronous())
    return traits.countNeighbourRegisters(mma ? mma->rows / mma->warps : 8,
                                          chip) > tileRegisters + 8;
  // Wider main loops take all registers already.
  if (std::max(traits.prologue.columns, traits.epilogue.columns) > 128)
    return true;
  auto rate = [&](const MainLoopTraits &some) {
    MainLoopTiles tiles = startTiles(op, some, {});
    return chooseWarpTiles(tiles, chip, some);
  };
  MainLoopTraits bare = traits;
  bare.prologue = bare.epilogue = {};
  constexpr double tolerated = 1.02;
  return rate(traits) > tolerated * rate(bare);
}

FailureOr<MainLoopTiles>
tilefuse::chooseMainLoopTiles(Operation *op, const MainLoopTraits &traits,
                              StringRef kernel) {
  const Chip &chip = Chip::of(op);
  // What was tuned for aligned matrices says nothing of the others.
  Schedule overrides =
      traits.aligned ? getOverrides(op, kernel) : tile::scheduleOverrides(op);
  MainLoopTiles tiles = startTiles(op, traits, overrides);
  Schedule &schedule = tiles.schedule;
  bool choosesColumns = !schedule.columns && !traits.addsToQueries;
  if (traits.addsToQueries && schedule.columns.value_or(64) != 64 &&
      schedule.columns != 128)
    return op->emitError(
        "the schedule needs 64 or 128 columns for five matmuls");
  if (traits.hasFloat8Values && schedule.columns.value_or(0) % float8Depth != 0)
    return op->emitError("the schedule needs a multiple of ")
           << float8Depth << " columns for fp8";
  if (chip.mmaFor(traits.element)) {
    bool synchronous = chip.mmaOf(schedule)->isSynchronous();
    if ((schedule.copy == Schedule::Async && !chip.hasAsyncCopy) ||
        (schedule.copy == Schedule::Tma && synchronous))
      return op->emitError("the schedule asks for a kind of copy that ")
             << chip.name << " lacks with this matrix instruction";
    if (synchronous) {
      chooseWarpTiles(tiles, chip, traits);
      // Tuning can give single warps to one of two twins.
      if (chip.warpgroupMma)
        tiles.time = estimateWorkTile(tiles, chip, traits);
    } else {
      chooseWarpgroupTiles(tiles, chip, traits,
                           listTileSizes(op, traits, overrides));
    }
    if (const tile::MmaInstruction &mma = *chip.mmaOf(schedule);
        mma.sharesRows(schedule) && *schedule.warps % mma.warps == 0 &&
        tiles.maxOutput <= mma.maxColumns)
      return op->emitError("the schedule needs ")
             << mma.rows << " rows for each warpgroup";
  } else if (traits.isBf16x6) {
    chooseBf16x6Tiles(tiles, chip, traits);
  } else {
    if (!chip.isCpu())
      fill(schedule.warps, 256 / chip.waveSize);
    // A GPU's threads must divide the rows.
    int64_t rows = llvm::alignTo(traits.fewRows, chip.isCpu() ? 1 : 32);
    tiles.rows = fill(schedule.rows, rows ? std::min<int64_t>(rows, 64) : 64);
    tiles.columns = fill(schedule.columns, chip.isCpu() ? 128 : 32);
    tiles.maxDepth = fill(schedule.depth, tiles.maxOutput);
  }
  if (constexpr int64_t step = MainLoopTraits::narrowestTable; choosesColumns) {
    while (tiles.columns > step && traits.tableColumns % tiles.columns != 0)
      tiles.columns = (tiles.columns - 1) / step * step;
    schedule.columns = tiles.columns;
  }
  return tiles;
}
