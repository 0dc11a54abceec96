// Derivatives of arith and math ops. At kinks they follow PyTorch.

#include "tools/tilefuse/interpreter/Adjoints.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringMap.h"

#include <array>
#include <cmath>
#include <numbers>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;
using namespace std::numbers;

using UnarySlope = double (*)(double);
static const llvm::StringMap<UnarySlope> &getUnarySlopes() {
  static const llvm::StringMap<UnarySlope> slopes = {
      {"arith.extf", [](double) { return 1.0; }},
      {"arith.truncf", [](double) { return 1.0; }},
      {"arith.negf", [](double) { return -1.0; }},
      {"math.absf", [](double x) { return x == 0 ? 0 : std::copysign(1, x); }},
      {"math.sqrt", [](double x) { return 0.5 / std::sqrt(x); }},
      {"math.rsqrt", [](double x) { return -0.5 * std::pow(x, -1.5); }},
      {"math.cbrt", [](double x) { return std::pow(std::cbrt(x), -2) / 3; }},
      {"math.exp", [](double x) { return std::exp(x); }},
      {"math.expm1", [](double x) { return std::exp(x); }},
      {"math.exp2", [](double x) { return std::exp2(x) * ln2; }},
      {"math.log", [](double x) { return 1 / x; }},
      {"math.log2", [](double x) { return log2e / x; }},
      {"math.log10", [](double x) { return log10e / x; }},
      {"math.log1p", [](double x) { return 1 / (1 + x); }},
      {"math.sin", [](double x) { return std::cos(x); }},
      {"math.cos", [](double x) { return -std::sin(x); }},
      {"math.tan", [](double x) { return std::pow(std::cos(x), -2); }},
      {"math.asin", [](double x) { return 1 / std::sqrt(1 - x * x); }},
      {"math.acos", [](double x) { return -1 / std::sqrt(1 - x * x); }},
      {"math.atan", [](double x) { return 1 / (1 + x * x); }},
      {"math.sinh", [](double x) { return std::cosh(x); }},
      {"math.cosh", [](double x) { return std::sinh(x); }},
      {"math.tanh", [](double x) { return std::pow(std::cosh(x), -2); }},
      {"math.asinh", [](double x) { return 1 / std::hypot(x, 1); }},
      {"math.acosh", [](double x) { return 1 / std::sqrt(x * x - 1); }},
      {"math.atanh", [](double x) { return 1 / (1 - x * x); }},
      {"math.erf", [](double x) { return 2 * inv_sqrtpi * std::exp(-x * x); }},
      {"math.erfc",
       [](double x) { return -2 * inv_sqrtpi * std::exp(-x * x); }},
  };
  return slopes;
}

using Pair = std::array<double, 2>;

/// Equal operands share the gradient.
static Pair larger(double a, double b) {
  return a == b ? Pair{0.5, 0.5} : Pair{a < b ? 0.0 : 1.0, b < a ? 0.0 : 1.0};
}

static Pair largerNumber(double a, double b) {
  if (std::isunordered(a, b))
    return std::isnan(b) ? Pair{1, 0} : Pair{0, 1};
  return larger(a, b);
}

static double powerSlope(double base, double exponent) {
  return exponent == 0 ? 0 : exponent * std::pow(base, exponent - 1);
}

using BinarySlopes = Pair (*)(double, double);
static const llvm::StringMap<BinarySlopes> &getBinarySlopes() {
  static const llvm::StringMap<BinarySlopes> slopes = {
      {"arith.addf", [](double, double) { return Pair{1, 1}; }},
      {"arith.subf", [](double, double) { return Pair{1, -1}; }},
      {"arith.mulf", [](double a, double b) { return Pair{b, a}; }},
      {"arith.divf",
       [](double a, double b) { return Pair{1 / b, -a / b / b}; }},
      {"arith.remf",
       [](double a, double b) { return Pair{1, -std::trunc(a / b)}; }},
      {"arith.maximumf", larger},
      {"arith.minimumf", [](double a, double b) { return larger(-a, -b); }},
      {"arith.maxnumf", largerNumber},
      {"arith.minnumf",
       [](double a, double b) { return largerNumber(-a, -b); }},
      {"math.copysign",
       [](double a, double b) {
         return Pair{a == 0 ? 0 : std::copysign(a, b) / a, 0};
       }},
      {"math.atan2",
       [](double a, double b) {
         return Pair{b / (a * a + b * b), -a / (a * a + b * b)};
       }},
      {"math.powf",
       [](double a, double b) {
         return Pair{powerSlope(a, b),
                     a == 0 && b >= 0 ? 0 : std::pow(a, b) * std::log(a)};
       }},
  };
  return slopes;
}

void driver::differentiateElementwise(Operation *op, const Array &gradient,
                                      Adjoints &adjoints) {
  SmallVector<const Array *, 3> operands;
  SmallVector<Gradient, 3> sums;
  for (Value operand : op->getOperands()) {
    operands.push_back(&adjoints.frame[operand]);
    if (ElementType::of(operand.getType()).isFloat())
      sums.push_back(adjoints.of(operand));
  }
  StringRef name = op->getName().getStringRef();
  UnarySlope unary = getUnarySlopes().lookup(name);
  BinarySlopes binary = getBinarySlopes().lookup(name);

  for (size_t index = 0; index < gradient.size(); ++index) {
    double incoming = gradient[index].real;
    if (adjoints.skips(incoming))
      continue;
    auto at = [&](unsigned operand) { return (*operands[operand])[index]; };
    // One for each floating-point operand.
    auto pass = [&](ArrayRef<double> slopes) {
      for (auto [sum, slope] : llvm::zip_equal(sums, slopes))
        sum.add(index, incoming * slope);
    };
    if (unary) {
      pass(unary(at(0).real));
    } else if (binary) {
      pass(binary(at(0).real, at(1).real));
    } else if (name == "arith.select") {
      sums[at(0).integer ? 0 : 1].add(index, incoming);
    } else if (name == "math.fma") {
      pass({at(1).real, at(0).real, 1});
    } else if (name == "math.fpowi") {
      pass(powerSlope(at(0).real, static_cast<double>(at(1).integer)));
    } else if (name == "math.clampf") {
      double x = at(0).real;
      sums[x < at(1).real ? 1 : x > at(2).real ? 2 : 0].add(index, incoming);
    }
    // The other ops, such as floor, are flat wherever they have a derivative.
  }
}
