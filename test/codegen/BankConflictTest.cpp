// Computes the address of every access to shared memory in attention's compiled
// kernels, for each lane, and counts the lanes that meet in a bank.

#include "codegen/Compiler.h"
#include "dialect/tile/Chip.h"
#include "lowering/Differentiate.h"
#include "test/codegen/TileProgram.h"

#include "llvm/Analysis/ConstantFolding.h"
#include "llvm/AsmParser/Parser.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsAMDGPU.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/SourceMgr.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

using namespace llvm;
using namespace tilefuse;

namespace {

/// The values of one thread that depend on nothing but its index.
class ThreadValues {
public:
  explicit ThreadValues(int64_t thread) : thread(thread) {}

  int64_t offsetOf(Value *pointer) {
    auto *step = dyn_cast<GEPOperator>(pointer);
    if (!step)
      return 0;
    EXPECT_TRUE(step->getSourceElementType()->isIntegerTy(8));
    return offsetOf(step->getPointerOperand()) +
           cast<ConstantInt>(get(step->getOperand(1)))->getSExtValue();
  }

private:
  Constant *get(Value *value) {
    if (auto *constant = dyn_cast<Constant>(value))
      return constant;
    if (Constant *result = known.lookup(value))
      return result;
    Constant *result = compute(cast<Instruction>(value));
    return known[value] = result;
  }

  Constant *compute(Instruction *instruction) {
    // The index of a slot, which moves all lanes alike.
    if (isa<PHINode>(instruction))
      return ConstantInt::get(instruction->getType(), 1);
    if (auto *call = dyn_cast<CallInst>(instruction)) {
      Intrinsic::ID id = call->getIntrinsicID();
      if (id == Intrinsic::nvvm_read_ptx_sreg_tid_x ||
          id == Intrinsic::amdgcn_workitem_id_x)
        return ConstantInt::get(call->getType(), thread);
      // These only tell the compiler something about their operand.
      if (id == Intrinsic::nvvm_shfl_sync_idx_i32)
        return get(call->getArgOperand(1));
      if (id == Intrinsic::amdgcn_readfirstlane || call->isInlineAsm())
        return get(call->getArgOperand(0));
    }
    SmallVector<Constant *> operands;
    for (Value *operand : instruction->operands())
      operands.push_back(get(operand));
    return ConstantFoldInstOperands(instruction, operands,
                                    instruction->getDataLayout());
  }

  int64_t thread;
  DenseMap<Value *, Constant *> known;
};

struct Access {
  Value *pointer = nullptr;
  int64_t bytes = 16;
  bool reads = false;
};

Access sharedAccessOf(Instruction &instruction) {
  Access access;
  if (Value *pointer = getLoadStorePointerOperand(&instruction))
    access = {pointer,
              static_cast<int64_t>(instruction.getDataLayout().getTypeStoreSize(
                  getLoadStoreType(&instruction))),
              isa<LoadInst>(instruction)};
  // ldmatrix and cp.async.
  else if (auto *call = dyn_cast<CallInst>(&instruction);
           call && !call->arg_empty())
    access.pointer = call->getArgOperand(0);
  bool isShared = access.pointer && access.pointer->getType()->isPointerTy() &&
                  access.pointer->getType()->getPointerAddressSpace() == 3;
  return isShared ? access : Access();
}

/// The most words that the lanes of one phase ask of one bank. A phase serves
/// as many neighbouring lanes as fill the banks, except for the 16-byte reads
/// of some AMD chips, whose groups come from published measurements.
size_t countWays(StringRef chip, const Access &access,
                 ArrayRef<int64_t> offsets) {
  int64_t banks = chip == "gfx950" && access.reads ? 64 : 32;
  // A phase's lanes differ by the xor of any of these.
  SmallVector<size_t> toggles;
  for (int64_t bit = 1; bit * std::max<int64_t>(access.bytes / 4, 1) < banks;
       bit *= 2)
    toggles.push_back(bit);
  if (access.reads && access.bytes == 16 && chip.starts_with("gfx") &&
      chip != "gfx1201")
    toggles = banks == 64 ? SmallVector<size_t>{1, 2, 12, 20}
                          : SmallVector<size_t>{1, 2, 20};
  size_t ways = 0;
  for (size_t first = 0; first < offsets.size(); ++first) {
    SmallVector<size_t> lanes = {first};
    for (size_t toggle : toggles)
      for (size_t lane : to_vector(lanes))
        lanes.push_back(lane ^ toggle);
    // Accesses are aligned, so their first words tell.
    std::map<int64_t, std::set<int64_t>> words;
    for (size_t lane : lanes) {
      std::set<int64_t> &bank = words[offsets[lane] / 4 % banks];
      bank.insert(offsets[lane] / 4);
      ways = std::max(ways, bank.size());
    }
  }
  return ways;
}

TEST(BankModelTest, SeesTheConflictsOfAPlainMatrix) {
  auto rows = [](int64_t stride) {
    return map_to_vector(seq<int64_t>(64),
                         [&](int64_t lane) { return lane * stride; });
  };
  Access read = {.reads = true};
  EXPECT_EQ(countWays("sm_80", read, rows(256)), 8U);
  EXPECT_EQ(countWays("gfx950", read, rows(256)), 16U);
  EXPECT_EQ(countWays("gfx942", read, rows(32)), 2U);
  EXPECT_EQ(countWays("gfx942", read, rows(16)), 1U);
}

class BankConflictTest
    : public testing::TestWithParam<std::tuple<const char *, int>> {};

TEST_P(BankConflictTest, AttentionHasNone) {
  auto [chip, dimension] = GetParam();
  auto compiler = cantFail(
      Compiler::create(substitute(R"(
    !heads = tensor<?x?x?x$dimensionxbf16>
    func.func @f(%q: !heads, %k: !heads, %v: !heads) -> !heads {
      %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
      return %out : !heads
    })",
                                  {{"dimension", std::to_string(dimension)}}),
                       "attention.mlir"));
  cantFail(
      compiler->differentiate(0, {.arguments = {0, 1, 2}, .results = {0}}));

  // Two warps, since the first one's offsets are zero.
  std::vector<ThreadValues> threads;
  for (int64_t thread = 0; thread < 2 * tile::Chip::find(chip)->waveSize;
       ++thread)
    threads.emplace_back(thread);
  LLVMContext context;
  std::vector<std::unique_ptr<Module>> modules;
  int64_t reads = 0, fills = 0;
  for (size_t function : {1, 2}) {
    SMDiagnostic problem;
    modules.push_back(parseAssemblyString(
        cantFail(compiler->emit(function, 0, chip, Stage::Llvm)), problem,
        context));
    ASSERT_TRUE(modules.back());
    for (Function &kernel : *modules.back()) {
      if (kernel.getName().ends_with("_terms"))
        continue;
      for (Instruction &instruction : instructions(kernel)) {
        Access access = sharedAccessOf(instruction);
        if (!access.pointer)
          continue;
        ++(instruction.getType()->isVoidTy() ? fills : reads);
        auto offsets = map_to_vector(threads, [&](ThreadValues &thread) {
          return thread.offsetOf(access.pointer);
        });
        ASSERT_EQ(countWays(chip, access, offsets), 1U)
            << kernel.getName().str() << ": " << access.bytes << " bytes at "
            << testing::PrintToString(offsets);
      }
    }
  }
  EXPECT_GT(reads, 50);
  EXPECT_GT(fills, 10);
}

INSTANTIATE_TEST_SUITE_P(Chips, BankConflictTest,
                         testing::Combine(testing::Values("sm_80", "gfx942",
                                                          "gfx950", "gfx1100",
                                                          "gfx1201"),
                                          testing::Values(64, 128, 256)));

} // namespace
