// Attention as one target-free kernel. A work item takes a block of queries
// through the key blocks that its mask may show, last block first.

#include "lowering/attention/Attention.h"

#include "dialect/fuse/Ops.h"
#include "lowering/KernelPass.h"
#include "lowering/attention/BlockMask.h"
#include "lowering/attention/Schedule.h"
#include "lowering/attention/Softmax.h"

#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;

namespace {

enum Axis : uint8_t { BatchAxis, HeadAxis, LengthAxis, DimensionAxis };

bool readsEachScore(Region &region) {
  DenseMap<Value, unsigned> positions;
  for (Value argument : region.empty() ? ValueRange() : region.getArguments())
    if (std::optional<Position> position = positionOf(argument))
      positions[argument] = 1U << *position;
  constexpr unsigned pair = 1U << Query | 1U << Key;
  for (Operation &op : region.getOps()) {
    unsigned used = 0;
    for (Value operand : op.getOperands())
      used |= positions.lookup(operand);
    if (isa<fuse::ReadOp>(op) && (used & pair) == pair)
      return true;
    for (Value result : op.getResults())
      positions[result] = used;
  }
  return false;
}

AttentionTraits traitsOf(fuse::AttentionOp op, const IRMapping &lowered) {
  auto view = [&](Value tensor) {
    return cast<tile::ViewType>(lowered.lookup(tensor).getType());
  };
  tile::ViewType query = view(op.getQuery()), value = view(op.getValue());
  return {.element = query.getElementType(),
          .keyDimension = query.getShape()[DimensionAxis],
          .valueDimension = value.getShape()[DimensionAxis],
          .queries = query.getShape()[LengthAxis],
          .masked = !op.getMask().empty(),
          .readsEachScore =
              readsEachScore(op.getScore()) || readsEachScore(op.getMask()),
          .aligned = llvm::all_of(
              std::array{query, view(op.getKey()), value},
              std::mem_fn(&tile::ViewType::hasAlignedRows))};
}

class AttentionKernel {
public:
  AttentionKernel(TileBuilder &builder, fuse::AttentionOp op,
                  const IRMapping &lowered, const AttentionTraits &traits,
                  const AttentionTiles &tiles)
      : b(builder), op(op), lowered(lowered), traits(traits), tiles(tiles),
        chip(tile::Chip::of(op)), scoreType(op.getScoreType()),
        approximate(traits.element.getIntOrFloatBitWidth() == 16),
        softmax(builder, tiles.rows,
                chip.matrixFor(traits.element) ? chip.matrix->columnStep : 1,
                approximate) {}

  void build(StringRef name);

private:
  Value view(Value tensor) const { return lowered.lookupOrNull(tensor); }
  void measure();
  void locate(Value item);
  Value load(Value tensor, Value head, Run rows, Value column, int64_t columns,
             Value mask = {});
  Value multiplyScores(Value queries, const Runs &runs);
  Scaled modify(Value products, const Runs &runs);
  Value scoreFactor();
  Values sweep(BlockMask &mask, Value lastBlock, const Values &start);
  void store(const Values &state, Value factor);

  TileBuilder &b;
  fuse::AttentionOp op;
  const IRMapping &lowered;
  AttentionTraits traits;
  AttentionTiles tiles;
  const tile::Chip &chip;
  Type scoreType;
  bool approximate;
  OnlineSoftmax softmax;

  // In the plan.
  BlockGrid grid;
  Value allHeads, headsPerKeyHead, sectionHeads, sections, parts;
  // In the kernel.
  BlockIndex block;
  Value keyHead, outputColumn;
};

void AttentionKernel::measure() {
  Value query = view(op.getQuery()), key = view(op.getKey()), one = b.i64(1);
  grid = {.batch = b.extent(query, BatchAxis),
          .heads = b.extent(query, HeadAxis),
          .queryLength = b.extent(query, LengthAxis),
          .keyLength = b.extent(key, LengthAxis),
          .rows = tiles.rows,
          .columns = tiles.columns};
  grid.queryBlocks = b.ceilDiv(grid.queryLength, b.i64(tiles.rows));
  grid.keyBlocks = b.ceilDiv(grid.keyLength, b.i64(tiles.columns));
  allHeads = b.mul(grid.batch, grid.heads);
  headsPerKeyHead = b.max(
      b.apply<arith::DivSIOp>(grid.heads, b.max(b.extent(key, HeadAxis), one)),
      one);
  parts = b.i64(llvm::divideCeil(traits.valueDimension, tiles.outputColumns));

  // A section is as many heads as keep their keys and values in the cache.
  // Without a mask all items cost the same, and one head at a time will do.
  sectionHeads = one;
  if (traits.masked && chip.cacheBytes) {
    int64_t tokenBytes = (traits.keyDimension + traits.valueDimension) *
                         tile::storageBytes(traits.element);
    Value fitting = b.apply<arith::DivSIOp>(
        b.i64(chip.cacheBytes * 2 / 3 / tokenBytes), b.max(grid.keyLength, one));
    sectionHeads = b.mul(b.max(fitting, one), headsPerKeyHead);
  }
  sections = b.max(b.ceilDiv(allHeads, sectionHeads), one);
  if (sectionHeads != one)
    sectionHeads = b.ceilDiv(allHeads, sections);
}

/// Late queries tend to see more keys. Within a section, items are sorted by
/// query block: from late to early in the last section, so that the launch ends
/// on short items, and in alternate directions before it. Cost then changes
/// gently from item to item, which lets a fixed assignment to workgroups even
/// out.
void AttentionKernel::locate(Value item) {
  // A GPU's launch holds fewer than 2^31 items.
  Type word = chip.isCpu() ? b.getI64Type() : b.getI32Type();
  auto narrow = [&](Value size) { return b.convert(size, word); };
  auto divide = [&](Value dividend, Value divisor) {
    Value quotient = b.apply<arith::DivUIOp>(dividend, divisor);
    return std::pair{quotient, b.sub(dividend, b.mul(quotient, divisor))};
  };
  Value one = b.integer(1, word);
  Value heads = narrow(sectionHeads), blocks = narrow(grid.queryBlocks);
  auto [rest, part] = divide(narrow(item), narrow(parts));
  auto [section, within] = divide(rest, b.mul(heads, blocks));
  Value firstHead = b.mul(section, heads);
  if (!matchPattern(heads, m_One()))
    heads = b.min(heads, b.sub(narrow(allHeads), firstHead));
  auto [rank, member] = divide(within, heads);
  Value descending =
      b.equal(b.both(b.sub(narrow(sections), section), one), one);
  Value queryBlock =
      b.select(descending, b.sub(b.sub(blocks, one), rank), rank);
  auto [batch, head] = divide(b.add(firstHead, member), narrow(grid.heads));

  Type i32 = b.getI32Type();
  block = {b.convert(batch, i32), b.convert(head, i32),
           b.convert(queryBlock, i32), b.i32(0)};
  keyHead = b.convert(divide(head, narrow(headsPerKeyHead)).first, i32);
  outputColumn = b.mul(b.convert(part, i32), b.i32(tiles.outputColumns));
}

Value AttentionKernel::load(Value tensor, Value head, Run rows, Value column,
                            int64_t columns, Value mask) {
  return tile::LoadOp::create(
      b, RankedTensorType::get({rows.size, columns}, traits.element),
      view(tensor), ValueRange{block.batch, head, rows.first, column},
      ArrayRef<int64_t>{-1, -1, 0, 1}, mask);
}

/// `queries` is null if the head dimension takes several products.
Value AttentionKernel::multiplyScores(Value queries, const Runs &runs) {
  auto type = RankedTensorType::get({tiles.rows, tiles.columns}, scoreType);
  auto multiply = [&](Value lhs, Value column, Value sum) -> Value {
    Value keys = load(op.getKey(), keyHead, runs[Key], column, tiles.depth);
    return tile::MatmulOp::create(b, type, lhs, keys, sum, /*transposed=*/true);
  };
  if (queries)
    return multiply(queries, b.i32(0), {});
  Value zeros = b.spread(b.real(0, type), type.getShape());
  Value begin = b.i32(0), end = b.i32(traits.keyDimension);
  auto loop = scf::ForOp::create(b, begin, end, b.i32(tiles.depth), zeros);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Value column = loop.getInductionVar();
  Value part = load(op.getQuery(), block.head, runs[Query], column, tiles.depth);
  scf::YieldOp::create(b, multiply(part, column, loop.getRegionIterArg(0)));
  return loop.getResult(0);
}

Scaled AttentionKernel::modify(Value products, const Runs &runs) {
  Value scale =
      op.getScale()
          ? lowered.lookup(op.getScale())
          : b.real(1 / std::sqrt(static_cast<double>(traits.keyDimension)),
                   scoreType);
  return softmax.normalize(RegionEvaluator(b, lowered, runs)
                               .evaluateScore(op.getScore(), {products, scale},
                                              approximate));
}

/// The factor is the same for every block, so any block gives it. The scores
/// that come with it are dead code.
Value AttentionKernel::scoreFactor() {
  Value products = b.spread(b.real(0, scoreType), {tiles.rows, tiles.columns});
  return modify(products, runsOf(b, grid, block)).factor;
}

Values AttentionKernel::sweep(BlockMask &mask, Value lastBlock,
                              const Values &start) {
  Value queries;
  if (tiles.depth >= traits.keyDimension) {
    Run rows = runsOf(b, grid, block)[Query];
    queries = load(op.getQuery(), block.head, rows, b.i32(0), tiles.depth);
  }
  Values carried = start;
  carried.push_back(lastBlock);
  auto body = [&](OpBuilder &inner, Location, ValueRange arguments) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(inner.getBlock());
    Values state(arguments.drop_back());
    BlockIndex here = block;
    here.key = arguments.back();
    Runs runs = runsOf(b, grid, here);

    Value products = multiplyScores(queries, runs);
    Value next = mask.findVisible(here, here.key);
    Scaled scores = modify(products, runs);
    scores.tile = mask.hide(scores.tile, here);
    Value probabilities = softmax.absorb(state, scores, traits.element);
    Value values = load(op.getValue(), keyHead, runs[Key], outputColumn,
                        tiles.outputColumns, mask.usedKeys(here));
    Value &output = state[OnlineSoftmax::Output];
    output = tile::MatmulOp::create(b, output.getType(), probabilities, values,
                                    output, /*transposed=*/false);
    state.push_back(next);
    scf::ConditionOp::create(b, b.atMost(b.i32(0), next), state);
  };
  auto repeat = [](OpBuilder &inner, Location loc, ValueRange arguments) {
    scf::YieldOp::create(inner, loc, arguments);
  };
  return scf::WhileOp::create(b, ValueRange(carried).getTypes(), carried, body,
                              repeat)
      .getResults()
      .drop_back();
}

void AttentionKernel::store(const Values &state, Value factor) {
  auto [output, logSumExp] = softmax.finish(state, factor);
  Value row = runsOf(b, grid, block)[Query].first;
  if (Value target = view(op.getOutput()))
    tile::StoreOp::create(b, b.convert(output, traits.element), target,
                          ValueRange{block.batch, block.head, row, outputColumn},
                          ArrayRef<int64_t>{-1, -1, 0, 1}, Value());
  if (Value target = op.getLse() ? view(op.getLse()) : Value())
    tile::StoreOp::create(b, logSumExp, target,
                          ValueRange{block.batch, block.head, row},
                          ArrayRef<int64_t>{-1, -1, 0},
                          b.equal(outputColumn, b.i32(0)));
}

void AttentionKernel::build(StringRef name) {
  measure();
  BlockMask mask(b, op.getMask(), lowered, grid, name);
  Value items = b.mul(b.mul(allHeads, grid.queryBlocks), parts);
  std::string summary = "attention";
  if (!op.getScore().empty())
    summary += ", its score region";
  if (!op.getMask().empty())
    summary += ", its mask region";
  auto kernel = tile::KernelOp::create(b, name, items, tiles.schedule, summary);
  b.setInsertionPointToStart(kernel.getBody());

  locate(kernel.getItem());
  Values start = softmax.start(tiles.outputColumns, scoreType);
  Value lastBlock =
      mask.findVisible(block, b.convert(grid.keyBlocks, b.getI32Type()));
  Values state = b.when(b.atMost(b.i32(0), lastBlock), start,
                        [&] { return sweep(mask, lastBlock, start); });
  store(state, scoreFactor());
  removeDeadCode(kernel.getRegion());
}

} // namespace

LogicalResult tilefuse::lowerAttention(OpBuilder &builder, fuse::AttentionOp op,
                                       const IRMapping &lowered,
                                       StringRef name) {
  AttentionTraits traits = traitsOf(op, lowered);
  FailureOr<AttentionTiles> tiles = chooseAttentionTiles(op, traits);
  if (failed(tiles))
    return failure();
  TileBuilder b(op.getLoc(), builder);
  AttentionKernel(b, op, lowered, traits, *tiles).build(name);
  return success();
}
