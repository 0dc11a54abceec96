// The schedules of warpgroups (wgmma). A candidate is a number of warpgroups
// and a width of blocks. All that fit the registers and shared memory are rated
// on the loop's sample launches.

#include "lowering/select/WarpgroupSchedule.h"

#include "lowering/KernelPass.h"
#include "lowering/gpu/Buffers.h"
#include "lowering/select/WarpgroupCost.h"

using namespace mlir;
using namespace tilefuse;
using tile::Chip;
using tile::Schedule;

namespace {

/// What a thread of three consumer warpgroups has for tiles.
constexpr int64_t crowdedRegisters = 132;
/// With four warpgroups on a multiprocessor, a thread starts with 128
/// registers, which must hold any one matmul's accumulator.
constexpr int64_t widestCrowdedOutput = 192;

class Candidate {
public:
  Candidate(const MainLoopTiles &tiles, const Chip &chip,
            const MainLoopTraits &traits)
      : tiles(tiles), chip(chip), mma(*chip.warpgroupMma), traits(traits) {
    for (int64_t dimension : traits.outputs)
      output += tiles.partOf(dimension);
  }

  /// Fills what all candidates share.
  void prepare() {
    Schedule &schedule = tiles.schedule;
    if (traits.addsToQueries)
      prepareForFiveMatmuls();
    bool whole = *llvm::max_element(traits.depths) <= mma.maxColumns;
    tiles.maxDepth = fill(schedule.depth, whole ? mma.maxColumns : 128);
    if (traits.fewRows)
      prepareForDecoding();
    stages = fill(schedule.stages, traits.aligned && chip.hasTma ? 2 : 0);
  }

  /// Each way to fill the rest.
  std::vector<Candidate> list(bool isSmall) const {
    Candidate sized = *this;
    if (isSmall)
      sized.prepareSmallTiles();
    std::vector<Candidate> all;
    for (int64_t count : sized.listWarpgroups())
      for (int64_t columns : sized.listColumns())
        all.emplace_back(sized).complete(count, columns);
    return all;
  }

  /// Less is better.
  std::tuple<int64_t, int64_t, double> rate() const {
    return {std::max<int64_t>(sharedBytes(tiles.columns) - getSharedLimit(), 0),
            std::max<int64_t>(registers(tiles.columns) - registerBudget(), 0),
            rateOnSamples(tiles, chip, traits)};
  }

  /// Latent (MLA) attention: an output too wide for one warpgroup's registers
  /// would take several work tiles, which each read all keys. Two warpgroups
  /// take the same rows and half of the columns instead. The queries then stay
  /// on the chip, and each block of keys is read once and serves as the values.
  /// They fill shared memory, so the softmax overlaps no other block's matmul.
  bool shareLatentRows() {
    Schedule &schedule = tiles.schedule;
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

  MainLoopTiles tiles;

private:
  void complete(int64_t count, int64_t columns) {
    Schedule &schedule = tiles.schedule;
    warpgroups = std::max<int64_t>(
        fill(schedule.warps, count * mma.warps) / mma.warps, 1);
    tiles.rows = fill(schedule.rows, warpgroups * mma.rows);
    tiles.columns = fill(schedule.columns, columns);
    chooseSwitches();
    tiles.time = estimateWorkTile(tiles, chip, traits);
  }

  void chooseSwitches() {
    Schedule &schedule = tiles.schedule;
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
    // next tile. Under a mask of positions, sorted work tiles balance the
    // forward pass as well, and no launch has to clear a counter.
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

  /// Two warpgroups divide the matmul for dQ, by its queries if there are 128,
  /// and else by its columns. Work tiles wait for one another, so they always
  /// take tickets.
  void prepareForFiveMatmuls() {
    Schedule &schedule = tiles.schedule;
    schedule.rows = fiveMatmulKeys;
    schedule.warps = fiveMatmulKeys / mma.rows * mma.warps;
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
    Schedule &schedule = tiles.schedule;
    constexpr int64_t columns = 64, mostStages = 4;
    tiles.rows = fill(schedule.rows, mma.rows);
    fill(schedule.persistent, 0);
    fill(schedule.tmaStore, 0);
    auto fits = [&](int64_t buffers, int64_t resident) {
      stages = buffers;
      return sharedBytes(schedule.columns.value_or(columns)) <=
             getSharedShare(chip, resident);
    };
    int64_t resident = fill(
        schedule.resident, output <= widestCrowdedOutput && fits(2, 2) ? 2 : 1);
    if (!traits.aligned || !fits(2, resident))
      return;
    fill(schedule.columns, columns);
    // More stages on a multiprocessor only make its loads wait for each other.
    int64_t buffers = std::max<int64_t>(mostStages / resident, 2);
    while (!fits(buffers, resident))
      --buffers;
    fill(schedule.stages, schedule.fillsOwnBuffers() ? 2 : buffers);
  }

  /// Small tiles pad less, and one workgroup's start and end hide under
  /// another's main loop.
  /// Three workgroups leave each thread 136 registers, and two leave it 232.
  void prepareSmallTiles() {
    Schedule &schedule = tiles.schedule;
    schedule.smallTiles = 1;
    if (fill(schedule.rows, mma.rows) != mma.rows)
      return;
    bool isLight = !traits.isBackward() &&
                   *llvm::max_element(traits.streams) <= 64 &&
                   !traits.hasBusyRegions() && !traits.readsEachScore &&
                   !traits.prologue && !traits.epilogue;
    fill(schedule.resident, isLight ? 3 : 2);
  }

  int64_t getSharedLimit() const {
    return getSharedShare(chip, tiles.schedule.resident.value_or(1));
  }

  SmallVector<int64_t> listWarpgroups() const {
    const Schedule &schedule = tiles.schedule;
    if (schedule.rows)
      return {std::clamp<int64_t>(*schedule.rows / mma.rows, 1, 3)};
    // Without a producer, one warpgroup would wait for its own loads.
    if (stages == 0 || schedule.warps)
      return {2};
    if (traits.length >= 0 && traits.length <= mma.rows)
      return {1};
    if (admitsThirdWarpgroup())
      return {2, 3};
    return {2};
  }

  /// It leaves registers for plain blocks only, and wide queries would take the
  /// shared memory of the blocks.
  bool admitsThirdWarpgroup() const {
    int64_t depth = *llvm::max_element(traits.depths);
    if (traits.hasBusyRegions() || traits.readsEachScore || traits.maskReads ||
        traits.tableRows % (3 * mma.rows) != 0 || depth > 160 ||
        output > widestCrowdedOutput)
      return false;
    // Here the twin has small tiles, and neither would suit middle lengths.
    if (ShapedType::isDynamic(traits.length) && depth > 96 && depth <= 128 &&
        !loadsLimitSmallTiles(traits))
      return false;
    int64_t neighbours =
        traits.countNeighbourRegisters(mma.rows / mma.warps, chip);
    return neighbours <= crowdedRegisters &&
           (output <= 64 || (neighbours == 0 && !traits.isRagged));
  }

  /// Beyond these widths, what registers() does not count would spill.
  SmallVector<int64_t> listColumns() const {
    if (tiles.schedule.columns)
      return {*tiles.schedule.columns};
    int64_t widest = stages == 0 || tiles.schedule.smallTiles ? 64
                     : traits.isBusyBesidesDropout()          ? 96
                                                              : 128;
    int64_t step = traits.hasFloat8Values ? float8Depth : tileStep;
    SmallVector<int64_t> all;
    for (int64_t columns = widest; columns > 0; columns -= step)
      if (traits.tableColumns % columns == 0)
        all.push_back(columns);
    return all;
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
    if (warpgroups > 2)
      return crowdedRegisters;
    return tileRegisters -
           (traits.hasBusyRegions() || tiles.schedule.smallTiles ? 8 : 0);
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

  const Chip &chip;
  const tile::MmaInstruction &mma;
  const MainLoopTraits &traits;
  /// The columns of all accumulators together.
  int64_t output = 0;
  int64_t stages = 0, warpgroups = 0;
};

} // namespace

void tilefuse::chooseWarpgroupTiles(MainLoopTiles &tiles, const Chip &chip,
                                    const MainLoopTraits &traits,
                                    ArrayRef<bool> areSmall) {
  Candidate start(tiles, chip, traits);
  if (start.shareLatentRows()) {
    tiles = start.tiles;
    return;
  }
  start.prepare();
  // If nothing fits, the least excess of shared memory, and then of registers.
  std::optional<std::tuple<int64_t, int64_t, double>> least;
  for (bool isSmall : areSmall)
    for (const Candidate &candidate : start.list(isSmall))
      if (auto rating = candidate.rate(); !least || rating < *least) {
        least = rating;
        tiles = candidate.tiles;
      }
}
