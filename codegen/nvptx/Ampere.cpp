#include "codegen/nvptx/Ampere.h"

#include "llvm/IR/IntrinsicsNVPTX.h"

using namespace llvm;
using namespace tilefuse;

static Registers membersOf(IRBuilder<> &b, Value *structure) {
  Registers members;
  for (unsigned index : seq(structure->getType()->getStructNumElements()))
    members.push_back(b.CreateExtractValue(structure, index));
  return members;
}

Registers nvptx::emitMmaSync(IRBuilder<> &b, Type *element, Words left,
                             Words right, Words sums) {
  bool isHalf = element->isHalfTy();
  Registers operands;
  for (Value *word : concat<Value *const>(left, right))
    operands.push_back(
        isHalf ? b.CreateBitCast(word, FixedVectorType::get(element, 2))
               : word);
  append_range(operands, sums);
  return membersOf(
      b, b.CreateIntrinsic(isHalf ? Intrinsic::nvvm_mma_m16n8k16_row_col_f32_f32
                                  : Intrinsic::nvvm_mma_m16n8k16_row_col_bf16,
                           operands));
}

Registers nvptx::emitLdmatrix(IRBuilder<> &b, Value *pointer, bool transposed) {
  Intrinsic::ID load =
      transposed ? Intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16
                 : Intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16;
  return membersOf(b, b.CreateIntrinsic(load, pointer->getType(), pointer));
}
