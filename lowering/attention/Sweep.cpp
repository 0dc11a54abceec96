#include "lowering/attention/Sweep.h"

#include "lowering/KernelPass.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;

Sweep::Sweep(TileBuilder &builder, const AttentionProblem &problem,
             WorkOrder &order, StringRef name, StringRef summary)
    : b(builder), plan(builder.saveInsertionPoint()), problem(problem),
      tiles(order.tiles), grid(order.grid),
      mask(builder, problem.mask, problem.lowered, grid, name) {
  std::string description = summary.str();
  for (auto [region, text] : {std::pair{&problem.score, ", its score region"},
                              {&problem.mask, ", its mask region"},
                              {&problem.weight, ", dropout"}})
    if (!region->empty())
      description += text;
  kernel =
      tile::KernelOp::create(b, name, order.items, tiles.schedule, description);
  b.setInsertionPointToStart(kernel.getBody());
  item = order.locate(kernel.getItem());
  if (item.exists)
    b.enter(item.exists);
  if (problem.keyScale)
    keyScale = loadScale(problem.keyScale);
  if (!grid.isRagged)
    return;
  grid.queryLength = item.sequence.queries.tokens;
  grid.keyLength = item.sequence.keys.tokens;
  grid.countBlocks(b);
  grid.cached = item.sequence.cached;
  if (grid.cached)
    grid.queryLength = b.add(grid.queryLength, grid.cached);
  if (grid.mixesHeads)
    grid.headsPerKeyHead = item.headsPerKeyHead;
}

Sweep::~Sweep() {
  removeDeadCode(kernel.getRegion());
  b.restoreInsertionPoint(plan);
}

Address Sweep::locate(Position axis, BlockIndex at) {
  const Sequence::Side &side = item.sequence[axis];
  Runs all = runs(at);
  Run tokens = all[axis];
  tokens.dim = 0;
  if (axis == Key && problem.sequences.isPaged()) {
    if (problem.sequences.keysInOnePage(tokens.size) == tokens.size)
      tokens.dim = -1;
    auto [page, row] =
        problem.sequences.lookUp(b, item.sequence, enumerate(b, tokens));
    return {{page, item.keyHead, row}, {-1, -1, tokens.dim < 0 ? 0 : -1}};
  }
  Value head = axis == Key ? item.keyHead : enumerate(b, all[Head]);
  Value row = tokens.positions ? tokens.positions : tokens.first;
  if (axis == Query && grid.cached)
    row = b.sub(row, grid.cached);
  if (side.start)
    row = b.add(row, side.start);
  return {{side.batch, head, row}, {-1, -1, tokens.positions ? -1 : 0}};
}

Value Sweep::read(const Operand &operand, BlockIndex at, Value column,
                  int64_t columns) {
  Heads heads = operand.heads;
  int64_t rows = heads.axis == grid.rows ? tiles.rows : tiles.columns;
  Address address = locate(heads.axis, at).append(column, 1);
  auto load = tile::LoadOp::create(
      b, RankedTensorType::get({rows, columns}, heads.type().getElementType()),
      heads.view, address.coordinates, address.along, operand.mask);
  if (int64_t run = problem.sequences.keysInOnePage(rows);
      heads.axis == Key && run < rows)
    load.setBoxRows(run);
  return b.convert(load, problem.element);
}

Sweep::Operand Sweep::load(Heads heads, BlockIndex at, Value rowMask) {
  // Most rows of a decoding tile lie past its sequence.
  if (heads.axis == Query && grid.mixesHeads)
    rowMask = ownRows();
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
  return read(operand, at, item.outputColumn, columns);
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

Value Sweep::isFirstPart() { return b.equal(item.outputColumn, b.i32(0)); }

Value Sweep::ownRows() {
  return problem.sequences.overruns(grid.rows)
             ? exists(b, runs(item.block), grid.rows)
             : Value();
}

void Sweep::store(Value tile, Heads heads) {
  Value rounded = b.convert(tile, problem.element);
  auto write = [&](Value mask) {
    Address address =
        locate(heads.axis, item.block).append(item.outputColumn, 1);
    tile::StoreOp::create(b, rounded, heads.view, address.coordinates,
                          address.along, mask);
    return Values();
  };
  Value own = ownRows();
  if (!own || tiles.schedule.bulkStore != 1) {
    write(own);
    return;
  }
  // The copy engine knows no masks, and only a sequence's last block needs one.
  Value whole = isWhole(b, runs(item.block), grid.rows);
  b.when(whole, {}, [&] { return write({}); });
  b.when(b.negate(whole), {}, [&] { return write(own); });
}

void Sweep::storeRows(Value column, Value view, ValueRange trailing) {
  Address address = locate(Query, item.block);
  for (Value index : trailing)
    address.append(index, -1);
  Value wanted = isFirstPart();
  if (Value own = ownRows())
    wanted = b.both(wanted, own);
  tile::StoreOp::create(b, column, view, address.coordinates, address.along,
                        wanted);
}

BlockIndex Sweep::blockAt(BlockIndex at, Value step) {
  at[grid.columns()] =
      item.splits ? b.add(b.mul(step, item.splits), item.split) : step;
  return at;
}

Value Sweep::findBefore(BlockIndex at, Value limit) {
  if (problem.mask.empty())
    return b.sub(limit, b.i32(1));
  return b.find(limit,
                [&](Value step) { return mask.mayShow(blockAt(at, step)); });
}

Value Sweep::findLast(BlockIndex at) {
  Value steps = b.convert(grid.blocks(grid.columns()), b.getI32Type());
  if (item.splits)
    steps = b.ceilDiv(b.sub(steps, item.split), item.splits);
  return findBefore(at, steps);
}

Values Sweep::walk(BlockIndex at, Value last, const Values &start, Body body) {
  Values carried = start;
  carried.push_back(last);
  auto visit = [&](OpBuilder &inner, Location, ValueRange arguments) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(inner.getBlock());
    Values state(arguments.drop_back());
    Value step = arguments.back(), next;
    body(state, blockAt(at, step), [&] { next = findBefore(at, step); });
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

Value Sweep::loadScale(Value view) {
  Values head(cast<tile::ViewType>(view.getType()).getRank(), item.keyHead);
  return tile::LoadOp::create(b, problem.scoreType, view, head,
                              SmallVector<int64_t>(head.size(), -1), Value());
}

Value Sweep::scale() {
  Value given =
      problem.scale
          ? problem.scale
          : b.real(1 / std::sqrt(static_cast<double>(problem.key.dimension())),
                   problem.scoreType);
  return keyScale ? b.mul(given, keyScale) : given;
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
