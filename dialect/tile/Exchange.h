// How the threads that hold parts of one reduction combine them: within a
// thread, then within a warp by shuffles, then within a workgroup through
// shared memory, then within a cluster through each other's shared memory.

#ifndef TILEFUSE_DIALECT_TILE_EXCHANGE_H
#define TILEFUSE_DIALECT_TILE_EXCHANGE_H

#include "dialect/tile/Ops.h"

namespace tilefuse::tile {

/// The exchange for one result of a reduction whose tiles have layouts.
struct Exchange {
  Exchange(mlir::Type source, mlir::Type result);

  /// Whether the threads that differ in a digit hold parts of one result.
  bool combines(Digit digit) const;
  /// How many threads along these digits hold parts of one result.
  int64_t parts(const Digits &digits) const;

  /// The 32-bit words of the result that each thread holds.
  int64_t words;
  /// How many threads of a workgroup hold different results, or copies.
  int64_t holders;
  Layout source;
  Index resultShape;

  /// One word for each warp's part; 0 if a warp has them all.
  int64_t workgroupBytes() const;
  /// One word for each workgroup's part; 0 if a workgroup has them all.
  int64_t clusterBytes() const;
};

/// Rounds of a cluster's exchange alternate between two mbarriers (the
/// "mbarriers") and two buffers, since a fast workgroup can be one round ahead.
constexpr int64_t mbarrierBytes = 8, clusterRounds = 2;

/// The mbarriers if any, then for each result its workgroup's buffer and its
/// cluster's buffers.
int64_t sharedBytesOf(ReduceOp op);
bool spansCluster(ReduceOp op);

/// The registers of one warpgroup, word by word.
int64_t sharedBytesOf(ShareOp op);

} // namespace tilefuse::tile

#endif
