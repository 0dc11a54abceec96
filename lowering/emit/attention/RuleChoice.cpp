#include "lowering/emit/attention/RuleChoice.h"

#include "lowering/emit/attention/LoopTime.h"
#include "lowering/emit/attention/MaskAnalysis.h"

using namespace mlir;
using namespace tilefuse;

/// Both lengths must be long enough to repay the pass over dQ's sums. Five
/// matmuls then gain about an eighth, which idle multiprocessors may cost. With
/// seven, the loop over queries fills in for those.
Value tilefuse::repaysFiveMatmuls(TileBuilder &b,
                                  const AttentionProblem &problem) {
  constexpr int64_t plenty = 1200;
  bool isNarrow = problem.key.dimension() <= 64;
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
  Value shorter = b.min(b.extent(problem.query.view, LengthAxis),
                        b.extent(problem.key.view, LengthAxis));
  // The more a softmax weighs beside the matmuls, the more it saves to do one.
  bool isPlain = problem.score.empty() && problem.weight.empty();
  Value isLong = b.atMost(b.i64(isNarrow || !isPlain ? 512 : 1280), shorter);
  // Under a mask, the long work tiles of a large GQA group start far apart, so
  // dQ's sums leave the L2 cache between them.
  if (isPlain && !problem.mask.empty()) {
    constexpr int64_t widestGroup = 768, shortestForWider = 24576;
    Value fits = b.atMost(
        b.mul(b.extent(problem.query.view, HeadAxis),
              b.i64(problem.key.dimension())),
        b.mul(b.extent(problem.key.view, HeadAxis), b.i64(widestGroup)));
    isLong = b.both(isLong,
                    b.either(fits, b.atMost(b.i64(shortestForWider), shorter)));
  }
  return b.both(fillsChip, isLong);
}

Value tilefuse::estimateLoop(TileBuilder &b, const AttentionProblem &problem,
                             Position rows, const MainLoopTiles &tiles) {
  Value own = (rows == Query ? problem.query : problem.key).view;
  Value other = (rows == Query ? problem.key : problem.query).view;
  LaunchSizes<Value> sizes = {
      b.mul(b.extent(own, BatchAxis), b.extent(own, HeadAxis)),
      b.extent(own, LengthAxis), b.extent(other, LengthAxis)};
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
