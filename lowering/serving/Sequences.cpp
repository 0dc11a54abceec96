// Where new tokens go. An append is a scatter whose first index is -1 for the
// tokens of a sequence that is refused.
//
// Every token works out its sequence's verdict for itself, from the arguments.
// So nothing waits for the status, and all fits one launch.

#include "lowering/serving/Serving.h"

using namespace mlir;
using namespace tilefuse;
using Test = arith::CmpIPredicate;

namespace {
/// Works on tensors of i32 and of i1.
class Sequences {
public:
  /// `tokens` counts from 0 along the last of [batch, tokens].
  Sequences(GraphBuilder &builder, Value tokens, Value lengths, Value offsets);

  /// Repeats a constant or a size value.
  Value fill(int64_t number, Value like) {
    return builder.fill(arith::ConstantIntOp::create(builder, number, 32),
                        like);
  }
  Value fill(Value size, Value like) {
    return builder.fill(builder.convert(size, builder.getI32Type()), like);
  }
  Value measure(Value tensor, int64_t axis) {
    return builder.apply<fuse::DimOp>(builder.getI64Type(), tensor, axis);
  }
  Value test(Test predicate, Value lhs, Value rhs) {
    return builder.apply<arith::CmpIOp>(predicate, lhs, rhs);
  }
  Value select(Value condition, Value value, int64_t otherwise) {
    return builder.apply<arith::SelectOp>(condition, value,
                                          fill(otherwise, value));
  }
  Value find(Value flags, Value begin, Value end, bool isSorted = false) {
    return builder.apply<fuse::FindOp>(begin.getType(), flags, begin, end,
                                       isSorted);
  }

  /// One for each sequence.
  Value countNewTokens();
  /// An i1 without axes.
  Value areOffsetsInOrder();

  GraphBuilder &builder;
  Value tokens, lengths, offsets;
  /// Of each token. A sequence may be out of range.
  Value sequence, position;

private:
  Value searchOffsets();
};
} // namespace

Sequences::Sequences(GraphBuilder &builder, Value tokens, Value lengths,
                     Value offsets)
    : builder(builder), tokens(tokens), lengths(lengths), offsets(offsets),
      position(tokens) {
  sequence = offsets ? searchOffsets()
                     : builder.apply<fuse::IotaOp>(tokens.getType(), 0,
                                                   builder.measure(tokens));
  if (offsets)
    position = builder.apply<arith::SubIOp>(position,
                                            builder.gather(offsets, sequence));
  if (lengths)
    position = builder.apply<arith::AddIOp>(position,
                                            builder.gather(lengths, sequence));
}

/// The last offset that is not beyond each token, which passes over empty
/// sequences.
Value Sequences::searchOffsets() {
  SmallVector<int64_t> shape(fuse::getShape(tokens));
  shape.push_back(fuse::getShape(offsets).front());
  SmallVector<Value> sizes = builder.measure(tokens);
  sizes.append(builder.measure(offsets));
  Value starts = builder.apply<fuse::BroadcastOp>(
      RankedTensorType::get(shape, builder.getI32Type()), offsets, nullptr,
      sizes);
  return find(
      test(Test::sle, starts, builder.broadcast(tokens, {0, 1}, starts)),
      fill(0, tokens), fill(measure(offsets, 0), tokens),
      /*isSorted=*/true);
}

Value Sequences::areOffsetsInOrder() {
  // What lies before the first offset reads as 0.
  Value previous = builder.gather(
      offsets,
      builder.apply<arith::SubIOp>(
          builder.count(offsets, 0, builder.getI32Type()), fill(1, offsets)));
  Value isBad = builder.apply<arith::OrIOp>(
      test(Test::slt, offsets, previous),
      test(Test::sgt, offsets, fill(measure(tokens, 1), offsets)));
  Value zero = builder.broadcast(arith::ConstantIntOp::create(builder, 0, 32),
                                 {}, builder.size(0));
  return test(Test::slt, find(isBad, zero, fill(measure(offsets, 0), zero)),
              zero);
}

Value Sequences::countNewTokens() {
  if (!offsets)
    return fill(measure(tokens, 1), lengths);
  Value own = builder.count(lengths, 0, builder.getI32Type());
  Value next = builder.apply<arith::AddIOp>(own, fill(1, own));
  return builder.apply<arith::SubIOp>(builder.gather(offsets, next),
                                      builder.gather(offsets, own));
}

serving::Replacements serving::decompose(GraphBuilder &builder,
                                         fuse::PositionsOp op) {
  Sequences s(builder,
              builder.apply<fuse::IotaOp>(op.getType(), 1, op.getSizes()),
              op.getLengths(), op.getOffsets());
  if (!s.offsets)
    return {s.position};
  Value sequences =
      builder.apply<arith::SubIOp>(s.measure(s.offsets, 0), builder.size(1));
  return {
      s.select(builder.apply<arith::AndIOp>(
                   s.test(Test::ult, s.sequence, s.fill(sequences, s.tokens)),
                   builder.broadcast(s.areOffsetsInOrder(), {}, s.tokens)),
               s.position, 0)};
}

/// Whether the pages exist that hold each sequence's positions from its length
/// on. The answer only counts where `newLengths` fit.
static Value havePages(Sequences &s, fuse::AppendOp op, Value newLengths,
                       Value needsPages) {
  GraphBuilder &builder = s.builder;
  Value cache = op.getCaches().front();
  Value table = builder.gather(
      op.getTable(), builder.count(s.lengths, 0, builder.getI32Type()));
  Value pageSize = s.fill(s.measure(cache, 2), s.lengths);
  Value begin = builder.apply<arith::DivUIOp>(s.lengths, pageSize);
  Value end = s.select(
      needsPages, builder.apply<arith::CeilDivUIOp>(newLengths, pageSize), 0);
  Value isMissing =
      s.test(Test::uge, table, s.fill(s.measure(cache, 0), table));
  return s.test(Test::slt, s.find(isMissing, begin, end), s.fill(0, begin));
}

serving::Replacements serving::decompose(GraphBuilder &builder,
                                         fuse::AppendOp op) {
  using Status = fuse::AppendOp::Status;
  Value first = op.getTokens().front(), cache = op.getCaches().front();
  SmallVector<Value> sizes;
  for (int64_t axis : {0, 2})
    if (ShapedType::isDynamic(fuse::getShape(first)[axis]))
      sizes.push_back(
          builder.apply<fuse::DimOp>(builder.getI64Type(), first, axis));
  Sequences s(builder,
              builder.apply<fuse::IotaOp>(
                  RankedTensorType::get(
                      {fuse::getShape(first)[0], fuse::getShape(first)[2]},
                      builder.getI32Type()),
                  1, sizes),
              op.getLengths(), op.getOffsets());

  // The first test that fails gives the status.
  Value isFine, status = s.fill(Status::Appended, s.lengths);
  auto require = [&](Value holds, Status otherwise) {
    Value next = s.select(holds, status, otherwise);
    status =
        isFine ? builder.apply<arith::SelectOp>(isFine, next, status) : next;
    isFine = isFine ? builder.apply<arith::AndIOp>(isFine, holds) : holds;
  };
  if (s.offsets)
    require(builder.broadcast(s.areOffsetsInOrder(), {}, s.lengths),
            Status::BadOffsets);
  Value capacity = s.measure(cache, 2);
  if (op.getTable())
    capacity =
        builder.apply<arith::MulIOp>(capacity, s.measure(op.getTable(), 1));
  Value newLengths =
      builder.apply<arith::AddIOp>(s.lengths, s.countNewTokens());
  // Without a sign, a negative length and a sum that wrapped are too large.
  require(s.test(Test::ule,
                 builder.apply<arith::MaxUIOp>(s.lengths, newLengths),
                 s.fill(capacity, s.lengths)),
          Status::BadLength);

  Value page = s.sequence, slot = s.position;
  if (op.getTable()) {
    Value grows = s.test(Test::ne, newLengths, s.lengths);
    require(havePages(s, op, newLengths,
                      builder.apply<arith::AndIOp>(isFine, grows)),
            Status::BadPage);
    Value pageSize = s.fill(s.measure(cache, 2), slot);
    page = builder.apply<fuse::PickOp>(
        slot.getType(), Value(op.getTable()),
        ValueRange{s.sequence, builder.apply<arith::DivUIOp>(slot, pageSize)},
        ArrayRef<int64_t>{0, 1});
    slot = builder.apply<arith::RemUIOp>(slot, pageSize);
  }
  page = s.select(builder.gather(isFine, s.sequence), page, -1);

  Replacements results;
  for (auto [tokens, target] : llvm::zip_equal(op.getTokens(), op.getCaches()))
    results.push_back(builder.apply<fuse::ScatterOp>(
        target.getType(), builder.transpose(tokens, {0, 2, 1, 3}), target,
        ValueRange{page, slot}, ArrayRef<int64_t>{0, 2}));
  results.push_back(
      builder.apply<arith::SelectOp>(isFine, newLengths, s.lengths));
  results.push_back(status);
  return results;
}
