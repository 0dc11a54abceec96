#include "codegen/nvptx/Miscompiles.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;

static bool isSignedMinMax(Value *value) {
  auto *call = dyn_cast<MinMaxIntrinsic>(value);
  return call && call->isSigned();
}

/// ptxas 13.0 merges two signed minima or maxima into one instruction, and then
/// loses the sign of a negated operand. It gets unsigned ones right, and with
/// the sign bits flipped they are the same.
static void keepApart(MinMaxIntrinsic *outer) {
  IRBuilder<> b(outer);
  APInt sign = APInt::getSignMask(outer->getType()->getScalarSizeInBits());
  Value *lhs = b.CreateXor(outer->getLHS(), sign);
  Value *flipped = b.CreateBinaryIntrinsic(
      outer->isMax() ? Intrinsic::umax : Intrinsic::umin, lhs,
      b.CreateXor(outer->getRHS(), sign));
  outer->replaceAllUsesWith(b.CreateXor(flipped, sign));
  outer->eraseFromParent();
}

/// LLVM 22 drops a check that the amount is below 64, since PTX clamps it, but
/// PTX only sees its low 32 bits. A mask hides the pattern.
static void maskAmount(Instruction *shift) {
  shift->setOperand(1, IRBuilder<>(shift).CreateAnd(shift->getOperand(1), 63));
}

void tilefuse::nvptx::avoidMiscompiles(Module &module) {
  SmallVector<MinMaxIntrinsic *> nested;
  for (Function &function : module) {
    for (Instruction &instruction : instructions(function)) {
      if (isSignedMinMax(&instruction) &&
          any_of(instruction.operand_values(), isSignedMinMax))
        nested.push_back(cast<MinMaxIntrinsic>(&instruction));
      if (instruction.isShift() && instruction.getType()->isIntegerTy(64))
        maskAmount(&instruction);
    }
  }
  for_each(nested, keepApart);
}
