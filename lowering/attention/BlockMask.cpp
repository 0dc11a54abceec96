#include "lowering/attention/BlockMask.h"

#include "dialect/fuse/Ops.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;

Runs tilefuse::runsOf(TileBuilder &b, const BlockGrid &grid, BlockIndex block) {
  return {Run{block.batch},
          Run{block.head},
          Run{b.mul(block.query, b.i32(grid.rows)), 0, grid.rows},
          Run{b.mul(block.key, b.i32(grid.columns)), 1, grid.columns},
          Run{b.convert(grid.queryLength, b.getI32Type())},
          Run{b.convert(grid.keyLength, b.getI32Type())}};
}

static Position lengthOf(Position position) {
  return position == Query ? QueryLength : KeyLength;
}

BlockMask::BlockMask(TileBuilder &builder, Region &region,
                     const IRMapping &lowered, const BlockGrid &grid,
                     StringRef name)
    : b(builder), lowered(lowered), grid(grid), name(name) {
  if (region.empty())
    return;
  visible.push_back(region.front().getTerminator()->getOperand(0));
  collectKeyConditions(visible.front());
  DenseSet<Value> seen;
  for (Value condition : llvm::concat<Value>(visible, keyConditions))
    summarizeLeaves(condition, seen);
}

BlockMask::Traits BlockMask::traitsOf(Value value) {
  if (auto found = traits.find(value); found != traits.end())
    return found->second;
  Traits result;
  if (std::optional<Position> position = positionOf(value))
    result.positions.set(*position);
  if (Operation *op = definitionInRegion(value)) {
    for (Value operand : op->getOperands()) {
      Traits own = traitsOf(operand);
      result.positions |= own.positions;
      result.opaque |= own.opaque;
      result.opaqueInPairs |= own.opaqueInPairs;
    }
    if (isa<fuse::ReadOp>(op) || isa<FloatType>(value.getType()) ||
        llvm::any_of(op->getOperandTypes(), llvm::IsaPred<FloatType>)) {
      result.opaque |= result.varies();
      result.opaqueInPairs |= result.variesInPairs();
    }
  }
  return traits[value] = result;
}

void BlockMask::collectKeyConditions(Value root) {
  llvm::SetVector<Value> conditions;
  conditions.insert(root);
  for (size_t next = 0; next < conditions.size(); ++next) {
    Value condition = conditions[next];
    Traits own = traitsOf(condition);
    if (own.positions[Key] && !own.positions[Query])
      keyConditions.push_back(condition);
    else if (Operation *op = definitionInRegion(condition);
             isa_and_nonnull<arith::AndIOp>(op))
      conditions.insert_range(op->getOperands());
  }
}

void BlockMask::summarizeLeaves(Value value, DenseSet<Value> &seen) {
  Traits own = traitsOf(value);
  if (!own.opaque || !seen.insert(value).second)
    return;
  if (own.opaqueInPairs || !own.variesInPairs()) {
    summaries[value] = summarize(value);
    return;
  }
  for (Value operand : value.getDefiningOp()->getOperands())
    summarizeLeaves(operand, seen);
}

/// A summary is [batch, heads, query blocks, key blocks, low and high], with
/// extent 1 along what the value does not depend on.
Values BlockMask::summaryCoordinates(Value value, BlockIndex block,
                                     int64_t end) {
  Values coordinates = {block.batch, block.head, block.query, block.key,
                        b.i32(end)};
  for (Position position : {Batch, Head, Query, Key})
    if (!traitsOf(value).positions[position])
      coordinates[position] = b.i32(0);
  return coordinates;
}

Value BlockMask::summarize(Value value) {
  Traits own = traitsOf(value);
  Values extents = {grid.batch, grid.heads, grid.queryBlocks, grid.keyBlocks,
                    b.i64(2)};
  Value items = b.i64(1);
  for (Position position : {Batch, Head, Query, Key}) {
    if (!own.positions[position])
      extents[position] = b.i64(1);
    items = b.mul(items, extents[position]);
  }
  constexpr int64_t any = ShapedType::kDynamic;
  Type type = value.getType();
  Value summary = tile::WorkspaceOp::create(
      b,
      tile::ViewType::get(b.getContext(), {any, any, any, any, 2}, type,
                          {any, any, any, 2, 1}, tile::storageBytes(type)),
      extents);

  tile::Schedule schedule;
  if (!tile::Chip::of(summary.getDefiningOp()).isCpu())
    schedule = {.vector = 1, .warps = own.variesInPairs() ? 8 : 1};
  auto kernel = tile::KernelOp::create(
      b, name + "_mask" + std::to_string(summaries.size()), items, schedule,
      "bounds of the mask in each block");
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  Value rest = kernel.getItem();
  Values index(4);
  for (Position position : {Key, Query, Head, Batch}) {
    index[position] = b.convert(
        b.apply<arith::RemUIOp>(rest, extents[position]), b.getI32Type());
    rest = b.apply<arith::DivUIOp>(rest, extents[position]);
  }
  BlockIndex block = {index[Batch], index[Head], index[Query], index[Key]};
  Runs runs = runsOf(b, grid, block);
  Value inside = b.boolean(true);
  for (Position position : {Query, Key})
    if (own.positions[position])
      inside = b.both(inside, b.less(enumerate(b, runs[position]),
                                     runs[lengthOf(position)].first));

  Type word = type.isInteger(64) ? type : b.getI32Type();
  Value elements =
      b.convert(RegionEvaluator(b, lowered, runs).evaluate(value), word);
  int64_t highest = llvm::maxIntN(word.getIntOrFloatBitWidth());
  for (int64_t end : {0, 1}) {
    Value neutral = b.integer(end ? -highest - 1 : highest, word);
    Value bound = b.reduce(end ? tile::ReduceKind::Max : tile::ReduceKind::Min,
                           b.select(inside, elements, neutral), {1, 1});
    bound = b.convert(bound, type);
    tile::StoreOp::create(b, bound, summary,
                          summaryCoordinates(value, block, end),
                          SmallVector<int64_t>(5, -1), Value());
  }
  return summary;
}

Interval BlockMask::bound(ArrayRef<Value> conditions, BlockIndex block) {
  Runs runs = runsOf(b, grid, block);
  RegionEvaluator constants(b, lowered, runs);
  IntervalEvaluator intervals(b, [&](Value value) -> std::optional<Interval> {
    if (!traitsOf(value).varies()) {
      Value point = constants.evaluate(value);
      return Interval{point, point};
    }
    if (std::optional<Position> position = positionOf(value)) {
      Run run = runs[*position];
      Value end = b.min(b.add(run.first, b.i32(run.size)),
                        runs[lengthOf(*position)].first);
      return Interval{run.first, b.sub(end, b.i32(1))};
    }
    Value summary = summaries.lookup(value);
    if (!summary)
      return std::nullopt;
    auto load = [&](int64_t end) -> Value {
      return tile::LoadOp::create(b, value.getType(), summary,
                                  summaryCoordinates(value, block, end),
                                  SmallVector<int64_t>(5, -1), Value());
    };
    return Interval{load(0), load(1)};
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

Value BlockMask::findVisible(BlockIndex block, Value limit) {
  if (visible.empty())
    return b.sub(limit, b.i32(1));
  auto find = tile::FindOp::create(b, b.getI32Type(), limit);
  OpBuilder::InsertionGuard guard(b);
  block.key = b.createBlock(&find.getRegion(), {}, b.getI32Type(), b.getLoc())
                  ->getArgument(0);
  tile::YieldOp::create(b, bound(visible, block).high);
  return find;
}

Value BlockMask::hide(Value scores, BlockIndex block) {
  Runs runs = runsOf(b, grid, block);
  auto hideUnless = [&](Value full, function_ref<Value()> shown) {
    scores = b.when(b.negate(full), scores, [&]() -> Values {
      Value condition = shown();
      return {b.select(condition, scores, b.real(-INFINITY, scores.getType()))};
    })[0];
  };
  // Two branches, since few blocks need both.
  Value length = runs[KeyLength].first;
  hideUnless(b.atMost(b.add(runs[Key].first, b.i32(grid.columns)), length),
             [&] { return b.less(enumerate(b, runs[Key]), length); });
  hideUnless(bound(visible, block).low, [&] { return conjoin(visible, runs); });
  return scores;
}

Value BlockMask::usedKeys(BlockIndex block) {
  if (keyConditions.empty())
    return {};
  Runs runs = runsOf(b, grid, block);
  runs[Key].dim = 0;
  Value all = b.spread(b.boolean(true), {grid.columns, 1});
  return b.when(b.negate(bound(keyConditions, block).low), all,
                [&]() -> Values { return {conjoin(keyConditions, runs)}; })[0];
}
