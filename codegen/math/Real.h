// Formulas that emit LLVM instructions.
//
// A Real is an f32 or f64 value, scalar or vector, whose operators emit code,
// so that `fma(x * x, 0.5, x)` reads as the formula that it builds. A plain
// number in a formula is rounded to the type of the Real beside it.

#ifndef TILEFUSE_CODEGEN_MATH_REAL_H
#define TILEFUSE_CODEGEN_MATH_REAL_H

#include "codegen/math/FloatUnit.h"

#include "llvm/IR/IRBuilder.h"

namespace tilefuse {

class Real;

/// A constant to twice the precision of a double.
struct PreciseConstant {
  double high, low;
};
inline constexpr PreciseConstant ln2{0.6931471805599453,
                                     2.3190468138462996e-17};
inline constexpr PreciseConstant log2e{1.4426950408889634,
                                       2.0355273740931033e-17};

/// A Real or a number.
class Term {
public:
  Term(const Real &real);
  Term(double number) : number(number) {}

  llvm::Value *as(llvm::Type *type) const {
    return value ? value : llvm::ConstantFP::get(type, number);
  }

private:
  llvm::Value *value = nullptr;
  double number = 0;
};

class Real {
public:
  Real(llvm::IRBuilder<> &builder, const FloatUnit &unit, llvm::Value *value)
      : irBuilder(&builder), floatUnit(&unit), irValue(value) {}

  llvm::IRBuilder<> &builder() const { return *irBuilder; }
  const FloatUnit &unit() const { return *floatUnit; }
  llvm::Value *value() const { return irValue; }
  llvm::Type *type() const { return irValue->getType(); }

  bool isSingle() const { return type()->getScalarType()->isFloatTy(); }
  int fractionBits() const { return isSingle() ? 23 : 52; }
  int exponentBias() const { return isSingle() ? 127 : 1023; }

  /// Other values for the same builder.
  Real with(llvm::Value *other) const { return {builder(), unit(), other}; }
  Real constant(double number) const { return with(Term(number).as(type())); }
  /// The leading part of `number` in this type, and what is left of it.
  PreciseConstant split(PreciseConstant number) const;
  /// This value as an f32 if `single`, else as an f64.
  Real convert(bool single) const;

  /// The representation as an integer, and back.
  llvm::Value *bits() const;
  Real fromBits(llvm::Value *integer) const;
  /// An integer constant of the type of bits().
  llvm::Value *integer(int64_t number) const;
  /// 2^exponent, for an integer that gives a normal number.
  Real powerOfTwo(llvm::Value *exponent) const;
  llvm::Value *hasSignBit() const;

  /// Picks between two terms of this value's type.
  Real select(llvm::Value *condition, Term ifTrue, Term ifFalse) const;
  /// This value, but `other` where `condition` holds.
  Real except(llvm::Value *condition, Term other) const {
    return select(condition, other, *this);
  }

  /// Calls one of LLVM's target-independent intrinsics.
  Real call(llvm::Intrinsic::ID intrinsic,
            llvm::ArrayRef<Term> others = {}) const;
  /// Whether `instruction`, a field of the FloatUnit, applies to this value.
  bool has(llvm::Intrinsic::ID instruction) const {
    return isSingle() && instruction != llvm::Intrinsic::not_intrinsic;
  }
  /// Runs such an instruction on each element.
  Real run(llvm::Intrinsic::ID instruction) const;

  Real operator-() const { return with(builder().CreateFNeg(value())); }
  Real operator+(Term rhs) const { return apply(Binary::FAdd, rhs); }
  Real operator-(Term rhs) const { return apply(Binary::FSub, rhs); }
  Real operator*(Term rhs) const { return apply(Binary::FMul, rhs); }
  Real operator/(Term rhs) const { return apply(Binary::FDiv, rhs); }

  // As in C, only `differs` holds for a NaN.
  llvm::Value *operator<(Term rhs) const { return test(Test::FCMP_OLT, rhs); }
  llvm::Value *operator>(Term rhs) const { return test(Test::FCMP_OGT, rhs); }
  llvm::Value *operator>=(Term rhs) const { return test(Test::FCMP_OGE, rhs); }
  llvm::Value *equals(Term rhs) const { return test(Test::FCMP_OEQ, rhs); }
  llvm::Value *differs(Term rhs) const { return test(Test::FCMP_UNE, rhs); }

private:
  using Binary = llvm::Instruction::BinaryOps;
  using Test = llvm::CmpInst::Predicate;

  Real apply(Binary opcode, Term rhs) const {
    return with(builder().CreateBinOp(opcode, value(), rhs.as(type())));
  }
  llvm::Value *test(Test predicate, Term rhs) const {
    return builder().CreateFCmp(predicate, value(), rhs.as(type()));
  }

  llvm::IRBuilder<> *irBuilder;
  const FloatUnit *floatUnit;
  llvm::Value *irValue;
};

inline Term::Term(const Real &real) : value(real.value()) {}

inline Real operator-(double lhs, Real rhs) { return rhs.constant(lhs) - rhs; }
inline Real operator/(double lhs, Real rhs) { return rhs.constant(lhs) / rhs; }

inline Real abs(Real x) { return x.call(llvm::Intrinsic::fabs); }
inline Real sqrt(Real x) { return x.call(llvm::Intrinsic::sqrt); }
inline Real trunc(Real x) { return x.call(llvm::Intrinsic::trunc); }
inline Real roundEven(Real x) { return x.call(llvm::Intrinsic::roundeven); }
inline Real copySign(Real magnitude, Real sign) {
  return magnitude.call(llvm::Intrinsic::copysign, {sign});
}
inline Real fma(Real x, Term factor, Term addend) {
  return x.call(llvm::Intrinsic::fma, {factor, addend});
}

/// Limits `x` to an interval, and passes NaN on.
Real clamp(Real x, double lowest, double highest);

/// Evaluates whichever polynomial belongs to the type of `x`.
Real polynomial(Real x, llvm::ArrayRef<double> forF32,
                llvm::ArrayRef<double> forF64);

} // namespace tilefuse

#endif
