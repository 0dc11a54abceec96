#include "lowering/emit/attention/QuerySums.h"

#include "lowering/KernelPass.h"

using namespace mlir;
using namespace tilefuse;

static constexpr int64_t slice = tile::SharedType::sliceColumns;
static constexpr int64_t smallKernelWarps = 8;

QuerySums::QuerySums(TileBuilder &builder, const AttentionProblem &problem,
                     int64_t rows, StringRef launch, Value runs)
    : b(builder), problem(problem), rows(rows), launch(launch),
      batch(b.extent(problem.query.view, BatchAxis)),
      heads(b.extent(problem.query.view, HeadAxis)) {
  const Sequences &sequences = problem.sequences;
  if (sequences.isRagged())
    offsets.emplace(b, sequences);
  slots = sequences.countSlots(b, Query, rows);
  blocks = b.mul(b.mul(batch, heads), slots);
  if (runs)
    blocks = b.select(runs, blocks, b.i64(0));
  auto allocate = [&](ArrayRef<int64_t> shape, Type element,
                      ArrayRef<int64_t> strides, int64_t alignment) {
    Values extents = llvm::map_to_vector(shape, [&](int64_t extent) {
      return ShapedType::isDynamic(extent) ? blocks : b.i64(extent);
    });
    return tile::WorkspaceOp::create(
        b,
        tile::ViewType::get(b.getContext(), shape, element, strides, alignment),
        extents);
  };
  constexpr int64_t any = ShapedType::kDynamic;
  int64_t dimension = problem.key.dimension();
  // Aligned rows are whole slices.
  sums = allocate({any, dimension / slice, rows, slice}, problem.scoreType,
                  {dimension * rows, rows * slice, slice, 1}, 16);
  semaphores = allocate(any, b.getI32Type(), 1, sizeof(int32_t));
  tickets = allocate({}, b.getI32Type(), {}, sizeof(int32_t));
  clear();
}

void QuerySums::clear() {
  int64_t threads = smallKernelWarps * tile::Chip::of(problem.op).waveSize;
  auto kernel = tile::KernelOp::create(
      b, launch + "_clear", b.max(b.ceilDiv(blocks, b.i64(threads)), b.i64(1)),
      tile::Schedule{.vector = 1, .warps = smallKernelWarps},
      "zeros for the semaphores of dQ");
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  Value index = kernel.getWorkTile(), zero = b.i32(0);
  tile::StoreOp::create(b, b.spread(zero, {1, threads}), semaphores,
                        b.mul(index, b.i64(threads)), ArrayRef<int64_t>{1},
                        Value());
  tile::StoreOp::create(b, zero, tickets, ValueRange(), ArrayRef<int64_t>(),
                        b.equal(index, b.i64(0)));
  if (offsets)
    offsets->runInFirstWorkTile(index);
}

/// Whole panels of columns can be divided among the warpgroups.
Value QuerySums::multiply(Value scoreGradients, Value keys) {
  tile::SharedType staged = tile::sharedTypeOf(keys.getType());
  auto type = RankedTensorType::get(
      {rows, staged.getPanels() * staged.getPanelColumns()}, problem.scoreType);
  return tile::MatmulOp::create(b, type, scoreGradients, keys, Value(),
                                /*transposed=*/false, /*transposed_lhs=*/true);
}

void QuerySums::add(MainLoop &mainLoop, Value product, BlockIndex at) {
  const Sequence &sequence = mainLoop.workTile.sequence;
  auto widen = [&](Value index) { return b.convert(index, b.getI64Type()); };
  Value slot = b.add(at.query,
                     problem.sequences.firstSlot(b, sequence, Query, rows)),
        one = b.i32(1);
  Value head =
      b.add(b.mul(widen(sequence.queries.batch), heads), widen(at.head));
  Value block = b.add(b.mul(head, slots), widen(slot));
  Value previous = b.add(mainLoop.findPreviousOwner(at), one);
  tile::ReduceAddOp::create(b, product, sums, semaphores, block, previous,
                            b.add(at.key, one));
}

/// The same elements, with the head dimension as two axes: slices, and the
/// columns of one.
static Value cutIntoSlices(TileBuilder &b, Value view) {
  auto type = cast<tile::ViewType>(view.getType());
  SmallVector<int64_t> shape(type.getShape()), steps(type.getStrides());
  Values extents, strides;
  for (int64_t axis = 0; axis < type.getRank(); ++axis) {
    extents.push_back(b.extent(view, axis));
    strides.push_back(ShapedType::isDynamic(steps[axis])
                          ? tile::StrideOp::create(b, view, axis)
                          : b.i64(steps[axis]));
  }
  shape.back() /= slice;
  shape.push_back(slice);
  steps.push_back(steps.back());
  if (int64_t &step = steps[DimensionAxis]; !ShapedType::isDynamic(step))
    step *= slice;
  extents.back() = b.i64(shape[DimensionAxis]);
  extents.push_back(b.i64(slice));
  strides.push_back(strides.back());
  strides[DimensionAxis] = b.mul(strides.back(), b.i64(slice));
  auto sliced = tile::ViewType::get(
      b.getContext(), shape, type.getElementType(), steps,
      std::min(type.getAlignment(), slice * type.getElementBytes()));
  return tile::ViewOp::create(b, sliced, view, b.i64(0), extents, strides);
}

void QuerySums::finish(Value view) {
  const Sequences &sequences = problem.sequences;
  view = cutIntoSlices(b, view);
  auto slices =
      static_cast<int64_t>(llvm::PowerOf2Ceil(problem.key.dimension() / slice));
  auto kernel = tile::KernelOp::create(
      b, launch + "_round", blocks,
      tile::Schedule{
          .vector = slice, .warps = smallKernelWarps, .rowThreads = slices},
      "attention's gradient for queries, from its sums");
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  Value block = kernel.getWorkTile(), zero = b.i32(0);
  Values index = b.unflatten(block, {batch, heads, slots});
  for (Value &coordinate : index)
    coordinate = b.convert(coordinate, b.getI32Type());

  // A block that no key block sees has no sums.
  Value lastRank = tile::LoadOp::create(b, b.getI32Type(), semaphores, block,
                                        ArrayRef<int64_t>{-1}, Value());
  Value gradient = tile::LoadOp::create(
      b, RankedTensorType::get({rows, slices, slice}, problem.scoreType), sums,
      Values{block, zero, zero, zero}, ArrayRef<int64_t>{-1, 1, 0, 2},
      b.less(zero, lastRank));
  Value scale = problem.getScale(b), isBad;
  if (offsets) {
    isBad = offsets->hasFailed();
    scale = b.select(isBad, b.real(NAN, problem.scoreType), scale);
  }

  Value first = b.mul(index[2], b.i32(rows)), ownRows;
  if (sequences.isPacked(Query)) {
    auto [sequence, own] = sequences.find(b, Query, rows, index[2]);
    Sequence::Side queries = sequences.get(b, sequence).queries;
    Value done = b.mul(own, b.i32(rows));
    first = b.select(isBad, first, b.add(queries.start, done));
    Value row = tile::IotaOp::create(
        b, RankedTensorType::get({rows, 1, 1}, b.getI32Type()), 0);
    ownRows = b.either(isBad, b.less(row, b.sub(queries.tokens, done)));
  }
  tile::StoreOp::create(b, b.convert(b.mul(gradient, scale), problem.element),
                        view, Values{index[0], index[1], first, zero, zero},
                        ArrayRef<int64_t>{-1, -1, 0, 1, 2}, ownRows);
  removeDeadCode(kernel.getRegion());
}
