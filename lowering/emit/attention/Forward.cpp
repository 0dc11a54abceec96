// The forward pass of attention, target-free: a main loop over the key blocks,
// with online softmax.

#include "lowering/emit/attention/Decoding.h"
#include "lowering/emit/attention/ReadCheck.h"
#include "lowering/emit/attention/RuleChoice.h"
#include "lowering/emit/attention/Rules.h"
#include "lowering/emit/attention/SequenceFaults.h"
#include "lowering/emit/attention/TransposedValues.h"
#include "lowering/emit/attention/WorkQueues.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;

namespace {

class ForwardKernel {
public:
  /// Appends the kernel, up to the end of its main loop.
  ForwardKernel(TileBuilder &b, fuse::AttentionOp op,
                const AttentionProblem &problem, TileScheduler &scheduler,
                StringRef name, StringRef summary,
                TransposedValues *transposed = nullptr);

  /// Normalises the output, and stores it or hands it to the epilogue.
  void storeResults();
  OnlineSoftmax::Partial getPartial() {
    return softmax.getPartial(state, factor);
  }

  MainLoop mainLoop;

private:
  void step(Values &state, BlockIndex at, const MainLoop::Operand &queries,
            function_ref<void()> meanwhile);
  void stepWithLeader(Values &state, BlockIndex at,
                      const MainLoop::Operand &queries,
                      function_ref<void()> meanwhile);
  /// Takes a block's scores into the softmax, and gives the weights of its
  /// values.
  Value weigh(Values &state, Value rawScores, BlockIndex at);
  /// Replaces both by the leader's copies.
  void share(Value &first, Value &second);

  TileBuilder &b;
  fuse::AttentionOp op;
  const AttentionProblem &problem;
  const MainLoopTiles &tiles;
  OnlineSoftmax softmax;
  SequenceFaults faults;
  /// Null unless P V runs in fp8.
  TransposedValues *transposed;
  /// In latent attention, warpgroups share their rows, and the block of keys
  /// that is on the chip serves as the values.
  bool hasLeader;
  Values state;
  Value factor;
};

OnlineSoftmax makeSoftmax(TileBuilder &b, const AttentionProblem &problem,
                          const MainLoopTiles &tiles) {
  // With no margin, a row's largest weight is exact in e4m3.
  if (problem.hasFloat8Values())
    return {b, tiles, problem.approximate, /*margin=*/0, /*isFloat8=*/true};
  // 2^8 is far inside the range of f16, unless a weight multiplies it.
  double margin = problem.weight.empty() || !problem.element.isF16() ? 8 : 0;
  return {b, tiles, problem.approximate, margin};
}

ForwardKernel::ForwardKernel(TileBuilder &b, fuse::AttentionOp op,
                             const AttentionProblem &problem,
                             TileScheduler &scheduler, StringRef name,
                             StringRef summary, TransposedValues *transposed)
    : mainLoop(b, problem, scheduler, name, summary), b(b), op(op),
      problem(problem), tiles(scheduler.tiles),
      softmax(makeSoftmax(b, problem, tiles)), faults(b, op, problem, mainLoop),
      transposed(transposed),
      hasLeader(tiles.sharesRows && op->hasAttr(fuse::latentAttribute) &&
                tiles.maxDepth >= problem.key.dimension() &&
                tiles.maxOutput >= problem.value.dimension()) {
  BlockIndex block = mainLoop.workTile.block;
  Values start =
      softmax.start(tiles.partOf(problem.value.dimension()), problem.scoreType);
  // A prologue may have results of its own, so it runs even if no key is seen.
  std::optional<MainLoop::Operand> computed;
  if (problem.neighbours.hasPrologue())
    computed = mainLoop.emitPrologue();
  MainLoop::Cursor last = mainLoop.findLast(block);
  start[OnlineSoftmax::Sum] =
      faults.start(start[OnlineSoftmax::Sum], last.step);
  state = b.when(b.atMost(b.i32(0), last.step), start, [&] {
    MainLoop::Operand queries =
        computed ? *computed : mainLoop.load(problem.query, block);
    return mainLoop.walk(block, last, start,
                         [&](Values &state, BlockIndex at, auto meanwhile) {
                           step(state, at, queries, meanwhile);
                         });
  });
  if (hasLeader)
    share(state[OnlineSoftmax::Reference], state[OnlineSoftmax::Sum]);
  faults.report(state[OnlineSoftmax::Sum]);
  if (Value view = problem.view(op.getValueScale()))
    state[OnlineSoftmax::Output] =
        b.mul(state[OnlineSoftmax::Output], mainLoop.loadScale(view));
  // The factor is the same for every block, so any block gives it. The scores
  // that come with it are dead code.
  factor = mainLoop.scores(mainLoop.zeros(tiles.columns), block).factor;
}

Value ForwardKernel::weigh(Values &state, Value rawScores, BlockIndex at) {
  Scaled scores = mainLoop.scores(rawScores, at);
  scores.tile = faults.poisonMissingPages(scores.tile, at);
  scores.tile = mainLoop.mask.hide(scores.tile, at, -INFINITY);
  Value weights = softmax.absorb(state, scores);
  Value kept = mainLoop.weights(at);
  return kept ? b.mul(weights, kept) : weights;
}

/// The leader computes the scores and the softmax. It hands the others the
/// probabilities, and the factor by which the output decays.
void ForwardKernel::stepWithLeader(Values &state, BlockIndex at,
                                   const MainLoop::Operand &queries,
                                   function_ref<void()> meanwhile) {
  meanwhile();
  MainLoop::Operand keys =
      mainLoop.load(problem.key, at, mainLoop.mask.usedColumns(at));
  Value output = state[OnlineSoftmax::Output];
  Value one = b.spread(b.real(1, problem.scoreType), {tiles.rows, 1});
  // In the output's place, ones become that factor.
  state[OnlineSoftmax::Output] = one;
  Values idle = state;
  idle.push_back(
      b.spread(b.real(0, problem.element), {tiles.rows, tiles.columns}));
  state = b.when(tile::IsLeaderOp::create(b), idle, [&] {
    Value weights = weigh(state, mainLoop.multiply(queries, keys, at), at);
    state.push_back(b.convert(weights, problem.element));
    return state;
  });
  Value weights = state.pop_back_val();
  Value decay = state[OnlineSoftmax::Output];
  share(weights, decay);
  Value decays =
      tile::AnyOp::create(b, b.getI1Type(), b.negate(b.equal(decay, one)));
  output = b.when(decays, output,
                  [&]() -> Values { return {b.mul(output, decay)}; })[0];
  state[OnlineSoftmax::Output] =
      mainLoop.accumulate(output, weights, keys.tile);
}

void ForwardKernel::share(Value &first, Value &second) {
  Values own = {first, second};
  auto shared =
      tile::ShareOp::create(b, ValueRange(own).getTypes(), own, IntegerAttr());
  first = shared.getResult(0);
  second = shared.getResult(1);
}

void ForwardKernel::step(Values &state, BlockIndex at,
                         const MainLoop::Operand &queries,
                         function_ref<void()> meanwhile) {
  if (hasLeader)
    return stepWithLeader(state, at, queries, meanwhile);
  Value rawScores =
      mainLoop.multiply(queries, mainLoop.load(problem.key, at), at);
  meanwhile();
  Value weights = weigh(state, rawScores, at);
  Value &output = state[OnlineSoftmax::Output];
  if (transposed) {
    output = transposed->accumulate(output, weights, mainLoop.workTile, at);
    return;
  }
  Value values =
      mainLoop.loadPart({problem.value, {}, mainLoop.mask.usedColumns(at)}, at);
  output = mainLoop.accumulate(output, weights, values);
}

void ForwardKernel::storeResults() {
  OnlineSoftmax::Result result = softmax.finish(state, factor);
  if (problem.sinks)
    addSinks(b, result, problem.sinks,
             enumerate(b, mainLoop.runs(mainLoop.workTile.block)[Head]));
  if (Value view = problem.view(op.getOutput()))
    mainLoop.store(result.output, {view, Query});
  if (Value view = problem.view(op.getLse()))
    mainLoop.storeRows(result.logSumExp, view, {});
  if (Value view = problem.view(op.getStatistics())) {
    mainLoop.storeRows(result.base, view, b.i32(Base));
    mainLoop.storeRows(result.shift, view, b.i32(Shift));
  }
  if (problem.neighbours.hasEpilogue())
    mainLoop.emitEpilogue(result.output, result.logSumExp);
}

void appendDecoding(TileBuilder &b, fuse::AttentionOp op,
                    const AttentionProblem &problem, const MainLoopTiles &tiles,
                    StringRef name, OffsetCheck *offsets) {
  SplitKScheduler scheduler(b, problem, tiles, op.getDeterministic(), offsets);
  {
    ForwardKernel kernel(b, op, problem, scheduler,
                         getKernelName(name, decodeLoop),
                         "attention for a few queries");
    Value isAlone = b.equal(kernel.mainLoop.workTile.splits, b.i32(1));
    b.when(isAlone, {}, [&] {
      kernel.storeResults();
      return Values();
    });
    b.enter(b.negate(isAlone));
    scheduler.storePartial(kernel.mainLoop, kernel.getPartial());
  }
  scheduler.appendMerge(problem.view(op.getOutput()), problem.view(op.getLse()),
                        (name + "_merge").str());
}

} // namespace

LogicalResult tilefuse::emitForward(TileBuilder &b, fuse::AttentionOp op,
                                    const AttentionProblem &problem,
                                    const MainLoops &loops, StringRef launch) {
  std::optional<OffsetCheck> check;
  OffsetCheck *offsets = nullptr;
  if (op.getQueryOffsets() || op.getKeyOffsets())
    offsets = &check.emplace(b, problem.sequences);
  if (loops.contains(decodeLoop))
    appendDecoding(b, op, problem, loops.at(decodeLoop), launch, offsets);
  auto append = [&](StringRef loop) {
    const MainLoopTiles &tiles = loops.at(loop);
    std::string name = getKernelName(launch, loop);
    BlockScheduler scheduler(
        b, problem, tiles, Query, problem.value.dimension(), name,
        problem.sequences.isCached() ? mostDecodedTokens + 1 : 0, offsets,
        WorkQueues(b, name + "_queue").add(tiles.schedule));
    std::optional<TransposedValues> transposed;
    if (problem.hasFloat8Values())
      transposed.emplace(b, problem, tiles, name + "_values");
    ForwardKernel(b, op, problem, scheduler, name, "attention",
                  transposed ? &*transposed : nullptr)
        .storeResults();
  };
  if (std::string twin = getSmallTwin(forwardLoop);
      loops.contains(twin) && loops.contains(forwardLoop)) {
    Value isSmall =
        b.less(estimateLoop(b, problem, Query, loops.at(twin)),
               estimateLoop(b, problem, Query, loops.at(forwardLoop)));
    runOnlyIf(b, b.negate(isSmall), [&] { append(forwardLoop); });
    runOnlyIf(b, isSmall, [&] { append(twin); });
  } else if (loops.contains(forwardLoop)) {
    append(forwardLoop);
  }
  appendReadCheck(b, op, problem, (launch + "_indices").str());
  return success();
}
