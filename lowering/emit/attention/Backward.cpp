// The backward pass of attention. Like online softmax, it is written by hand
// rather than derived from the graph.
//
// With probabilities P recomputed from the saved statistics, and the weights W
// of dropout:
//
//   dV = (P * W)^T dO
//   dS = adjoint(P) * (W * (dO V^T) - delta)
//   dQ = scale dS K
//   dK = scale dS^T Q
//
// The saved statistics include any sinks, so these loops know nothing of them.
//
// The adjoint region is linear in its gradient, so it can run on P, before
// dO V^T takes the registers of the scores.
//
// There are two rules. With seven matmuls, one kernel owns queries and gives
// dQ, and another owns keys and gives dK and dV. Each recomputes the scores.
// With five, the kernel that owns keys also adds its part of dQ to memory; see
// QuerySums.h. Both give the same bits on every run. A plan may hold both, and
// then chooses by the sizes of each launch.

#include "lowering/emit/attention/Accumulator.h"
#include "lowering/emit/attention/GqaSplit.h"
#include "lowering/emit/attention/QuerySums.h"
#include "lowering/emit/attention/RowTerms.h"
#include "lowering/emit/attention/RuleChoice.h"
#include "lowering/emit/attention/Rules.h"
#include "lowering/emit/attention/Softmax.h"
#include "lowering/emit/attention/WorkQueues.h"

#include <cmath>
#include <map>

using namespace mlir;
using namespace tilefuse;

namespace {

using Accumulators = std::map<uint64_t, Accumulator>;

class GradientKernel {
public:
  static void append(TileBuilder &b, fuse::AttentionGradientOp op,
                     const AttentionProblem &problem, RowTerms &terms,
                     const Accumulators &accumulators, GradientLoop loop,
                     const MainLoopTiles &tiles, StringRef launch,
                     StringRef name, WorkQueues &queues, GqaSplit &split,
                     Value runs);

private:
  /// The order of the accumulators, of which absent ones are unused zeros.
  enum State : uint8_t { Own, ValueGradient };
  using Pair = std::array<MainLoop::Operand, 2>;

  struct Terms {
    Value base, hasBase, shift, delta;
  };

  GradientKernel(TileBuilder &b, fuse::AttentionGradientOp op,
                 const AttentionProblem &problem, RowTerms &terms,
                 const Accumulators &accumulators, GradientLoop loop,
                 MainLoop &mainLoop, QuerySums *querySums)
      : b(b), op(op), problem(problem), terms(terms),
        accumulators(accumulators), loop(loop), mainLoop(mainLoop),
        querySums(querySums) {}

  void build(const MainLoopTiles &tiles, GqaSplit &split);
  Pair load(Position axis, BlockIndex at);
  Value usedKeys();
  Values walk(BlockIndex at, const Values &start, std::optional<Pair> owned);
  void step(Values &state, BlockIndex at, const Pair &owned,
            function_ref<void()> meanwhile);
  Value recompute(Value rawScores, BlockIndex at, const Terms &row);
  void addToCaptures(RegionEvaluator &adjoint, Value difference, BlockIndex at);

  TileBuilder &b;
  fuse::AttentionGradientOp op;
  const AttentionProblem &problem;
  RowTerms &terms;
  const Accumulators &accumulators;
  GradientLoop loop;
  MainLoop &mainLoop;
  /// Null with seven matmuls.
  QuerySums *querySums;
  /// Loaded once for a work tile, if it owns queries.
  Terms ownTerms;
  bool roundsEarly = false;
  /// Whether the matmul for dV waits for dS, and shares a turn with the last
  /// two.
  bool delaysValues = false;
};

Heads outputGradient(fuse::AttentionGradientOp op,
                     const AttentionProblem &problem) {
  return {problem.view(op.getOutputGradient()), Query};
}

void GradientKernel::append(TileBuilder &b, fuse::AttentionGradientOp op,
                            const AttentionProblem &problem, RowTerms &terms,
                            const Accumulators &accumulators, GradientLoop loop,
                            const MainLoopTiles &tiles, StringRef launch,
                            StringRef name, WorkQueues &queues, GqaSplit &split,
                            Value runs) {
  SmallVector<StringRef> gradients;
  std::optional<QuerySums> sums;
  if (loop.queries) {
    gradients.push_back("queries");
    sums.emplace(b, problem, tiles.columns, launch, runs);
  }
  if (loop.own)
    gradients.push_back(loop.rows == Query ? "queries" : "keys");
  if (loop.values)
    gradients.push_back("values");
  if (loop.captures != GradientLoop::Ignore)
    gradients.push_back("captured tensors");
  std::string listed = llvm::join(ArrayRef(gradients).drop_back(), ", ");
  listed += (listed.empty() ? "" : " and ") + gradients.back().str();
  int64_t dimension = loop.own      ? problem.key.dimension()
                      : loop.values ? problem.value.dimension()
                                    : 1;
  BlockScheduler scheduler(
      b, problem, tiles, loop.rows, dimension, name,
      /*fewestRows=*/0, sums ? sums->getOffsets() : nullptr,
      sums ? sums->tickets : queues.add(tiles.schedule),
      loop.givesKeyGradients() ? split.getSplits(tiles) : Value());
  {
    MainLoop mainLoop(b, problem, scheduler, name,
                      "attention's gradient for " + listed);
    GradientKernel(b, op, problem, terms, accumulators, loop, mainLoop,
                   sums ? &*sums : nullptr)
        .build(tiles, split);
  }
  if (sums)
    sums->finish(loop.queries);
}

void GradientKernel::build(const MainLoopTiles &tiles, GqaSplit &split) {
  roundsEarly = tiles.roundsEarly;
  // Only a short softmax hides under that matmul alone.
  delaysValues =
      querySums && (!problem.score.empty() || tiles.columns == tiles.rows);
  Values state = {mainLoop.zeros(tiles.partOf(problem.key.dimension())),
                  mainLoop.zeros(tiles.partOf(problem.value.dimension()))};
  if (loop.rows == Query) {
    Runs runs = terms.locate(mainLoop, mainLoop.workTile.block);
    ownTerms = {terms.base(runs), {}, terms.shift(runs), terms.delta(runs)};
    state = walk(mainLoop.workTile.block, state, std::nullopt);
  } else if (querySums) {
    state = walk(mainLoop.workTile.block, state, std::nullopt);
    if (Value isBad = mainLoop.workTile.hasBadOffsets)
      for (Value &sum : state)
        sum = b.select(isBad, b.real(NAN, problem.scoreType), sum);
  } else {
    // GQA: all query heads of a group add to one key head's gradients.
    Pair owned = load(Key, mainLoop.workTile.block);
    Value first = mainLoop.workTile.block.head,
          end = b.add(first, mainLoop.workTile.headsPerKeyHead);
    auto heads = scf::ForOp::create(b, first, end, b.i32(1), state);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(heads.getBody());
    BlockIndex at = mainLoop.workTile.block;
    at.head = heads.getInductionVar();
    scf::YieldOp::create(b, walk(at, Values(heads.getRegionIterArgs()), owned));
    state = heads.getResults();
  }
  if (loop.own) {
    Value scaled = b.mul(state[Own], mainLoop.scale());
    if (loop.rows == Query)
      mainLoop.store(scaled, {loop.own, Query});
    else
      split.store(mainLoop, tiles, scaled, loop.own);
  }
  if (loop.values)
    split.store(mainLoop, tiles, state[ValueGradient], loop.values);
}

/// Loads Q and dO, or K and V: one side of the matmuls that give S and dP.
GradientKernel::Pair GradientKernel::load(Position axis, BlockIndex at) {
  // Matmuls that contract over the streamed rows multiply hidden ones by zero,
  // so those must not be NaN.
  auto usedFor = [&](Value gradient) {
    return axis != loop.rows && gradient ? mainLoop.mask.usedColumns(at)
                                         : Value();
  };
  MainLoop::Operand scored =
      mainLoop.load(axis == Query ? problem.query : problem.key, at,
                    axis == Key && querySums ? usedKeys() : usedFor(loop.own));
  return {scored, mainLoop.load(axis == Query ? outputGradient(op, problem)
                                              : problem.value,
                                at, usedFor(loop.values))};
}

/// The work tile's own keys that dQ may be multiplied by; null for all.
Value GradientKernel::usedKeys() {
  const WorkTile &work = mainLoop.workTile;
  Value used = mainLoop.mask.usedKeys(work.block, work.headsPerKeyHead);
  if (!problem.sequences.overruns(Key))
    return used;
  Value own = exists(b, mainLoop.runs(work.block), Key);
  return used ? b.both(used, own) : own;
}

Values GradientKernel::walk(BlockIndex at, const Values &start,
                            std::optional<Pair> owned) {
  MainLoop::Cursor last = mainLoop.findLast(at);
  if (Value isBad = mainLoop.workTile.hasBadOffsets)
    last.step = b.select(isBad, b.i32(-1), last.step);
  return b.when(b.atMost(b.i32(0), last.step), start, [&] {
    Pair rows = owned ? *owned : load(loop.rows, at);
    return mainLoop.walk(at, last, start,
                         [&](Values &state, BlockIndex here, auto meanwhile) {
                           step(state, here, rows, meanwhile);
                         });
  });
}

Value GradientKernel::recompute(Value rawScores, BlockIndex at,
                                const Terms &row) {
  Scaled scores = mainLoop.scores(rawScores, at);
  // Shifts that were read early would crowd the registers of the mask.
  if (!querySums)
    scores.tile = mainLoop.mask.hide(scores.tile, at, -INFINITY);
  Value zero = b.real(0, problem.scoreType), hasBase = row.hasBase;
  if (!problem.approximate)
    hasBase = b.boolean(true);
  else if (!hasBase)
    hasBase = tile::AnyOp::create(b, b.getI1Type(),
                                  b.negate(b.equal(row.base, zero)));
  scores.tile = b.when(hasBase, scores.tile, [&]() -> Values {
    Value base = row.base ? row.base : terms.base(terms.locate(mainLoop, at));
    Value centred = b.sub(scores.tile, base);
    if (!problem.approximate)
      return {centred};
    // A huge score may round differently than in the forward kernel, and even
    // one ulp above the base would overflow.
    Value ceiling = b.select(b.equal(base, zero),
                             b.real(INFINITY, problem.scoreType), zero);
    return {b.apply<arith::MinimumFOp>(centred, ceiling)};
  })[0];
  Value shift = row.shift ? row.shift : terms.shift(terms.locate(mainLoop, at));
  Value probabilities = exponential(b, scores, shift, problem.approximate);
  if (querySums)
    probabilities = mainLoop.mask.hide(probabilities, at, 0);
  // Past the last query, the terms are another sequence's, and may be NaN.
  else if (loop.rows == Key && problem.sequences.isPacked(Query))
    probabilities = mainLoop.mask.hideTail(probabilities, at, Query, 0);
  return probabilities;
}

void GradientKernel::step(Values &state, BlockIndex at, const Pair &owned,
                          function_ref<void()> meanwhile) {
  Terms row = ownTerms;
  auto locate = [&] { return terms.locate(mainLoop, at); };
  if (loop.rows == Key && problem.approximate && !querySums)
    row.hasBase = terms.hasBase(locate());
  Pair streamed = load(loop.rows == Query ? Key : Query, at);
  // With five matmuls, S and dP start in one turn. A read of shared memory
  // would wait for them, so each term comes before.
  if (querySums)
    row.shift = terms.shift(locate());
  Value rawScores = mainLoop.multiply(owned[0], streamed[0], at), incoming;
  // A score region leaves no registers for an early dP.
  if (querySums && problem.score.empty())
    incoming = mainLoop.multiply(owned[1], streamed[1], at);
  if (querySums)
    row.hasBase = terms.hasMark(row.shift);
  else
    meanwhile();

  Value probabilities = recompute(rawScores, at, row);
  RegionEvaluator adjoint = mainLoop.evaluator(at);
  Value slopes = probabilities;
  if (Region &region = op.getAdjoint(); !region.empty()) {
    adjoint.bind(region.getArgument(0), {rawScores, mainLoop.scale()});
    adjoint.bind(region.getArgument(1), {probabilities, {}});
    slopes = adjoint.evaluate(resultOf(region));
  }
  // A zero probability does not cancel a NaN from the region or the values.
  bool mayBeNan = slopes != probabilities || mainLoop.mask.hidesWholeKeys();
  // On tensor cores, P is rounded to 16 bits before the matmul for dP starts,
  // so that they share registers and blocks can be wider.
  if (roundsEarly)
    slopes = b.convert(slopes, problem.element);
  if (!incoming && loop.needsScoreGradient())
    incoming = mainLoop.multiply(owned[1], streamed[1], at);

  if (querySums)
    row.delta = terms.delta(locate());
  Value weights = mainLoop.weights(at);
  auto weigh = [&](Value tile) {
    return weights ? b.mul(tile, weights) : tile;
  };
  Value weighed = b.convert(weigh(probabilities), problem.element);
  auto addToValues = [&] {
    state[ValueGradient] = mainLoop.accumulate(
        state[ValueGradient], weighed, mainLoop.loadPart(streamed[1], at));
  };
  if (loop.values && !delaysValues)
    addToValues();
  if (!incoming)
    return;
  Value delta = row.delta ? row.delta : terms.delta(locate());
  Value difference = b.sub(weigh(incoming), delta);
  addToCaptures(adjoint, difference, at);
  if (!loop.own)
    return;

  // Only bf16 has the range to hold the difference, and multiply in pairs.
  if (tile::elementOf(slopes.getType()).isF16())
    slopes = b.convert(slopes, problem.scoreType);
  Value gradients =
      b.mul(slopes, b.convert(difference, tile::elementOf(slopes.getType())));
  Position columns = loop.rows == Query ? Key : Query;
  if (mayBeNan)
    gradients = mainLoop.mask.hide(gradients, at, 0);
  else if (problem.sequences.isPacked(columns))
    gradients = mainLoop.mask.hideTail(gradients, at, columns, 0);
  // A key past the length has a score of zero, whose exponential may overflow.
  if (querySums)
    gradients = b.convert(mainLoop.mask.hideTail(gradients, at, Key, 0),
                          problem.element);
  if (delaysValues)
    addToValues();
  state[Own] = mainLoop.accumulate(state[Own], gradients,
                                   mainLoop.loadPart(streamed[0], at));
  if (!querySums)
    return;
  // dQ comes last, since it needs the other warpgroup's dS too.
  Value product = querySums->multiply(gradients, owned[0].tile);
  meanwhile();
  querySums->add(mainLoop, product, at);
}

void GradientKernel::addToCaptures(RegionEvaluator &adjoint, Value difference,
                                   BlockIndex at) {
  if (loop.captures == GradientLoop::Ignore)
    return;
  for (auto update : op.getAdjoint().getOps<fuse::AccumulateOp>()) {
    auto accumulator = accumulators.find(update.getTarget());
    if (accumulator == accumulators.end())
      continue;
    Value tile = b.mul(adjoint.evaluate(update.getValue()), difference);
    tile = mainLoop.mask.hide(tile, at, 0);
    Value counts =
        b.both(exists(b, mainLoop.runs(at), loop.rows), mainLoop.isFirstPart());
    tile = b.select(counts, tile, b.real(0, problem.scoreType));
    Address address = adjoint.locate(update.getIndices());
    address.shape.resize(2, 1);
    tile = b.reduce(tile::ReduceKind::Sum, tile, address.shape);
    if (loop.captures == GradientLoop::Measure)
      accumulator->second.measure(b, tile);
    else
      accumulator->second.add(b, tile, address);
  }
}

} // namespace

SmallVector<GradientLoop>
tilefuse::listGradientLoops(fuse::AttentionGradientOp op,
                            const AttentionProblem &problem, KeyLoop keyLoop) {
  Value queries = problem.view(op.getQueryGradient());
  Value keys = problem.view(op.getKeyGradient());
  Value values = problem.view(op.getValueGradient());
  bool hasCaptures = llvm::any_of(op.getSums(), [&](Value result) {
    return static_cast<bool>(problem.view(result));
  });
  SmallVector<GradientLoop> loops;
  auto captures = hasCaptures ? GradientLoop::Add : GradientLoop::Ignore;
  if (hasCaptures && !op.getSteps().empty())
    loops.push_back({"measure",
                     keyLoop == KeyLoop::All ? Key : Query,
                     {},
                     {},
                     GradientLoop::Measure});
  if (keyLoop == KeyLoop::All) {
    loops.push_back({fiveMatmulLoop, Key, keys, values, captures, queries});
    return loops;
  }
  if (queries || hasCaptures)
    loops.push_back({"queries", Query, queries, {}, captures});
  bool together = keyLoop == KeyLoop::KeysAndValues;
  if (keys)
    loops.push_back({"keys", Key, keys, together ? values : Value()});
  if (values && !together)
    loops.push_back({"values", Key, {}, values});
  return loops;
}

LogicalResult tilefuse::emitBackward(TileBuilder &b,
                                     fuse::AttentionGradientOp op,
                                     const AttentionProblem &problem,
                                     const MainLoops &loops, StringRef name) {
  RowTerms terms(b, op, problem, (name + "_terms").str(),
                 loops.contains(fiveMatmulLoop));
  Accumulators accumulators;
  for (auto [target, result] : llvm::enumerate(op.getSums())) {
    if (!problem.view(result))
      continue;
    Accumulator &accumulator = accumulators[target] = {problem.view(result)};
    if (ValueRange steps = op.getSteps(); !steps.empty()) {
      accumulator.largest =
          problem.view(op.getInitial()[steps.size() + target]);
      accumulator.steps = problem.view(steps[target]);
    }
  }

  auto five = loops.find(fiveMatmulLoop);
  auto keys = loops.find(loops.contains("keys") ? "keys" : "values");
  bool hasFive = five != loops.end(), hasKeys = keys != loops.end();
  tile::Schedule::Field wish =
      hasFive ? five->second.schedule.splitK : std::nullopt;
  Value takesFive = hasFive && hasKeys ? repaysFiveMatmuls(b, problem, wish)
                                       : b.boolean(hasFive);
  GroupSplits withSeven = hasKeys
                              ? splitForSevenMatmuls(b, problem, keys->second)
                              : GroupSplits{b.i64(1), {}};
  Value withFive = hasFive ? splitForFiveMatmuls(b, problem, wish) : b.i64(1);
  GqaSplit split(b, op, problem, withSeven, withFive, takesFive, name);

  WorkQueues queues(b, terms.kernel);
  LogicalResult status = success();
  auto appendLoops = [&](KeyLoop keyLoop, bool isSmall, Value runs) {
    auto getName = [&](StringRef loop) {
      return isSmall ? getSmallTwin(loop) : loop.str();
    };
    SmallVector<tile::KernelOp> overlapping;
    SmallVector<GradientLoop> ordered = listGradientLoops(op, problem, keyLoop);
    if (loops.lookup(getName("queries")).schedule.dependentLaunch &&
        keyLoop != KeyLoop::All)
      std::rotate(ordered.begin(), ordered.begin() + 1, ordered.end());
    for (const GradientLoop &loop : ordered) {
      std::string own = getName(loop.name);
      if (!loops.contains(own)) {
        status = op.emitError("the schedule lacks the main loop ") << own;
        return;
      }
      const MainLoopTiles &tiles = loops.at(own);
      GradientKernel::append(b, op, problem, terms, accumulators, loop, tiles,
                             name, getKernelName(name, own), queues, split,
                             runs);
      tile::KernelOp kernel =
          llvm::to_vector(b.getBlock()->getOps<tile::KernelOp>()).back();
      // A dependent launch overlaps the main loops before it, so the small
      // kernels that prepare it go ahead of those.
      if (!tiles.schedule.dependentLaunch)
        overlapping.clear();
      for (tile::KernelOp earlier : overlapping)
        earlier->moveBefore(kernel);
      overlapping.push_back(kernel);
    }
  };
  auto emitRule = [&](KeyLoop keyLoop, bool isSmall, Value runs) {
    runOnlyIf(b, runs, [&] { appendLoops(keyLoop, isSmall, runs); });
  };
  KeyLoop seven = loops.contains("keys") && !loops.contains("values")
                      ? KeyLoop::KeysAndValues
                      : KeyLoop::Keys;
  if (hasFive && !hasKeys) {
    emitRule(KeyLoop::All, /*isSmall=*/false, {});
    split.finish();
    return status;
  }
  Value takesSeven = b.negate(takesFive);
  if (SmallVector<GradientLoop> plain = listGradientLoops(op, problem, seven);
      !plain.empty() && loops.contains(getSmallTwin(plain.front().name))) {
    Value saved = b.i64(0);
    for (const GradientLoop &loop : plain) {
      auto estimate = [&](StringRef own) {
        return estimateLoop(b, problem, loop.rows, loops.lookup(own),
                            loop.rows == Key ? withSeven.count : Value());
      };
      Value large = estimate(loop.name);
      saved = b.add(saved, b.sub(large, estimate(getSmallTwin(loop.name))));
    }
    Value isSmall = b.less(b.i64(0), saved);
    emitRule(seven, /*isSmall=*/true, b.both(takesSeven, isSmall));
    takesSeven = b.both(takesSeven, b.negate(isSmall));
  }
  emitRule(seven, /*isSmall=*/false, takesSeven);
  if (hasFive)
    emitRule(KeyLoop::All, /*isSmall=*/false, takesFive);
  split.finish();
  return status;
}
