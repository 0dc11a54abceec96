// Where new tokens go. An append is a scatter whose first index is -1 for the
// tokens of a sequence that has no room.
//
// Every token works that out for itself, from the arguments. So nothing waits
// for the status, and all fits one launch. Only the status looks at all the new
// pages, since for each token to do so would be quadratic.

#include "lowering/serving/Counts.h"
#include "lowering/serving/Serving.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::serving;

namespace {
class Sequences : public Counts {
public:
  /// `tokens` counts from 0 along the last of [batch, tokens].
  Sequences(GraphBuilder &builder, Value tokens, Value lengths, Value offsets);

  /// One for each sequence.
  Value countNewTokens();
  /// An i1 without axes.
  Value areOffsetsInOrder() { return areInOrder(offsets, measure(tokens, 1)); }

  Value tokens, lengths, offsets;
  /// Of each token. A sequence may be out of range.
  Value sequence, position;

private:
  Value searchOffsets();
};
} // namespace

Sequences::Sequences(GraphBuilder &builder, Value tokens, Value lengths,
                     Value offsets)
    : Counts(builder), tokens(tokens), lengths(lengths), offsets(offsets),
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

serving::Replacements serving::decompose(GraphBuilder &builder,
                                         fuse::AppendOp op) {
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

  Verdict verdict(s, s.lengths);
  if (s.offsets)
    verdict.require(s.areOffsetsInOrder(), Status::BadOffsets);
  Value capacity = s.measureCapacity(cache, op.getTable());
  Value newLengths =
      builder.apply<arith::AddIOp>(s.lengths, s.countNewTokens());
  // Without a sign, a negative length and a sum that wrapped are too large.
  verdict.require(s.test(Test::ule,
                         builder.apply<arith::MaxUIOp>(s.lengths, newLengths),
                         s.fill(capacity, s.lengths)),
                  Status::BadLength);

  Value hasRoom = verdict.isFine, page = s.sequence, slot = s.position;
  if (op.getTable()) {
    Value grows = s.test(Test::ne, newLengths, s.lengths);
    Value end =
        s.select(builder.apply<arith::AndIOp>(hasRoom, grows), newLengths, 0);
    verdict.require(s.havePages(cache, op.getTable(), s.lengths, end),
                    Status::BadPage);
    Value pageSize = s.fill(s.measure(cache, 2), slot);
    page = builder.apply<fuse::PickOp>(
        slot.getType(), Value(op.getTable()),
        ValueRange{s.sequence, builder.apply<arith::DivUIOp>(slot, pageSize)},
        ArrayRef<int64_t>{0, 1});
    slot = builder.apply<arith::RemUIOp>(slot, pageSize);
  }
  page = s.select(builder.gather(hasRoom, s.sequence), page, -1);

  Replacements results;
  for (auto [tokens, target] : llvm::zip_equal(op.getTokens(), op.getCaches()))
    results.push_back(builder.apply<fuse::ScatterOp>(
        target.getType(), builder.transpose(tokens, {0, 2, 1, 3}), target,
        ValueRange{page, slot}, ArrayRef<int64_t>{0, 2}));
  results.push_back(
      builder.apply<arith::SelectOp>(verdict.isFine, newLengths, s.lengths));
  results.push_back(verdict.status);
  return results;
}
