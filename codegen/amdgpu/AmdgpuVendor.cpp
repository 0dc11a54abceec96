// The ids, lane exchanges and barriers of AMD's GPUs.

#include "codegen/gpu/Vendor.h"

#include "llvm/IR/IntrinsicsAMDGPU.h"

using namespace llvm;

namespace tilefuse {
namespace {

class AmdgpuVendor final : public Vendor {
public:
  using Vendor::Vendor;

  void markKernel(Function &function, tile::KernelOp kernel) override {
    waveSize = tile::Chip::of(kernel).waveSize;
    std::string threads = std::to_string(kernel.getThreads());
    function.setCallingConv(CallingConv::AMDGPU_KERNEL);
    function.setVisibility(GlobalValue::ProtectedVisibility);
    function.addFnAttr("amdgpu-flat-work-group-size", threads + "," + threads);
    function.addFnAttr("uniform-work-group-size", "true");
  }

  Value *threadIndex() override {
    return builder.CreateIntrinsic(Intrinsic::amdgcn_workitem_id_x, {});
  }

  Value *groupIndex() override {
    return builder.CreateIntrinsic(Intrinsic::amdgcn_workgroup_id_x, {});
  }

  /// Takes the cheapest instruction that reaches far enough.
  Value *shuffleXor(Value *word, unsigned mask) override {
    if (mask < 4)
      return permuteRow(word, quadPermutation(mask));
    if (mask == 8)
      return permuteRow(word, rotateRowByEight);
    if (mask < 32) {
      // The pattern holds an and, an or and an xor mask of five bits each.
      return builder.CreateIntrinsic(Intrinsic::amdgcn_ds_swizzle,
                                     {word, builder.getInt32(mask << 10 | 31)});
    }
    Value *lane = builder.CreateAnd(threadIndex(), waveSize - 1);
    Value *byteAddress = builder.CreateShl(builder.CreateXor(lane, mask), 2);
    return builder.CreateIntrinsic(Intrinsic::amdgcn_ds_bpermute,
                                   {byteAddress, word});
  }

  Value *ballot(Value *condition) override {
    return builder.CreateIntrinsic(builder.getIntNTy(waveSize),
                                   Intrinsic::amdgcn_ballot, {condition});
  }

  void barrier() override {
    // The instruction itself orders no memory.
    SyncScope::ID scope =
        builder.getContext().getOrInsertSyncScopeID("workgroup");
    builder.CreateFence(AtomicOrdering::Release, scope);
    builder.CreateIntrinsic(Intrinsic::amdgcn_s_barrier, {});
    builder.CreateFence(AtomicOrdering::Acquire, scope);
  }

private:
  // Controls of the DPP modifier, which permutes within rows of 16 lanes.
  static constexpr unsigned rotateRowByEight = 0x128;
  static unsigned quadPermutation(unsigned mask) {
    unsigned control = 0;
    for (unsigned lane = 0; lane < 4; ++lane)
      control |= (lane ^ mask) << (2 * lane);
    return control;
  }

  Value *permuteRow(Value *word, unsigned control) {
    Value *allRows = builder.getInt32(0xf), *allBanks = allRows;
    return builder.CreateIntrinsic(
        word->getType(), Intrinsic::amdgcn_update_dpp,
        {PoisonValue::get(word->getType()), word, builder.getInt32(control),
         allRows, allBanks, builder.getTrue()});
  }

  unsigned waveSize = 0;
};

} // namespace

std::unique_ptr<Vendor> createAmdgpuVendor(IRBuilder<> &builder) {
  return std::make_unique<AmdgpuVendor>(builder);
}

} // namespace tilefuse
