#include "lowering/emit/attention/RuleChoice.h"

#include "lowering/emit/attention/MaskAnalysis.h"

using namespace mlir;
using namespace tilefuse;

/// Both lengths must be long enough to repay the pass over dQ's sums. Five
/// matmuls then gain about an eighth, which idle multiprocessors may cost. With
/// seven, the loop over queries fills in for those.
Value tilefuse::repaysFiveMatmuls(TileBuilder &b,
                                  const AttentionProblem &problem) {
  constexpr int64_t workTileKeys = 128, plenty = 1200;
  bool isNarrow = problem.key.dimension() <= 64;
  // Small tiles waste less around a window.
  if (isNarrow && findWindow(problem.mask))
    return b.boolean(false);
  Value workTiles =
      b.ceilDiv(b.extent(problem.key.view, LengthAxis), b.i64(workTileKeys));
  for (Axis axis : {BatchAxis, HeadAxis})
    workTiles = b.mul(workTiles, b.extent(problem.key.view, axis));
  // Equal work tiles run in waves. Under a causal mask they balance, but the
  // longest takes twice the mean, and under one that reads data it may take
  // more.
  Value processors = tile::ProcessorsOp::create(b);
  Value waves = b.i64(problem.mask.getOps<fuse::ReadOp>().empty() ? 2 : 4);
  if (problem.mask.empty() && !problem.sequences.isRagged())
    waves = b.ceilDiv(workTiles, processors);
  Value fillsChip = b.atMost(b.mul(b.mul(waves, processors), b.i64(8)),
                             b.mul(workTiles, b.i64(9)));
  // Enough for any chip, so that known sizes often compile one rule alone.
  fillsChip = b.either(fillsChip, b.atMost(b.i64(plenty), workTiles));
  Value shorter = b.min(b.extent(problem.query.view, LengthAxis),
                        b.extent(problem.key.view, LengthAxis));
  return b.both(fillsChip, b.atMost(b.i64(isNarrow ? 512 : 256), shorter));
}

/// What a score costs small tiles, in percent of what it costs the usual ones,
/// as measured on Hopper. They read the streamed matrices more often, but their
/// workgroups hide each other's latencies.
static int64_t getSmallTileCost(const AttentionProblem &problem, Position rows,
                                int64_t warpgroups, int64_t resident) {
  int64_t dimension =
      std::max(problem.key.dimension(), problem.value.dimension());
  if (warpgroups == 1)
    return 80;
  if (dimension > 64)
    return rows == Key ? 160 : warpgroups > 2 ? 135 : 119;
  if (findGrainOfPairs(problem.score).key == 1)
    return 92;
  return warpgroups > 2 ? 119 : resident > 2 ? 97 : 108;
}

Value tilefuse::repaysSmallTiles(TileBuilder &b,
                                 const AttentionProblem &problem, Position rows,
                                 const MainLoopTiles &usual,
                                 const MainLoopTiles &small) {
  // A work tile's start and end take as long as so many columns.
  constexpr int64_t overhead = 100;
  // Longer sequences would choose alike, and might overflow.
  constexpr int64_t longest = 1 << 20;
  auto pad = [&](const Heads &heads, int64_t size) {
    Value length = b.min(b.extent(heads.view, LengthAxis), b.i64(longest));
    return b.mul(b.ceilDiv(length, b.i64(size)), b.i64(size));
  };
  std::optional<int64_t> window = findWindow(problem.mask);
  auto rate = [&](const MainLoopTiles &tiles, int64_t percent) {
    if (window)
      return b.i64((*window + tiles.rows + tiles.columns / 2 + overhead) *
                   percent);
    Value columns =
        pad(rows == Query ? problem.key : problem.query, tiles.columns);
    // Any other mask counts as causal: half of the blocks, and the diagonal.
    if (!problem.mask.empty())
      columns = b.ceilDiv(b.add(columns, b.i64(tiles.rows)), b.i64(2));
    return b.mul(
        b.mul(pad(rows == Query ? problem.query : problem.key, tiles.rows),
              b.add(columns, b.i64(overhead))),
        b.i64(percent));
  };
  return b.less(
      rate(small, getSmallTileCost(problem, rows, usual.rows / small.rows,
                                   small.schedule.resident.value_or(1))),
      rate(usual, 100));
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
