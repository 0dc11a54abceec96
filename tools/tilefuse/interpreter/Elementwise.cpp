// arith and math ops. Where MLIR leaves a value undefined, such as after an
// integer division by zero, these follow docs/numerics.md.

#include "tools/tilefuse/interpreter/Frame.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

/// Unlike std::fmax, orders -0 below +0. Ignores a NaN.
static double maxNumber(double a, double b) {
  if (a == b)
    return std::signbit(a) ? b : a;
  return std::fmax(a, b);
}

static double maximum(double a, double b) {
  return std::isunordered(a, b) ? NAN : maxNumber(a, b);
}

using UnaryFormula = double (*)(double);
static const llvm::StringMap<UnaryFormula> &getUnaryFormulas() {
  static const llvm::StringMap<UnaryFormula> formulas = {
      {"arith.negf", [](double x) { return -x; }},
      {"math.absf", [](double x) { return std::fabs(x); }},
      {"math.ceil", [](double x) { return std::ceil(x); }},
      {"math.floor", [](double x) { return std::floor(x); }},
      {"math.round", [](double x) { return std::round(x); }},
      {"math.roundeven", [](double x) { return std::nearbyint(x); }},
      {"math.trunc", [](double x) { return std::trunc(x); }},
      {"math.sqrt", [](double x) { return std::sqrt(x); }},
      {"math.rsqrt", [](double x) { return 1 / std::sqrt(x); }},
      {"math.exp", [](double x) { return std::exp(x); }},
      {"math.exp2", [](double x) { return std::exp2(x); }},
      {"math.expm1", [](double x) { return std::expm1(x); }},
      {"math.log", [](double x) { return std::log(x); }},
      {"math.log2", [](double x) { return std::log2(x); }},
      {"math.log10", [](double x) { return std::log10(x); }},
      {"math.log1p", [](double x) { return std::log1p(x); }},
      {"math.sin", [](double x) { return std::sin(x); }},
      {"math.cos", [](double x) { return std::cos(x); }},
      {"math.tan", [](double x) { return std::tan(x); }},
      {"math.tanh", [](double x) { return std::tanh(x); }},
      {"math.asin", [](double x) { return std::asin(x); }},
      {"math.acos", [](double x) { return std::acos(x); }},
      {"math.atan", [](double x) { return std::atan(x); }},
      {"math.sinh", [](double x) { return std::sinh(x); }},
      {"math.cosh", [](double x) { return std::cosh(x); }},
      {"math.asinh", [](double x) { return std::asinh(x); }},
      {"math.acosh", [](double x) { return std::acosh(x); }},
      {"math.atanh", [](double x) { return std::atanh(x); }},
      {"math.cbrt", [](double x) { return std::cbrt(x); }},
      {"math.erfc", [](double x) { return std::erfc(x); }},
      {"math.erf", [](double x) { return std::erf(x); }},
  };
  return formulas;
}

using BinaryFormula = double (*)(double, double);
static const llvm::StringMap<BinaryFormula> &getBinaryFormulas() {
  static const llvm::StringMap<BinaryFormula> formulas = {
      {"arith.addf", [](double a, double b) { return a + b; }},
      {"arith.subf", [](double a, double b) { return a - b; }},
      {"arith.mulf", [](double a, double b) { return a * b; }},
      {"arith.divf", [](double a, double b) { return a / b; }},
      {"arith.remf", [](double a, double b) { return std::fmod(a, b); }},
      {"arith.maximumf", maximum},
      {"arith.minimumf", [](double a, double b) { return -maximum(-a, -b); }},
      {"arith.maxnumf", maxNumber},
      {"arith.minnumf", [](double a, double b) { return -maxNumber(-a, -b); }},
      {"math.copysign", [](double a, double b) { return std::copysign(a, b); }},
      {"math.atan2", [](double a, double b) { return std::atan2(a, b); }},
      {"math.powf", [](double a, double b) { return std::pow(a, b); }},
  };
  return formulas;
}

/// A negative exponent gives the reciprocal, rounded towards zero.
static APInt power(const APInt &base, const APInt &exponent) {
  if (!exponent.isNegative())
    return llvm::APIntOps::pow(base, exponent.getSExtValue());
  if (base.abs().isOne())
    return exponent[0] ? base : base.abs();
  return APInt::getZero(base.getBitWidth());
}

using IntegerFormula = APInt (*)(const APInt &, const APInt &);
static const llvm::StringMap<IntegerFormula> &getIntegerFormulas() {
  using Int = const APInt &;
  static constexpr auto divide = [](Int a, Int b, APInt::Rounding rounding) {
    return b.isZero() ? b : llvm::APIntOps::RoundingSDiv(a, b, rounding);
  };
  using enum APInt::Rounding;
  static const llvm::StringMap<IntegerFormula> formulas = {
      {"arith.addi", [](Int a, Int b) { return a + b; }},
      {"arith.subi", [](Int a, Int b) { return a - b; }},
      {"arith.muli", [](Int a, Int b) { return a * b; }},
      {"arith.divsi", [](Int a, Int b) { return divide(a, b, TOWARD_ZERO); }},
      {"arith.floordivsi", [](Int a, Int b) { return divide(a, b, DOWN); }},
      {"arith.ceildivsi", [](Int a, Int b) { return divide(a, b, UP); }},
      {"arith.divui", [](Int a, Int b) { return b.isZero() ? b : a.udiv(b); }},
      {"arith.remsi", [](Int a, Int b) { return b.isZero() ? b : a.srem(b); }},
      {"arith.remui", [](Int a, Int b) { return b.isZero() ? b : a.urem(b); }},
      {"arith.andi", [](Int a, Int b) { return a & b; }},
      {"arith.ori", [](Int a, Int b) { return a | b; }},
      {"arith.xori", [](Int a, Int b) { return a ^ b; }},
      {"arith.shli", [](Int a, Int b) { return a.shl(b); }},
      {"arith.shrsi", [](Int a, Int b) { return a.ashr(b); }},
      {"arith.shrui", [](Int a, Int b) { return a.lshr(b); }},
      {"arith.maxsi", [](Int a, Int b) { return a.sgt(b) ? a : b; }},
      {"arith.minsi", [](Int a, Int b) { return a.slt(b) ? a : b; }},
      {"arith.maxui", [](Int a, Int b) { return a.ugt(b) ? a : b; }},
      {"arith.minui", [](Int a, Int b) { return a.ult(b) ? a : b; }},
      {"arith.ceildivui",
       [](Int a, Int b) {
         return b.isZero() ? b : llvm::APIntOps::RoundingUDiv(a, b, UP);
       }},
      {"math.ipowi", power},
      {"math.ctlz",
       [](Int a, Int) { return APInt(a.getBitWidth(), a.countl_zero()); }},
      {"math.cttz",
       [](Int a, Int) { return APInt(a.getBitWidth(), a.countr_zero()); }},
      {"math.ctpop",
       [](Int a, Int) { return APInt(a.getBitWidth(), a.popcount()); }},
      {"math.absi", [](Int a, Int) { return a.abs(); }},
  };
  return formulas;
}

static Number fromBool(bool value) { return {.integer = value ? -1 : 0}; }

static Array evaluateConstant(arith::ConstantOp op) {
  Attribute value = op.getValue();
  if (auto splat = dyn_cast<SplatElementsAttr>(value))
    value = splat.getSplatValue<Attribute>();
  Number number{};
  if (auto real = dyn_cast<FloatAttr>(value))
    number.real = real.getValueAsDouble();
  else
    number.integer = cast<IntegerAttr>(value).getValue().getSExtValue();
  Array result(fuse::getShape(op));
  llvm::fill(result.elements, number);
  return result;
}

namespace {
/// One op applied to all the elements of its operands.
class Application {
public:
  Application(Operation *op, const Frame &frame)
      : op(op), name(op->getName().getStringRef()),
        from(ElementType::of(op->getOperand(0).getType())),
        to(ElementType::of(op->getResult(0).getType())),
        rounding(frame.getRounding(op->getResult(0).getType())) {
    for (Value operand : op->getOperands())
      operands.push_back(&frame[operand]);
  }

  Array run();

private:
  Array runCast();
  Array runRead();

  double real(unsigned operand, size_t index) const {
    return (*operands[operand])[index].real;
  }
  APInt integer(unsigned operand, size_t index) const {
    return APInt(from.bits, (*operands[operand])[index].integer,
                 /*isSigned=*/true);
  }

  template <typename Formula>
  Array map(Formula formula) const {
    Shape shape;
    for (const Array *operand :
         ArrayRef(operands).drop_front(isa<fuse::ReadOp>(op) ? 1 : 0))
      if (!operand->shape.empty())
        shape = operand->shape;
    Array result(shape);
    for (size_t index = 0; index < result.size(); ++index)
      result.elements[index] = finish(formula(index));
    return result;
  }
  Number finish(Number value) const { return value; }
  Number finish(bool value) const { return fromBool(value); }
  Number finish(double value) const { return {rounding.round(value)}; }
  Number finish(const APInt &value) const {
    return {.integer = value.getSExtValue()};
  }

  Operation *op;
  StringRef name;
  const ElementType &from;
  const ElementType &to;
  const ElementType &rounding;
  SmallVector<const Array *, 3> operands;
};
} // namespace

Array Application::runRead() {
  Shape position(operands.size() - 1);
  return map([&](size_t i) {
    for (auto [axis, coordinate] : llvm::enumerate(position))
      coordinate = (*operands[axis + 1])[i].integer;
    return operands[0]->at(position);
  });
}

Array Application::runCast() {
  if (isa<arith::BitcastOp>(op)) {
    Tensor before = llvm::cantFail(Tensor::create(from, {}));
    Tensor after = llvm::cantFail(Tensor::create(to, {}));
    return map([&](size_t i) {
      before.set(0, (*operands[0])[i]);
      llvm::copy(before.getBytes(), after.getBytes().begin());
      return after.get(0);
    });
  }
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return map([&](size_t i) { return to.round(real(0, i)); });
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return map([&](size_t i) {
      APInt value = integer(0, i);
      return to.round(isa<arith::SIToFPOp>(op)
                          ? static_cast<double>(value.getSExtValue())
                          : static_cast<double>(value.getZExtValue()));
    });
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
    return map([&](size_t i) {
      APSInt value(to.bits, isa<arith::FPToUIOp>(op));
      bool isExact = false;
      APFloat(real(0, i))
          .convertToInteger(value, APFloat::rmTowardZero, &isExact);
      return APInt(value);
    });
  return map([&](size_t i) {
    return isa<arith::ExtUIOp>(op) ? integer(0, i).zext(to.bits)
                                   : integer(0, i).sextOrTrunc(to.bits);
  });
}

Array Application::run() {
  if (UnaryFormula formula = getUnaryFormulas().lookup(name))
    return map([&](size_t i) { return formula(real(0, i)); });
  if (BinaryFormula formula = getBinaryFormulas().lookup(name))
    return map([&](size_t i) { return formula(real(0, i), real(1, i)); });
  if (IntegerFormula formula = getIntegerFormulas().lookup(name))
    return map([&](size_t i) {
      return formula(integer(0, i), integer(operands.size() - 1, i));
    });
  if (name == "math.fma")
    return map(
        [&](size_t i) { return std::fma(real(0, i), real(1, i), real(2, i)); });
  if (name == "math.clampf")
    return map([&](size_t i) {
      return maximum(-maximum(-real(0, i), -real(2, i)), real(1, i));
    });
  if (name == "math.fpowi")
    return map([&](size_t i) {
      return std::pow(real(0, i),
                      static_cast<double>((*operands[1])[i].integer));
    });
  if (name == "math.isnormal")
    return map([&](size_t i) {
      return std::isfinite(real(0, i)) &&
             std::ilogb(real(0, i)) > -from.maxExponent;
    });
  if (name == "math.isnan")
    return map([&](size_t i) { return std::isnan(real(0, i)); });
  if (name == "math.isinf")
    return map([&](size_t i) { return std::isinf(real(0, i)); });
  if (name == "math.isfinite")
    return map([&](size_t i) { return std::isfinite(real(0, i)); });

  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return map([&, predicate = compare.getPredicate()](size_t i) {
      return arith::applyCmpPredicate(predicate, APFloat(real(0, i)),
                                      APFloat(real(1, i)));
    });
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return map([&, predicate = compare.getPredicate()](size_t i) {
      return arith::applyCmpPredicate(predicate, integer(0, i), integer(1, i));
    });
  if (isa<arith::SelectOp>(op))
    return map([&](size_t i) {
      return (*operands[(*operands[0])[i].integer ? 1 : 2])[i];
    });
  return isa<fuse::ReadOp>(op) ? runRead() : runCast();
}

Array driver::evaluateElementwise(Operation *op, const Frame &frame) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return evaluateConstant(constant);
  if (auto dim = dyn_cast<fuse::DimOp>(op))
    return Array::scalar(
        {.integer = frame[dim.getSource()].shape[dim.getAxis()]});
  if (isa<fuse::DetachOp>(op))
    return frame[op->getOperand(0)];
  return Application(op, frame).run();
}
