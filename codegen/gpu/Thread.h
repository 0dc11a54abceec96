// The state of a kernel's translation into the program of one thread.

#ifndef TILEFUSE_CODEGEN_GPU_THREAD_H
#define TILEFUSE_CODEGEN_GPU_THREAD_H

#include "codegen/Scalar.h"
#include "codegen/gpu/Vendor.h"

namespace tilefuse {

/// A tile stands for its registers in the order of its layout, a scalar for
/// itself, a view for its pointer, extents and strides, and a shared matrix
/// first of all for its offset in shared memory.
class Thread {
public:
  /// The builder stands in the empty entry block of the kernel's function.
  Thread(tile::KernelOp kernel, llvm::IRBuilder<> &builder, Vendor &vendor);

  const Registers &get(mlir::Value value) const { return values.at(value); }
  llvm::Value *scalar(mlir::Value value) const { return get(value).front(); }
  void set(mlir::Value value, Registers registers) {
    values[value] = std::move(registers);
  }
  /// The element at an offset from the thread's first, of a scalar or of a tile
  /// that broadcasts there.
  llvm::Value *at(mlir::Value value, llvm::ArrayRef<int64_t> offset) const;

  /// Translates a block, but for its terminator.
  mlir::LogicalResult emit(mlir::Block &block);

  llvm::Type *typeOf(mlir::Type type) const {
    return convertScalarType(tile::elementOf(type), b.getContext());
  }
  llvm::Value *i32(int64_t value) const {
    return llvm::ConstantInt::getSigned(b.getInt32Ty(), value);
  }

  /// The sum of `weigh(digit)` times this thread's value of each digit.
  /// Digits are visited from the lanes' lowest to the cluster's highest.
  llvm::Value *sumDigits(const tile::Layout &layout,
                         llvm::function_ref<int64_t(tile::Digit)> weigh);
  /// Where the thread's first element lies along a dimension.
  llvm::Value *firstIndex(const tile::Layout &layout, int64_t dim);
  /// Whether this thread is the first among those that hold the same elements.
  llvm::Value *holdsOriginal(const tile::Layout &layout);

  /// Elements as 32-bit words, the narrow ones side by side; and back.
  Registers toWords(llvm::ArrayRef<llvm::Value *> elements);
  Registers fromWords(llvm::ArrayRef<llvm::Value *> words, llvm::Type *element,
                      int64_t count);
  /// Swaps a tile's elements between the order of its layout and that in which
  /// they share words. They differ for 8 bits in an accumulator's layout, where
  /// a word of an MMA's operand takes two pairs from one row.
  static Registers reorderForWords(mlir::Type tile, Registers elements);
  /// Accesses of 1, 2, 4, 8 or 16 aligned bytes, as words.
  llvm::Type *accessType(int64_t bytes) const;
  llvm::Value *joinWords(llvm::ArrayRef<llvm::Value *> words);
  Registers splitWords(llvm::Value *data);
  Registers loadWords(llvm::Value *pointer, int64_t bytes);
  void storeWords(llvm::ArrayRef<llvm::Value *> words, llvm::Value *pointer,
                  int64_t bytes);

  llvm::Value *sharedPointer(llvm::Value *offset);
  /// The i32 address that a vendor's own instructions take.
  llvm::Value *sharedAddress(llvm::Value *offset);
  /// The offset of an element within a shared matrix with the 128-byte swizzle.
  llvm::Value *swizzle(tile::SharedType type, llvm::Value *row,
                       llvm::Value *column);

  /// An i32 variable that is zero at the start of the kernel.
  llvm::AllocaInst *counter();
  llvm::BasicBlock *newBlock(llvm::StringRef name);
  /// What `body` gives if the condition holds, else `otherwise`.
  Registers when(llvm::Value *condition, const Registers &otherwise,
                 llvm::function_ref<Registers()> body, bool isRare = false);
  void when(llvm::Value *condition, llvm::function_ref<void()> body);
  /// Runs `body` at least once. It turns the carried values into the next ones,
  /// and gives whether to go on.
  Registers repeat(Registers carried,
                   llvm::function_ref<llvm::Value *(Registers &)> body);

  tile::KernelOp kernel;
  const tile::Chip &chip;
  llvm::IRBuilder<> &b;
  Vendor &vendor;
  ScalarEmitter scalars;
  /// Within the workgroup; and the workgroup's rank in its cluster.
  llvm::Value *index, *lane, *warp, *rank;

private:
  llvm::DenseMap<mlir::Value, Registers> values;
};

// One function for each kind of op; Distribute.cpp chooses among them.

mlir::LogicalResult emitElementwise(Thread &thread, mlir::Operation *op);
void emitIota(Thread &thread, tile::IotaOp op);
/// A splat or a broadcast.
void emitSpread(Thread &thread, mlir::Operation *op);

mlir::LogicalResult emitIf(Thread &thread, mlir::scf::IfOp op);
mlir::LogicalResult emitFor(Thread &thread, mlir::scf::ForOp op);
mlir::LogicalResult emitWhile(Thread &thread, mlir::scf::WhileOp op);
mlir::LogicalResult emitFind(Thread &thread, tile::FindOp op);
mlir::LogicalResult emitBallot(Thread &thread, tile::BallotOp op);

void emitLoad(Thread &thread, tile::LoadOp op);
void emitStore(Thread &thread, tile::StoreOp op);
void emitAsyncCopy(Thread &thread, tile::AsyncCopyOp op);

/// Initialises the mbarriers of all reductions over the cluster. Gives the op
/// of the kernel's body before which the other workgroups must have done so
/// too.
mlir::Operation *prepareCluster(Thread &thread);
void emitReduce(Thread &thread, tile::ReduceOp op);
void emitAny(Thread &thread, tile::AnyOp op);

void emitStage(Thread &thread, tile::StageOp op);
void emitSharedLoad(Thread &thread, tile::SharedLoadOp op);
void emitZeroRows(Thread &thread, tile::ZeroRowsOp op);
void emitSlot(Thread &thread, tile::SlotOp op);
void emitSharedStore(Thread &thread, tile::SharedStoreOp op);
void emitBarrier(Thread &thread, tile::BarrierOp op);
/// A matmul by scalar FMAs, for types that the tensor cores do not take.
void emitMultiplyAdds(Thread &thread, tile::MatmulOp op);
void emitWarpMma(Thread &thread, tile::MatmulOp op);

} // namespace tilefuse

#endif
