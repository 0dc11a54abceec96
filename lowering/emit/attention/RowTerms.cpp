#include "lowering/emit/attention/RowTerms.h"

#include "lowering/KernelPass.h"

#include <numeric>

using namespace mlir;
using namespace tilefuse;

/// The queries of one work tile, which share a flag.
static constexpr int64_t groupSize = 32;

static Value getBits(TileBuilder &b, Value tile) {
  return arith::BitcastOp::create(
      b, cast<RankedTensorType>(tile.getType()).clone(b.getI32Type()), tile);
}

RowTerms::RowTerms(TileBuilder &builder, fuse::AttentionGradientOp op,
                   const AttentionProblem &problem, StringRef name,
                   bool marksShifts)
    : b(builder), problem(problem), marksShifts(marksShifts),
      statistics(problem.view(op.getStatistics())) {
  Value batch = b.extent(problem.query.view, BatchAxis);
  Value heads = b.extent(problem.query.view, HeadAxis);
  const Sequences &sequences = problem.sequences;
  Value groups = sequences.countSlots(b, Query, groupSize);
  constexpr int64_t any = ShapedType::kDynamic;
  terms = tile::WorkspaceOp::create(
      b,
      tile::ViewType::get(b.getContext(), {any, any, TermCount, any},
                          problem.scoreType, {any, any, any, 1}, 16),
      Values{batch, heads, b.i64(TermCount), b.mul(groups, b.i64(groupSize))});
  flags = tile::WorkspaceOp::create(
      b,
      tile::ViewType::get(b.getContext(), {any, any, any}, b.getI1Type(),
                          {any, any, 1}, 1),
      Values{batch, heads, groups});

  const tile::Chip &chip = tile::Chip::of(op);
  int64_t vector = chip.vectorBytes / tile::storageBytes(problem.element);
  const Neighbours &neighbours = problem.neighbours;
  int64_t columns = 1;
  tile::Schedule schedule;
  if (neighbours.hasPrologue())
    columns = std::max<int64_t>(
        llvm::PowerOf2Ceil(neighbours.getDeltaColumns()), vector);
  // With one vector of each row to a thread, too few loads would be in flight.
  int64_t threads =
      std::clamp<int64_t>(groupSize * columns / vector / 2, chip.waveSize, 256);
  if (!chip.isCpu() && neighbours.hasPrologue())
    schedule = {.vector = vector,
                .warps = threads / chip.waveSize,
                .rowThreads = std::min(columns / vector, chip.waveSize)};
  else if (!chip.isCpu())
    schedule = {.vector = 1, .warps = 1, .rowThreads = 1};
  kernel = tile::KernelOp::create(
      b, name, b.mul(b.mul(batch, heads), groups), schedule,
      "the terms of each row of attention" + neighbours.summarize());
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  Values index = b.unflatten(kernel.getWorkTile(), {batch, heads, groups});
  for (Value &coordinate : index)
    coordinate = b.convert(coordinate, b.getI32Type());
  Value target = b.mul(index[2], b.i32(groupSize)), first = target;
  if (sequences.isPacked(Query)) {
    auto [sequence, own] = sequences.find(b, Query, groupSize, index[2]);
    first = b.add(sequences.get(b, sequence).queries.start,
                  b.mul(own, b.i32(groupSize)));
  }
  fill(op, {Run{index[0]}, Run{index[1]}, Run{first, 0, groupSize}}, target,
       columns);
  removeDeadCode(kernel.getRegion());
}

Runs RowTerms::locate(MainLoop &mainLoop, BlockIndex at) {
  Runs runs = mainLoop.runs(at);
  const Sequence &sequence = mainLoop.workTile.sequence;
  if (!problem.sequences.isPacked(Query))
    return runs;
  Value slot = problem.sequences.firstSlot(b, sequence, Query, groupSize);
  runs[Batch].first = sequence.queries.batch;
  runs[Query].first = b.add(runs[Query].first, b.mul(slot, b.i32(groupSize)));
  return runs;
}

void RowTerms::fill(fuse::AttentionGradientOp op, const Runs &runs,
                    Value target, int64_t columns) {
  Value batch = runs[Batch].first, head = runs[Head].first;
  Value first = runs[Query].first, zero = b.real(0, problem.scoreType);
  Value shifts = loadStatistic(runs, Shift), bases = loadStatistic(runs, Base);

  Value deltas;
  if (problem.neighbours.hasPrologue()) {
    Address rows = {{batch, head, first}, {-1, -1, 0}, {groupSize, 1}};
    deltas = problem.neighbours.emitDelta(b, {groupSize, rows, {}}, columns);
    // Past the last query, the prologue computes on zeros, and may give NaN.
    Value length =
        b.convert(problem.sequences.longest(b, Query), b.getI32Type());
    deltas = b.select(b.less(enumerate(b, runs[Query]), length), deltas, zero);
  } else {
    deltas = load(problem.view(op.getDelta()), runs, first, 0);
  }

  Value flagged = b.convert(b.negate(b.equal(bases, zero)), b.getI32Type());
  if (marksShifts)
    shifts = arith::BitcastOp::create(
        b, shifts.getType(),
        b.either(b.both(getBits(b, shifts), b.i32(~1)), flagged));
  for (auto [term, column] : llvm::enumerate(Values{shifts, deltas, bases}))
    tile::StoreOp::create(
        b, column, terms,
        Values{batch, head, b.i32(static_cast<int64_t>(term)), target},
        ArrayRef<int64_t>{-1, -1, -1, 0}, Value());
  flagged = b.convert(b.reduce(tile::ReduceKind::Max, flagged, {1, 1}),
                      b.getI1Type());
  Value group = b.apply<arith::DivUIOp>(target, b.i32(groupSize));
  tile::StoreOp::create(b, flagged, flags, Values{batch, head, group},
                        ArrayRef<int64_t>{-1, -1, -1}, Value());
}

/// `indices` and `along` follow those of batch and head.
Value RowTerms::load(Value view, const Runs &runs, ValueRange indices,
                     ArrayRef<int64_t> along) {
  tile::Index shape(2, 1);
  shape[runs[Query].dim] = runs[Query].size;
  Values coordinates = {runs[Batch].first, runs[Head].first};
  llvm::append_range(coordinates, indices);
  SmallVector<int64_t> directions = {-1, -1};
  llvm::append_range(directions, along);
  return tile::LoadOp::create(b,
                              RankedTensorType::get(shape, problem.scoreType),
                              view, coordinates, directions, Value());
}

Value RowTerms::loadTerm(const Runs &runs, Term term) {
  int64_t dim = runs[Query].dim;
  return load(terms, runs, Values{b.i32(term), runs[Query].first},
              {1 - dim, dim});
}

Value RowTerms::loadStatistic(const Runs &runs, Statistic statistic) {
  return load(statistics, runs, Values{runs[Query].first, b.i32(statistic)},
              {runs[Query].dim, -1});
}

Value RowTerms::hasBase(const Runs &runs) {
  Run queries = runs[Query];
  // From the start of the block's first group, at the most.
  int64_t reach = queries.size + groupSize - std::gcd(queries.size, groupSize);
  // Constant steps from the first group share one address.
  Value first = b.apply<arith::DivUIOp>(queries.first, b.i32(groupSize)),
        any = b.boolean(false);
  for (int64_t step = 0; step * groupSize < reach; ++step)
    any = b.either(
        any, tile::LoadOp::create(b, b.getI1Type(), flags,
                                  Values{runs[Batch].first, runs[Head].first,
                                         b.add(first, b.i32(step))},
                                  ArrayRef<int64_t>{-1, -1, -1}, Value()));
  return any;
}

Value RowTerms::hasMark(Value shifts) {
  Value one = b.i32(1);
  return tile::AnyOp::create(b, b.getI1Type(),
                             b.equal(b.both(getBits(b, shifts), one), one));
}
