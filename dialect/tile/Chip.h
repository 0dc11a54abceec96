// The facts about each target that passes may ask for.

#ifndef TILEFUSE_DIALECT_TILE_CHIP_H
#define TILEFUSE_DIALECT_TILE_CHIP_H

#include "dialect/tile/Layout.h"

#include "llvm/ADT/StringRef.h"

namespace mlir {
class Operation;
class Type;
} // namespace mlir

namespace tilefuse::tile {

struct Schedule;

/// An MMA (matrix multiply-accumulate) instruction of the tensor cores, or of
/// AMD's matrix cores. It multiplies 16-bit floats and accumulates in f32.
///
/// A warpgroup's MMA (wgmma) is asynchronous. It reads its right operand from
/// shared memory, and its left one from there or from registers laid out like
/// an accumulator. A single warp's MMA (mma.sync, MFMA, WMMA) takes everything
/// from registers.
struct MmaInstruction {
  /// Only codegen/ looks at this.
  enum class Opcode : uint8_t {
    Wgmma,
    MmaSync,
    Mfma32x32x8,
    Mfma32x32x16,
    WmmaRdna3,
    WmmaRdna4
  };

  Opcode opcode;
  /// Warps that issue it together: one, or a warpgroup.
  int64_t warps = 1;
  int64_t rows;
  int64_t depth;
  /// Columns are a multiple of `columnStep`.
  int64_t columnStep, maxColumns = 256;
  /// The accumulator of those warps, `rows` by `columnStep`.
  Layout accumulator;
  /// A warp's operands: rows by depth, and columns by depth. `right` may span
  /// the columns of several instructions, one after the other.
  Layout left, right;
  /// Whether a warp can read four blocks of 8 x 8 from shared memory at once,
  /// transposed or not (ldmatrix).
  bool hasBlockLoads = false;
  /// Whether 16 lanes can read a block of 4 x 16, and get a column each.
  bool hasTransposingReads = false;
  /// Whether it flushes subnormal f16, so that the f32 instruction stands in.
  bool widensHalves = false;

  /// Whether one swizzled buffer serves an operand and its transpose. If not,
  /// each is stored in lane order.
  bool readsSwizzled() const { return hasBlockLoads || hasTransposingReads; }
  bool isSynchronous() const { return warps == 1; }
  /// Whether the schedule gives several warpgroups the rows of one MMA.
  bool sharesRows(const Schedule &schedule) const;
};

struct Chip {
  /// Only codegen/ and the runtime look at this.
  enum class Backend : uint8_t { Host, Nvptx, Amdgpu };

  llvm::StringLiteral name;
  Backend backend;
  /// Lanes in a warp.
  int64_t waveSize = 1;
  /// Threads in a workgroup.
  int64_t maxThreads = 1;
  /// Shared memory that one workgroup can have, and that of a multiprocessor.
  int64_t sharedBytes = 0, processorSharedBytes = 0;
  /// 32-bit registers of a multiprocessor, and the most for one thread.
  int64_t registers = 0, maxThreadRegisters = 0;
  /// The further registers that a thread can have for accumulators alone.
  int64_t accumulatorRegisters = 0;
  /// Workgroups that can exchange data through each other's shared memory.
  int64_t maxCluster = 1;
  /// The widest access of one thread.
  int64_t vectorBytes = 16;
  /// The L2 cache, which the multiprocessors of one die share.
  int64_t cacheBytes = 0;
  /// Workgroup i runs on die i mod `dies`, which is a power of two.
  int64_t dies = 1;
  /// For rating the schedules of warpgroups: a usual card's multiprocessors,
  /// and what each does in a cycle. That is 16-bit multiply-adds, and the bytes
  /// that it gets from the L2 cache or from memory while all others load too.
  int64_t processors = 0, productsPerCycle = 0;
  int64_t cacheBytesPerCycle = 0, memoryBytesPerCycle = 0;
  /// Whether TMA moves boxes between global and shared memory.
  bool hasTma = false;
  /// Whether a thread can copy to shared memory asynchronously (cp.async).
  bool hasAsyncCopy = false;
  /// Whether a warp's copy must fill consecutive bytes (a load to LDS): eight
  /// rows of a panel.
  bool copiesPanels = false;
  /// Whether a wait for one load also waits for all earlier ones (vmcnt).
  bool countsLoadsInOrder = false;
  /// Programmatic dependent launch: whether a kernel can start before the
  /// previous one has ended.
  bool hasDependentLaunch = false;
  /// Whether one instruction rounds two floats to bf16, or multiplies two bf16.
  bool roundsToBFloat = false, multipliesBFloat = false;
  /// Whether the warpgroups' MMA takes e4m3, at twice the depth and the rate.
  bool multipliesFloat8 = false;
  /// Whether one atomic adds two neighbouring f32.
  bool addsFloatPairs = false;
  const MmaInstruction *warpgroupMma = nullptr, *warpMma = nullptr;

  bool isCpu() const { return backend == Backend::Host; }
  /// The fastest instruction that multiplies this element type, or null.
  const MmaInstruction *mmaFor(mlir::Type element) const;
  /// The instruction that a schedule chooses; null if the chip has none.
  const MmaInstruction *mmaOf(const Schedule &schedule) const;

  /// The module attribute that names the target.
  static constexpr llvm::StringLiteral attributeName = "tile.target";
  static llvm::ArrayRef<Chip> all();
  /// Null for an unknown name.
  static const Chip *find(llvm::StringRef name);
  /// The target of the module around `op`; the host if it names none.
  static const Chip &of(mlir::Operation *op);
};

} // namespace tilefuse::tile

#endif
