#include "lowering/select/MainLoopSchedule.h"

#include "lowering/KernelPass.h"
#include "lowering/gpu/Buffers.h"
#include "lowering/select/Bf16x6Schedule.h"
#include "lowering/select/Overrides.h"
#include "lowering/select/WarpSchedule.h"

using namespace mlir;
using namespace tilefuse;
using tile::Chip;
using tile::Schedule;

/// What a thread of two consumer warpgroups has for tiles.
static constexpr int64_t tileRegisters = 216;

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

int64_t fill(Schedule::Field &field, int64_t value) {
  field = field.value_or(value);
  return *field;
}

class WarpgroupHeuristic {
public:
  WarpgroupHeuristic(MainLoopTiles &tiles, const Chip &chip,
                     const MainLoopTraits &traits)
      : tiles(tiles), schedule(tiles.schedule), chip(chip),
        mma(*chip.warpgroupMma), traits(traits) {
    for (int64_t dimension : traits.outputs)
      output += tiles.partOf(dimension);
  }

  void run() {
    if (shareLatentRows())
      return;
    if (traits.addsToQueries)
      prepareForFiveMatmuls();
    bool whole = *llvm::max_element(traits.depths) <= mma.maxColumns;
    tiles.maxDepth = fill(schedule.depth, whole ? mma.maxColumns : 128);
    if (traits.fewRows)
      prepareForDecoding();
    else if (traits.isSmall)
      prepareSmallTiles();
    stages = fill(schedule.stages, traits.aligned && chip.hasTma ? 2 : 0);
    int64_t warps = fill(schedule.warps, chooseWarpgroups() * mma.warps);
    warpgroups = std::max<int64_t>(warps / mma.warps, 1);
    tiles.rows = fill(schedule.rows, warpgroups * mma.rows);
    tiles.columns = fill(schedule.columns, widestBlock());
    if (schedule.fillsOwnBuffers()) {
      fill(schedule.overlap, 1);
      return;
    }
    // registers() leaves room to delay one matmul under one other. A matmul
    // over a split depth is a loop of its own, and does not count.
    size_t matmuls = llvm::count_if(traits.depths, [&](int64_t dimension) {
      return dimension <= tiles.maxDepth;
    });
    fill(schedule.rotate, matmuls + traits.outputs.size() == 2);
    // A work queue balances what a mask that reads data leaves of each tile,
    // and lets the backward pass's kernels fill in for each other. Under a
    // table the hardware's scheduler is nearly as good. It needs no workspace,
    // which only lists have anyway, and suits a prologue, which must know its
    // next tile.
    if (traits.tableColumns && !traits.isBackward() &&
        (traits.prologue || !traits.hasLists))
      fill(schedule.persistent, 0);
    if (traits.addsToQueries || traits.fewRows)
      schedule.workQueue = std::nullopt;
    else
      fill(schedule.workQueue, (traits.maskReads || traits.isBackward()) &&
                                   !traits.prologue && stages > 0 &&
                                   schedule.persistent != 0);
    for (Schedule::Field *field :
         {&schedule.overlap, &schedule.pingPong, &schedule.persistent})
      fill(*field, stages > 0);
    if (traits.prologue)
      fill(schedule.prefetch, schedule.persistent == 1 ? choosePrefetch() : 0);
    // TMA stores must leave room for the column terms' pipelines.
    int64_t extraBytes =
        traits.hasColumnTerms ? 2 * stages * bytes(1, 2 * tiles.columns) : 0;
    for (int64_t dimension : traits.outputs)
      extraBytes += bytes(tiles.rows, tiles.partOf(dimension)) *
                    (1 + traits.furtherStores);
    fill(schedule.tmaStore,
         stages > 0 &&
             sharedBytes(tiles.columns) + extraBytes <= getSharedLimit());
  }

private:
  /// Latent (MLA) attention: an output too wide for one warpgroup's registers
  /// would take several work tiles, which each read all keys. Two warpgroups
  /// take the same rows and half of the columns instead. The queries then stay
  /// on the chip, and each block of keys is read once and serves as the values.
  bool shareLatentRows() {
    int64_t depth = llvm::alignTo(traits.depths.front(), tileStep);
    int64_t width = traits.outputs.front(), panel = 64;
    if (!traits.isLatent || width <= mma.maxColumns ||
        width > 2 * mma.maxColumns || width % (2 * panel) != 0 ||
        !traits.aligned || traits.widens || schedule.fillsOwnBuffers() ||
        schedule.rows.value_or(mma.rows) != mma.rows ||
        schedule.warps.value_or(2 * mma.warps) != 2 * mma.warps ||
        schedule.depth.value_or(depth) < depth || schedule.stages == 0)
      return false;
    int64_t buffers = schedule.stages.value_or(2);
    int64_t columns =
        traits.hasBusyRegions() || traits.readsEachScore ? 32 : 64;
    // The leader hands over the probabilities, and two words of each thread.
    int64_t factorBytes = 8 * mma.warps * chip.waveSize;
    while (columns > 0 && barrierReserve + bytes(mma.rows, depth) +
                                  bytes(mma.rows, columns) + factorBytes +
                                  buffers * bytes(columns, depth) >
                              chip.sharedBytes)
      columns -= tileStep;
    if (columns == 0)
      return false;
    tiles.maxOutput = width;
    tiles.maxDepth = fill(schedule.depth, depth);
    tiles.rows = fill(schedule.rows, mma.rows);
    tiles.columns = fill(schedule.columns, columns);
    fill(schedule.warps, 2 * mma.warps);
    fill(schedule.stages, buffers);
    fill(schedule.overlap, 1);
    fill(schedule.persistent, 0);
    schedule.tmaStore = schedule.registerOperands = 0;
    return true;
  }

  /// Two warpgroups divide the matmul for dQ, by its queries if there are 128,
  /// and else by its columns. Work tiles wait for one another, so they always
  /// take tickets.
  void prepareForFiveMatmuls() {
    warpgroups = 2;
    schedule.rows = warpgroups * mma.rows;
    schedule.warps = warpgroups * mma.warps;
    schedule.depth = std::nullopt;
    schedule.rotate = 0;
    schedule.registerOperands = 0;
    bool isWide = *llvm::max_element(traits.depths) <= mma.rows &&
                  !traits.hasBusyRegions() && !traits.readsEachScore &&
                  traits.tableColumns % (2 * mma.rows) == 0;
    fill(schedule.columns, isWide ? 2 * mma.rows : mma.rows);
  }

  /// Decoding is bound by memory. One warpgroup is enough, and what counts is
  /// the bytes in flight. Work tiles differ in length, so the kernel is not
  /// persistent, and a second resident workgroup hides each one's prologue and
  /// epilogue.
  void prepareForDecoding() {
    constexpr int64_t columns = 64, mostStages = 4;
    tiles.rows = fill(schedule.rows, mma.rows);
    fill(schedule.persistent, 0);
    fill(schedule.tmaStore, 0);
    auto fits = [&](int64_t buffers, int64_t resident) {
      stages = buffers;
      return sharedBytes(schedule.columns.value_or(columns)) <=
             getSharedShare(chip, resident);
    };
    // With two resident workgroups, a thread starts with 128 registers, which
    // must hold any one matmul's accumulator.
    int64_t resident =
        fill(schedule.resident, output <= 192 && fits(2, 2) ? 2 : 1);
    if (!traits.aligned || !fits(2, resident))
      return;
    fill(schedule.columns, columns);
    // More stages on a multiprocessor only make its loads wait for each other.
    int64_t buffers = std::max<int64_t>(mostStages / resident, 2);
    while (!fits(buffers, resident))
      --buffers;
    fill(schedule.stages, schedule.fillsOwnBuffers() ? 2 : buffers);
  }

  /// Three workgroups leave each thread 136 registers, and two leave it 232.
  void prepareSmallTiles() {
    if (fill(schedule.rows, mma.rows) != mma.rows)
      return;
    bool isLight = !traits.isBackward() &&
                   *llvm::max_element(traits.streams) <= 64 &&
                   !traits.hasBusyRegions() && !traits.readsEachScore &&
                   !traits.prologue && !traits.epilogue;
    fill(schedule.resident, isLight ? 3 : 2);
  }

  int64_t getSharedLimit() const {
    return getSharedShare(chip, schedule.resident.value_or(1));
  }

  /// A third warpgroup hides the arithmetic that short matmuls cannot, if that
  /// leaves registers for blocks of a useful width. Its taller blocks waste
  /// more at the edge of a mask.
  int64_t chooseWarpgroups() {
    if (schedule.rows)
      return std::clamp<int64_t>(*schedule.rows / mma.rows, 1, 3);
    warpgroups = 3;
    int64_t longest = traits.isBackward() ? 80 : traits.isMasked ? 64 : 96;
    bool three = stages > 0 && *llvm::max_element(traits.depths) <= longest &&
                 output <= 96 * std::ssize(traits.depths) &&
                 !traits.hasBusyRegions() && !traits.readsEachScore &&
                 !traits.maskReads &&
                 traits.tableRows % (warpgroups * mma.rows) == 0 &&
                 traits.countNeighbourRegisters(mma.rows / mma.warps, chip) <=
                     registerBudget() &&
                 (output <= 64 || (!traits.prologue && !traits.epilogue)) &&
                 registers(64) <= registerBudget();
    if (ShapedType::isDynamic(traits.length))
      return three ? 3 : 2;
    // A third gains about a tenth, which the last tile's padding may cost.
    auto padded = [&](int64_t count) {
      return llvm::alignTo(traits.length, count * mma.rows);
    };
    int64_t most = three && 10 * padded(3) <= 11 * padded(2) ? 3 : 2;
    return std::clamp<int64_t>(llvm::divideCeilSigned(traits.length, mma.rows),
                               stages > 0 ? 1 : 2, most);
  }

  /// What is loaded must fit beside the probabilities and all that the epilogue
  /// holds. A third warpgroup leaves no register to carry addresses in.
  int64_t choosePrefetch() const {
    // An epilogue's loads include the rounded output, which replaces the sums.
    int64_t held = (tiles.columns + output) * 2 +
                   std::max(traits.epilogue.loadedBytes, output * 2);
    auto fits = [&](int64_t rowBytes) {
      constexpr int64_t addresses = 24;
      return warpgroups <= 2 &&
             (held + rowBytes) * (mma.rows / mma.warps) / chip.waveSize / 4 +
                     addresses <=
                 registerBudget();
    };
    const NeighbourWork &work = traits.prologue;
    return fits(work.loadedBytes - work.tableBytes) + fits(work.loadedBytes);
  }

  /// What a thread has for tiles, after the producer's share and its scalars.
  int64_t registerBudget() const {
    return warpgroups > 2                              ? 132
           : traits.hasBusyRegions() || traits.isSmall ? tileRegisters - 8
                                                       : tileRegisters;
  }

  /// A thread holds one f32 for every two columns of a tile, half as much of a
  /// 16-bit block, and what it loads for others.
  int64_t registers(int64_t columns) const {
    int64_t halves = 3 + traits.heldBlocks;
    // Without spare registers, both blocks of scores are held whole.
    if (warpgroups > 2 && traits.depths.size() > 1)
      halves = std::max<int64_t>(halves, 4);
    if (traits.dropoutOps && traits.hasColumnTerms)
      halves += 2;
    if (traits.readsEachScore)
      halves += 3;
    int64_t count = output / 2 + halves * columns / 4;
    // Each block's P V has sums of its own, but P takes half as much.
    if (traits.hasFloat8Values)
      count += output / 2 - columns / 8;
    if (stages == 0 || traits.widens)
      count +=
          columns * tiles.depthOf(*llvm::max_element(traits.streams)) / 128;
    return count;
  }

  int64_t bytes(int64_t rows, int64_t columns) const {
    return tile::SharedType::get(traits.element.getContext(), rows, columns,
                                 traits.element)
        .getBytes();
  }

  /// All the buffers of a streamed matrix.
  int64_t streamBytes(int64_t rows, int64_t columns) const {
    if (!traits.widens)
      return std::max<int64_t>(stages, 1) * bytes(rows, columns);
    return stages * bytes(rows, columns / 2) + bytes(rows, columns);
  }

  int64_t sharedBytes(int64_t columns) const {
    int64_t buffers = std::max<int64_t>(stages, 1), total = barrierReserve;
    bool whole = true;
    for (int64_t dimension : traits.depths) {
      whole &= dimension <= tiles.maxDepth;
      int64_t depth =
          tiles.depthOf(dimension) / (traits.hasFloat8Scores ? 2 : 1);
      total += bytes(tiles.rows, depth) *
               (dimension <= tiles.maxDepth ? 1 : buffers);
      total += streamBytes(columns, depth);
    }
    // dS, and the f32 part of dQ.
    if (traits.addsToQueries)
      total += bytes(tiles.rows, columns) +
               outboundStages * 2 * bytes(columns, traits.depths[0]);
    // A captured tensor's gradient may be summed across the warps.
    if (traits.readsEachScore && traits.isBackward())
      total += 4 * columns * warpgroups * mma.warps;
    // An output's operand has its own buffers, unless a score matmul has loaded
    // it.
    if (traits.streams.size() > traits.depths.size() || !whole)
      for (int64_t dimension : traits.outputs)
        total += traits.hasFloat8Values
                     ? streamBytes(tiles.partOf(dimension), columns / 2)
                     : streamBytes(columns, tiles.partOf(dimension));
    return total;
  }

  int64_t widestBlock() const {
    bool isBusy = traits.isBusyBesidesDropout();
    int64_t columns = stages == 0 || traits.isSmall ? 64
                      : isBusy || (warpgroups > 2 && traits.depths.size() > 1)
                          ? 96
                          : 128;
    // Matmuls with a large K are long enough at this width, and measure faster.
    if (traits.hasColumnTerms && traits.depths.size() > 1 &&
        traits.depths.front() > 128)
      columns = std::min<int64_t>(columns, 80);
    // Under dropout, wider blocks gain too little to be worth a partial one.
    bool halves = traits.dropoutOps && columns == 128;
    int64_t step = traits.hasFloat8Values ? float8Depth : tileStep;
    while (columns > step && (registers(columns) > registerBudget() ||
                              sharedBytes(columns) > getSharedLimit()))
      columns -= halves && columns > 64 ? 64 : step;
    // A few blocks share a known length evenly, so that little is padding.
    if (int64_t length = traits.columnLength;
        length > 0 && length <= 4 * columns && !traits.maskReads)
      return llvm::alignTo(llvm::divideCeilSigned(
                               length, llvm::divideCeilSigned(length, columns)),
                           step);
    return columns;
  }

  MainLoopTiles &tiles;
  Schedule &schedule;
  const Chip &chip;
  const tile::MmaInstruction &mma;
  const MainLoopTraits &traits;
  /// The columns of all accumulators together.
  int64_t output = 0;
  int64_t stages = 0, warpgroups = 0;
};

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
  schedule.smallTiles = traits.isSmall ? Schedule::Field(1) : std::nullopt;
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

bool tilefuse::isPlainWarpgroupLoop(Operation *op, const MainLoopTraits &traits,
                                    StringRef kernel) {
  const Chip &chip = Chip::of(op);
  Schedule schedule = getOverrides(op, kernel);
  return chip.hasTma && chip.mmaFor(traits.element) &&
         !chip.mmaOf(schedule)->isSynchronous() &&
         !schedule.fillsOwnBuffers() && schedule.stages != 0 &&
         traits.aligned && !traits.widens &&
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
  MainLoopTiles tiles = startTiles(
      op, traits,
      traits.aligned ? getOverrides(op, kernel) : tile::scheduleOverrides(op));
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
    if (synchronous)
      chooseWarpTiles(tiles, chip, traits);
    else
      WarpgroupHeuristic(tiles, chip, traits).run();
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
    int64_t fewestRows = chip.isCpu() ? 1 : 32;
    tiles.rows = fill(schedule.rows,
                      traits.fewRows
                          ? std::clamp<int64_t>(traits.fewRows, fewestRows, 64)
                          : 64);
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
