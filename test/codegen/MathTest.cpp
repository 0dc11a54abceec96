// The math library against the C library's long double functions.
//
// The test prints the largest error of each function, which is where the table
// in docs/numerics.md comes from.

#include "test/codegen/TileProgram.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace tilefuse;

namespace {

using Exact = long double;

struct Function {
  std::string op;
  std::function<Exact(Exact, Exact)> reference;
  /// The largest error that is allowed, in units in the last place.
  double bound;
  bool isBinary = false;
};

Function unary(const std::string &name, Exact (*reference)(Exact),
               double bound) {
  return {"math." + name, [=](Exact x, Exact) { return reference(x); }, bound};
}

const Function functions[] = {
    unary("exp", expl, 3),
    unary("exp2", exp2l, 2),
    unary("expm1", expm1l, 3),
    unary("log", logl, 2),
    unary("log2", log2l, 2),
    unary("log10", log10l, 2),
    unary("log1p", log1pl, 2),
    unary("sinh", sinhl, 6),
    unary("cosh", coshl, 6),
    unary("tanh", tanhl, 3),
    unary("asinh", asinhl, 3),
    unary("acosh", acoshl, 3),
    unary("atanh", atanhl, 3),
    unary("erf", erfl, 3),
    unary("erfc", erfcl, 8),
    unary("sin", sinl, 3),
    unary("cos", cosl, 3),
    unary("tan", tanl, 5),
    unary("asin", asinl, 3),
    unary("acos", acosl, 3),
    unary("atan", atanl, 3),
    unary("sqrt", sqrtl, 0.5),
    unary(
        "rsqrt", [](Exact x) { return 1 / sqrtl(x); }, 2),
    unary("cbrt", cbrtl, 2),
    unary("floor", floorl, 0),
    unary("ceil", ceill, 0),
    unary("trunc", truncl, 0),
    unary("round", roundl, 0),
    unary("roundeven", rintl, 0),
    {"math.atan2", atan2l, 3, true},
    {"math.powf", powl, 4, true},
    {"arith.remf", fmodl, 0, true}};

/// Every pair of special values, then random ones of all magnitudes.
template <typename T>
std::pair<std::vector<T>, std::vector<T>> makeInputs() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> special = {0,
                            0.5,
                            0.625,
                            1,
                            2,
                            2.5,
                            3,
                            4,
                            88.5,
                            89,
                            127.75,
                            128,
                            709.5,
                            710.25,
                            T(M_PI),
                            T(M_PI / 2),
                            Limits::denorm_min(),
                            Limits::min(),
                            Limits::max(),
                            Limits::infinity(),
                            Limits::quiet_NaN()};
  // The numbers of each type that lie closest to a multiple of pi/2.
  special.push_back(sizeof(T) == 4 ? T(16367173 * 0x1p72)
                                   : T(6381956970095103 * 0x1p797));
  for (size_t i = 0, count = special.size(); i < count; ++i)
    special.push_back(-special[i]);
  std::vector<T> x, y;
  for (T first : special) {
    x.insert(x.end(), special.size(), first);
    y.insert(y.end(), special.begin(), special.end());
  }

  std::mt19937_64 random(1);
  auto uniform = [&](double limit) {
    return std::uniform_real_distribution<double>(-limit, limit)(random);
  };
  auto anyBits = [&] {
    uint64_t bits = random();
    T value;
    std::memcpy(&value, &bits, sizeof(value));
    return value;
  };
  double largestLog = std::log(Limits::max());
  for (int i = 0; i < 20000; ++i) {
    T nearOne = 1 + uniform(0.4);
    x.insert(x.end(), {anyBits(), T(uniform(1)), T(uniform(5)), T(uniform(30)),
                       T(uniform(1.2 * largestLog)), nearOne});
    y.insert(y.end(), {anyBits(), T(uniform(1)), T(std::rint(uniform(20))),
                       T(uniform(5)), T(uniform(10)),
                       T(uniform(largestLog) / std::log(nearOne))});
  }
  return {x, y};
}

template <typename T>
double errorInUlps(T actual, Exact expected) {
  using Limits = std::numeric_limits<T>;
  T rounded = static_cast<T>(expected);
  if (std::isnan(expected) || std::isnan(actual))
    return std::isnan(expected) == std::isnan(actual) ? 0 : INFINITY;
  if (std::signbit(actual) != std::signbit(rounded))
    return INFINITY;
  if (std::isinf(rounded) || expected == 0)
    return actual == rounded ? 0 : INFINITY;
  int exponent = std::max(std::ilogb(expected) + 1, Limits::min_exponent);
  return std::ldexp(std::abs(actual - expected), Limits::digits - exponent);
}

template <typename T>
void checkAccuracy(const Function &function, const std::string &type) {
  static const auto inputs = makeInputs<T>();
  const auto &[x, y] = inputs;
  std::string op = "%result = " + function.op +
                   (function.isBinary ? " %x, %y : $in" : " %x : $in");
  std::vector<Exact> expected;
  for (auto [first, second] : llvm::zip(x, y))
    expected.push_back(function.reference(first, second));

  double worst = 0;
  for (const std::string &cpu : listRunnableCpus()) {
    std::vector<T> actual = mapOnHost<T>(op, type, type, cpu, x, y);
    for (size_t i = 0; i < x.size(); ++i) {
      double error = errorInUlps(actual[i], expected[i]);
      worst = std::max(worst, error);
      ASSERT_LE(error, function.bound + 0.001)
          << type << " on " << cpu << " at " << x[i] << ", " << y[i] << ": "
          << actual[i] << " instead of " << expected[i];
    }
  }
  std::printf("%s %s: %.2f ulp\n", function.op.c_str(), type.c_str(), worst);
}

class MathTest : public testing::TestWithParam<size_t> {};

TEST_P(MathTest, IsAccurate) {
  checkAccuracy<float>(functions[GetParam()], "f32");
  checkAccuracy<double>(functions[GetParam()], "f64");
}

INSTANTIATE_TEST_SUITE_P(Functions, MathTest,
                         testing::Range<size_t>(0, std::size(functions)),
                         [](const auto &info) {
                           const std::string &op = functions[info.param].op;
                           return op.substr(op.find('.') + 1);
                         });

TEST(QuickMathTest, Exp2FlushesOnlyAtTheEnds) {
  std::vector<float> x = {-INFINITY, -1e30F, -200, 0, 128, INFINITY, NAN};
  size_t ends = x.size();
  for (int i = -12600; i < 12700; ++i)
    x.push_back(i * 0.01F);
  std::vector<float> actual = mapOnHost<float>(
      "%result = math.exp2 %x fastmath<afn> : $in", "f32", "f32", "", x, x);
  for (size_t i = 0; i < x.size(); ++i)
    ASSERT_LE(errorInUlps(actual[i], i < ends ? exp2f(x[i]) : exp2l(x[i])),
              i < ends ? 0 : 4)
        << x[i];
}

} // namespace
