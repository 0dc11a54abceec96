#include "lowering/emit/attention/Decoding.h"

#include "lowering/KernelPass.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;

/// The most splits, and the keys that are worth a split of their own. The
/// deterministic mode splits full batches too, so it is more sparing.
constexpr int64_t mostSplits = 64, keysInSplit = 128;
constexpr int64_t mostFixedSplits = 16, keysInFixedSplit = 512;
/// Bounds the workspace: the rows of partial results for each multiprocessor.
constexpr int64_t partialRowsForProcessor = 256;
/// The partial results that the merge loads at once. Each round costs a
/// microsecond. Wide rows come with many heads, and so with fewer splits.
constexpr int64_t mergedAtOnce = 48, wideMergedAtOnce = 16, wideColumns = 256;
/// Dense sequences may have hundreds of queries, and then few splits.
constexpr int64_t denseMergedAtOnce = 8;

enum Term : uint8_t { LevelTerm, SumTerm, TermCount };

static bool mayHaveManyQueries(const AttentionProblem &problem) {
  int64_t queries = problem.query.type().getShape()[LengthAxis];
  return !problem.sequences.isCached() &&
         (ShapedType::isDynamic(queries) || queries > mostDecodedTokens);
}

SplitKScheduler::SplitKScheduler(TileBuilder &builder,
                                 const AttentionProblem &problem,
                                 const MainLoopTiles &tiles, bool deterministic,
                                 OffsetCheck *offsets)
    : TileScheduler(builder, problem, tiles, Query, problem.value.dimension()),
      deterministic(deterministic), offsets(offsets),
      sequences(problem.sequences.count(b)),
      tokens(problem.sequences.isCached()
                 ? b.min(grid.queryLength, b.i64(mostDecodedTokens))
                 : grid.queryLength),
      rowBlocks(b.ceilDiv(b.mul(tokens, group), b.i64(tiles.rows))) {
  grid.isRagged = grid.packsGqa = true;
  allTokens = b.mul(sequences, tokens);
  if (problem.sequences.isPacked(Query))
    allTokens = b.min(allTokens, grid.queryLength);
  Value rows = b.mul(grid.heads, allTokens), capacity;
  if (deterministic || tiles.schedule.splitK) {
    splits = b.i64(tiles.schedule.splitK.value_or(mostFixedSplits));
    capacity = b.mul(rows, splits);
  } else {
    // The capacity must grow with every size, though the splits do not.
    capacity = b.min(
        b.mul(rows, b.i64(mostSplits)),
        b.mul(tile::ProcessorsOp::create(b), b.i64(partialRowsForProcessor)));
    splits = b.min(chooseSplits(),
                   b.apply<arith::DivSIOp>(capacity, b.max(rows, b.i64(1))));
  }
  Value useful = b.ceilDiv(
      grid.keyLength, b.i64(deterministic ? keysInFixedSplit : keysInSplit));
  splits = b.max(b.min(splits, useful), b.i64(1));
  outputs = makeBuffer(capacity, llvm::alignTo(problem.value.dimension(), 4));
  terms = makeBuffer(capacity, TermCount);

  workTiles =
      b.mul(b.mul(b.mul(sequences, keyHeads), b.mul(rowBlocks, parts)), splits);
  if (!problem.sequences.isPacked(Query))
    workTiles =
        b.select(b.equal(tokens, grid.queryLength), workTiles, b.i64(0));
}

/// Half of the workgroups that a chip holds saturate its memory, unless they
/// also convert 8-bit keys. With fewer work tiles, split until there are that
/// many. A paged cache gains from the other half too, if a merge is needed
/// anyway. With more work tiles than the chip holds, split until the last wave,
/// which may be nearly empty, is a small share of the time.
Value SplitKScheduler::chooseSplits() {
  Value one = b.i64(1), typical = tokens;
  if (problem.sequences.isPacked(Query))
    typical = b.min(tokens, b.ceilDiv(grid.queryLength, b.max(sequences, one)));
  Value blocks = b.ceilDiv(b.mul(typical, group), b.i64(tiles.rows));
  Value whole =
      b.max(b.mul(b.mul(sequences, keyHeads), b.mul(blocks, parts)), one);
  Value processors = tile::ProcessorsOp::create(b);
  int64_t resident = tiles.schedule.resident.value_or(1);
  Value held = b.mul(processors, b.i64(resident));
  bool widens = problem.key.type().getElementType() != problem.element;
  Value busy =
      widens ? held
             : b.mul(processors, b.i64(std::max<int64_t>(resident / 2, 1)));
  // Many rows share each load, so the tensor cores set the pace.
  if (mayHaveManyQueries(problem))
    busy = b.select(b.less(one, blocks), held, busy);
  if (problem.sequences.isPaged())
    busy = b.select(b.atMost(b.mul(whole, b.i64(2)), busy), held, busy);
  Value wanted = b.select(b.atMost(whole, held), busy, b.mul(held, b.i64(4)));
  // Outputs so wide that one workgroup fills a multiprocessor cost more to
  // merge than a last wave that is nearly full loses.
  if (resident == 1) {
    Value slots = b.mul(b.ceilDiv(whole, held), held);
    wanted = b.select(b.atMost(b.mul(slots, b.i64(7)), b.mul(whole, b.i64(8))),
                      whole, wanted);
  }
  return b.apply<arith::DivSIOp>(wanted, whole);
}

Value SplitKScheduler::makeBuffer(Value capacity, int64_t columns) {
  constexpr int64_t any = ShapedType::kDynamic;
  MLIRContext *context = b.getContext();
  Type type = problem.scoreType;
  int64_t alignment = std::min<int64_t>(columns * tile::storageBytes(type), 16);
  Value storage = tile::WorkspaceOp::create(
      b,
      tile::ViewType::get(context, {any, columns}, type, {columns, 1},
                          alignment),
      Values{capacity, b.i64(columns)});
  // With one split nothing is stored, and the capacity need not suffice.
  Value stored = b.select(b.less(b.i64(1), splits), splits, b.i64(0));
  Values extents = {grid.heads, allTokens, stored, b.i64(columns)};
  Values strides(extents.size(), b.i64(1));
  for (size_t axis = extents.size() - 1; axis-- > 0;)
    strides[axis] = b.mul(strides[axis + 1], extents[axis + 1]);
  return tile::ViewOp::create(
      b,
      tile::ViewType::get(context, {any, any, any, columns}, type,
                          {any, any, columns, 1}, alignment),
      storage, b.i64(0), extents, strides);
}

/// A sequence's first token in the buffers of partial results. Packed queries
/// keep their offsets, unless most belong to long sequences, which do not use
/// these buffers.
Value SplitKScheduler::firstTokenOf(const Sequence &sequence) {
  Value spaced = b.mul(b.convert(sequence.index, b.getI64Type()), tokens);
  Value start = sequence.queries.start;
  if (!start)
    return spaced;
  return b.select(b.equal(allTokens, grid.queryLength),
                  b.convert(start, b.getI64Type()), spaced);
}

Value SplitKScheduler::splitsOf(const Sequence &sequence) {
  Value useful =
      b.ceilDiv(sequence.keys.tokens,
                b.i32(deterministic ? keysInFixedSplit : keysInSplit));
  return b.max(b.min(useful, b.convert(splits, b.getI32Type())), b.i32(1));
}

Value SplitKScheduler::decodes(const Sequence &sequence, Value query) {
  Value count = sequence.queries.tokens;
  if (!problem.sequences.isCached())
    return b.less(query, count);
  return b.both(b.less(query, count),
                b.atMost(count, b.i32(mostDecodedTokens)));
}

/// A sequence's blocks of rows run side by side, and so share its keys in the
/// L2 cache. With packed queries the later ones come last, since few sequences
/// have them.
WorkTile SplitKScheduler::locate(Value tileIndex) {
  if (offsets)
    offsets->runInFirstWorkTile(tileIndex);
  Values extents = {narrow(sequences), narrow(splits), narrow(keyHeads),
                    narrow(parts)};
  int64_t place = problem.sequences.isPacked(Query) ? 0 : std::ssize(extents);
  extents.insert(extents.begin() + place, narrow(rowBlocks));
  Values index = b.unflatten(narrow(tileIndex), extents);
  std::rotate(index.begin(), index.begin() + place, index.begin() + place + 1);
  for (Value &coordinate : index)
    coordinate = b.convert(coordinate, b.getI32Type());
  WorkTile work = {.sequence = problem.sequences.get(b, index[1]),
                   .keyHead = index[3],
                   .headsPerKeyHead = b.convert(group, b.getI32Type()),
                   .outputColumn = b.mul(index[4], b.i32(partColumns)),
                   .split = index[2]};
  work.block = {index[1], b.mul(work.keyHead, work.headsPerKeyHead), index[0],
                b.i32(0)};
  work.splits = splitsOf(work.sequence);
  Value query =
      divide(b.mul(work.block.query, b.i32(tiles.rows)), work.headsPerKeyHead)
          .first;
  work.exists =
      b.both(decodes(work.sequence, query), b.less(work.split, work.splits));
  return work;
}

void SplitKScheduler::storePartial(MainLoop &mainLoop,
                                   const OnlineSoftmax::Partial &partial) {
  const WorkTile &work = mainLoop.workTile;
  Runs runs = mainLoop.runs(work.block);
  Value token = runs[Query].positions;
  if (work.sequence.cached)
    token = b.sub(token, work.sequence.cached);
  token = b.add(b.convert(token, b.getI64Type()), firstTokenOf(work.sequence));
  auto store = [&](Value tile, Value view, Value column, int64_t dim) {
    tile::StoreOp::create(
        b, tile, view, Values{runs[Head].positions, token, work.split, column},
        ArrayRef<int64_t>{-1, -1, -1, dim}, exists(b, runs, Query));
    return Values();
  };
  store(partial.output, outputs, work.outputColumn, 1);
  b.when(mainLoop.isFirstPart(), {}, [&] {
    store(partial.level, terms, b.i32(LevelTerm), -1);
    return store(partial.sum, terms, b.i32(SumTerm), -1);
  });
}

/// `row` has the head, and the token among all.
OnlineSoftmax::Partial SplitKScheduler::merge(const Values &row, Value count,
                                              Value column, int64_t columns) {
  Type type = problem.scoreType;
  Value zero = b.real(0, type), nothing = b.real(-INFINITY, type);
  Values start = {b.spread(zero, {1, columns}), b.spread(nothing, {1, 1}),
                  b.spread(zero, {1, 1})};
  int64_t atOnce = mayHaveManyQueries(problem) ? denseMergedAtOnce
                   : columns < wideColumns     ? mergedAtOnce
                                               : wideMergedAtOnce;
  Value begin = b.i32(0);
  auto loop = scf::ForOp::create(b, begin, count, b.i32(atOnce), start);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Value first = loop.getInductionVar();
  Value stored = b.less(enumerate(b, {first, 0, atOnce}), count);
  auto load = [&](Value view, Value from, int64_t width) -> Value {
    Values coordinates = row;
    coordinates.append({first, from});
    return tile::LoadOp::create(b, RankedTensorType::get({atOnce, width}, type),
                                view, coordinates,
                                ArrayRef<int64_t>{-1, -1, 0, 1}, stored);
  };
  ValueRange sofar = loop.getRegionIterArgs();
  OnlineSoftmax::Partial merged = mergePartials(
      b, {sofar[0], sofar[1], sofar[2]},
      {load(outputs, column, columns),
       b.select(stored, load(terms, b.i32(LevelTerm), 1), nothing),
       load(terms, b.i32(SumTerm), 1)},
      problem.approximate);
  scf::YieldOp::create(b, Values{merged.output, merged.level, merged.sum});
  return {loop.getResult(0), loop.getResult(1), loop.getResult(2)};
}

/// If few rows have partial results, each is spread over several work tiles and
/// warps.
void SplitKScheduler::appendMerge(Value output, Value logSumExp,
                                  StringRef name) {
  const tile::Chip &chip = tile::Chip::of(problem.op);
  const Neighbours &neighbours = problem.neighbours;
  int64_t dimension =
      output || neighbours.hasEpilogue() ? problem.value.dimension() : 1;
  int64_t widest = mayHaveManyQueries(problem) ? 128 : 32;
  int64_t columns =
      neighbours.hasEpilogue() ? dimension
      : dimension > wideColumns
          ? wideColumns
          : std::clamp<int64_t>(llvm::PowerOf2Ceil(dimension), 16, widest);
  tile::Schedule schedule;
  if (!chip.isCpu())
    schedule = {.vector =
                    chip.vectorBytes / tile::storageBytes(problem.scoreType),
                .warps = 128 / chip.waveSize};
  Values extents = {sequences, grid.heads, tokens,
                    b.i64(llvm::divideCeilSigned(dimension, columns))};
  Value count =
      b.mul(b.mul(extents[0], extents[1]), b.mul(extents[2], extents[3]));
  count = b.select(b.less(b.i64(1), b.min(splits, workTiles)), count, b.i64(0));
  auto kernel =
      tile::KernelOp::create(b, name, count, schedule,
                             "the merge of attention's splits" +
                                 neighbours.summarize(/*withPrologue=*/false));
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  for (Value &extent : extents)
    extent = narrow(extent);
  Values row = b.unflatten(narrow(kernel.getWorkTile()), extents);
  for (Value &coordinate : row)
    coordinate = b.convert(coordinate, b.getI32Type());
  Value column = b.mul(row.pop_back_val(), b.i32(columns));
  Sequence sequence = problem.sequences.get(b, row[0]);
  Value own = splitsOf(sequence);
  b.enter(b.both(decodes(sequence, row[2]), b.less(b.i32(1), own)));

  Value token =
      b.add(b.convert(row[2], b.getI64Type()), firstTokenOf(sequence));
  OnlineSoftmax::Result result = finishPartial(
      b, merge({row[1], token}, own, column, columns), problem.approximate);
  if (problem.sinks)
    addSinks(b, result, problem.sinks, row[1]);
  Value start = sequence.queries.start;
  Address address = {
      {sequence.queries.batch, row[1], start ? b.add(start, row[2]) : row[2]},
      {-1, -1, -1}};
  if (logSumExp)
    tile::StoreOp::create(b, result.logSumExp, logSumExp, address.coordinates,
                          address.along, b.equal(column, b.i32(0)));
  if (neighbours.hasEpilogue())
    neighbours.emitEpilogue(b, {1, address},
                            b.convert(result.output, problem.element),
                            result.logSumExp);
  address.append(column, 1);
  if (output)
    tile::StoreOp::create(b, b.convert(result.output, problem.element), output,
                          address.coordinates, address.along, Value());
  removeDeadCode(kernel.getRegion());
}
