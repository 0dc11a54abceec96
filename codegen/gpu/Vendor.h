// What the shared distribution code needs from a GPU vendor.

#ifndef TILEFUSE_CODEGEN_GPU_VENDOR_H
#define TILEFUSE_CODEGEN_GPU_VENDOR_H

#include "dialect/tile/Ops.h"

#include "llvm/IR/IRBuilder.h"

namespace tilefuse {

class Thread;

/// The LLVM values that stand for one value of a kernel, in one thread.
using Registers = llvm::SmallVector<llvm::Value *, 4>;

using Words = llvm::ArrayRef<llvm::Value *>;

/// Every vendor numbers these alike.
constexpr unsigned globalAddressSpace = 1, sharedAddressSpace = 3;

/// What one thread reads of global memory. It gets zeros unless `wanted`.
struct Source {
  /// A buffer is smaller than this, and offsets from this on lie outside it.
  static constexpr int64_t mostBytes = int64_t{1} << 30;

  llvm::Value *pointer, *wanted;
  /// If these are set, `pointer` is the start of the whole warp's buffer. Past
  /// its end, a thread gets zeros too.
  llvm::Value *offset = nullptr, *bufferBytes = nullptr;
};

/// One kernel's vendor-specific instructions. Integers are i32.
class Vendor {
public:
  explicit Vendor(llvm::IRBuilder<> &builder) : builder(builder) {}
  virtual ~Vendor() = default;

  /// Makes `function` an entry point for the kernel's launch shape.
  virtual void markKernel(llvm::Function &function, tile::KernelOp kernel) = 0;
  virtual llvm::Value *threadIndex() = 0;
  virtual llvm::Value *groupIndex() = 0;
  /// The value of the lane whose index differs in the bits of `mask`.
  virtual llvm::Value *shuffleXor(llvm::Value *word, unsigned mask) = 0;
  /// One bit for each lane's condition, in an integer as wide as the warp.
  virtual llvm::Value *ballot(llvm::Value *condition) = 0;
  /// Waits for the computing warps, and orders their shared-memory accesses.
  virtual void barrier() = 0;
  /// Likewise for the warps of the thread's own warpgroup.
  virtual void warpgroupBarrier(Thread &thread) { barrier(); }

  /// `word` again, but what is computed from it stays in the current branch.
  virtual llvm::Value *pin(llvm::Value *word) = 0;

  /// `word` again, which is the same throughout the warp, in a form that the
  /// compiler knows to be so.
  virtual llvm::Value *uniform(llvm::Value *word) = 0;

  /// The low and the high word of an i64.
  virtual Registers split(llvm::Value *wide) {
    return {builder.CreateTrunc(wide, builder.getInt32Ty()),
            builder.CreateTrunc(builder.CreateLShr(wide, 32),
                                builder.getInt32Ty())};
  }

  /// Whether a `Source` may lie in a buffer.
  virtual bool hasBuffers() const { return false; }
  /// Reads up to 16 aligned bytes as 32-bit words. Fewer than 4 bytes are
  /// extended with zeros.
  virtual Registers load(const Source &source, int64_t bytes, Thread &thread);
  virtual void store(llvm::ArrayRef<llvm::Value *> words, llvm::Value *pointer,
                     int64_t bytes, llvm::Value *wanted, Thread &thread);

  /// Combines a value with global memory atomically.
  virtual llvm::AtomicRMWInst *update(llvm::AtomicRMWInst::BinOp operation,
                                      llvm::Value *pointer, llvm::Value *value);
  virtual void addPair(Words words, llvm::Value *pointer, llvm::Value *wanted) {
    llvm_unreachable("the chip has no atomic for two floats");
  }

  /// One warp-level MMA: `sums` plus `left` times `right`, all as fragments.
  virtual Registers emitMma(const tile::MmaInstruction &mma,
                            llvm::Type *element, Words left, Words right,
                            Words sums) = 0;
  /// How many words of operands to read ahead of their MMAs, where the back end
  /// does not schedule that itself; and a scheduling barrier that keeps this
  /// order.
  virtual size_t wordsAhead() const { return 0; }
  virtual void keepOrder() {}
  /// Keeps the instruction that gives this sum in the current basic block.
  virtual void keepHere(llvm::Value *sum) {}
  /// If the instruction `hasBlockLoads`: ldmatrix, which gives one word of each
  /// of four 8x8 blocks. Each lane points to one row of a block.
  virtual Registers loadBlocks(llvm::Value *pointer, bool transposed) {
    return {};
  }

  /// stmatrix: writes a tile to a swizzled buffer, and says whether it could.
  virtual bool storeBlocks(Thread &thread, mlir::Value tile,
                           llvm::Value *buffer) {
    return false;
  }

  /// If it `hasTransposingReads`: two words, of one column of the block. Each
  /// four lanes point to the quarters of one row.
  virtual Registers readTransposed(llvm::Value *pointer) { return {}; }
  /// What a row of a swizzled panel xors into the numbers of its chunks. It is
  /// linear in the row's bits.
  virtual llvm::Value *swizzleKey(llvm::Value *row) {
    return builder.CreateAnd(row, 7);
  }

  // Only chips with `hasAsyncCopy` need these.

  /// Starts to copy 16 bytes to shared memory. If the chip `copiesPanels`, the
  /// target is the first lane's, and the other lanes follow it.
  virtual void startAsyncCopy(llvm::Value *target, const Source &source,
                              Thread &thread) {}
  /// Waits for all of this thread's copies.
  virtual void waitForAsyncCopies() {}

  /// Called at the start and at the end of the kernel.
  virtual void begin(Thread &thread) {}
  virtual void end(Thread &thread) {}

  /// The async proxy fence: makes this thread's stores to shared memory visible
  /// to wgmma and TMA.
  virtual void publishShared() {}

  // Only chips whose `maxCluster` is above 1 need these.

  /// Initialises the mbarrier at a shared address, for one arrival per phase.
  virtual void initMbarrier(llvm::Value *mbarrier) {}
  /// The two halves of a barrier over the whole cluster.
  virtual void arriveAtCluster() {}
  virtual void waitForCluster() {}
  /// Writes a word to distributed shared memory, at `address` in the workgroup
  /// of rank `group`, and counts its bytes on that workgroup's `mbarrier`.
  virtual void storeRemote(llvm::Value *word, llvm::Value *address,
                           llvm::Value *mbarrier, llvm::Value *group) {}
  /// One thread arrives, and says how many bytes the current phase receives.
  virtual void expectBytes(llvm::Value *mbarrier, int64_t bytes) {}
  /// Waits until the phase with this parity is complete.
  virtual void waitForMbarrier(llvm::Value *mbarrier, llvm::Value *parity) {}

  /// Emits an op that only this vendor has, such as those for wgmma and TMA.
  /// Gives nothing if it is not such an op.
  virtual std::optional<mlir::LogicalResult> emit(mlir::Operation *op,
                                                  Thread &thread) {
    return std::nullopt;
  }

protected:
  llvm::IRBuilder<> &builder;
};

std::unique_ptr<Vendor> createNvptxVendor(llvm::IRBuilder<> &builder);
std::unique_ptr<Vendor> createAmdgpuVendor(llvm::IRBuilder<> &builder);

} // namespace tilefuse

#endif
