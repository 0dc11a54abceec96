#include "lowering/emit/attention/GqaSplit.h"

#include "lowering/KernelPass.h"

using namespace mlir;
using namespace tilefuse;

static constexpr std::array<int64_t, 4> alongRows = {-1, -1, 0, 1};

GqaSplit::GqaSplit(TileBuilder &builder, fuse::AttentionGradientOp op,
                   const AttentionProblem &problem, GroupSplits seven,
                   Value five, Value takesFive, StringRef launch)
    : b(builder), problem(problem), launch(launch), sevenSplits(seven.count),
      fiveSplits(five), batch(b.extent(problem.key.view, BatchAxis)),
      keyHeads(b.extent(problem.key.view, HeadAxis)),
      length(b.extent(problem.key.view, LengthAxis)) {
  if (isOneInteger(sevenSplits) && isOneInteger(fiveSplits))
    return;
  Value zero = b.i64(0), one = b.i64(1);
  Value keys = b.mul(b.mul(batch, keyHeads), length);
  Value apart = b.select(b.less(one, sevenSplits), sevenSplits, zero);
  Value together = b.sub(fiveSplits, one), keysApart = b.mul(keys, apart);
  // This changes nothing, but tightens the launcher's bound on the workspace.
  if (seven.mostKeys)
    keysApart = b.min(keysApart, seven.mostKeys);
  stored = b.select(takesFive, together, apart);
  Value capacity = b.select(takesFive, b.mul(keys, together), keysApart);
  for (Value result : Values{op.getKeyGradient(), op.getValueGradient()})
    if (Value gradient = problem.view(result))
      partials[gradient] =
          makeBuffer(capacity, Heads{gradient, Key}.dimension());
  if (isOneInteger(fiveSplits))
    return;
  appendKernel("_zeros", "zeros for the sums of dK and dV",
               b.both(takesFive, b.less(one, fiveSplits)),
               [&](Value gradient, const Values &coordinates, Value zeros) {
                 tile::StoreOp::create(b, zeros, partials.lookup(gradient),
                                       coordinates, alongRows, Value());
               });
}

Value GqaSplit::makeBuffer(Value capacity, int64_t dimension) {
  constexpr int64_t any = ShapedType::kDynamic, alignment = 16;
  MLIRContext *context = b.getContext();
  Type type = problem.scoreType;
  int64_t columns =
      llvm::alignTo(dimension, alignment / tile::storageBytes(type));
  Value storage = tile::WorkspaceOp::create(
      b,
      tile::ViewType::get(context, {any, columns}, type, {columns, 1},
                          alignment),
      Values{capacity, b.i64(columns)});
  Value heads = b.mul(keyHeads, stored), row = b.i64(columns);
  Value head = b.mul(length, row);
  return tile::ViewOp::create(
      b,
      tile::ViewType::get(context, {any, any, any, columns}, type,
                          {any, any, columns, 1}, alignment),
      storage, b.i64(0), Values{batch, heads, length, row},
      Values{b.mul(heads, head), head, row, b.i64(1)});
}

Value GqaSplit::getSplits(const MainLoopTiles &tiles) const {
  Value splits = tiles.schedule.fiveMatmuls == 1 ? fiveSplits : sevenSplits;
  return isOneInteger(splits) ? Value() : splits;
}

/// From the end of the work tile's heads, which the main loop holds anyway.
Value GqaSplit::findPartialHead(const WorkTile &work) {
  Value splits = b.convert(sevenSplits, b.getI32Type());
  Value end = b.add(work.block.head, work.headsPerKeyHead);
  Value last = b.sub(b.sub(end, b.i32(1)), b.mul(work.keyHead, work.group));
  return b.add(b.mul(work.keyHead, splits),
               b.apply<arith::DivUIOp>(last, work.groupShare));
}

void GqaSplit::store(MainLoop &mainLoop, const MainLoopTiles &tiles, Value sums,
                     Value gradient) {
  auto round = [&] {
    mainLoop.store(sums, {gradient, Key});
    return Values();
  };
  Value splits = getSplits(tiles);
  if (!splits) {
    round();
    return;
  }
  Value isWhole = b.equal(b.convert(splits, b.getI32Type()), b.i32(1));
  b.when(isWhole, {}, round);
  b.when(b.negate(isWhole), {}, [&] {
    const WorkTile &work = mainLoop.workTile;
    bool adds = tiles.schedule.fiveMatmuls == 1;
    tile::StoreOp store =
        mainLoop.storePartial(sums, partials.lookup(gradient),
                              adds ? work.keyHead : findPartialHead(work));
    if (adds)
      store.setCombine(tile::ReduceKind::Sum);
    return Values();
  });
}

void GqaSplit::finish() {
  if (partials.empty())
    return;
  auto merge = [&](Value gradient, const Values &coordinates, Value zeros) {
    Value count = b.convert(stored, b.getI32Type());
    Value first = b.mul(coordinates[HeadAxis], count),
          end = b.add(first, count);
    auto loop = scf::ForOp::create(b, first, end, b.i32(1), zeros);
    b.setInsertionPointToStart(loop.getBody());
    Values source = coordinates;
    source[HeadAxis] = loop.getInductionVar();
    Value partial =
        tile::LoadOp::create(b, zeros.getType(), partials.lookup(gradient),
                             source, alongRows, Value());
    scf::YieldOp::create(b, b.add(loop.getRegionIterArg(0), partial));
    b.setInsertionPointAfter(loop);
    tile::StoreOp::create(b, b.convert(loop.getResult(0), problem.element),
                          gradient, coordinates, alongRows, Value());
  };
  appendKernel("_merge", "dK and dV, from the splits of each GQA group",
               b.less(b.i64(0), stored), merge);
}

void GqaSplit::appendKernel(
    StringRef name, StringRef summary, Value runs,
    function_ref<void(Value, const Values &, Value)> visit) {
  constexpr int64_t mostColumns = 128, elements = 2048, threads = 128;
  const tile::Chip &chip = tile::Chip::of(problem.op);
  int64_t columns = std::clamp<int64_t>(
      llvm::PowerOf2Ceil(problem.key.dimension()), tileStep, mostColumns);
  int64_t rows = elements / columns;
  tile::Schedule schedule;
  if (int64_t vector = chip.vectorBytes / tile::storageBytes(problem.scoreType);
      !chip.isCpu())
    schedule = {.vector = vector,
                .warps = threads / chip.waveSize,
                .rowThreads = std::min(columns / vector, chip.waveSize)};
  Values extents = {batch, keyHeads, b.ceilDiv(length, b.i64(rows))};
  Value count = b.mul(b.mul(extents[0], extents[1]), extents[2]);
  auto kernel = tile::KernelOp::create(b, launch + name.str(),
                                       b.select(runs, count, b.i64(0)),
                                       schedule, summary);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  Values index = b.unflatten(kernel.getWorkTile(), extents);
  for (Value &coordinate : index)
    coordinate = b.convert(coordinate, b.getI32Type());
  Value firstKey = b.mul(index[LengthAxis], b.i32(rows));
  Value zeros = b.spread(b.real(0, problem.scoreType), {rows, columns});
  for (Value gradient : llvm::make_first_range(partials))
    for (int64_t column = 0; column < Heads{gradient, Key}.dimension();
         column += columns)
      visit(gradient,
            {index[BatchAxis], index[HeadAxis], firstKey, b.i32(column)},
            zeros);
  removeDeadCode(kernel.getRegion());
}
