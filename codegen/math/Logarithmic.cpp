// Logarithms, powers and roots.

#include "codegen/math/Coefficients.h"
#include "codegen/math/Functions.h"

#include "llvm/IR/PatternMatch.h"

#include <cmath>

using namespace llvm;
using namespace tilefuse::coefficients;

namespace tilefuse {
namespace {

/// x = 2^octaves (1 + offset), with 1 + offset within sqrt(2) of 1.
struct Factored {
  Real octaves, offset;
};

/// An unevaluated sum, which carries about twice the precision of its type.
struct Pair {
  Real high, low;

  Pair operator+(Pair other) const {
    Real sum = high + other.high;
    Real absorbed = sum - high;
    Real error = (high - (sum - absorbed)) + (other.high - absorbed);
    return {sum, error + (low + other.low)};
  }
  Pair operator*(Pair other) const {
    Real product = high * other.high;
    Real error = fma(high, other.high, -product);
    return {product, fma(high, other.low, fma(low, other.high, error))};
  }
};

} // namespace

static constexpr PreciseConstant one{1, 0};
static constexpr PreciseConstant log10e{0.4342944819032518,
                                        1.098319650216765e-17};
static constexpr PreciseConstant log10Of2{0.3010299956639812,
                                          -2.8037281277851704e-18};
static constexpr PreciseConstant twoThirds{0.6666666666666666,
                                           3.700743415417188e-17};

static Factored factor(Real x) {
  IRBuilder<> &builder = x.builder();
  Value *isSubnormal = x < std::ldexp(1.0, 1 - x.exponentBias());
  Value *bits =
      x.except(isSubnormal, x * std::ldexp(1.0, x.fractionBits())).bits();
  Value *exponent = builder.CreateAShr(
      builder.CreateSub(bits, x.constant(std::sqrt(0.5)).bits()),
      x.fractionBits());
  Real mantissa = x.fromBits(
      builder.CreateSub(bits, builder.CreateShl(exponent, x.fractionBits())));
  Value *narrow = builder.CreateTrunc(
      exponent, x.type()->getWithNewType(builder.getInt32Ty()));
  Real octaves = x.with(builder.CreateSIToFP(narrow, x.type()));
  return {octaves.except(isSubnormal, octaves - x.fractionBits()),
          mantissa - 1};
}

static Real withEndsOfLog(Real result, Real x) {
  return x.select(x < INFINITY, result, x)
      .except(x.equals(0), -INFINITY)
      .except(x < 0, NAN);
}

/// The logarithm in the base where 2 and e have the given logarithms.
static Real logInBase(Real x, PreciseConstant ofTwo, PreciseConstant ofE) {
  auto [octaves, offset] = factor(x);
  ofTwo = x.split(ofTwo);
  ofE = x.split(ofE);
  Real small =
      polynomial(offset, logF32, logF64) * (offset * offset) * ofE.high;
  if (ofE.low != 0)
    small = fma(offset, ofE.low, small);
  if (ofTwo.low != 0)
    small = fma(octaves, ofTwo.low, small);
  return withEndsOfLog(fma(octaves, ofTwo.high, fma(offset, ofE.high, small)),
                       x);
}

Real log(Real x) { return logInBase(x, ln2, one); }
Real log2(Real x) { return logInBase(x, one, log2e); }
Real log10(Real x) { return logInBase(x, log10Of2, log10e); }

Real quickLog2(Real x) {
  return x.has(x.unit().quickLog2) ? x.run(x.unit().quickLog2) : log2(x);
}

Real quickLog(Real x) {
  return x.has(x.unit().quickLog2) ? quickLog2(x) * ln2.high : log(x);
}

Real log1p(Real x) {
  Real sum = x + 1;
  Real lost = x - (sum - 1);
  // Only a nonzero loss counts, so that the ends of the range give no NaN.
  Real result = log(sum) + x.select(abs(lost) > 0, quickDivide(lost, sum), 0);
  return result.except(sum.equals(1), x);
}

/// Replaces `result` by log(2 x) where x^2 absorbs a one or would overflow.
static Real withAreaTail(Real result, Real x) {
  return result.except(x > 1e9, log(x) + ln2.high);
}

Real asinh(Real x) {
  Real magnitude = abs(x);
  Real result = log1p(magnitude + x * x / (sqrt(fma(x, x, 1)) + 1));
  return copySign(withAreaTail(result, magnitude), x);
}

Real acosh(Real x) {
  Real excess = x - 1;
  Real result = log1p(excess + sqrt(fma(excess, excess, excess * 2)));
  return withAreaTail(result, x).except(x < 1, NAN);
}

Real atanh(Real x) {
  Real magnitude = abs(x);
  return copySign(log1p(magnitude * 2 / (1 - magnitude)) * 0.5, x);
}

/// The logarithm of an f64 to some 64 bits, as a power can magnify its error
/// 700 times. With s = offset / (2 + offset), it is 2s + 2s^3/3 + 2s^5/5...
static Pair preciseLog(Real x) {
  auto [octaves, offset] = factor(x);
  Real zero = x.constant(0);
  auto pairOf = [&](PreciseConstant number) {
    return Pair{x.constant(number.high), x.constant(number.low)};
  };
  Pair divisor = Pair{offset, zero} + pairOf({2, 0});
  Real quotient = offset / divisor.high;
  Real remainder =
      fma(-quotient, divisor.low, fma(-quotient, divisor.high, offset));
  Pair s{quotient, remainder / divisor.high};
  Pair square = s * s;

  SmallVector<double> series;
  for (int power = 5; power <= 25; power += 2)
    series.push_back(2.0 / power);
  Pair higher{polynomial(square.high, {}, series), zero};
  Pair sum = Pair{octaves, zero} * pairOf(ln2) +
             (Pair{s.high * 2, s.low * 2} +
              square * s * (pairOf(twoThirds) + higher * square));
  return {withEndsOfLog(sum.high, x), sum.low};
}

/// Products for the small whole exponents that formulas are full of.
static std::optional<Real> powByProducts(Real x, Real y) {
  const APFloat *constant = nullptr;
  if (!PatternMatch::match(y.value(), PatternMatch::m_APFloat(constant)))
    return std::nullopt;
  if (constant->isExactlyValue(-1))
    return 1 / x;
  if (constant->isExactlyValue(2))
    return x * x;
  if (constant->isExactlyValue(3))
    return x * x * x;
  return std::nullopt;
}

static Real powOfMagnitude(Real x, Real y) {
  if (x.isSingle())
    return exp2(log2(x.convert(false)) * y.convert(false)).convert(true);
  Pair exponent = preciseLog(x) * Pair{y, y.constant(0)};
  return expOfSum(exponent.high, exponent.low);
}

Real pow(Real x, Real y) {
  if (std::optional<Real> product = powByProducts(x, y))
    return *product;
  IRBuilder<> &builder = x.builder();
  Real result = powOfMagnitude(abs(x), y).except(abs(x).equals(1), 1);
  Value *isWhole = trunc(y).equals(y);
  Value *isOdd = builder.CreateAnd(isWhole, trunc(y * 0.5).differs(y * 0.5));
  Value *isComplex =
      builder.CreateAnd({x<0, x> - INFINITY, builder.CreateNot(isWhole)});
  return result.except(isOdd, copySign(result, x))
      .except(isComplex, NAN)
      .except(y.equals(0), 1);
}

Real cbrt(Real x) {
  Real magnitude = abs(x);
  Real guess = exp2(log2(magnitude) * (1.0 / 3));
  Real root = fma(magnitude / (guess * guess) - guess, 1.0 / 3, guess);
  // Doubling leaves only zeros and infinities as they are.
  return copySign(root, x).except((x + x).equals(x), x);
}

Real rsqrt(Real x) {
  return x.has(x.unit().rsqrt) ? x.run(x.unit().rsqrt) : 1 / sqrt(x);
}

Real quickRsqrt(Real x) {
  return x.has(x.unit().quickRsqrt) ? x.run(x.unit().quickRsqrt) : rsqrt(x);
}

} // namespace tilefuse
