#include "lowering/emit/attention/RuleChoice.h"

#include "lowering/emit/attention/LoopTime.h"
#include "lowering/emit/attention/MaskAnalysis.h"

using namespace mlir;
using namespace tilefuse;

static constexpr int64_t narrowHeads = 64;

static Value countGroup(TileBuilder &b, const AttentionProblem &problem) {
  Value one = b.i64(1), keyHeads = b.extent(problem.key.view, HeadAxis);
  return b.max(b.apply<arith::DivSIOp>(b.extent(problem.query.view, HeadAxis),
                                       b.max(keyHeads, one)),
               one);
}

/// The queries of one head that a block of keys usually sees.
static Value guessQueries(TileBuilder &b, const AttentionProblem &problem) {
  const Sequences &sequences = problem.sequences;
  Value queries = sequences.longest(b, Query);
  if (sequences.isPacked(Query))
    queries = b.ceilDiv(queries, b.max(sequences.count(b), b.i64(1)));
  std::optional<int64_t> window = findWindow(problem.mask);
  return window ? b.min(queries, b.i64(*window)) : queries;
}

GroupSplits tilefuse::splitForSevenMatmuls(TileBuilder &b,
                                           const AttentionProblem &problem,
                                           const MainLoopTiles &tiles) {
  // In queries of a work tile: what splitting costs, and the least for a split.
  constexpr int64_t cost = 2048, fewest = 512, plenty = 1 << 20;
  const tile::Chip &chip = tile::Chip::of(problem.op);
  Value one = b.i64(1), group = countGroup(b, problem);
  tile::Schedule::Field wish = tiles.schedule.splitK;
  // A CPU's bits would depend on its number of threads.
  if (isOneInteger(group) || (chip.isCpu() && !wish))
    return {one, {}};
  if (wish)
    return {b.ceilDiv(group, b.ceilDiv(group, b.i64(*wish))), {}};

  int64_t rows = tiles.rows * tiles.schedule.resident.value_or(1);
  // Under a causal mask, the longest work tile takes twice the mean.
  if ((!problem.mask.empty() && !findWindow(problem.mask)) ||
      problem.sequences.isRagged())
    rows *= 2;
  // The loop over queries, with three of the matmuls, fills in meanwhile.
  if (chip.hasDependentLaunch)
    rows = rows * 4 / 7;
  Value busyKeys = b.mul(tile::ProcessorsOp::create(b), b.i64(rows));
  Value keys = one;
  for (Axis axis : {BatchAxis, HeadAxis, LengthAxis})
    keys = b.mul(keys, b.extent(problem.key.view, axis));
  Value queries = b.min(b.mul(group, guessQueries(b, problem)), b.i64(plenty));
  Value worthwhile = b.apply<arith::DivSIOp>(b.mul(busyKeys, queries),
                                             b.add(queries, b.i64(cost)));
  Value wanted = b.min(b.ceilDiv(worthwhile, b.max(keys, one)),
                       b.apply<arith::DivSIOp>(queries, b.i64(fewest)));
  wanted = b.max(b.min(wanted, group), one);
  // The nearest share gives fewer than twice the splits that are wanted, which
  // have fewer than twice the busy keys.
  Value share = b.apply<arith::DivSIOp>(
      b.add(group, b.apply<arith::DivSIOp>(wanted, b.i64(2))), wanted);
  return {b.ceilDiv(group, share), b.mul(busyKeys, b.i64(4))};
}

/// Under a mask, the long work tiles of many heads start far apart, so dQ's
/// sums leave the L2 cache between them. A costly softmax hides that.
static Value overflowsCache(TileBuilder &b, const AttentionProblem &problem,
                            Value heads, int64_t mostColumns) {
  if (problem.mask.empty() || !problem.score.empty() || !problem.weight.empty())
    return b.boolean(false);
  return b.less(b.i64(mostColumns / problem.key.dimension()), heads);
}

static Value getShorterLength(TileBuilder &b, const AttentionProblem &problem) {
  return b.min(b.extent(problem.query.view, LengthAxis),
               b.extent(problem.key.view, LengthAxis));
}

Value tilefuse::splitForFiveMatmuls(TileBuilder &b,
                                    const AttentionProblem &problem,
                                    tile::Schedule::Field wish) {
  constexpr int64_t widestWhole = 512, shortestSplit = 4096;
  Value one = b.i64(1), two = b.i64(2), group = countGroup(b, problem);
  // Narrow heads have wide blocks, which leave no registers for this.
  if (wish == 1 || (!wish && problem.key.dimension() <= narrowHeads))
    return one;
  if (wish)
    return b.min(group, two);
  Value isLong =
      b.atMost(b.i64(shortestSplit),
               b.min(guessQueries(b, problem), getShorterLength(b, problem)));
  return b.select(
      b.both(overflowsCache(b, problem, group, widestWhole), isLong), two, one);
}

/// Both lengths must be long enough to repay the pass over dQ's sums. Five
/// matmuls then gain about an eighth, which idle multiprocessors may cost. With
/// seven, the loop over queries fills in for those.
Value tilefuse::repaysFiveMatmuls(TileBuilder &b,
                                  const AttentionProblem &problem,
                                  tile::Schedule::Field splitK) {
  constexpr int64_t plenty = 1200;
  bool isNarrow = problem.key.dimension() <= narrowHeads;
  // Small tiles waste less around a window.
  if (isNarrow && findWindow(problem.mask))
    return b.boolean(false);
  Value workTiles =
      b.ceilDiv(b.extent(problem.key.view, LengthAxis), b.i64(fiveMatmulKeys));
  for (Axis axis : {BatchAxis, HeadAxis})
    workTiles = b.mul(workTiles, b.extent(problem.key.view, axis));
  // Equal work tiles run in waves. Under a causal mask they balance, but the
  // longest takes twice the mean, and under one that reads data it may take
  // more.
  Value processors = tile::ProcessorsOp::create(b);
  Value waves = b.i64(problem.maskReads() ? 4 : 2);
  if (problem.mask.empty() && !problem.sequences.isRagged())
    waves = b.ceilDiv(workTiles, processors);
  Value fillsChip = b.atMost(b.mul(b.mul(waves, processors), b.i64(8)),
                             b.mul(workTiles, b.i64(9)));
  // Enough for any chip, so that known sizes often compile one rule alone.
  fillsChip = b.either(fillsChip, b.atMost(b.i64(plenty), workTiles));
  Value shorter = getShorterLength(b, problem);
  // The more a softmax weighs beside the matmuls, the more it saves to do one.
  bool isPlain = problem.score.empty() && problem.weight.empty();
  Value isLong = b.atMost(b.i64(isNarrow || !isPlain ? 512 : 1280), shorter);
  constexpr int64_t widestShare = 768, shortestForWider = 24576;
  Value share = b.ceilDiv(countGroup(b, problem),
                          splitForFiveMatmuls(b, problem, splitK));
  Value fits = b.negate(overflowsCache(b, problem, share, widestShare));
  isLong = b.both(isLong,
                  b.either(fits, b.atMost(b.i64(shortestForWider), shorter)));
  return b.both(fillsChip, isLong);
}

Value tilefuse::estimateLoop(TileBuilder &b, const AttentionProblem &problem,
                             Position rows, const MainLoopTiles &tiles,
                             Value splits) {
  Value own = (rows == Query ? problem.query : problem.key).view;
  Value other = (rows == Query ? problem.key : problem.query).view;
  LaunchSizes<Value> sizes = {
      b.mul(b.extent(own, BatchAxis), b.extent(own, HeadAxis)),
      b.extent(own, LengthAxis), b.extent(other, LengthAxis)};
  if (splits)
    sizes.heads = b.mul(sizes.heads, splits);
  return estimateLaunch<TileBuilder, Value>(
      b, tiles, sizes, tile::ProcessorsOp::create(b), !problem.mask.empty(),
      findWindow(problem.mask));
}

void tilefuse::runOnlyIf(TileBuilder &b, Value runs,
                         function_ref<void()> append) {
  auto listKernels = [&] {
    return llvm::to_vector(b.getBlock()->getOps<tile::KernelOp>());
  };
  size_t before = listKernels().size();
  append();
  for (auto [index, kernel] : llvm::enumerate(listKernels()))
    if (runs && index >= before) {
      TileBuilder ahead(kernel.getLoc(), kernel);
      kernel.getWorkTilesMutable().set(
          ahead.select(runs, kernel.getWorkTiles(), ahead.i64(0)));
    }
}
