#include "codegen/math/Float8.h"

#include "llvm/IR/IntrinsicsAMDGPU.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

#include <cmath>

using namespace llvm;
using namespace tilefuse;
using Hardware = FloatUnit::Float8;

static constexpr int singleFraction = 23, singleBias = 127;
static constexpr int64_t signBit = 0x80;

namespace {
struct Format {
  explicit Format(const fltSemantics &semantics)
      : fraction(static_cast<int>(APFloat::semanticsPrecision(semantics)) - 1),
        bias(1 - APFloat::semanticsMinExponent(semantics)),
        largest(APFloat::getLargest(semantics).convertToDouble()),
        hasInfinity(APFloat::semanticsHasInf(semantics)),
        hasNegativeZero(APFloat::getZero(semantics, true).isNegative()) {}

  bool isConvertedBy(Hardware hardware) const {
    return hardware != Hardware::None &&
           hasNegativeZero != (hardware == Hardware::AmdgpuFnuz);
  }
  int64_t getNan() const { return hasNegativeZero ? signBit - 1 : signBit; }
  /// What turns the exponent field into that of an f32.
  int64_t getRebias() const {
    return int64_t{singleBias - bias} << singleFraction;
  }

  int fraction, bias;
  double largest;
  bool hasInfinity, hasNegativeZero;
};
} // namespace

/// `value` with `count` elements, by dropping the last or adding zeros. A count
/// of 0 stands for a scalar.
static Value *resize(IRBuilder<> &builder, Value *value, unsigned count) {
  if (!value->getType()->isVectorTy())
    value = builder.CreateVectorSplat(1, value);
  if (count == 0)
    return builder.CreateExtractElement(value, uint64_t{0});
  unsigned own = cast<FixedVectorType>(value->getType())->getNumElements();
  SmallVector<int> picks;
  for (unsigned index = 0; index < count; ++index)
    picks.push_back(static_cast<int>(std::min(index, own)));
  return builder.CreateShuffleVector(
      value, Constant::getNullValue(value->getType()), picks);
}

static unsigned countElements(Value *value) {
  auto *vector = dyn_cast<FixedVectorType>(value->getType());
  return vector ? vector->getNumElements() : 0;
}

static unsigned countPairs(Value *value) {
  return std::max((countElements(value) + 1) / 2, 1U);
}

static Value *narrowPairs(Real single, const Format &format) {
  IRBuilder<> &builder = single.builder();
  bool isNvptx = single.unit().float8 == Hardware::Nvptx;
  bool isE4M3 = format.fraction == 3;
  // AMD's instructions overflow to NaN or infinity.
  Real safe = isNvptx ? single
                      : single.call(Intrinsic::maxnum, {-format.largest})
                            .call(Intrinsic::minnum, {format.largest});
  uint64_t pairs = countPairs(single.value());
  Value *source = resize(builder, safe.value(), 2 * pairs);
  Value *result =
      PoisonValue::get(FixedVectorType::get(builder.getInt16Ty(), pairs));
  for (uint64_t pair = 0; pair < pairs; ++pair) {
    Value *low = builder.CreateExtractElement(source, 2 * pair);
    Value *high = builder.CreateExtractElement(source, 2 * pair + 1);
    Value *packed =
        isNvptx
            ? builder.CreateIntrinsic(isE4M3 ? Intrinsic::nvvm_ff_to_e4m3x2_rn
                                             : Intrinsic::nvvm_ff_to_e5m2x2_rn,
                                      {high, low})
            : builder.CreateIntrinsic(
                  isE4M3 ? Intrinsic::amdgcn_cvt_pk_fp8_f32
                         : Intrinsic::amdgcn_cvt_pk_bf8_f32,
                  {low, high, builder.getInt32(0), builder.getFalse()});
    result = builder.CreateInsertElement(
        result, builder.CreateTrunc(packed, builder.getInt16Ty()), pair);
  }
  result = builder.CreateBitCast(
      result, FixedVectorType::get(builder.getInt8Ty(), 2 * pairs));
  return resize(builder, result, countElements(single.value()));
}

static Value *narrowBits(Real single, const Format &format) {
  IRBuilder<> &builder = single.builder();
  Real magnitude = abs(single);
  magnitude = magnitude.except(magnitude > format.largest, format.largest);
  int dropped = singleFraction - format.fraction;
  Value *bits = magnitude.bits();
  Value *isOdd = builder.CreateAnd(builder.CreateLShr(bits, dropped), 1);
  int64_t almostHalf = (int64_t{1} << (dropped - 1)) - 1;
  Value *normal = builder.CreateLShr(
      builder.CreateAdd(builder.CreateAdd(bits, isOdd),
                        single.integer(almostHalf - format.getRebias())),
      dropped);
  // In a sum with this, the last bit of an f32 is that of a subnormal.
  double anchor = std::ldexp(1.0, 1 - format.bias + dropped);
  Value *code = builder.CreateSelect(
      magnitude < std::ldexp(1.0, 1 - format.bias),
      builder.CreateAnd((magnitude + anchor).bits(), 0xff), normal);
  Value *isNegative = single.hasSignBit();
  if (!format.hasNegativeZero)
    isNegative = builder.CreateAnd(isNegative, builder.CreateIsNotNull(code));
  return builder.CreateTrunc(
      builder.CreateSelect(isNegative, builder.CreateOr(code, signBit), code),
      code->getType()->getWithNewBitWidth(8));
}

Value *tilefuse::narrowToFloat8(Real single, const fltSemantics &semantics) {
  Format format(semantics);
  Hardware hardware = single.unit().float8;
  if (hardware == Hardware::Nvptx && format.isConvertedBy(hardware))
    return narrowPairs(single, format);
  Value *bytes = format.isConvertedBy(hardware) ? narrowPairs(single, format)
                                                : narrowBits(single, format);
  return single.builder().CreateSelect(
      single.differs(single),
      ConstantInt::get(bytes->getType(), format.getNan()), bytes);
}

static Value *widenPairs(IRBuilder<> &builder, Hardware hardware, Value *bytes,
                         const Format &format) {
  bool isE4M3 = format.fraction == 3;
  uint64_t pairs = countPairs(bytes);
  Value *source =
      builder.CreateBitCast(resize(builder, bytes, 2 * pairs),
                            FixedVectorType::get(builder.getInt16Ty(), pairs));
  Value *result = PoisonValue::get(FixedVectorType::get(
      hardware == Hardware::Nvptx ? builder.getHalfTy() : builder.getFloatTy(),
      2 * pairs));
  for (uint64_t pair = 0; pair < pairs; ++pair) {
    Value *packed = builder.CreateExtractElement(source, pair);
    Value *wide = hardware == Hardware::Nvptx
                      ? builder.CreateIntrinsic(
                            isE4M3 ? Intrinsic::nvvm_e4m3x2_to_f16x2_rn
                                   : Intrinsic::nvvm_e5m2x2_to_f16x2_rn,
                            {packed})
                      : builder.CreateIntrinsic(
                            isE4M3 ? Intrinsic::amdgcn_cvt_pk_f32_fp8
                                   : Intrinsic::amdgcn_cvt_pk_f32_bf8,
                            {builder.CreateZExt(packed, builder.getInt32Ty()),
                             builder.getFalse()});
    for (uint64_t half : {0, 1})
      result = builder.CreateInsertElement(
          result, builder.CreateExtractElement(wide, half), 2 * pair + half);
  }
  return resize(builder, result, countElements(bytes));
}

Value *tilefuse::widenFloat8(IRBuilder<> &builder, const FloatUnit &unit,
                             Value *bytes, const fltSemantics &semantics) {
  Format format(semantics);
  if (format.isConvertedBy(unit.float8))
    return widenPairs(builder, unit.float8, bytes, format);
  auto typeOf = [&](Type *element) {
    return bytes->getType()->getWithNewType(element);
  };
  // The one format with infinities is the upper byte of an f16.
  if (format.hasInfinity)
    return builder.CreateBitCast(
        builder.CreateShl(
            builder.CreateZExt(bytes, typeOf(builder.getInt16Ty())), 8),
        typeOf(builder.getHalfTy()));

  Value *bits = builder.CreateZExt(bytes, typeOf(builder.getInt32Ty()));
  Value *code = builder.CreateAnd(bits, signBit - 1);
  Real count(builder, unit,
             builder.CreateSIToFP(code, typeOf(builder.getFloatTy())));
  Real normal = count.fromBits(builder.CreateAdd(
      builder.CreateShl(code, singleFraction - format.fraction),
      count.integer(format.getRebias())));
  Real magnitude =
      normal.except(count < (1 << format.fraction),
                    count * std::ldexp(1.0, 1 - format.bias - format.fraction));
  Value *sign = builder.CreateShl(builder.CreateAnd(bits, signBit), 24);
  Value *isNan = builder.CreateICmpEQ(format.hasNegativeZero ? code : bits,
                                      count.integer(format.getNan()));
  return count.fromBits(builder.CreateOr(magnitude.bits(), sign))
      .except(isNan, NAN)
      .value();
}
