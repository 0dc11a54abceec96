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

/// An asynchronous matrix instruction on 16-bit floats. It reads its right
/// operand from shared memory, and its left one from there or from registers
/// laid out like an accumulator.
struct MatrixInstruction {
  /// Warps that issue it together: a team.
  int64_t warps;
  int64_t rows;
  int64_t depth;
  /// Columns are a multiple of `columnStep`.
  int64_t columnStep, maxColumns;
  /// One team's accumulator, `rows` by `columnStep`.
  Layout accumulator;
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
  /// Shared memory that one workgroup can have.
  int64_t sharedBytes = 0;
  /// 32-bit registers of a multiprocessor, and the most for one thread.
  int64_t registers = 0, maxThreadRegisters = 0;
  /// Workgroups that can exchange data through each other's shared memory.
  int64_t maxCluster = 1;
  /// The widest access of one thread.
  int64_t vectorBytes = 16;
  /// The cache that all multiprocessors share.
  int64_t cacheBytes = 0;
  /// Whether a copy engine moves boxes between global and shared memory.
  bool hasBulkCopy = false;
  const MatrixInstruction *matrix = nullptr;

  bool isCpu() const { return backend == Backend::Host; }
  /// The instruction that multiplies this element type, if there is one.
  const MatrixInstruction *matrixFor(mlir::Type element) const;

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
