// Formulas that emit LLVM instructions.

#include "codegen/math/Real.h"

using namespace llvm;

namespace tilefuse {

PreciseConstant Real::split(PreciseConstant number) const {
  if (!isSingle())
    return number;
  double high = static_cast<float>(number.high);
  return {high, number.high - high};
}

Real Real::convert(bool single) const {
  Type *element = single ? builder().getFloatTy() : builder().getDoubleTy();
  return with(builder().CreateFPCast(value(), type()->getWithNewType(element)));
}

Value *Real::bits() const {
  return builder().CreateBitCast(value(), integer(0)->getType());
}

Real Real::fromBits(Value *integer) const {
  return with(builder().CreateBitCast(integer, type()));
}

Value *Real::integer(int64_t number) const {
  Type *element = builder().getIntNTy(type()->getScalarSizeInBits());
  return ConstantInt::getSigned(type()->getWithNewType(element), number);
}

Real Real::powerOfTwo(Value *exponent) const {
  Value *biased = builder().CreateAdd(exponent, integer(exponentBias()));
  return fromBits(builder().CreateShl(biased, fractionBits()));
}

Value *Real::hasSignBit() const { return builder().CreateIsNeg(bits()); }

Real Real::select(Value *condition, Term ifTrue, Term ifFalse) const {
  return with(
      builder().CreateSelect(condition, ifTrue.as(type()), ifFalse.as(type())));
}

Real Real::call(Intrinsic::ID intrinsic, ArrayRef<Term> others) const {
  SmallVector<Value *, 3> arguments{value()};
  for (const Term &other : others)
    arguments.push_back(other.as(type()));
  return with(builder().CreateIntrinsic(type(), intrinsic, arguments));
}

Real Real::run(Intrinsic::ID instruction) const {
  auto runOn = [&](Value *element) {
    FastMathFlags flags;
    // Of the generic intrinsics, only tanh needs the flag to be selected.
    flags.setApproxFunc(instruction == Intrinsic::tanh);
    return builder().CreateIntrinsic(element->getType(), instruction, {element},
                                     flags);
  };
  auto *vector = dyn_cast<FixedVectorType>(type());
  if (!vector)
    return with(runOn(value()));
  Value *result = PoisonValue::get(vector);
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane)
    result = builder().CreateInsertElement(
        result, runOn(builder().CreateExtractElement(value(), lane)), lane);
  return with(result);
}

Real clamp(Real x, double lowest, double highest) {
  if (x.isSingle() && x.unit().hasStrictMaximum)
    return x.call(Intrinsic::maximum, {lowest})
        .call(Intrinsic::minimum, {highest});
  x = x.except(x < lowest, lowest);
  return x.except(x > highest, highest);
}

Real polynomial(Real x, ArrayRef<double> forF32, ArrayRef<double> forF64) {
  ArrayRef<double> coefficients = x.isSingle() ? forF32 : forF64;
  Real sum = x.constant(coefficients.back());
  for (double coefficient : reverse(coefficients.drop_back()))
    sum = fma(sum, x, coefficient);
  return sum;
}

} // namespace tilefuse
