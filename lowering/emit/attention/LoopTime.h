// How long a main loop's launch takes. Selection evaluates this formula on
// integers, to rate tiles. A plan with two kernels for one loop holds it as IR.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_LOOPTIME_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_LOOPTIME_H

#include "lowering/emit/attention/Tiles.h"

namespace tilefuse {

template <typename Integer>
struct LaunchSizes {
  /// Those of all batches.
  Integer heads;
  /// The lengths along the rows and along the columns of a block.
  Integer rows, columns;
};

/// TileBuilder's arithmetic, on constants.
struct KnownIntegers {
  static int64_t i64(int64_t value) { return value; }
  static int64_t add(int64_t lhs, int64_t rhs) { return lhs + rhs; }
  static int64_t mul(int64_t lhs, int64_t rhs) { return lhs * rhs; }
  static int64_t min(int64_t lhs, int64_t rhs) { return std::min(lhs, rhs); }
  static int64_t max(int64_t lhs, int64_t rhs) { return std::max(lhs, rhs); }
  static int64_t ceilDiv(int64_t lhs, int64_t rhs) {
    return llvm::divideCeilSigned(lhs, rhs);
  }
};

/// In cycles.
template <typename Builder, typename Integer>
Integer estimateLaunch(Builder &b, const MainLoopTiles &tiles,
                       LaunchSizes<Integer> sizes, Integer processors,
                       bool isMasked, std::optional<int64_t> window) {
  // Larger sizes would choose alike, and might overflow.
  constexpr int64_t largest = 1 << 18;
  auto count = [&](Integer size, int64_t most, int64_t step) {
    return b.ceilDiv(b.min(size, b.i64(most)), b.i64(step));
  };
  Integer workTiles = b.mul(b.min(sizes.heads, b.i64(largest)),
                            count(sizes.rows, largest, tiles.rows));
  // Under a causal mask, the longest work tile takes twice the mean.
  Integer waves =
      b.max(b.ceilDiv(workTiles, processors), b.i64(isMasked ? 2 : 1));
  // Half of a masked loop's blocks count.
  Integer blocks =
      count(sizes.columns, window ? 2 * *window : largest, tiles.columns);
  return b.mul(waves, b.add(b.i64(tiles.time.fixed),
                            b.mul(blocks, b.i64(tiles.time.perBlock))));
}

} // namespace tilefuse

#endif
