#ifndef TILEFUSE_LOWERING_ATTENTION_SCHEDULE_H
#define TILEFUSE_LOWERING_ATTENTION_SCHEDULE_H

#include "dialect/tile/Ops.h"

namespace tilefuse {

/// What the heuristic knows of an attention.
struct AttentionTraits {
  mlir::Type element;
  int64_t keyDimension, valueDimension;
  /// The number of queries, or ShapedType::kDynamic.
  int64_t queries;
  bool masked;
  /// Whether a region reads a tensor for each pair of query and key.
  bool readsEachScore;
  /// Whether the rows of Q, K and V are contiguous and aligned to 16 bytes.
  bool aligned;
};

struct AttentionTiles {
  tile::Schedule schedule;
  int64_t rows, columns, depth;
  /// The part of the V dimension that one work item computes.
  int64_t outputColumns;
};

/// Fills what the function around `op` leaves open, and checks the rest.
mlir::FailureOr<AttentionTiles>
chooseAttentionTiles(mlir::Operation *op, const AttentionTraits &traits);

} // namespace tilefuse

#endif
