#include "lowering/emit/attention/MainLoop.h"

#include "lowering/KernelPass.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace tilefuse;

MainLoop::MainLoop(TileBuilder &builder, const AttentionProblem &problem,
                   TileScheduler &scheduler, StringRef name, StringRef summary)
    : b(builder), plan(builder.saveInsertionPoint()), problem(problem),
      tiles(scheduler.tiles), grid(scheduler.grid), ascends(scheduler.ascends),
      mask(builder, problem.mask, problem.lowered, grid, name) {
  if (tiles.schedule.bf16x6 == 1)
    bf16x6.emplace(b);
  std::string description = summary.str();
  for (auto [region, text] : {std::pair{&problem.score, ", its score region"},
                              {&problem.mask, ", its mask region"},
                              {&problem.weight, ", dropout"}})
    if (!region->empty())
      description += text;
  if (isa<fuse::AttentionOp>(problem.op))
    description += problem.neighbours.summarize();
  kernel = tile::KernelOp::create(b, name, scheduler.workTiles, tiles.schedule,
                                  description);
  b.setInsertionPointToStart(kernel.getBody());
  workTile = scheduler.locate(kernel.getWorkTile());
  if (workTile.exists)
    b.enter(workTile.exists);
  if (scheduler.isOrdered())
    headBits = b.sub(
        b.i32(32),
        math::CountLeadingZerosOp::create(
            b, b.sub(b.max(workTile.headsPerKeyHead, b.i32(1)), b.i32(1))));
  if (problem.keyScale)
    keyScale = loadScale(problem.keyScale);
  if (!grid.isRagged)
    return;
  grid.queryLength = workTile.sequence.queries.tokens;
  grid.keyLength = workTile.sequence.keys.tokens;
  grid.countBlocks(b);
  grid.cached = workTile.sequence.cached;
  if (grid.cached)
    grid.queryLength = b.add(grid.queryLength, grid.cached);
  if (grid.packsGqa)
    grid.headsPerKeyHead = workTile.headsPerKeyHead;
}

MainLoop::~MainLoop() {
  removeDeadCode(kernel.getRegion());
  b.restoreInsertionPoint(plan);
}

Address MainLoop::locate(Position axis, BlockIndex at) {
  const Sequence::Side &side = workTile.sequence[axis];
  Runs all = runs(at);
  Run tokens = all[axis];
  tokens.dim = 0;
  if (axis == Key && problem.sequences.isPaged()) {
    if (problem.sequences.keysInOnePage(tokens.size) == tokens.size)
      tokens.dim = -1;
    auto [page, row] =
        problem.sequences.lookUp(b, workTile.sequence, enumerate(b, tokens));
    return {{page, workTile.keyHead, row}, {-1, -1, tokens.dim < 0 ? 0 : -1}};
  }
  Value head = axis == Key ? workTile.keyHead : enumerate(b, all[Head]);
  Value row = tokens.positions ? tokens.positions : tokens.first;
  if (axis == Query && grid.cached)
    row = b.sub(row, grid.cached);
  if (side.start)
    row = b.add(row, side.start);
  return {{side.batch, head, row}, {-1, -1, tokens.positions ? -1 : 0}};
}

Value MainLoop::read(const Operand &operand, BlockIndex at, Value column,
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
  return problem.hasFloat8Scores() ? load : b.convert(load, problem.element);
}

MainLoop::Operand MainLoop::load(Heads heads, BlockIndex at, Value rowMask) {
  // Most rows of a decoding tile lie past its sequence.
  if (heads.axis == Query && grid.packsGqa)
    rowMask = ownRows();
  Operand operand = {heads, {}, rowMask};
  if (int64_t depth = tiles.depthOf(heads.dimension());
      depth >= heads.dimension())
    operand.tile = read(operand, at, b.i32(0), depth);
  return operand;
}

Value MainLoop::loadPart(const Operand &operand, BlockIndex at) {
  int64_t columns = tiles.partOf(operand.heads.dimension());
  if (operand.tile && columns >= operand.heads.dimension())
    return operand.tile;
  return read(operand, at, workTile.outputColumn, columns);
}

Value MainLoop::multiply(const Operand &lhs, const Operand &rhs,
                         BlockIndex at) {
  auto type =
      RankedTensorType::get({tiles.rows, tiles.columns}, problem.scoreType);
  // Kernels that own keys must find the scores that the forward pass had.
  if (bf16x6)
    return bf16x6->multiply(type, lhs.tile, rhs.tile, /*transposed=*/true,
                            /*isMirrored=*/grid.rows == Key);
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

Value MainLoop::accumulate(Value sum, Value lhs, Value rhs) {
  if (bf16x6)
    return b.add(
        sum, bf16x6->multiply(sum.getType(), lhs, rhs, /*transposed=*/false));
  return tile::MatmulOp::create(b, sum.getType(),
                                b.convert(lhs, problem.element), rhs, sum,
                                /*transposed=*/false);
}

Value MainLoop::isFirstPart() {
  return b.equal(workTile.outputColumn, b.i32(0));
}

Value MainLoop::ownRows() {
  return problem.sequences.overruns(grid.rows)
             ? exists(b, runs(workTile.block), grid.rows)
             : Value();
}

void MainLoop::store(Value tile, Heads heads) {
  Value rounded = b.convert(tile, problem.element);
  auto write = [&](Value mask) {
    Address address =
        locate(heads.axis, workTile.block).append(workTile.outputColumn, 1);
    tile::StoreOp::create(b, rounded, heads.view, address.coordinates,
                          address.along, mask);
    return Values();
  };
  Value own = ownRows();
  if (!own || tiles.schedule.tmaStore != 1) {
    write(own);
    return;
  }
  // A TMA store cannot be masked, and only a sequence's last block needs a
  // mask.
  Value whole = isWhole(b, runs(workTile.block), grid.rows);
  b.when(whole, {}, [&] { return write({}); });
  b.when(b.negate(whole), {}, [&] { return write(own); });
}

tile::StoreOp MainLoop::storePartial(Value tile, Value view, Value head) {
  Address address =
      locate(grid.rows, workTile.block).append(workTile.outputColumn, 1);
  address.coordinates[HeadAxis] = head;
  // An i32 is tested against a narrowed extent, which would hold a register
  // throughout a persistent kernel.
  for (Value &coordinate : address.coordinates)
    coordinate = b.convert(coordinate, b.getI64Type());
  return tile::StoreOp::create(b, tile, view, address.coordinates,
                               address.along, ownRows());
}

TileRows MainLoop::locateRows() {
  // A neighbour has no axis for a length of 1, so its views cannot bound that.
  bool needsMask = problem.sequences.overruns(Query) || grid.packsGqa ||
                   problem.query.type().getShape()[LengthAxis] == 1;
  Address address = locate(Query, workTile.block);
  return {tiles.rows, address,
          needsMask ? exists(b, runs(workTile.block), Query) : Value()};
}

MainLoop::Operand MainLoop::emitPrologue() {
  auto locateOnce = [&] {
    TileRows rows = locateRows();
    // Every split needs the queries, but one is enough to store them.
    if (workTile.split)
      rows.mask = b.both(rows.mask, b.equal(workTile.split, b.i32(0)));
    // So is one of the work tiles that share the columns of an output.
    if (tiles.partOf(problem.value.dimension()) < problem.value.dimension())
      rows.mask =
          b.both(rows.mask ? rows.mask : b.boolean(true), isFirstPart());
    return rows;
  };
  return {problem.query,
          problem.neighbours.emitPrologue(b, tiles.schedule, locateOnce, [&] {
            // With a cache, NaN in a row that does not exist would count as a
            // fault.
            return problem.sequences.isCached()
                       ? exists(b, runs(workTile.block), Query)
                       : Value();
          })};
}

void MainLoop::emitEpilogue(Value output, Value logSumExp) {
  problem.neighbours.emitEpilogue(
      b, locateRows(), b.convert(output, problem.element), logSumExp);
}

void MainLoop::storeRows(Value column, Value view, ValueRange trailing) {
  Address address = locate(Query, workTile.block);
  for (Value index : trailing)
    address.append(index, -1);
  Value wanted = isFirstPart();
  if (Value own = ownRows())
    wanted = b.both(wanted, own);
  tile::StoreOp::create(b, column, view, address.coordinates, address.along,
                        wanted);
}

Value MainLoop::countSteps() {
  Value blocks = b.convert(grid.blocks(grid.columns()), b.getI32Type());
  return headBits ? b.apply<arith::ShLIOp>(blocks, headBits) : blocks;
}

BlockIndex MainLoop::blockAt(BlockIndex at, Value step) {
  if (ascends)
    step = b.sub(b.sub(countSteps(), b.i32(1)), step);
  if (headBits) {
    Value block = b.apply<arith::ShRSIOp>(step, headBits);
    at.head =
        b.add(at.head, b.sub(step, b.apply<arith::ShLIOp>(block, headBits)));
    step = block;
  }
  at[grid.columns()] = workTile.splits
                           ? b.add(b.mul(step, workTile.splits), workTile.split)
                           : step;
  return at;
}

Value MainLoop::countSpareHeads(BlockIndex at, BlockIndex block) {
  if (!headBits)
    return b.i32(0);
  return b.sub(b.sub(block.head, at.head),
               b.sub(workTile.headsPerKeyHead, b.i32(1)));
}

MainLoop::Cursor MainLoop::findBefore(BlockIndex at, Value limit) {
  Value zero = b.i32(0);
  if (problem.mask.empty()) {
    Value step = b.sub(limit, b.i32(1));
    return {b.sub(step, b.max(countSpareHeads(at, blockAt(at, step)), zero))};
  }
  // Threads that fill their own buffers search an iteration ahead anyway, and
  // have no registers to spare.
  if (!tiles.schedule.fillsOwnBuffers() &&
      llvm::any_of(
          llvm::make_pointer_range(problem.mask.front().without_terminator()),
          isOpaque))
    return findInWindows(at, b.max(limit, zero), Values(WindowCount, zero));
  return {b.find(limit, [&](Value step) {
    BlockIndex block = blockAt(at, step);
    return b.both(mask.mayShow(block),
                  b.atMost(countSpareHeads(at, block), zero));
  })};
}

static Value startOfWindow(TileBuilder &b, Value step) {
  return b.both(step, b.i32(-tile::BallotOp::width));
}

Values MainLoop::testWindow(BlockIndex at, Value first, Value count) {
  auto locate = [&](Value index) { return blockAt(at, b.add(first, index)); };
  Values window = b.ballot(count, [&](Value index) -> Values {
    BlockIndex block = locate(index);
    Interval shown = mask.classify(block);
    return {b.both(shown.high, b.atMost(countSpareHeads(at, block), b.i32(0))),
            shown.low};
  });
  window.append(b.ballot(count, [&](Value index) -> Values {
    BlockIndex block = locate(index);
    block[grid.rows] = b.max(b.sub(block[grid.rows], b.i32(1)), b.i32(0));
    return {mask.mayShow(block)};
  }));
  return window;
}

MainLoop::Cursor MainLoop::findInWindows(BlockIndex at, Value limit,
                                         Values window) {
  Value zero = b.i32(0);
  auto goesOn = [&](const Values &state) {
    return b.both(b.equal(state[Pending], zero), b.less(zero, state.back()));
  };
  window.push_back(limit);
  window = b.when(goesOn(window), window, [&] {
    return b.repeat(window, [&](Values &state) {
      Value end = state.back(), first = startOfWindow(b, b.sub(end, b.i32(1)));
      state = testWindow(at, first, b.sub(end, first));
      state.push_back(first);
      return goesOn(state);
    });
  });
  // With nothing pending, the window is the first, and this gives -1.
  Value first = window.pop_back_val();
  Value highest = b.sub(b.i32(tile::BallotOp::width - 1),
                        math::CountLeadingZerosOp::create(b, window[Pending]));
  return {b.add(first, highest), window};
}

MainLoop::Cursor MainLoop::findLast(BlockIndex at) {
  Value steps = countSteps();
  if (workTile.splits)
    steps = b.ceilDiv(b.sub(steps, workTile.split), workTile.splits);
  return findBefore(at, steps);
}

Value MainLoop::findPreviousOwner(BlockIndex at) {
  Value own = at[grid.rows];
  if (problem.mask.empty())
    return b.sub(own, b.i32(1));
  Value searches =
      at.followsNeighbour ? b.negate(at.followsNeighbour) : b.boolean(true);
  return b.when(searches, b.sub(own, b.i32(1)), [&]() -> Values {
    return {b.find(own, [&](Value block) {
      at[grid.rows] = block;
      return mask.mayShow(at);
    })};
  })[0];
}

Values MainLoop::walk(BlockIndex at, const Cursor &last, const Values &start,
                      Body body) {
  auto append = [](Values &state, const Cursor &cursor) {
    state.append(cursor.window);
    state.push_back(cursor.step);
  };
  Values carried = start;
  append(carried, last);
  carried = b.repeat(carried, [&](Values &state) {
    Value step = state.pop_back_val();
    Values window(llvm::drop_begin(state, start.size()));
    state.truncate(start.size());
    BlockIndex block = blockAt(at, step);
    if (!window.empty()) {
      Value bit =
          b.apply<arith::ShLIOp>(b.i32(1), b.sub(step, startOfWindow(b, step)));
      auto isSet = [&](Value bits) {
        return b.negate(b.equal(b.both(bits, bit), b.i32(0)));
      };
      block.isFull = isSet(window[Full]);
      block.followsNeighbour = isSet(window[FollowsNeighbour]);
      window[Pending] = b.sub(window[Pending], bit);
    }
    Cursor next;
    body(state, block, [&] {
      next = window.empty() ? findBefore(at, step)
                            : findInWindows(at, startOfWindow(b, step), window);
    });
    append(state, next);
    return b.atMost(b.i32(0), next.step);
  });
  carried.truncate(start.size());
  return carried;
}

Value MainLoop::loadScale(Value view) {
  Values head(cast<tile::ViewType>(view.getType()).getRank(), workTile.keyHead);
  return tile::LoadOp::create(b, problem.scoreType, view, head,
                              SmallVector<int64_t>(head.size(), -1), Value());
}

Value MainLoop::scale() {
  Value given = problem.getScale(b);
  return keyScale ? b.mul(given, keyScale) : given;
}

RegionEvaluator MainLoop::evaluator(BlockIndex at) {
  RegionEvaluator result(b, problem.lowered, runs(at));
  result.approximateIf(problem.approximate);
  return result;
}

Scaled MainLoop::scores(Value rawScores, BlockIndex at) {
  Scaled scores = {rawScores, scale()};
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

Value MainLoop::weights(BlockIndex at) {
  return problem.weight.empty()
             ? Value()
             : evaluator(at).evaluate(resultOf(problem.weight));
}

Value MainLoop::zeros(int64_t columns) {
  return b.spread(b.real(0, problem.scoreType), {tiles.rows, columns});
}
