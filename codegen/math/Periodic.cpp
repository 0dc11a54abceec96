// Trigonometry and remainders.

#include "codegen/math/Coefficients.h"
#include "codegen/math/Functions.h"

#include <cmath>
#include <numbers>

using namespace llvm;
using namespace tilefuse::coefficients;
using std::numbers::pi;

namespace tilefuse {
namespace {

/// A fixed-point fraction in 32-bit words, most significant first.
using Words = SmallVector<Value *>;

/// A magnitude as whole quarter turns plus an angle of at most pi/4.
struct Angle {
  Value *quarters;
  Real sine, cosine;
};

} // namespace

/// The words of 1/(2 pi) that precede its binary point, so that the window of
/// the smallest reduced argument has a place to start.
static constexpr unsigned leadingZeroWords = 2;

/// `count` words of 1/(2 pi), from bit `offset` on. A barrel shifter stands in
/// for a table in memory, which would need a gather.
static Words windowOfInverseTurn(IRBuilder<> &builder, Value *offset,
                                 unsigned largestOffset, unsigned count) {
  Type *type = offset->getType();
  unsigned firstStep = bit_floor(largestOffset / 32);
  Words words(count + 2 * firstStep, ConstantInt::get(type, 0));
  for (auto [word, bits] :
       zip(drop_begin(words, leadingZeroWords), inverseTwoPi))
    word = ConstantInt::get(type, bits);

  for (unsigned step = firstStep; step > 0; step /= 2) {
    Value *skips =
        builder.CreateIsNotNull(builder.CreateAnd(offset, uint64_t{step} * 32));
    for (unsigned i = 0; i < count + step; ++i)
      words[i] = builder.CreateSelect(skips, words[i + step], words[i]);
  }
  for (unsigned i = 0; i < count; ++i)
    words[i] = builder.CreateIntrinsic(type, Intrinsic::fshl,
                                       {words[i], words[i + 1], offset});
  words.truncate(count);
  return words;
}

/// The fraction of `fraction` times the 64-bit `mantissa`, of which only the
/// low `mantissaWords` words are set.
static Words multiplyFraction(IRBuilder<> &builder, const Words &fraction,
                              Value *mantissa, unsigned mantissaWords) {
  Type *narrow = fraction.front()->getType(), *wide = mantissa->getType();
  Words product(fraction.size(), ConstantInt::get(narrow, 0));
  for (unsigned place = 0; place < mantissaWords; ++place) {
    Value *factor = builder.CreateAnd(
        builder.CreateLShr(mantissa, uint64_t{32} * place), UINT32_MAX);
    Value *carry = ConstantInt::get(wide, 0);
    for (unsigned i = fraction.size(); i-- > place;) {
      Value *sum = builder.CreateAdd(
          builder.CreateMul(builder.CreateZExt(fraction[i], wide), factor),
          builder.CreateAdd(builder.CreateZExt(product[i - place], wide),
                            carry));
      product[i - place] = builder.CreateTrunc(sum, narrow);
      carry = builder.CreateLShr(sum, 32);
    }
  }
  return product;
}

/// magnitude / (2 pi) modulo 1, by the method of Payne and Hanek: the bits of
/// 1/(2 pi) that the exponent would move before the point are never read.
static Words fractionOfTurn(Real magnitude) {
  IRBuilder<> &builder = magnitude.builder();
  Type *narrow = magnitude.type()->getWithNewType(builder.getInt32Ty());
  Type *wide = magnitude.type()->getWithNewType(builder.getInt64Ty());
  int fractionBits = magnitude.fractionBits(), bias = magnitude.exponentBias();

  uint64_t leadingOne = uint64_t{1} << fractionBits;
  Value *mantissa = builder.CreateZExt(
      builder.CreateOr(builder.CreateAnd(magnitude.bits(), leadingOne - 1),
                       leadingOne),
      wide);
  int offsetOfOne = 32 * leadingZeroWords - fractionBits;
  Value *offset = builder.CreateAdd(
      builder.CreateTrunc(builder.CreateLShr(magnitude.bits(), fractionBits),
                          narrow),
      ConstantInt::getSigned(narrow, offsetOfOne - bias));
  // Three words for each of the mantissa outlast the worst cancellation.
  unsigned mantissaWords = magnitude.isSingle() ? 1 : 2;
  Words window = windowOfInverseTurn(builder, offset, offsetOfOne + bias,
                                     3 * mantissaWords);
  return multiplyFraction(builder, window, mantissa, mantissaWords);
}

static Angle reduceAngle(Real x) {
  IRBuilder<> &builder = x.builder();
  Real magnitude = abs(x);
  Words turn = fractionOfTurn(magnitude);
  Type *word = turn.front()->getType();
  Value *quarters = builder.CreateLShr(
      builder.CreateAdd(turn.front(), ConstantInt::get(word, 1u << 29)), 30);

  Type *f64 = x.type()->getWithNewType(builder.getDoubleTy());
  Real rest = x.with(builder.CreateSIToFP(
      builder.CreateSub(turn.front(), builder.CreateShl(quarters, 30)), f64));
  for (int i = 1; i < (x.isSingle() ? 2 : 4); ++i)
    rest = fma(x.with(builder.CreateUIToFP(turn[i], f64)),
               std::ldexp(1.0, -32 * i), rest);

  Value *isSmall = magnitude < pi / 4;
  Real reduced = (rest * std::ldexp(2 * pi, -32)).convert(x.isSingle());
  Real angle =
      x.select(magnitude < INFINITY, reduced, NAN).except(isSmall, magnitude);
  Real square = angle * angle;
  return {builder.CreateSelect(isSmall, ConstantInt::get(word, 0), quarters),
          fma(polynomial(square, sinF32, sinF64) * square, angle, angle),
          fma(polynomial(square, cosF32, cosF64), square, 1)};
}

static Real sineAfterQuarters(const Angle &angle, unsigned extraQuarters) {
  IRBuilder<> &builder = angle.sine.builder();
  Value *quarters = builder.CreateAdd(
      angle.quarters,
      ConstantInt::get(angle.quarters->getType(), extraQuarters));
  auto hasBit = [&](uint64_t bit) {
    return builder.CreateIsNotNull(builder.CreateAnd(quarters, bit));
  };
  Real result = angle.sine.except(hasBit(1), angle.cosine);
  return result.except(hasBit(2), -result);
}

Real sin(Real x) {
  Real result = sineAfterQuarters(reduceAngle(x), 0);
  return result.except(x.hasSignBit(), -result);
}

Real cos(Real x) { return sineAfterQuarters(reduceAngle(x), 1); }

Real tan(Real x) {
  Angle angle = reduceAngle(x);
  Real result = sineAfterQuarters(angle, 0) / sineAfterQuarters(angle, 1);
  return result.except(x.hasSignBit(), -result);
}

Real atan2(Real y, Real x) {
  Real rise = abs(y), run = abs(x);
  Value *isSteep = rise > run;
  // Two zeros and two infinities have no quotient, but they have an angle.
  Real slope = (rise.except(isSteep, run) / run.except(isSteep, rise))
                   .except(rise.equals(run), x.select(run > 0, 1, 0));
  Real square = slope * slope;
  Real angle = fma(polynomial(square, atanF32, atanF64) * square, slope, slope);
  angle = angle.except(isSteep, pi / 2 - angle);
  return copySign(angle.except(x.hasSignBit(), pi - angle), y);
}

Real atan(Real x) { return atan2(x, x.constant(1)); }
Real asin(Real x) { return atan2(x, sqrt(fma(-x, x, 1))); }
Real acos(Real x) { return atan2(sqrt(fma(-x, x, 1)), x); }

/// Long division. Each step takes off a multiple of `y` that is large enough
/// for the quotient to be a small integer, which makes the step exact.
Real fmod(Real x, Real y) {
  IRBuilder<> &builder = x.builder();
  Real divisor = abs(y);
  Value *exponentField = x.constant(INFINITY).bits();
  Real normal =
      divisor.except(divisor < 1, divisor * std::ldexp(1.0, x.fractionBits()));
  Real mantissa = x.fromBits(builder.CreateOr(
      builder.CreateAnd(normal.bits(), builder.CreateNot(exponentField)),
      x.constant(1).bits()));

  int bitsPerStep = x.fractionBits() - 2;
  Real rest = abs(x);
  for (int left = 2 * x.exponentBias() + x.fractionBits(); left > -bitsPerStep;
       left -= bitsPerStep) {
    Real binade = x.fromBits(builder.CreateAnd(rest.bits(), exponentField));
    Real multiple = binade * mantissa * std::ldexp(1.0, -bitsPerStep);
    multiple = divisor.except(multiple > divisor, multiple);
    rest = fma(-roundEven(rest / multiple), multiple, rest);
  }
  rest = copySign(rest.except(rest < 0, rest + divisor), x);
  return x.select(divisor > 0, rest, NAN).except(abs(x) < divisor, x);
}

} // namespace tilefuse
