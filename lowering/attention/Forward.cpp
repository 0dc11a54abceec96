// Attention as one target-free kernel: a sweep over the keys, with online
// softmax.

#include "lowering/attention/Rules.h"
#include "lowering/attention/Softmax.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;

static void storeRows(TileBuilder &b, Sweep &sweep, Value column, Value view,
                      ValueRange trailing) {
  Values coordinates = {sweep.block.batch, sweep.block.head,
                        sweep.runs(sweep.block)[Query].first};
  llvm::append_range(coordinates, trailing);
  SmallVector<int64_t> along(coordinates.size(), -1);
  along[LengthAxis] = 0;
  tile::StoreOp::create(b, column, view, coordinates, along,
                        sweep.isFirstPart());
}

LogicalResult tilefuse::lowerForward(TileBuilder &b, fuse::AttentionOp op,
                                     const AttentionProblem &problem,
                                     StringRef name) {
  SweepTraits traits =
      problem.traits(Query, {problem.query, problem.key, problem.value});
  traits.depths = {problem.key.dimension()};
  traits.outputs = {problem.value.dimension()};
  FailureOr<SweepTiles> tiles = chooseSweepTiles(op, traits);
  if (failed(tiles))
    return failure();

  Sweep sweep(b, problem, *tiles, Query, problem.value.dimension(), name,
              "attention");
  // 2^8 is far inside the range of f16, unless a weight multiplies it.
  double margin = problem.weight.empty() || !problem.element.isF16() ? 8 : 0;
  OnlineSoftmax softmax(b, tiles->rows, tiles->spread, problem.approximate,
                        margin);
  Values start = softmax.start(tiles->partOf(problem.value.dimension()),
                               problem.scoreType);

  Value last = sweep.findLast(sweep.block);
  Values state = b.when(b.atMost(b.i32(0), last), start, [&] {
    Sweep::Operand queries = sweep.load(problem.query, sweep.block);
    auto step = [&](Values &state, BlockIndex at, auto meanwhile) {
      Value products = sweep.multiply(queries, sweep.load(problem.key, at), at);
      meanwhile();
      Scaled scores = sweep.scores(products, at);
      scores.tile = sweep.mask.hide(scores.tile, at, -INFINITY);
      Value weights = softmax.absorb(state, scores);
      if (Value kept = sweep.weights(at))
        weights = b.mul(weights, kept);
      Value values =
          sweep.loadPart({problem.value, {}, sweep.mask.usedKeys(at)}, at);
      Value &output = state[OnlineSoftmax::Output];
      output = sweep.accumulate(output, weights, values);
    };
    return sweep.walk(sweep.block, last, start, step);
  });

  // The factor is the same for every block, so any block gives it. The scores
  // that come with it are dead code.
  Value factor = sweep.scores(sweep.zeros(tiles->columns), sweep.block).factor;
  OnlineSoftmax::Result result = softmax.finish(state, factor);
  if (Value view = problem.view(op.getOutput()))
    sweep.store(result.output, {view, Query});
  if (Value view = problem.view(op.getLse()))
    storeRows(b, sweep, result.logSumExp, view, {});
  if (Value view = problem.view(op.getStatistics())) {
    storeRows(b, sweep, result.base, view, b.i32(Base));
    storeRows(b, sweep, result.shift, view, b.i32(Shift));
  }
  return success();
}
