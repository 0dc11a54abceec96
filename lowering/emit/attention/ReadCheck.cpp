#include "lowering/emit/attention/ReadCheck.h"

#include "lowering/emit/attention/LaunchBounds.h"
#include "lowering/emit/attention/MainLoop.h"
#include "lowering/graph/faults/IndexFaults.h"

#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;

namespace {

constexpr int64_t blockQueries = 8, blockKeys = 128, threads = 128;
/// Work tiles split the keys until there are this many for each multiprocessor.
constexpr int64_t workTilesForProcessor = 16;

/// A copy of an attention, whose mask shows the scores that have a fault.
class FaultMask {
public:
  explicit FaultMask(fuse::AttentionOp original);

  bool dependsOn(Value value, Position position) const {
    return positions.lookup(value)[position];
  }

  /// An index that must lie in its axis.
  struct Test {
    Value tensor;
    int64_t axis;
    Value index;
  };

  OwningOpRef<fuse::AttentionOp> op;
  /// The i64 fault of a score; null if it can have none.
  Value fault;
  ArrayAttr messages;
  SmallVector<Test> tests;
  /// What decides whether a read is used.
  SmallVector<Value> conditions;

private:
  /// Moves the score region's ops into the mask's, and gives their result.
  Value mergeRegions();
  void findPositions();

  DenseSet<Value> scoreDependents;
  DenseMap<Value, std::bitset<6>> positions;
};

Value FaultMask::mergeRegions() {
  Region &mask = op->getMask(), &score = op->getScore();
  GraphBuilder builder(op->getLoc(), op->getContext());
  if (mask.empty()) {
    builder.startRegion(mask, op->getScoreType(), /*scores=*/0);
    fuse::YieldOp::create(builder, arith::ConstantIntOp::create(builder, 1, 1));
  }
  if (score.empty())
    return {};
  builder.setInsertionPoint(mask.front().getTerminator());
  IRMapping copies;
  copies.map(score.getArgument(0), builder.constant(op->getScoreType(), 0));
  copies.map(score.getArguments().drop_front(), mask.getArguments());
  for (Operation &inner : score.front().without_terminator())
    builder.clone(inner, copies);
  for (Value dependent : findScoreDependents(score))
    scoreDependents.insert(copies.lookup(dependent));
  return copies.lookupOrDefault(resultOf(score));
}

FaultMask::FaultMask(fuse::AttentionOp original)
    : op(cast<fuse::AttentionOp>(OpBuilder(original).clone(*original))) {
  Value score = mergeRegions();
  Block &body = op->getMask().front();
  Operation *yield = body.getTerminator();
  GraphBuilder builder(op->getLoc(), yield);
  IndexFaults faults(builder, *op, [&](Value condition) {
    return scoreDependents.contains(condition);
  });
  for (Operation *inner :
       llvm::to_vector(llvm::make_pointer_range(body.without_terminator()))) {
    faults.propagate(inner);
    auto read = dyn_cast<fuse::ReadOp>(inner);
    if (!read)
      continue;
    for (auto [axis, index] : llvm::enumerate(read.getIndices())) {
      if (scoreDependents.contains(index) ||
          !(read.getChecked() || positionOf(index).value_or(KeyLength) <= Key))
        continue;
      Test &test = tests.emplace_back(
          Test{read.getSource(), static_cast<int64_t>(axis), index});
      faults.add(read, faults.test(test.tensor, test.axis, index).second);
    }
  }
  Value visible = yield->getOperand(0);
  fault = faults.either(faults.lookup(visible),
                        faults.choose(visible, faults.lookup(score), {}));
  if (fault)
    yield->setOperand(0, faults.isFault(fault));
  messages = faults.messages.getAttribute();
  conditions = faults.conditions;
  findPositions();
}

void FaultMask::findPositions() {
  for (auto [position, argument] :
       llvm::enumerate(op->getMask().getArguments()))
    positions[argument].set(position);
  for (Operation &inner : op->getMask().front().without_terminator()) {
    std::bitset<6> used;
    for (Value operand : inner.getOperands())
      used |= positions.lookup(operand);
    positions[inner.getResult(0)] = used;
  }
}

/// A work tile is a block of queries and a share of the keys.
class CheckScheduler : public TileScheduler {
public:
  /// The three are i1 values of the plan.
  CheckScheduler(TileBuilder &builder, const AttentionProblem &problem,
                 const MainLoopTiles &tiles, Value isProven,
                 Value batchesAreAlike, Value headsAreAlike);
  WorkTile locate(Value tileIndex) override;

  /// In the plan: the batch entries and heads that one work tile stands for.
  Value batchesInWorkTile, headsInWorkTile;

private:
  Value batches, heads, blocks, splits;
};

CheckScheduler::CheckScheduler(TileBuilder &builder,
                               const AttentionProblem &problem,
                               const MainLoopTiles &tiles, Value isProven,
                               Value batchesAreAlike, Value headsAreAlike)
    : TileScheduler(builder, problem, tiles, Query, /*dimension=*/1) {
  const Sequences &sequences = problem.sequences;
  // This spares the kernels that would summarise the mask.
  grid.isRagged = true;
  Value one = b.i64(1);
  bool packed = sequences.isPacked(Query);
  Value allBatches = packed ? one : sequences.count(b);
  batches = b.select(batchesAreAlike, b.min(allBatches, one), allBatches);
  batchesInWorkTile = b.select(batchesAreAlike, allBatches, one);
  heads = b.select(headsAreAlike, b.min(grid.heads, one), grid.heads);
  headsInWorkTile = b.select(headsAreAlike, grid.heads, one);
  blocks =
      packed ? sequences.countSlots(b, Query, tiles.rows) : grid.queryBlocks;
  workTiles = b.mul(b.mul(batches, heads), blocks);
  Value wanted =
      b.mul(tile::ProcessorsOp::create(b), b.i64(workTilesForProcessor));
  splits = b.min(b.ceilDiv(wanted, b.max(workTiles, one)), grid.keyBlocks);
  workTiles = b.select(isProven, b.i64(0), b.mul(workTiles, splits));
}

WorkTile CheckScheduler::locate(Value tileIndex) {
  const Sequences &sequences = problem.sequences;
  Values index =
      b.unflatten(narrow(tileIndex), {narrow(batches), narrow(heads),
                                      narrow(blocks), narrow(splits)});
  for (Value &coordinate : index)
    coordinate = b.convert(coordinate, b.getI32Type());
  if (sequences.isPacked(Query))
    std::tie(index[0], index[2]) =
        sequences.find(b, Query, tiles.rows, index[2]);
  WorkTile work = {.sequence = sequences.get(b, index[0]),
                   .block = {index[0], index[1], index[2], b.i32(0)},
                   .keyHead = b.i32(0),
                   .split = index[3],
                   .splits = b.convert(splits, b.getI32Type())};
  work.exists = b.both(sequences.has(b, index[0]),
                       b.less(index[2], b.ceilDiv(work.sequence.queries.tokens,
                                                  b.i32(tiles.rows))));
  return work;
}

/// The greatest fault of each of the work tile's rows.
Value findFaults(TileBuilder &b, MainLoop &mainLoop,
                 const MainLoop::Cursor &last, Value fault) {
  Values none = {b.spread(b.i64(0), {blockQueries, blockKeys})};
  Values found = mainLoop.walk(
      mainLoop.workTile.block, last, none,
      [&](Values &state, BlockIndex at, function_ref<void()> meanwhile) {
        meanwhile();
        Runs runs = mainLoop.runs(at);
        Value inside = b.both(exists(b, runs, Query), exists(b, runs, Key));
        Value own = mainLoop.evaluator(at).evaluate(fault);
        state[0] = b.max(state[0], b.select(inside, own, b.i64(0)));
      });
  return b.reduce(tile::ReduceKind::Max, found[0], {blockQueries, 1});
}

/// Moves the builder into a loop from `first`, and gives its i32 counter.
Value enterLoop(TileBuilder &b, Value first, Value count, int64_t step = 1) {
  Value end = b.add(first, b.convert(count, b.getI32Type()));
  auto loop = scf::ForOp::create(b, first, end, b.i32(step));
  b.setInsertionPointToStart(loop.getBody());
  return loop.getInductionVar();
}

void poisonRows(TileBuilder &b, const CheckScheduler &scheduler,
                const WorkTile &workTile, Value isBad, Value output,
                Value logSumExp) {
  const Sequence::Side &queries = workTile.sequence.queries;
  Value row = b.mul(workTile.block.query, b.i32(blockQueries));
  Address address;
  address.append(enterLoop(b, queries.batch, scheduler.batchesInWorkTile), -1)
      .append(enterLoop(b, workTile.block.head, scheduler.headsInWorkTile), -1)
      .append(queries.start ? b.add(queries.start, row) : row, 0);
  auto store = [&](Value view, int64_t columns) {
    Value nan =
        b.real(NAN, cast<tile::ViewType>(view.getType()).getElementType());
    tile::StoreOp::create(b, b.spread(nan, {blockQueries, columns}), view,
                          address.coordinates, address.along, isBad);
  };
  if (logSumExp)
    store(logSumExp, 1);
  if (!output)
    return;
  address.append(
      enterLoop(b, b.i32(0), b.extent(output, DimensionAxis), blockKeys), 1);
  store(output, blockKeys);
}

} // namespace

void tilefuse::appendReadCheck(TileBuilder &b, fuse::AttentionOp op,
                               const AttentionProblem &original,
                               StringRef name) {
  if (!tile::contains<fuse::ReadOp>(op) ||
      (op.getScore().empty() && op.getMask().empty()))
    return;
  FaultMask mask(op);
  if (!mask.fault)
    return;
  AttentionProblem problem(*mask.op, original.lowered);
  problem.approximate = false;

  // A proven index is in range for every batch entry and head, so it gives no
  // reason to test them separately.
  Value isProven = b.boolean(true);
  std::array<Value, 2> areAlike;
  for (Position position : {Batch, Head})
    areAlike[position] =
        b.boolean(!(position == Batch && problem.sequences.isRagged()) &&
                  llvm::none_of(mask.conditions, [&](Value condition) {
                    return mask.dependsOn(condition, position);
                  }));
  LaunchBounds bounds(b, problem);
  for (auto [tensor, axis, index] : mask.tests) {
    Value holds =
        bounds.isAlwaysBelow(index, b.extent(problem.view(tensor), axis));
    isProven = b.both(isProven, holds);
    for (Position position : {Batch, Head})
      if (mask.dependsOn(index, position))
        areAlike[position] = b.both(areAlike[position], holds);
  }
  if (matchPattern(isProven, m_One()))
    return;

  MainLoopTiles tiles = {.rows = blockQueries,
                         .columns = blockKeys,
                         .maxDepth = blockKeys,
                         .maxOutput = blockKeys};
  if (const tile::Chip &chip = tile::Chip::of(op); !chip.isCpu())
    tiles.schedule = {.vector = 1,
                      .warps = threads / chip.waveSize,
                      .rowThreads = chip.waveSize};
  CheckScheduler scheduler(b, problem, tiles, isProven, areAlike[Batch],
                           areAlike[Head]);
  MainLoop mainLoop(b, problem, scheduler, name,
                    "the test of the regions' indices");
  MainLoop::Cursor last = mainLoop.findLast(mainLoop.workTile.block);
  b.enter(b.atMost(b.i32(0), last.step));
  Value faults = findFaults(b, mainLoop, last, mask.fault);
  Value isBad = b.less(b.i64(0), faults);
  b.enter(tile::AnyOp::create(b, b.getI1Type(), isBad));
  recordFaults(b, faults, mask.messages);
  poisonRows(b, scheduler, mainLoop.workTile, isBad,
             original.view(op.getOutput()), original.view(op.getLse()));
}
