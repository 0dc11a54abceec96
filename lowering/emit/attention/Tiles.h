// A main loop's schedule, and the sizes that follow from it.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_TILES_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_TILES_H

#include "dialect/tile/Ops.h"

namespace tilefuse {

/// Every tile size is a multiple of this.
constexpr int64_t tileStep = 16;
/// What an fp8 matmul contracts is a multiple of this.
constexpr int64_t float8Depth = 32;
/// The keys of a work tile with five matmuls: the rows of two warpgroups.
constexpr int64_t fiveMatmulKeys = 128;

/// All of a dimension if `most` allows, else the size of equal parts.
int64_t divideDimension(int64_t dimension, int64_t most,
                        int64_t unit = tileStep);

/// The cycles of a multiprocessor that a work tile is estimated to take.
struct WorkTileTime {
  int64_t fixed = 0, perBlock = 0;
};

struct MainLoopTiles {
  /// Emits an error at `op` if the schedule is incomplete or unusable.
  static mlir::FailureOr<MainLoopTiles>
  read(tile::MainLoopAttr attribute, mlir::Operation *op, mlir::Type element);

  /// Sets the fields from `outputStep` on, for the schedule's MMA.
  void adaptTo(const tile::Chip &chip, mlir::Type element);

  tile::Schedule schedule;
  int64_t rows, columns;

  /// The part of a head dimension that one matmul of scores covers.
  int64_t depthOf(int64_t dimension) const;
  /// The part of an output's head dimension that one work tile computes.
  int64_t partOf(int64_t dimension) const;

  int64_t maxDepth, maxOutput;
  /// The parts of outputs are multiples of this.
  int64_t outputStep = tileStep;
  /// How many partial sums and maxima of a row are kept, so that updating them
  /// needs no shuffles.
  int64_t spread = 1;
  /// Whether accumulators are rescaled before the exponentials, so that no
  /// branch separates those from the matmul that they can overlap.
  bool rescalesFirst = false;
  /// Whether rounding a block to 16 bits before its last use pays.
  bool roundsEarly = false;
  /// Whether warpgroups share their rows, and divide the output's columns.
  bool sharesRows = false;
  /// Zero for f32 and f64, and on a chip without warpgroups.
  WorkTileTime time = {};
};

} // namespace tilefuse

#endif
