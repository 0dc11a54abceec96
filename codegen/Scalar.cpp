#include "codegen/Scalar.h"

#include "codegen/math/Float8.h"
#include "codegen/math/Functions.h"
#include "codegen/math/Integer.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/IR/IntrinsicInst.h"

#include <cmath>

using namespace llvm;
namespace arith = mlir::arith;
namespace math = mlir::math;

namespace tilefuse {

/// Null unless `type` is or holds an 8-bit float.
static const fltSemantics *getFloat8Format(mlir::Type type) {
  type = mlir::getElementTypeOrSelf(type);
  return isa<mlir::Float8E4M3FNType, mlir::Float8E5M2Type,
             mlir::Float8E4M3FNUZType, mlir::Float8E5M2FNUZType>(type)
             ? &cast<mlir::FloatType>(type).getFloatSemantics()
             : nullptr;
}

Type *convertScalarType(mlir::Type type, LLVMContext &context) {
  type = mlir::getElementTypeOrSelf(type);
  if (type.isIndex())
    return Type::getInt64Ty(context);
  if (type.isInteger() || getFloat8Format(type))
    return Type::getIntNTy(context, type.getIntOrFloatBitWidth());
  if (type.isF16() || type.isBF16() || type.isF32() || type.isF64())
    return Type::getFloatingPointTy(
        context, cast<mlir::FloatType>(type).getFloatSemantics());
  return nullptr;
}

static Type *withElement(Value *shaped, Type *element) {
  return shaped->getType()->getWithNewType(element);
}

static Type *elementType(Value *value) {
  return value->getType()->getScalarType();
}

Value *bitsOfFloat(IRBuilder<> &builder, Value *value) {
  Type *type = withElement(
      value, builder.getIntNTy(value->getType()->getScalarSizeInBits()));
  if (auto *cast = dyn_cast<BitCastInst>(value);
      cast && cast->getSrcTy() == type)
    return cast->getOperand(0);
  return builder.CreateBitCast(value, type);
}

static bool hasFlag(mlir::Operation *op, arith::FastMathFlags flag) {
  auto flagged = dyn_cast<arith::ArithFastMathInterface>(op);
  arith::FastMathFlagsAttr flags =
      flagged ? flagged.getFastMathFlagsAttr() : nullptr;
  return flags && arith::bitEnumContainsAll(flags.getValue(), flag);
}

/// Rounds an f64 to an f32 whose last bit is set if anything was lost, so that
/// a second rounding to 16 bits gives what a single one would.
static Value *roundToOdd(Real wide) {
  IRBuilder<> &builder = wide.builder();
  Real nearest = wide.convert(true);
  Real back = nearest.convert(false);
  Type *integer = nearest.bits()->getType();
  Value *truncated = builder.CreateSub(
      nearest.bits(), builder.CreateZExt(abs(back) > abs(wide), integer));
  Value *sticky = builder.CreateZExt(back.differs(wide), integer);
  return nearest.fromBits(builder.CreateOr(truncated, sticky)).value();
}

static Value *roundToBFloatBits(Real single) {
  IRBuilder<> &builder = single.builder();
  Value *bits = single.bits();
  Value *isOdd = builder.CreateAnd(builder.CreateLShr(bits, 16), 1);
  Value *rounded =
      builder.CreateAdd(builder.CreateAdd(bits, single.integer(0x7fff)), isOdd);
  rounded = builder.CreateSelect(single.differs(single),
                                 single.constant(NAN).bits(), rounded);
  return builder.CreateTrunc(builder.CreateLShr(rounded, 16),
                             withElement(bits, builder.getInt16Ty()));
}

/// Rounding and conversion to i8 with one instruction. Null unless
/// `whole` is a rounding and the chip has one.
static Value *roundToByte(Real whole) {
  auto *rounding = dyn_cast<IntrinsicInst>(whole.value());
  if (!rounding || rounding->getIntrinsicID() != Intrinsic::roundeven ||
      !whole.has(whole.unit().roundToInteger))
    return nullptr;
  IRBuilder<> &builder = whole.builder();
  Value *wide = builder.CreateIntrinsic(whole.unit().roundToInteger,
                                        {rounding->getArgOperand(0)});
  wide = builder.CreateBinaryIntrinsic(Intrinsic::smin, wide,
                                       builder.getInt32(INT8_MAX));
  wide = builder.CreateBinaryIntrinsic(Intrinsic::smax, wide,
                                       builder.getInt32(INT8_MIN));
  return builder.CreateTrunc(wide, builder.getInt8Ty());
}

ScalarEmitter::ScalarEmitter(IRBuilder<> &builder, const tile::Chip &chip)
    : builder(builder), unit(FloatUnit::of(chip)) {}

Value *ScalarEmitter::widen(Value *value) {
  Type *element = elementType(value);
  if (!element->is16bitFPTy())
    return value;
  Type *single = withElement(value, builder.getFloatTy());
  // Without the fence, LLVM narrows some ops again and then calls a library.
  if (element->isHalfTy() && !unit.hasHalfArithmetic && !isa<Constant>(value))
    return builder.CreateArithmeticFence(builder.CreateFPExt(value, single),
                                         single);
  if (element->isHalfTy() || unit.hasBFloatValues)
    return builder.CreateFPExt(value, single);
  Value *bits = builder.CreateZExt(bitsOfFloat(builder, value),
                                   withElement(value, builder.getInt32Ty()));
  return builder.CreateBitCast(builder.CreateShl(bits, 16), single);
}

Value *ScalarEmitter::convertFloat(Value *value, Type *type) {
  Type *element = type->getScalarType();
  if (elementType(value) == element)
    return value;
  type = withElement(value, element);
  value = widen(value);
  if (element->is16bitFPTy() && elementType(value)->isDoubleTy())
    value = roundToOdd({builder, unit, value});
  if (element->isBFloatTy() && !unit.hasBFloatValues)
    return builder.CreateBitCast(roundToBFloatBits({builder, unit, value}),
                                 type);
  return builder.CreateFPCast(value, type);
}

Value *ScalarEmitter::constant(mlir::Attribute scalarOrSplat) {
  if (auto splat = dyn_cast<mlir::SplatElementsAttr>(scalarOrSplat))
    scalarOrSplat = splat.getSplatValue<mlir::Attribute>();
  if (auto integer = dyn_cast<mlir::IntegerAttr>(scalarOrSplat))
    return builder.getInt(integer.getValue());
  auto real = dyn_cast<mlir::FloatAttr>(scalarOrSplat);
  if (!real || !convertScalarType(real.getType(), builder.getContext()))
    return nullptr;
  if (getFloat8Format(real.getType()))
    return builder.getInt(real.getValue().bitcastToAPInt());
  return ConstantFP::get(builder.getContext(), real.getValue());
}

Value *ScalarEmitter::expBelow(Value *value, Value *maximum) {
  Value *base =
      builder.CreateSelect(builder.createIsFPClass(maximum, fcInf),
                           ConstantFP::getZero(maximum->getType()), maximum);
  return quickExp(Real(builder, unit, builder.CreateFSub(value, base))).value();
}

Value *ScalarEmitter::combine(tile::ReduceKind kind, Value *lhs, Value *rhs) {
  bool isFloat = lhs->getType()->isFPOrFPVectorTy();
  Value *x = widen(lhs), *y = widen(rhs), *result = nullptr;
  auto pick = [&](Intrinsic::ID forFloats, Intrinsic::ID forIntegers) {
    return builder.CreateBinaryIntrinsic(isFloat ? forFloats : forIntegers, x,
                                         y);
  };
  switch (kind) {
  case tile::ReduceKind::Sum:
  case tile::ReduceKind::SumExp:
    result = isFloat ? builder.CreateFAdd(x, y) : builder.CreateAdd(x, y);
    break;
  case tile::ReduceKind::Product:
    result = isFloat ? builder.CreateFMul(x, y) : builder.CreateMul(x, y);
    break;
  case tile::ReduceKind::Max:
    result = pick(Intrinsic::maximum, Intrinsic::smax);
    break;
  case tile::ReduceKind::MaxNum:
    result = pick(Intrinsic::maxnum, Intrinsic::smax);
    break;
  case tile::ReduceKind::Min:
    result = pick(Intrinsic::minimum, Intrinsic::smin);
    break;
  }
  return convertFloat(result, lhs->getType());
}

Value *ScalarEmitter::emitSelect(Value *condition, Value *lhs, Value *rhs) {
  if (!elementType(lhs)->is16bitFPTy() || unit.hasBFloatValues)
    return builder.CreateSelect(condition, lhs, rhs);
  return builder.CreateBitCast(builder.CreateSelect(condition,
                                                    bitsOfFloat(builder, lhs),
                                                    bitsOfFloat(builder, rhs)),
                               lhs->getType());
}

Value *ScalarEmitter::emitCast(mlir::Operation *op, Value *operand) {
  Type *element =
      convertScalarType(op->getResult(0).getType(), builder.getContext());
  Type *type = withElement(operand, element);
  if (isa<arith::ExtSIOp, arith::IndexCastOp>(op))
    return builder.CreateSExtOrTrunc(operand, type);
  if (isa<arith::ExtUIOp, arith::TruncIOp, arith::IndexCastUIOp>(op))
    return builder.CreateZExtOrTrunc(operand, type);
  if (isa<arith::BitcastOp>(op))
    return builder.CreateBitCast(bitsOfFloat(builder, operand), type);
  if (auto truncation = dyn_cast<arith::TruncFOp>(op)) {
    constexpr auto nearest = arith::RoundingMode::to_nearest_even;
    if (truncation.getRoundingmode().value_or(nearest) != nearest)
      return nullptr;
  }
  const fltSemantics *from = getFloat8Format(op->getOperand(0).getType());
  const fltSemantics *to = getFloat8Format(op->getResult(0).getType());
  if (from && isa<arith::ExtFOp>(op))
    return convertFloat(widenFloat8(builder, unit, operand, *from), type);
  if (to && isa<arith::TruncFOp>(op)) {
    Value *single = elementType(operand)->isDoubleTy()
                        ? roundToOdd({builder, unit, operand})
                        : widen(operand);
    return narrowToFloat8({builder, unit, single}, *to);
  }
  if (from || to)
    return nullptr;
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return convertFloat(operand, type);

  // Wider integers would convert in a library.
  if (std::max(type->getScalarSizeInBits(),
               operand->getType()->getScalarSizeInBits()) > 64)
    return nullptr;
  if (isa<arith::FPToSIOp>(op) && type->isIntegerTy(8))
    if (Value *byte = roundToByte({builder, unit, operand}))
      return byte;
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
    return builder.CreateIntrinsic(type,
                                   isa<arith::FPToSIOp>(op)
                                       ? Intrinsic::fptosi_sat
                                       : Intrinsic::fptoui_sat,
                                   {widen(operand)});
  if (!isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return nullptr;
  Type *wide = element->is16bitFPTy()
                   ? withElement(operand, builder.getFloatTy())
                   : type;
  return convertFloat(isa<arith::SIToFPOp>(op)
                          ? builder.CreateSIToFP(operand, wide)
                          : builder.CreateUIToFP(operand, wide),
                      type);
}

/// The ops that a chip with 16-bit arithmetic does without widening.
Value *ScalarEmitter::emitBasicFloat(mlir::Operation *op, Operands operands) {
  if (!isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp,
           math::AbsFOp>(op))
    return nullptr;
  Type *element = elementType(operands.front());
  bool isNative =
      element->isHalfTy() ? unit.hasHalfArithmetic : unit.hasBFloatArithmetic;
  auto operand = [&](Value *value) {
    return Real(builder, unit, isNative ? value : widen(value));
  };
  Real x = operand(operands.front());
  if (operands.size() == 1)
    return convertFloat((isa<math::AbsFOp>(op) ? abs(x) : -x).value(), element);

  Real y = operand(operands.back());
  FastMathFlags flags;
  flags.setAllowContract(hasFlag(op, arith::FastMathFlags::contract));
  builder.setFastMathFlags(flags);
  Real result = isa<arith::AddFOp>(op)   ? x + y
                : isa<arith::SubFOp>(op) ? x - y
                                         : x * y;
  builder.clearFastMathFlags();
  return convertFloat(result.value(), element);
}

/// Null unless `op` is a test of floats.
static Value *emitFloatTest(mlir::Operation *op, Real x, Real y,
                            const fltSemantics &semantics) {
  return TypeSwitch<mlir::Operation *, Value *>(op)
      .Case([&](arith::CmpFOp compare) {
        // In the order of arith's enumeration.
        static constexpr CmpInst::Predicate predicates[] = {
            CmpInst::FCMP_FALSE, CmpInst::FCMP_OEQ, CmpInst::FCMP_OGT,
            CmpInst::FCMP_OGE,   CmpInst::FCMP_OLT, CmpInst::FCMP_OLE,
            CmpInst::FCMP_ONE,   CmpInst::FCMP_ORD, CmpInst::FCMP_UEQ,
            CmpInst::FCMP_UGT,   CmpInst::FCMP_UGE, CmpInst::FCMP_ULT,
            CmpInst::FCMP_ULE,   CmpInst::FCMP_UNE, CmpInst::FCMP_UNO,
            CmpInst::FCMP_TRUE};
        return x.builder().CreateFCmp(
            predicates[static_cast<unsigned>(compare.getPredicate())],
            x.value(), y.value());
      })
      .Case([&](math::IsNaNOp) { return x.differs(x); })
      .Case([&](math::IsInfOp) { return abs(x).equals(INFINITY); })
      .Case([&](math::IsFiniteOp) { return abs(x) < INFINITY; })
      .Case([&](math::IsNormalOp) {
        double smallest =
            APFloat::getSmallestNormalized(semantics).convertToDouble();
        return x.builder().CreateAnd(abs(x) >= smallest, abs(x) < INFINITY);
      })
      .Default(nullptr);
}

static std::optional<Real> emitFunction(mlir::Operation *op,
                                        ArrayRef<Real> arguments) {
  Real x = arguments.front(), y = arguments.back();
  bool quick = hasFlag(op, arith::FastMathFlags::afn);
  auto unary = [&](Real (*function)(Real)) {
    return [=](auto) { return function(x); };
  };
  auto binary = [&](Real (*function)(Real, Real)) {
    return [=](auto) { return function(x, y); };
  };
  auto native = [&](Intrinsic::ID intrinsic) {
    return [=](auto) {
      return x.call(intrinsic, SmallVector<Term>(arguments.drop_front()));
    };
  };
  using Unary = Real (*)(Real);
  auto either = [&](Unary precise, Unary approximate) {
    return unary(quick ? approximate : precise);
  };
  return TypeSwitch<mlir::Operation *, std::optional<Real>>(op)
      .Case([&](arith::DivFOp) {
        if (hasFlag(op, arith::FastMathFlags::arcp))
          return divideByReciprocal(x, y);
        return quick ? quickDivide(x, y) : x / y;
      })
      .Case<arith::RemFOp>(binary(fmod))
      .Case<arith::MaximumFOp>(native(Intrinsic::maximum))
      .Case<arith::MinimumFOp>(native(Intrinsic::minimum))
      .Case<arith::MaxNumFOp>(native(Intrinsic::maxnum))
      .Case<arith::MinNumFOp>(native(Intrinsic::minnum))
      .Case([&](math::ClampFOp) {
        return x.call(Intrinsic::minimum, {y})
            .call(Intrinsic::maximum, {arguments[1]});
      })
      .Case<math::CopySignOp>(native(Intrinsic::copysign))
      .Case<math::FmaOp>(native(Intrinsic::fma))
      .Case<math::FloorOp>(native(Intrinsic::floor))
      .Case<math::CeilOp>(native(Intrinsic::ceil))
      .Case<math::TruncOp>(native(Intrinsic::trunc))
      .Case<math::RoundOp>(native(Intrinsic::round))
      .Case<math::RoundEvenOp>(native(Intrinsic::roundeven))
      .Case<math::SqrtOp>(native(Intrinsic::sqrt))
      .Case<math::RsqrtOp>(either(rsqrt, quickRsqrt))
      .Case<math::CbrtOp>(unary(cbrt))
      .Case<math::PowFOp>(binary(pow))
      .Case([&](math::FPowIOp) {
        // Only an f64 keeps the parity of a large exponent.
        Real base = x.convert(false);
        Real exponent =
            y.with(x.builder().CreateSIToFP(y.value(), base.type()));
        return pow(base, exponent);
      })
      .Case<math::ExpOp>(either(exp, quickExp))
      .Case<math::Exp2Op>(either(exp2, quickExp2))
      .Case<math::ExpM1Op>(unary(expm1))
      .Case<math::LogOp>(either(log, quickLog))
      .Case<math::Log2Op>(either(log2, quickLog2))
      .Case<math::Log10Op>(unary(log10))
      .Case<math::Log1pOp>(unary(log1p))
      .Case<math::SinhOp>(unary(sinh))
      .Case<math::CoshOp>(unary(cosh))
      .Case<math::TanhOp>(either(tanh, quickTanh))
      .Case<math::AsinhOp>(unary(asinh))
      .Case<math::AcoshOp>(unary(acosh))
      .Case<math::AtanhOp>(unary(atanh))
      .Case<math::ErfOp>(unary(erf))
      .Case<math::ErfcOp>(unary(erfc))
      .Case<math::SinOp>(unary(sin))
      .Case<math::CosOp>(unary(cos))
      .Case<math::TanOp>(unary(tan))
      .Case<math::AsinOp>(unary(asin))
      .Case<math::AcosOp>(unary(acos))
      .Case<math::AtanOp>(unary(atan))
      .Case<math::Atan2Op>(binary(atan2))
      .Default(std::nullopt);
}

Value *ScalarEmitter::emitFloat(mlir::Operation *op, Operands operands) {
  if (Value *result = emitBasicFloat(op, operands))
    return result;
  Type *element = elementType(operands.front());
  SmallVector<Real, 3> arguments;
  for (Value *operand : operands)
    arguments.emplace_back(builder, unit, widen(operand));
  if (Value *test = emitFloatTest(op, arguments.front(), arguments.back(),
                                  element->getFltSemantics()))
    return test;
  std::optional<Real> result = emitFunction(op, arguments);
  return result ? convertFloat(result->value(), element) : nullptr;
}

Value *ScalarEmitter::emit(mlir::Operation *op, Operands operands) {
  IRBuilder<>::FastMathFlagGuard guard(builder);
  builder.clearFastMathFlags();
  auto isKnown = [&](mlir::Type type) {
    return convertScalarType(type, builder.getContext()) != nullptr;
  };
  auto dispatch = [&]() -> Value * {
    if (op->getNumResults() != 1 || !isKnown(op->getResult(0).getType()) ||
        !all_of(op->getOperandTypes(), isKnown))
      return nullptr;
    if (auto number = dyn_cast<arith::ConstantOp>(op))
      return constant(number.getValue());
    if (operands.empty())
      return nullptr;
    if (isa<arith::SelectOp>(op))
      return emitSelect(operands[0], operands[1], operands[2]);
    if (isa<mlir::CastOpInterface>(op))
      return emitCast(op, operands.front());
    if (getFloat8Format(op->getOperand(0).getType()))
      return nullptr;
    if (operands.front()->getType()->isFPOrFPVectorTy())
      return emitFloat(op, operands);
    return emitIntegerOp(builder, op, operands);
  };
  Value *result = dispatch();
  if (!result)
    op->emitOpError("cannot be compiled in this form or for these types");
  return result;
}

} // namespace tilefuse
