#include "lowering/attention/Sweep.h"

#include "lowering/KernelPass.h"

#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;

static constexpr std::array<int64_t, 4> alongMatrix = {-1, -1, 0, 1};

SweepTraits AttentionProblem::traits(Position rows,
                                     ArrayRef<Heads> matrices) const {
  SweepTraits traits = {
      .element = element,
      .length = (rows == Query ? query : key).type().getShape()[LengthAxis],
      .hasColumnTerms = rows == Key,
      .aligned = true};
  for (const Heads &matrix : matrices) {
    traits.aligned &= matrix.type().hasAlignedRows();
    if (matrix.axis != rows)
      traits.streams.push_back(matrix.dimension());
  }
  for (Region &region : op->getRegions()) {
    traits.readsEachScore |= readsEachScore(region);
    for (Operation &inner : region.getOps())
      traits.regionOps += !matchPattern(&inner, m_Constant());
  }
  return traits;
}

static BlockGrid measure(TileBuilder &b, const AttentionProblem &problem,
                         const SweepTiles &tiles, Position rows) {
  BlockGrid grid = {.batch = b.extent(problem.query.view, BatchAxis),
                    .heads = b.extent(problem.query.view, HeadAxis),
                    .queryLength = b.extent(problem.query.view, LengthAxis),
                    .keyLength = b.extent(problem.key.view, LengthAxis),
                    .queryBlock = rows == Query ? tiles.rows : tiles.columns,
                    .keyBlock = rows == Key ? tiles.rows : tiles.columns,
                    .rows = rows};
  grid.queryBlocks = b.ceilDiv(grid.queryLength, b.i64(grid.queryBlock));
  grid.keyBlocks = b.ceilDiv(grid.keyLength, b.i64(grid.keyBlock));
  return grid;
}

Sweep::Sweep(TileBuilder &builder, const AttentionProblem &problem,
             const SweepTiles &tiles, Position rows, int64_t dimension,
             StringRef name, StringRef summary)
    : b(builder), plan(builder.saveInsertionPoint()), problem(problem),
      tiles(tiles), grid(measure(builder, problem, tiles, rows)),
      mask(builder, problem.mask, problem.lowered, grid, name) {
  Value keyHeads = b.extent(problem.key.view, HeadAxis);
  group = b.apply<arith::DivSIOp>(grid.heads, b.max(keyHeads, b.i64(1)));
  ownHeads = rows == Query ? grid.heads : keyHeads;
  allHeads = b.mul(grid.batch, ownHeads);
  divideIntoSections();
  int64_t partColumns = tiles.partOf(dimension);
  Value parts = b.i64(llvm::divideCeilSigned(dimension, partColumns));
  Value items = b.mul(b.mul(allHeads, grid.blocks(rows)), parts);

  std::string description = summary.str();
  for (auto [region, text] : {std::pair{&problem.score, ", its score region"},
                              {&problem.mask, ", its mask region"},
                              {&problem.weight, ", dropout"}})
    if (!region->empty())
      description += text;
  kernel = tile::KernelOp::create(b, name, items, tiles.schedule, description);
  b.setInsertionPointToStart(kernel.getBody());
  locate(kernel.getItem(), parts, partColumns);
}

Sweep::~Sweep() {
  removeDeadCode(kernel.getRegion());
  b.restoreInsertionPoint(plan);
}

/// A section is as many heads as keep what they stream in the cache. Without a
/// mask all items cost the same, and one head at a time will do.
void Sweep::divideIntoSections() {
  Value one = b.i64(1);
  sectionHeads = one;
  int64_t cacheBytes = tile::Chip::of(problem.op).cacheBytes;
  if (!problem.mask.empty() && cacheBytes) {
    int64_t tokenBytes = (problem.key.dimension() + problem.value.dimension()) *
                         tile::storageBytes(problem.element);
    bool ownsQueries = grid.rows == Query;
    Value tokens =
        ownsQueries ? grid.keyLength : b.mul(grid.queryLength, group);
    sectionHeads = b.apply<arith::DivSIOp>(
        b.i64(cacheBytes * 2 / 3 / tokenBytes), b.max(tokens, one));
    sectionHeads = b.max(sectionHeads, one);
    if (ownsQueries)
      sectionHeads = b.mul(sectionHeads, b.max(group, one));
  }
  sections = b.max(b.ceilDiv(allHeads, sectionHeads), one);
  if (sectionHeads != one)
    sectionHeads = b.ceilDiv(allHeads, sections);
}

/// Late queries and early keys tend to have the most work. Within a section,
/// items are sorted by block: from long to short in the last section, so that
/// the launch ends on short items, and in alternate directions before it. Cost
/// then changes gently from item to item, which lets a fixed assignment to
/// workgroups even out.
void Sweep::locate(Value item, Value parts, int64_t partColumns) {
  // A GPU's launch holds fewer than 2^31 items.
  Type i32 = b.getI32Type();
  Type word = tile::Chip::of(kernel).isCpu() ? b.getI64Type() : i32;
  auto narrow = [&](Value size) { return b.convert(size, word); };
  auto divide = [&](Value dividend, Value divisor) {
    Value quotient = b.apply<arith::DivUIOp>(dividend, divisor);
    return std::pair{quotient, b.sub(dividend, b.mul(quotient, divisor))};
  };
  Value one = b.integer(1, word);
  Value heads = narrow(sectionHeads), blocks = narrow(grid.blocks(grid.rows));
  auto [rest, part] = divide(narrow(item), narrow(parts));
  auto [section, within] = divide(rest, b.mul(heads, blocks));
  Value firstHead = b.mul(section, heads);
  if (!matchPattern(heads, m_One()))
    heads = b.min(heads, b.sub(narrow(allHeads), firstHead));
  auto [rank, member] = divide(within, heads);
  Value descending = b.equal(b.both(b.sub(narrow(sections), section), one),
                             b.integer(grid.rows == Query, word));
  Value own = b.select(descending, b.sub(b.sub(blocks, one), rank), rank);
  auto [batch, head] = divide(b.add(firstHead, member), narrow(ownHeads));

  headsPerKeyHead = b.convert(group, i32);
  block = {b.convert(batch, i32), b.convert(head, i32), b.i32(0), b.i32(0)};
  block[grid.rows] = b.convert(own, i32);
  keyHead = block.head;
  if (grid.rows == Query)
    keyHead = divide(block.head, headsPerKeyHead).first;
  else
    block.head = b.mul(keyHead, headsPerKeyHead);
  outputColumn = b.mul(b.convert(part, i32), b.i32(partColumns));
}

Value Sweep::isFirstPart() { return b.equal(outputColumn, b.i32(0)); }

Values Sweep::coordinates(Heads heads, BlockIndex at, Value column) {
  return {at.batch, heads.axis == Query ? at.head : keyHead,
          runs(at)[heads.axis].first, column};
}

Value Sweep::read(const Operand &operand, BlockIndex at, Value column,
                  int64_t columns) {
  int64_t rows = operand.heads.axis == grid.rows ? tiles.rows : tiles.columns;
  return tile::LoadOp::create(
      b, RankedTensorType::get({rows, columns}, problem.element),
      operand.heads.view, coordinates(operand.heads, at, column), alongMatrix,
      operand.mask);
}

Sweep::Operand Sweep::load(Heads heads, BlockIndex at, Value rowMask) {
  Operand operand = {heads, {}, rowMask};
  if (int64_t depth = tiles.depthOf(heads.dimension());
      depth >= heads.dimension())
    operand.tile = read(operand, at, b.i32(0), depth);
  return operand;
}

Value Sweep::loadPart(const Operand &operand, BlockIndex at) {
  int64_t columns = tiles.partOf(operand.heads.dimension());
  if (operand.tile && columns >= operand.heads.dimension())
    return operand.tile;
  return read(operand, at, outputColumn, columns);
}

Value Sweep::multiply(const Operand &lhs, const Operand &rhs, BlockIndex at) {
  auto type =
      RankedTensorType::get({tiles.rows, tiles.columns}, problem.scoreType);
  if (lhs.tile)
    return tile::MatmulOp::create(b, type, lhs.tile, rhs.tile, Value(),
                                  /*transposed=*/true);
  int64_t depth = tiles.depthOf(lhs.heads.dimension());
  Value start = zeros(tiles.columns);
  Value begin = b.i32(0), end = b.i32(lhs.heads.dimension());
  auto loop = scf::ForOp::create(b, begin, end, b.i32(depth), start);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Value left = read(lhs, at, loop.getInductionVar(), depth);
  // Hidden rows only spoil scores that are hidden anyway.
  Value right = read({rhs.heads}, at, loop.getInductionVar(), depth);
  Value sum =
      tile::MatmulOp::create(b, type, left, right, loop.getRegionIterArg(0),
                             /*transposed=*/true);
  scf::YieldOp::create(b, sum);
  return loop.getResult(0);
}

Value Sweep::accumulate(Value sum, Value lhs, Value rhs) {
  return tile::MatmulOp::create(b, sum.getType(),
                                b.convert(lhs, problem.element), rhs, sum,
                                /*transposed=*/false);
}

void Sweep::store(Value tile, Heads heads) {
  Value rounded = b.convert(tile, problem.element);
  tile::StoreOp::create(b, rounded, heads.view,
                        coordinates(heads, block, outputColumn), alongMatrix,
                        Value());
}

Value Sweep::findLast(BlockIndex at) {
  return mask.findVisible(
      at, b.convert(grid.blocks(grid.columns()), b.getI32Type()));
}

Values Sweep::walk(BlockIndex at, Value last, const Values &start, Body body) {
  Values carried = start;
  carried.push_back(last);
  auto visit = [&](OpBuilder &inner, Location, ValueRange arguments) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(inner.getBlock());
    Values state(arguments.drop_back());
    at[grid.columns()] = arguments.back();
    Value next;
    body(state, at, [&] { next = mask.findVisible(at, arguments.back()); });
    state.push_back(next);
    scf::ConditionOp::create(b, b.atMost(b.i32(0), next), state);
  };
  auto repeat = [](OpBuilder &inner, Location loc, ValueRange arguments) {
    scf::YieldOp::create(inner, loc, arguments);
  };
  return scf::WhileOp::create(b, ValueRange(carried).getTypes(), carried, visit,
                              repeat)
      .getResults()
      .drop_back();
}

Value Sweep::scale() {
  if (problem.scale)
    return problem.scale;
  return b.real(1 / std::sqrt(static_cast<double>(problem.key.dimension())),
                problem.scoreType);
}

RegionEvaluator Sweep::evaluator(BlockIndex at) {
  RegionEvaluator result(b, problem.lowered, runs(at));
  result.approximateIf(problem.approximate);
  return result;
}

Scaled Sweep::scores(Value products, BlockIndex at) {
  Scaled scores = {products, scale()};
  if (!problem.score.empty()) {
    RegionEvaluator region = evaluator(at);
    region.bind(problem.score.getArgument(0), scores);
    scores = region.evaluateScaled(resultOf(problem.score));
    scores.tile = b.spread(scores.tile, {tiles.rows, tiles.columns});
  }
  Value one = b.real(1, problem.scoreType);
  if (!scores.factor)
    return {scores.tile, one};

  // Only a positive, moderate factor commutes with maxima and with masking.
  Value moderate = b.less(b.real(0x1p-40, problem.scoreType), scores.factor);
  moderate = b.both(moderate,
                    b.less(scores.factor, b.real(0x1p40, problem.scoreType)));
  Value tile = b.when(b.negate(moderate), scores.tile, [&]() -> Values {
    return {b.mul(scores.tile, scores.factor)};
  })[0];
  return {tile, b.select(moderate, scores.factor, one)};
}

Value Sweep::weights(BlockIndex at) {
  return problem.weight.empty()
             ? Value()
             : evaluator(at).evaluate(resultOf(problem.weight));
}

Value Sweep::zeros(int64_t columns) {
  return b.spread(b.real(0, problem.scoreType), {tiles.rows, columns});
}
