#include "lowering/attention/Softmax.h"

#include <cmath>
#include <numbers>

using namespace mlir;
using namespace tilefuse;
using tile::ReduceKind;

/// Exponentials stay below 2^8, far inside the range of f16.
constexpr double margin = 8;
/// Below this, a rounded shift is off by less than 2^-15.
constexpr double largeShift = 512;

Values OnlineSoftmax::start(int64_t outputColumns, Type type) {
  return {b.spread(b.real(-INFINITY, type), {rows, 1}),
          b.spread(b.real(0, type), {rows, spread}),
          b.spread(b.real(0, type), {rows, outputColumns})};
}

Scaled OnlineSoftmax::normalize(Scaled scores) {
  Type type = scores.tile.getType();
  Value one = b.real(1, type);
  if (!scores.factor)
    return {scores.tile, one};
  Value moderate = b.less(b.real(0x1p-40, type), scores.factor);
  moderate = b.both(moderate, b.less(scores.factor, b.real(0x1p40, type)));
  Value tile = b.when(b.negate(moderate), scores.tile, [&]() -> Values {
    return {b.mul(scores.tile, scores.factor)};
  })[0];
  return {tile, b.select(moderate, scores.factor, one)};
}

Value OnlineSoftmax::exp2(Value exponent) {
  return math::Exp2Op::create(b, exponent,
                              approximate ? arith::FastMathFlags::afn
                                          : arith::FastMathFlags::none);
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

Value OnlineSoftmax::absorb(Values &state, Scaled scores,
                            Type probabilityType) {
  Type type = scores.tile.getType();
  Value zero = b.real(0, type), reference = state[Reference];
  Value toLog2 = b.mul(scores.factor, b.real(std::numbers::log2e, type));
  Value toShift = b.apply<arith::NegFOp>(toLog2);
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
    Value decay = exp2(b.mul(b.sub(reference, base), toLog2));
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

  Value weights = exp2(b.apply<math::FmaOp>(step[Scores], toLog2, step[Shift]));
  Value sums = b.reduce(ReduceKind::Sum, weights, {rows, spread});
  state[Reference] = step[NewReference];
  state[Sum] = b.apply<math::FmaOp>(state[Sum], step[Decay], sums);
  Value probabilities = b.convert(weights, probabilityType);
  state[Output] = b.when(moves, state[Output], [&]() -> Values {
    return {b.mul(state[Output], step[Decay])};
  })[0];
  return probabilities;
}

std::pair<Value, Value> OnlineSoftmax::finish(const Values &state,
                                              Value factor) {
  Value sum = b.reduce(ReduceKind::Sum, state[Sum], {rows, 1});
  Type type = sum.getType();
  Value zero = b.real(0, type);
  Value inverse = arith::DivFOp::create(
      b, b.spread(b.real(1, type), {rows, 1}), sum,
      approximate ? arith::FastMathFlags::afn : arith::FastMathFlags::none);
  inverse = b.select(b.equal(sum, zero), zero, inverse);
  Value output = b.mul(state[Output], inverse);
  return {output, b.apply<math::FmaOp>(state[Reference], factor,
                                       b.apply<math::LogOp>(sum))};
}
