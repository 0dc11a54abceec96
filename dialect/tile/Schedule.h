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
  /// The part of a head dimension that one product covers.
  Field depth;
  /// Neighbouring elements that a thread holds.
  Field vector;
  /// Warps that compute, in one workgroup.
  Field warps;
  /// Threads of one workgroup that share a row.
  Field rowThreads;
  /// Workgroups that share a tile.
  Field cluster;
  /// Work items that share the keys of one sequence in decoding.
  Field splits;
  /// Workgroups that must fit a multiprocessor at once; it caps the registers.
  Field resident;
  /// Buffers for each load in a loop, which are filled ahead of their use. With
  /// 0, nothing is loaded ahead.
  Field stages;
  /// Rotates loops so that arithmetic runs under the matrix products.
  Field overlap;
  /// Makes teams of warps start their products in turns.
  Field turns;
  /// Launches one workgroup for each multiprocessor, which loops over items.
  Field persistent;
  /// Stores results through the copy engine, where shared memory has room.
  Field bulkStore;
  /// The most parts of a sum across rows. With 0, one item sums all the rows.
  Field parts;
  /// Multiplies with the instruction of single warps, on a chip that also has
  /// one for teams.
  Field synchronous;
  /// How matrices reach shared memory: one of `Copy`.
  Field copy;
  /// How many of the left operands that are loaded stay in registers.
  Field held;
  /// The sixty-fourths of the cache for what neighbouring items stream.
  Field section;
  /// Starts under the kernel before it, whose last items leave multiprocessors
  /// idle. Only for a kernel that shares nothing with that one but what both
  /// read.
  Field early;

  enum Copy : uint8_t { ThroughRegisters, ByThreads, ByEngine };
  /// Whether the computing threads fill their own buffers.
  bool fillsOwnBuffers() const { return copy && copy != ByEngine; }

  struct FieldInfo {
    llvm::StringLiteral name;
    Field Schedule::*member;
    int64_t lowest, highest;
  };
  static llvm::ArrayRef<FieldInfo> fields();

  bool operator==(const Schedule &) const = default;
};

llvm::hash_code hash_value(const Schedule &schedule); // NOLINT: found by ADL

} // namespace tilefuse::tile

#endif
