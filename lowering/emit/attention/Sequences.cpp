#include "lowering/emit/attention/Sequences.h"

#include <numeric>

using namespace mlir;
using namespace tilefuse;

Sequences::Sequences(fuse::SequenceOperands operands, const IRMapping &lowered,
                     Value queries, Value keys)
    : queries(queries), keys(keys) {
  auto view = [&](Value tensor) {
    return tensor ? lowered.lookup(tensor) : Value();
  };
  queryOffsets = view(operands.queryOffsets);
  keyOffsets = view(operands.keyOffsets);
  lengths = view(operands.lengths);
  table = view(operands.table);
}

static Value narrow(TileBuilder &b, Value size) {
  return b.convert(size, b.getI32Type());
}

/// Reads i32 entries: one, or a tile of them if the last index is a tile.
static Value read(TileBuilder &b, Value view, ValueRange indices) {
  return tile::LoadOp::create(b, indices.back().getType(), view, indices,
                              SmallVector<int64_t>(indices.size(), -1),
                              Value());
}

static Value clamp(TileBuilder &b, Value value, Value most) {
  return b.min(b.max(value, b.i32(0)), most);
}

Value Sequences::count(TileBuilder &b) const {
  return queryOffsets ? b.sub(b.extent(queryOffsets, 0), b.i64(1))
                      : b.extent(queries, BatchAxis);
}

Value Sequences::longest(TileBuilder &b, Position axis) const {
  Value rows = b.extent(tensorOf(axis), LengthAxis);
  return axis == Key && table ? b.mul(rows, b.extent(table, 1)) : rows;
}

/// Sequence s starts at slot start / size + s + 1, which leaves room for its
/// blocks whatever the lengths, and needs no sum over the sequences before it.
static Value slotAt(TileBuilder &b, Value start, Value index, int64_t size) {
  Type word = start.getType();
  return b.add(b.apply<arith::DivSIOp>(start, b.integer(size, word)),
               b.add(index, b.integer(1, word)));
}

Value Sequences::countSlots(TileBuilder &b, Position axis, int64_t size) const {
  if (!isPacked(axis))
    return b.ceilDiv(longest(b, axis), b.i64(size));
  return slotAt(b, longest(b, axis), b.add(count(b), b.i64(1)), size);
}

Value Sequences::firstSlot(TileBuilder &b, const Sequence &sequence,
                           Position axis, int64_t size) const {
  return isPacked(axis) ? slotAt(b, sequence[axis].start, sequence.index, size)
                        : b.i32(0);
}

/// The read for sequence -1 lies outside, and gives zero.
Value Sequences::startOf(TileBuilder &b, Position axis, Value index) const {
  Value total = narrow(b, longest(b, axis));
  return b.select(b.less(narrow(b, count(b)), index), total,
                  clamp(b, read(b, offsetsOf(axis), index), total));
}

Value Sequences::has(TileBuilder &b, Value index) const {
  return b.both(b.atMost(b.i32(0), index), b.less(index, narrow(b, count(b))));
}

Sequence Sequences::get(TileBuilder &b, Value index) const {
  Value length = lengths ? read(b, lengths, index) : Value();
  auto side = [&](Position axis) -> Sequence::Side {
    if (isPacked(axis)) {
      Value start = startOf(b, axis, index);
      Value end = startOf(b, axis, b.add(index, b.i32(1)));
      return {b.i32(0), start, b.max(b.sub(end, start), b.i32(0))};
    }
    Value tokens = narrow(b, longest(b, axis));
    if (axis == Key && lengths)
      tokens = clamp(b, length, tokens);
    return {index, {}, tokens};
  };
  Sequence sequence = {index, side(Query), side(Key)};
  if (!lengths)
    return sequence;
  sequence.cached =
      b.max(b.sub(sequence.keys.tokens, sequence.queries.tokens), b.i32(0));
  sequence.hasBadLength = b.negate(b.equal(length, sequence.keys.tokens));
  return sequence;
}

Value Sequences::hasBadOffsets(TileBuilder &b) const {
  Value offsets = b.add(narrow(b, count(b)), b.i32(1));
  Value found = b.find(offsets, [&](Value index) {
    Value isBad = b.boolean(false);
    for (Position axis : {Query, Key}) {
      if (!isPacked(axis))
        continue;
      // What lies before the first offset reads as 0.
      Value own = read(b, offsetsOf(axis), index);
      Value previous = read(b, offsetsOf(axis), b.sub(index, b.i32(1)));
      isBad = b.either(isBad, b.less(own, previous));
      isBad = b.either(isBad, b.less(narrow(b, longest(b, axis)), own));
    }
    return isBad;
  });
  return b.atMost(b.i32(0), found);
}

Value Sequences::pageSize(TileBuilder &b) const {
  return narrow(b, b.extent(keys, LengthAxis));
}

Value Sequences::mostPagesOfBlock(TileBuilder &b, int64_t block) const {
  int64_t size = cast<tile::ViewType>(keys.getType()).getShape()[LengthAxis];
  bool straddles = keysInOnePage(block) != std::min(size, block);
  return b.add(b.ceilDiv(b.i32(block), b.max(pageSize(b), b.i32(1))),
               b.i32(straddles));
}

std::pair<Value, Value>
Sequences::entriesOf(TileBuilder &b, const Sequence &sequence, Run keys) const {
  Value end = b.min(b.add(keys.first, b.i32(keys.size)), sequence.keys.tokens);
  return {b.apply<arith::DivUIOp>(keys.first, pageSize(b)),
          b.apply<arith::CeilDivUIOp>(end, pageSize(b))};
}

Value Sequences::lacksPage(TileBuilder &b, const Sequence &sequence,
                           Value entry, Value isUsed) const {
  Value page =
      read(b, table, {sequence.index, b.select(isUsed, entry, b.i32(-1))});
  return b.both(isUsed,
                arith::CmpIOp::create(b, arith::CmpIPredicate::uge, page,
                                      narrow(b, b.extent(keys, BatchAxis))));
}

std::pair<Value, Value> Sequences::find(TileBuilder &b, Position axis,
                                        int64_t size, Value slot) const {
  // The highest of `candidates` sequences, `step` apart, that starts in time.
  auto search = [&](Value first, int64_t step, Value candidates) {
    auto at = [&](Value rank) {
      return b.add(first, b.mul(rank, b.i32(step)));
    };
    return at(b.find(candidates, [&](Value rank) {
      Value index = at(rank);
      return b.atMost(slotAt(b, startOf(b, axis, index), index, size), slot);
    }));
  };
  // A warp tests this many at once, so two tests cover 1,024 sequences.
  constexpr int64_t fan = 32;
  Value last = narrow(b, count(b));
  Value index =
      search(b.i32(-1), fan, b.ceilDiv(b.add(last, b.i32(2)), b.i32(fan)));
  index =
      search(index, 1, b.min(b.add(b.sub(last, index), b.i32(1)), b.i32(fan)));

  return {index, b.sub(slot, slotAt(b, startOf(b, axis, index), index, size))};
}

int64_t Sequences::keysInOnePage(int64_t block) const {
  if (!table)
    return block;
  int64_t size = cast<tile::ViewType>(keys.getType()).getShape()[LengthAxis];
  return ShapedType::isDynamic(size) ? 1 : std::gcd(size, block);
}

std::pair<Value, Value> Sequences::lookUp(TileBuilder &b,
                                          const Sequence &sequence,
                                          Value positions) const {
  Value size = pageSize(b);
  Value entry = b.apply<arith::DivUIOp>(positions, size);
  Value first = b.mul(entry, size);
  Value page = read(b, table, {sequence.index, entry});
  return {b.select(b.less(first, sequence.keys.tokens), page, b.i32(-1)),
          b.sub(positions, first)};
}
