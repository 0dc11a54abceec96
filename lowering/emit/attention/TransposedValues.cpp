#include "lowering/emit/attention/TransposedValues.h"

#include "lowering/KernelPass.h"

using namespace mlir;
using namespace tilefuse;

/// A thread transposes a square of this many keys and columns in its registers,
/// so that both its loads and its stores are 16 bytes wide.
static constexpr int64_t side = 16;

static int64_t countColumnThreads(const AttentionProblem &problem) {
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(llvm::divideCeil(problem.value.dimension(), side)));
}

TransposedValues::TransposedValues(TileBuilder &builder,
                                   const AttentionProblem &problem,
                                   const MainLoopTiles &tiles, StringRef name)
    : b(builder), problem(problem), keys(tiles.columns) {
  const Sequences &sequences = problem.sequences;
  Value batch = b.extent(problem.value.view, BatchAxis);
  Value heads = b.extent(problem.value.view, HeadAxis);
  Value slots = sequences.countSlots(b, Key, keys);
  constexpr int64_t any = ShapedType::kDynamic;
  int64_t dimension = problem.value.dimension();
  buffer = tile::WorkspaceOp::create(
      b,
      tile::ViewType::get(b.getContext(), {any, any, dimension, any},
                          problem.value.type().getElementType(),
                          {any, any, any, 1}, side),
      Values{batch, heads, b.i64(dimension), b.mul(slots, b.i64(keys))});

  int64_t across = countColumnThreads(problem);
  int64_t warps = llvm::divideCeilSigned(
      across * static_cast<int64_t>(llvm::PowerOf2Ceil(keys / side)),
      tile::Chip::of(problem.op).waveSize);
  auto kernel = tile::KernelOp::create(
      b, name, b.mul(b.mul(batch, heads), slots),
      tile::Schedule{.vector = side, .warps = warps, .rowThreads = across},
      "the transpose of attention's fp8 values");
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  Values index = b.unflatten(kernel.getWorkTile(), {batch, heads, slots});
  for (Value &coordinate : index)
    coordinate = b.convert(coordinate, b.getI32Type());
  fill(index[0], index[1], index[2]);
  removeDeadCode(kernel.getRegion());
}

void TransposedValues::fill(Value batch, Value head, Value slot) {
  auto count = [&](int64_t dim, int64_t size) -> Value {
    tile::Index shape(3, 1);
    shape[dim] = size;
    return tile::IotaOp::create(b, RankedTensorType::get(shape, b.getI32Type()),
                                dim);
  };
  // Padded, so that the threads divide it evenly.
  auto squares = static_cast<int64_t>(llvm::PowerOf2Ceil(keys / side));
  Value square = b.mul(count(0, squares), b.i32(side)), place = count(1, side);
  auto digit = [&](int64_t mask) { return b.both(place, b.i32(mask)); };
  // From 4c + 2h + e to 8h + 2c + e; see tile.matmul.
  Value within = b.add(b.add(b.mul(digit(2), b.i32(4)), digit(1)),
                       b.apply<arith::ShRUIOp>(digit(12), b.i32(1)));
  Value key = b.add(square, within), first = b.mul(slot, b.i32(keys));
  Value start = first, exists;
  if (const Sequences &sequences = problem.sequences; sequences.isPacked(Key)) {
    auto [index, block] = sequences.find(b, Key, keys, slot);
    Sequence::Side own = sequences.get(b, index).keys;
    Value done = b.mul(block, b.i32(keys));
    start = b.add(own.start, done);
    exists = b.less(key, b.sub(own.tokens, done));
  }
  Value zero = b.i32(0);
  auto type =
      RankedTensorType::get({squares, side, side * countColumnThreads(problem)},
                            problem.value.type().getElementType());
  Value values = tile::LoadOp::create(
      b, type, problem.value.view, Values{batch, head, b.add(start, key), zero},
      ArrayRef<int64_t>{-1, -1, -1, 2}, exists);
  tile::StoreOp::create(
      b, values, buffer, Values{batch, head, zero, b.add(first, square)},
      ArrayRef<int64_t>{-1, -1, 2, 1}, b.less(square, b.i32(keys)));
}

Value TransposedValues::accumulate(Value sum, Value weights,
                                   const WorkTile &work, BlockIndex at) {
  Value slot =
      b.add(at.key, problem.sequences.firstSlot(b, work.sequence, Key, keys));
  Type element = problem.value.type().getElementType();
  Value values = tile::LoadOp::create(
      b,
      RankedTensorType::get({tile::shapeOf(sum.getType())[1], keys}, element),
      buffer,
      Values{work.sequence.keys.batch, work.keyHead, b.i32(0),
             b.mul(slot, b.i32(keys))},
      ArrayRef<int64_t>{-1, -1, 0, 1}, Value());
  return tile::MatmulOp::create(b, sum.getType(), b.convert(weights, element),
                                values, sum, /*transposed=*/true);
}
