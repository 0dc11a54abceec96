#include "lowering/emit/attention/BlockMask.h"

using namespace mlir;
using namespace tilefuse;

void BlockGrid::countBlocks(TileBuilder &b) {
  Type word = queryLength.getType();
  queryBlocks = b.ceilDiv(queryLength, b.integer(queryBlock, word));
  keyBlocks = b.ceilDiv(keyLength, b.integer(keyBlock, word));
}

/// Packed GQA: turns a run of rows into their heads and queries.
static void unpackGqa(TileBuilder &b, Runs &runs, Value group) {
  Run &queries = runs[Query], &heads = runs[Head];
  auto queryOf = [&](Value row) { return b.apply<arith::DivUIOp>(row, group); };
  Value rows = enumerate(b, queries);
  queries.positions = queryOf(rows);
  queries.last = queryOf(b.add(queries.first, b.i32(queries.size - 1)));
  queries.first = queryOf(queries.first);
  heads.positions =
      b.add(heads.first, b.sub(rows, b.mul(queries.positions, group)));
  heads.last = b.add(heads.first, b.sub(group, b.i32(1)));
}

Runs tilefuse::runsOf(TileBuilder &b, const BlockGrid &grid, BlockIndex block) {
  Runs runs = {Run{block.batch},
               Run{block.head},
               Run{b.mul(block.query, b.i32(grid.queryBlock)),
                   grid.rows != Query, grid.queryBlock},
               Run{b.mul(block.key, b.i32(grid.keyBlock)), grid.rows != Key,
                   grid.keyBlock},
               Run{b.convert(grid.queryLength, b.getI32Type())},
               Run{b.convert(grid.keyLength, b.getI32Type())}};
  if (grid.packsGqa)
    unpackGqa(b, runs, grid.headsPerKeyHead);
  Run &queries = runs[Query];
  queries.isAligned = !grid.packsGqa && !grid.cached;
  runs[Key].isAligned = true;
  for (Value *position : {&queries.first, &queries.positions, &queries.last})
    if (grid.cached && *position)
      *position = b.add(*position, grid.cached);
  return runs;
}

/// A summary over pairs has at most this many entries for a query block, which
/// keeps its size linear. With more key blocks, neighbours share an entry.
static constexpr int64_t maxKeyEntries = 1024;
/// The most positions of a block at which attention itself samples a value.
static constexpr int64_t mostSamples = 9;

static Position lengthOf(Position position) {
  return position == Query ? QueryLength : KeyLength;
}

Value tilefuse::exists(TileBuilder &b, const Runs &runs, Position axis) {
  return b.less(enumerate(b, runs[axis]), runs[lengthOf(axis)].first);
}

Value tilefuse::lastOf(TileBuilder &b, const Runs &runs, Position axis) {
  Run run = runs[axis];
  if (axis == Head)
    return run.last;
  Value end =
      run.last ? b.add(run.last, b.i32(1)) : b.add(run.first, b.i32(run.size));
  return b.sub(b.min(end, runs[lengthOf(axis)].first), b.i32(1));
}

Value tilefuse::isWhole(TileBuilder &b, const Runs &runs, Position axis) {
  Value end = b.add(runs[axis].first, b.i32(runs[axis].size));
  return b.atMost(end, runs[lengthOf(axis)].first);
}

BlockMask::BlockMask(TileBuilder &builder, Region &region,
                     const IRMapping &lowered, const BlockGrid &grid,
                     StringRef name)
    : MaskAnalysis(region, grid.packsGqa), b(builder), lowered(lowered),
      grid(grid), name(name) {
  if (region.empty())
    return;
  blocksPerEntry =
      b.max(b.ceilDiv(grid.keyBlocks, b.i64(maxKeyEntries)), b.i64(1));
  DenseSet<Value> seen;
  for (Value condition : llvm::concat<Value>(visible, keyConditions))
    summarizeLeaves(condition, seen);
  collectParts(visible.front());
}

void BlockMask::collectParts(Value condition) {
  Operation *op = definitionInRegion(condition);
  bool isOpaque = traitsOf(condition).opaque;
  if (isOpaque && isa_and_nonnull<arith::AndIOp>(op) &&
      !summaries.contains(condition) && !sampled.contains(condition))
    for (Value operand : op->getOperands())
      collectParts(operand);
  else
    parts[isOpaque].push_back(condition);
}

void BlockMask::summarizeLeaves(Value value, DenseSet<Value> &seen) {
  Traits own = traitsOf(value);
  if (!own.opaque || !seen.insert(value).second)
    return;
  Grain grain = grains.lookup(value);
  int64_t samples = countSamples(value, Key) *
                    (grid.packsGqa ? 1 : countSamples(value, Query));
  if (samples <= mostSamples && std::max(grain.query, grain.key) > 1) {
    sampled.insert(value);
    return;
  }
  // Where a table chooses the blocks, a pass over all scores would cost more
  // than attention. Without a summary, the less that is unknown the better.
  if (grid.isRagged || (hasTable && own.opaqueInPairs)) {
    if (isOpaque(value.getDefiningOp())) {
      summaries[value] = Value();
      return;
    }
  } else if (own.opaqueInPairs || !own.variesInPairs() || isCoarse(value)) {
    Value summary = summarize(value);
    summaries[value] = summary;
    return;
  }
  for (Value operand : value.getDefiningOp()->getOperands())
    summarizeLeaves(operand, seen);
}

Interval BlockMask::bound(ArrayRef<Value> conditions, BlockIndex block,
                          bool mayLoop) {
  Runs runs = runsOf(b, grid, block);
  RegionEvaluator constants(b, lowered, runs);
  IntervalEvaluator intervals(b, [&](Value value) -> std::optional<Interval> {
    if (!traitsOf(value).varies()) {
      Value point = constants.evaluate(value);
      return Interval{point, point};
    }
    Type type = value.getType();
    if (std::optional<Position> position = positionOf(value))
      return Interval{runs[*position].first, lastOf(b, runs, *position)};
    if (sampled.contains(value)) {
      if (grid.packsGqa && traitsOf(value).positions[Query] && !mayLoop)
        return anyInterval(b, type);
      Interval wide = sample(value, runs);
      return Interval{b.convert(wide.low, type), b.convert(wide.high, type)};
    }
    if (!summaries.contains(value))
      return std::nullopt;
    return summaries.at(value) ? loadSummary(value, block)
                               : anyInterval(b, type);
  });
  Interval all = {b.boolean(true), b.boolean(true)};
  for (Value condition : conditions) {
    Interval one = intervals.evaluate(condition);
    all = {b.both(all.low, one.low), b.both(all.high, one.high)};
  }
  return all;
}

Value BlockMask::conjoin(ArrayRef<Value> conditions, const Runs &runs) {
  RegionEvaluator evaluator(b, lowered, runs);
  Value all = evaluator.evaluate(conditions.front());
  for (Value condition : conditions.drop_front())
    all = b.both(all, evaluator.evaluate(condition));
  return all;
}

Value BlockMask::hideUnless(Value scores, double fill, Value full,
                            function_ref<Value()> shown) {
  return b.when(b.negate(full), scores, [&]() -> Values {
    Value condition = shown();
    return {b.select(condition, scores, b.real(fill, scores.getType()))};
  })[0];
}

Value BlockMask::hideTail(Value scores, BlockIndex block, Position axis,
                          double fill) {
  Runs runs = runsOf(b, grid, block);
  return hideUnless(scores, fill, isWhole(b, runs, axis),
                    [&] { return exists(b, runs, axis); });
}

Interval BlockMask::classify(BlockIndex block) {
  Interval shown = bound(visible, block, /*mayLoop=*/true);
  return {b.both(shown.low, isWhole(b, runsOf(b, grid, block), grid.columns())),
          shown.high};
}

Value BlockMask::hide(Value scores, BlockIndex block, double fill) {
  Value isFull = block.isFull ? block.isFull : b.boolean(false);
  return b.when(b.negate(isFull), scores, [&]() -> Values {
    // A branch for each, since few blocks need all.
    Value hidden = hideTail(scores, block, grid.columns(), fill);
    for (const Values &part : parts)
      hidden = hideUnless(hidden, fill, bound(part, block).low, [&] {
        return conjoin(part, runsOf(b, grid, block));
      });
    return {hidden};
  })[0];
}

Value BlockMask::showKeys(BlockIndex block) {
  auto showTo = [&](Value head) {
    Runs runs = runsOf(b, grid, block);
    runs[Key].dim = 0;
    runs[Head] = {head};
    Value all = b.boolean(true);
    RegionEvaluator evaluator(b, lowered, runs);
    for (Value condition : keyConditions) {
      Value shown =
          traitsOf(condition).onQuery
              ? b.convert(sample(condition, runs, Query).high, b.getI1Type())
              : evaluator.evaluate(condition);
      all = condition == keyConditions.front() ? shown : b.both(all, shown);
    }
    return b.spread(all, {grid.keyBlock, 1});
  };
  if (!grid.packsGqa || !hidesKeysByHead())
    return showTo(block.head);
  return showToAny(grid.headsPerKeyHead, [&](Value member) {
    return showTo(b.add(block.head, member));
  });
}

Value BlockMask::showToAny(Value count, function_ref<Value(Value)> show) {
  Value none = b.spread(b.boolean(false), {grid.keyBlock, 1}), zero = b.i32(0);
  auto loop = scf::ForOp::create(b, zero, count, b.i32(1), none);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(
      b, b.either(loop.getRegionIterArg(0), show(loop.getInductionVar())));
  return loop.getResult(0);
}

Value BlockMask::usedKeys(BlockIndex block, Value heads) {
  if (keyConditions.empty())
    return {};
  bool isWaived = llvm::any_of(keyConditions, [&](Value condition) {
    return traitsOf(condition).onQuery;
  });
  Value queryBlocks =
      isWaived ? b.convert(grid.queryBlocks, b.getI32Type()) : b.i32(1);
  return showToAny(hidesKeysByHead() ? heads : b.i32(1), [&](Value member) {
    return showToAny(queryBlocks, [&](Value query) {
      return showKeys(
          {block.batch, b.add(block.head, member), query, block.key});
    });
  });
}

Value BlockMask::usedColumns(BlockIndex block) {
  Position axis = grid.columns();
  ArrayRef<Value> conditions = axis == Key ? keyConditions : ArrayRef<Value>();
  if (conditions.empty() && !grid.overruns)
    return {};
  Runs runs = runsOf(b, grid, block);
  runs[axis].dim = 0;
  Value all = b.spread(b.boolean(true), {runs[axis].size, 1});
  Value mayHide = block.isFull && !conditions.empty() ? b.negate(block.isFull)
                                                      : b.boolean(true);
  Value full = b.when(mayHide, b.boolean(true), [&]() -> Values {
    return {bound(conditions, block).low};
  })[0];
  if (grid.overruns)
    full = b.both(full, isWhole(b, runs, axis));
  return b.when(b.negate(full), all, [&]() -> Values {
    if (conditions.empty())
      return {exists(b, runs, axis)};
    Value shown = showKeys(block);
    return {grid.overruns ? b.both(shown, exists(b, runs, axis)) : shown};
  })[0];
}
