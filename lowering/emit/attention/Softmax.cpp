#include "lowering/emit/attention/Softmax.h"

#include <cmath>
#include <numbers>

using namespace mlir;
using namespace tilefuse;
using tile::ReduceKind;

/// Below this, a rounded shift is off by less than 2^-15.
constexpr double largeShift = 512;
/// In fp8, the reference's exponential is 2 to this power.
constexpr double float8Bias = 8;

Values OnlineSoftmax::start(int64_t outputColumns, Type type) {
  return {b.spread(b.real(-INFINITY, type), {rows, 1}),
          b.spread(b.real(0, type), {rows, spread}),
          b.spread(b.real(0, type), {rows, outputColumns})};
}

/// Never a polynomial on the FMA units: on Hopper, its instructions cost more
/// than they spare the special function units.
static Value exp2(TileBuilder &b, Value exponent, bool approximate) {
  return math::Exp2Op::create(b, exponent,
                              approximate ? arith::FastMathFlags::afn
                                          : arith::FastMathFlags::none);
}

static Value inLog2(TileBuilder &b, Value natural) {
  return b.mul(natural, b.real(std::numbers::log2e, natural.getType()));
}

Value tilefuse::exponential(TileBuilder &b, Scaled scores, Value shift,
                            bool approximate) {
  return exp2(
      b, b.apply<math::FmaOp>(scores.tile, inLog2(b, scores.factor), shift),
      approximate);
}

Value OnlineSoftmax::isLarge(Value shift) {
  return b.less(b.real(largeShift, shift.getType()),
                b.apply<math::AbsFOp>(shift));
}

/// Also true for a row that has no reference yet, or a large one.
Value OnlineSoftmax::outgrows(Value top, Value shift, Value toLog2) {
  Value excess = b.apply<math::FmaOp>(top, toLog2, shift);
  excess = b.less(b.real(margin, top.getType()), excess);
  return b.either(excess, isLarge(shift));
}

Value OnlineSoftmax::absorb(Values &state, Scaled scores) {
  Type type = scores.tile.getType();
  Value zero = b.real(0, type), reference = state[Reference];
  Value toLog2 = inLog2(b, scores.factor);
  Value toShift = b.apply<arith::NegFOp>(toLog2);
  // Taking the maxima only after an overflow would spare instructions, but the
  // exponentials could then not overlap the matmul before.
  Value tops = b.reduce(ReduceKind::MaxNum, scores.tile, {rows, spread});
  Value shift = b.mul(reference, toShift);

  enum : uint8_t { NewReference, Decay, Shift, Scores };
  auto move = [&]() -> Values {
    Value top = b.reduce(ReduceKind::MaxNum, tops, {rows, 1});
    Value moved = b.max(reference, top);
    if (approximate)
      moved = b.select(outgrows(top, shift, toLog2), moved, reference);
    // A row that has seen no key yet must not subtract infinities.
    Value base = b.select(b.equal(moved, b.real(-INFINITY, type)), zero, moved);
    Value decay = exp2(b, b.mul(b.sub(reference, base), toLog2), approximate);
    if (!approximate)
      return {moved, decay, zero, b.sub(scores.tile, base)};
    Value newShift = b.mul(base, toShift), large = isLarge(newShift);
    Value centred =
        b.when(tile::AnyOp::create(b, b.getI1Type(), large), scores.tile,
               [&]() -> Values {
                 return {b.sub(scores.tile, b.select(large, base, zero))};
               })[0];
    return {moved, decay, b.select(large, zero, newShift), centred};
  };
  Value moves = approximate ? tile::AnyOp::create(b, b.getI1Type(),
                                                  outgrows(tops, shift, toLog2))
                            : b.boolean(true);
  Value one = b.spread(b.real(1, type), {rows, 1});
  Values step = b.when(moves, {reference, one, shift, scores.tile}, move);

  auto rescale = [&](const Values &tiles) {
    return b.when(moves, tiles, [&] {
      Values decayed;
      for (Value tile : tiles)
        decayed.push_back(b.mul(tile, step[Decay]));
      return decayed;
    });
  };
  Values early;
  if (rescalesFirst)
    early = rescale({state[Sum], state[Output]});
  if (isFloat8)
    step[Shift] = b.add(step[Shift], b.real(float8Bias, type));
  Value weights =
      exponential(b, {step[Scores], scores.factor}, step[Shift], approximate);
  Value sums = b.reduce(ReduceKind::Sum, weights, {rows, spread});
  state[Reference] = step[NewReference];
  state[Sum] = rescalesFirst
                   ? b.add(early[0], sums)
                   : b.apply<math::FmaOp>(state[Sum], step[Decay], sums);
  if (rescalesFirst)
    state[Output] = early[1];
  else if (isFloat8)
    // It merges with the addition that follows each fp8 matmul.
    state[Output] = b.mul(state[Output], step[Decay]);
  else
    state[Output] = rescale({state[Output]})[0];
  return weights;
}

/// Zeros for a row that saw no key.
static Value normalize(TileBuilder &b, Value output, Value sum,
                       bool approximate) {
  Type type = sum.getType();
  Value zero = b.real(0, type);
  Value inverse = arith::DivFOp::create(
      b, b.spread(b.real(1, type), tile::shapeOf(type)), sum,
      approximate ? arith::FastMathFlags::afn : arith::FastMathFlags::none);
  return b.mul(output, b.select(b.equal(sum, zero), zero, inverse));
}

OnlineSoftmax::Result OnlineSoftmax::finish(const Values &state, Value factor) {
  Value sum = b.reduce(ReduceKind::Sum, state[Sum], {rows, 1});
  Value output = normalize(b, state[Output], sum, approximate);
  Value zero = b.real(0, sum.getType()), empty = b.equal(sum, zero);
  if (isFloat8)
    sum = b.mul(sum, b.real(std::exp2(-float8Bias), sum.getType()));
  Value logSum = b.apply<math::LogOp>(sum);
  Value logSumExp = b.apply<math::FmaOp>(state[Reference], factor, logSum);

  // A large reference would absorb the logarithm of the sum, so they stay
  // apart.
  Value reference = b.select(empty, zero, state[Reference]);
  Value shift = b.mul(reference, b.apply<arith::NegFOp>(inLog2(b, factor)));
  Value apart = approximate ? isLarge(shift) : b.boolean(true);
  shift = b.sub(b.select(apart, zero, shift),
                b.select(empty, zero, inLog2(b, logSum)));
  return {output, logSumExp, b.select(apart, reference, zero), shift};
}

OnlineSoftmax::Partial OnlineSoftmax::getPartial(const Values &state,
                                                 Value factor) {
  return {state[Output], b.mul(state[Reference], factor),
          b.reduce(ReduceKind::Sum, state[Sum], {rows, 1})};
}

OnlineSoftmax::Partial tilefuse::mergePartials(TileBuilder &b,
                                               OnlineSoftmax::Partial partial,
                                               OnlineSoftmax::Partial more,
                                               bool approximate) {
  Type type = partial.level.getType();
  Value level =
      b.max(partial.level, b.reduce(ReduceKind::MaxNum, more.level, {1, 1}));
  Value base =
      b.select(b.equal(level, b.real(-INFINITY, type)), b.real(0, type), level);
  auto weigh = [&](Value own) -> Value {
    return math::ExpOp::create(b, b.sub(own, base),
                               approximate ? arith::FastMathFlags::afn
                                           : arith::FastMathFlags::none);
  };
  Value own = weigh(partial.level), others = weigh(more.level);
  auto add = [&](Value sum, Value terms) {
    return b.apply<math::FmaOp>(sum, own,
                                b.reduce(ReduceKind::Sum, b.mul(terms, others),
                                         tile::shapeOf(sum.getType())));
  };
  return {add(partial.output, more.output), level, add(partial.sum, more.sum)};
}

OnlineSoftmax::Result tilefuse::finishPartial(TileBuilder &b,
                                              OnlineSoftmax::Partial partial,
                                              bool approximate) {
  return {normalize(b, partial.output, partial.sum, approximate),
          b.add(partial.level, b.apply<math::LogOp>(partial.sum))};
}

void tilefuse::addSinks(TileBuilder &b, OnlineSoftmax::Result &result,
                        Value sinks, Value head) {
  Value own = result.logSumExp;
  Type type = own.getType(),
       stored = cast<tile::ViewType>(sinks.getType()).getElementType();
  if (auto heads = dyn_cast<RankedTensorType>(head.getType()))
    stored = heads.clone(stored);
  Value sink = b.convert(tile::LoadOp::create(b, stored, sinks, head,
                                              ArrayRef<int64_t>{-1}, Value()),
                         tile::elementOf(type));
  // The row may see no key, and its sink may be minus infinity too.
  Value zero = b.real(0, type), nothing = b.real(-INFINITY, type);
  Value larger = b.apply<arith::MaximumFOp>(own, sink),
        isEmpty = b.equal(larger, nothing);
  Value base = b.select(isEmpty, zero, larger),
        ofKeys = b.apply<math::ExpOp>(b.sub(own, base));
  Value total =
      b.select(isEmpty, b.real(1, type),
               b.add(ofKeys, b.apply<math::ExpOp>(b.sub(sink, base))));
  Value logTotal = b.apply<math::LogOp>(total);
  result.output = b.mul(result.output, b.apply<arith::DivFOp>(ofKeys, total));
  result.logSumExp = b.add(larger, logTotal);
  if (!result.shift)
    return;
  // It must stay finite, since the backward pass may put a mark in its last
  // bit.
  Value share = inLog2(b, b.sub(b.sub(own, base), logTotal));
  result.shift = b.add(
      result.shift, b.apply<arith::MaximumFOp>(share, b.real(-0x1p100, type)));
}
