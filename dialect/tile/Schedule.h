#ifndef TILEFUSE_DIALECT_TILE_SCHEDULE_H
#define TILEFUSE_DIALECT_TILE_SCHEDULE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>

namespace tilefuse::tile {

/// The choices that change a kernel's speed. A heuristic fills the fields that
/// the user left open, and the passes obey. Switches are 0 or 1.
struct Schedule {
  using Field = std::optional<int64_t>;

  /// Rows (or queries) in a tile.
  Field rows;
  /// Columns (or keys) in a tile.
  Field columns;
  /// The part of a head dimension that one matmul contracts: its K.
  Field depth;
  /// Neighbouring elements that a thread holds.
  Field vector;
  /// Warps that compute, in one workgroup. A producer warp comes on top.
  Field warps;
  /// Threads of one workgroup that share a row.
  Field rowThreads;
  /// Workgroups that share a tile.
  Field cluster;
  /// The work tiles that share the keys of one sequence in decoding, or the
  /// query heads of one GQA group for dK and dV.
  Field splitK;
  /// Workgroups that must fit a multiprocessor at once; it caps the registers.
  Field resident;
  /// Pipeline stages: the buffers for each load in a loop, which are filled
  /// ahead of their use. With 0, nothing is loaded ahead.
  Field stages;
  /// Waits for a matmul, or a row kernel's load, only where its result is used.
  Field overlap;
  /// With `overlap`: delays a loop's accumulating matmuls by one iteration, so
  /// that they run under the next one's arithmetic. It takes more registers.
  Field rotate;
  /// Ping-pong: warpgroups issue their matmuls alternately, so that one's
  /// softmax overlaps another's matmuls.
  Field pingPong;
  /// Persistent kernel: one workgroup for each multiprocessor loops over the
  /// work tiles.
  Field persistent;
  /// A persistent kernel's workgroups each take the next work tile when they
  /// are free, so that tiles of unknown cost balance.
  Field workQueue;
  /// Stores results by TMA, where shared memory has room.
  Field tmaStore;
  /// The most partial sums of a reduction across rows. With 0, one work tile
  /// sums all the rows.
  Field parts;
  /// Uses the MMA of single warps, on a chip that also has one for warpgroups.
  Field synchronous;
  /// How matrices reach shared memory: one of `Copy`.
  Field copy;
  /// How many of the left operands that are loaded stay in registers.
  Field registerOperands;
  /// Heads are scheduled in groups whose keys and values fit the L2 cache
  /// together. This is the part of the cache that a group may take, in 64ths.
  Field l2Share;
  /// Programmatic dependent launch: the kernel starts while the last work tiles
  /// of the one before it run. Only for a kernel that shares nothing with that
  /// one but what both read.
  Field dependentLaunch;
  /// Whether attention takes in the row kernel before it, and the one after it.
  /// 1 does so wherever it can be done, however slow.
  Field prologue, epilogue;
  /// During its last matmul, a persistent kernel loads for the next work tile's
  /// prologue: with 1 what has all of the queries' axes, and with 2 tables too.
  /// A row kernel brings rows into the L2 cache, so many tiles ahead on each
  /// multiprocessor.
  Field prefetch;
  /// Attention's backward pass takes five matmuls in one main loop, where it
  /// can, and not seven in two. If unset, the sizes of a launch decide.
  Field fiveMatmuls;
  /// Attention's workgroups have one warpgroup, and several share a
  /// multiprocessor, which suits short sequences.
  Field smallTiles;
  /// Attention over dense tensors takes the decoding kernel, with its split-K,
  /// however many queries it has. If unset, known sizes decide.
  Field decoding;
  /// With fp8 queries, the most matmuls that run in fp8: with 1 that for the
  /// scores, and with 2 that for the output too.
  Field fp8Matmuls;
  /// Each f32 matmul is six in bf16, on the tensor cores.
  Field bf16x6;

  /// `Async` is each thread's own asynchronous copy, such as cp.async.
  enum Copy : uint8_t { ThroughRegisters, Async, Tma };
  /// Whether the computing threads fill their own buffers.
  bool fillsOwnBuffers() const { return copy && copy != Tma; }

  struct FieldInfo {
    llvm::StringLiteral name;
    Field Schedule::*member;
    int64_t lowest, highest;
    /// The field's key in a tuning file, which the file's format fixes.
    llvm::StringLiteral key = name;
  };
  static llvm::ArrayRef<FieldInfo> fields();

  bool operator==(const Schedule &) const = default;
};

llvm::hash_code hash_value(const Schedule &schedule); // NOLINT: found by ADL

} // namespace tilefuse::tile

#endif
