#include "codegen/math/Integer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace llvm;
namespace arith = mlir::arith;
namespace math = mlir::math;

namespace tilefuse {
namespace {

enum class Rounding { Truncate, Floor, Ceiling };

/// The binary ops that LLVM leaves undefined for some operands.
class TotalOps {
public:
  TotalOps(IRBuilder<> &builder, Value *lhs, Value *rhs)
      : builder(builder), lhs(lhs), rhs(rhs),
        width(lhs->getType()->getScalarSizeInBits()) {}

  /// Null above 64 bits, where division is a library call.
  Value *divide(bool isSigned, Rounding rounding) {
    if (width > 64)
      return nullptr;
    Value *divisor = safeDivisor(isSigned);
    Value *quotient = isSigned ? builder.CreateSDiv(lhs, divisor)
                               : builder.CreateUDiv(lhs, divisor);
    if (rounding != Rounding::Truncate) {
      Value *isInexact =
          builder.CreateICmpNE(builder.CreateMul(quotient, divisor), lhs);
      Value *isNegative = builder.CreateIsNeg(
          isSigned ? builder.CreateXor(lhs, divisor) : constant(0));
      bool up = rounding == Rounding::Ceiling;
      Value *moves = builder.CreateAnd(
          isInexact, up ? builder.CreateNot(isNegative) : isNegative);
      quotient = builder.CreateAdd(
          quotient, builder.CreateIntCast(moves, lhs->getType(), !up));
    }
    return builder.CreateSelect(builder.CreateIsNull(rhs), constant(0),
                                quotient);
  }

  Value *remainder(bool isSigned) {
    if (width > 64)
      return nullptr;
    Value *divisor = safeDivisor(isSigned);
    return isSigned ? builder.CreateSRem(lhs, divisor)
                    : builder.CreateURem(lhs, divisor);
  }

  Value *shiftInZeros(Instruction::BinaryOps opcode) {
    return builder.CreateSelect(builder.CreateICmpULE(rhs, constant(width - 1)),
                                builder.CreateBinOp(opcode, lhs, rhs),
                                constant(0));
  }

  Value *shiftInSign() {
    return builder.CreateAShr(
        lhs, builder.CreateBinaryIntrinsic(Intrinsic::umin, rhs,
                                           constant(width - 1)));
  }

  /// Wraps on overflow. A negative power is 0 unless the base is 1 or -1.
  Value *power() {
    Value *product = constant(1), *square = lhs;
    for (unsigned bit = 0; bit < width; ++bit) {
      Value *isSet = builder.CreateIsNotNull(
          builder.CreateAnd(rhs, APInt::getOneBitSet(width, bit)));
      product = builder.CreateSelect(isSet, builder.CreateMul(product, square),
                                     product);
      square = builder.CreateMul(square, square);
    }
    Value *isFraction = builder.CreateAnd(
        builder.CreateIsNeg(rhs),
        builder.CreateICmpNE(builder.CreateBinaryIntrinsic(Intrinsic::abs, lhs,
                                                           builder.getFalse()),
                             constant(1)));
    return builder.CreateSelect(isFraction, constant(0), product);
  }

private:
  Value *constant(uint64_t number) {
    return ConstantInt::get(lhs->getType(), number);
  }

  /// The divisor, or 1 where dividing would trap.
  Value *safeDivisor(bool isSigned) {
    Value *traps = builder.CreateIsNull(rhs);
    if (isSigned) {
      Value *lowest =
          ConstantInt::get(lhs->getType(), APInt::getSignedMinValue(width));
      Value *minusOne = Constant::getAllOnesValue(lhs->getType());
      traps = builder.CreateOr(
          traps, builder.CreateAnd(builder.CreateICmpEQ(lhs, lowest),
                                   builder.CreateICmpEQ(rhs, minusOne)));
    }
    return builder.CreateSelect(traps, constant(1), rhs);
  }

  IRBuilder<> &builder;
  Value *lhs, *rhs;
  unsigned width;
};

} // namespace

static CmpInst::Predicate convertPredicate(arith::CmpIPredicate predicate) {
  // In the order of arith's enumeration.
  static constexpr CmpInst::Predicate predicates[] = {
      CmpInst::ICMP_EQ,  CmpInst::ICMP_NE,  CmpInst::ICMP_SLT,
      CmpInst::ICMP_SLE, CmpInst::ICMP_SGT, CmpInst::ICMP_SGE,
      CmpInst::ICMP_ULT, CmpInst::ICMP_ULE, CmpInst::ICMP_UGT,
      CmpInst::ICMP_UGE};
  return predicates[static_cast<unsigned>(predicate)];
}

Value *emitIntegerOp(IRBuilder<> &builder, mlir::Operation *op,
                     ArrayRef<Value *> operands) {
  Value *lhs = operands.front(), *rhs = operands.back();
  TotalOps total(builder, lhs, rhs);
  auto plain = [&](Instruction::BinaryOps opcode) {
    return
        [=, &builder](auto) { return builder.CreateBinOp(opcode, lhs, rhs); };
  };
  auto intrinsic = [&](Intrinsic::ID id, Value *second) {
    return [=, &builder](auto) {
      return builder.CreateBinaryIntrinsic(id, lhs, second);
    };
  };
  auto divide = [&](bool isSigned, Rounding rounding) {
    return [=, &total](auto) { return total.divide(isSigned, rounding); };
  };
  Value *neverPoison = builder.getFalse();
  return TypeSwitch<mlir::Operation *, Value *>(op)
      .Case<arith::AddIOp>(plain(Instruction::Add))
      .Case<arith::SubIOp>(plain(Instruction::Sub))
      .Case<arith::MulIOp>(plain(Instruction::Mul))
      .Case<arith::AndIOp>(plain(Instruction::And))
      .Case<arith::OrIOp>(plain(Instruction::Or))
      .Case<arith::XOrIOp>(plain(Instruction::Xor))
      .Case<arith::MaxSIOp>(intrinsic(Intrinsic::smax, rhs))
      .Case<arith::MaxUIOp>(intrinsic(Intrinsic::umax, rhs))
      .Case<arith::MinSIOp>(intrinsic(Intrinsic::smin, rhs))
      .Case<arith::MinUIOp>(intrinsic(Intrinsic::umin, rhs))
      .Case<math::AbsIOp>(intrinsic(Intrinsic::abs, neverPoison))
      .Case<math::CountLeadingZerosOp>(intrinsic(Intrinsic::ctlz, neverPoison))
      .Case<math::CountTrailingZerosOp>(intrinsic(Intrinsic::cttz, neverPoison))
      .Case([&](math::CtPopOp) {
        return builder.CreateUnaryIntrinsic(Intrinsic::ctpop, lhs);
      })
      .Case<arith::DivSIOp>(divide(true, Rounding::Truncate))
      .Case<arith::DivUIOp>(divide(false, Rounding::Truncate))
      .Case<arith::FloorDivSIOp>(divide(true, Rounding::Floor))
      .Case<arith::CeilDivSIOp>(divide(true, Rounding::Ceiling))
      .Case<arith::CeilDivUIOp>(divide(false, Rounding::Ceiling))
      .Case([&](arith::RemSIOp) { return total.remainder(true); })
      .Case([&](arith::RemUIOp) { return total.remainder(false); })
      .Case([&](arith::ShLIOp) { return total.shiftInZeros(Instruction::Shl); })
      .Case(
          [&](arith::ShRUIOp) { return total.shiftInZeros(Instruction::LShr); })
      .Case([&](arith::ShRSIOp) { return total.shiftInSign(); })
      .Case([&](math::IPowIOp) { return total.power(); })
      .Case([&](arith::CmpIOp compare) {
        return builder.CreateICmp(convertPredicate(compare.getPredicate()), lhs,
                                  rhs);
      })
      .Default(nullptr);
}

} // namespace tilefuse
