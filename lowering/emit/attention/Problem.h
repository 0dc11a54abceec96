#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_PROBLEM_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_PROBLEM_H

#include "lowering/emit/attention/Neighbours.h"
#include "lowering/emit/attention/Sequences.h"
#include "lowering/emit/attention/Tiles.h"

#include <cmath>

namespace tilefuse {

/// A view of [batch, heads, length, dimension].
struct Heads {
  mlir::Value view;
  /// Whether the heads and the length are those of queries or of keys.
  Position axis;

  tile::ViewType type() const {
    return llvm::cast<tile::ViewType>(view.getType());
  }
  int64_t dimension() const { return type().getShape()[DimensionAxis]; }
};

/// The part of an attention op that its gradient has too.
struct AttentionProblem {
  template <typename Op>
  AttentionProblem(Op op, const mlir::IRMapping &lowered)
      : op(op), lowered(lowered), query{view(op.getQuery()), Query},
        key{view(op.getKey()), Key}, value{view(op.getValue()), Key},
        sequences(fuse::SequenceOperands(op), lowered, query.view, key.view),
        scale(view(op.getScale())), score(op.getScore()), mask(op.getMask()),
        weight(op.getWeight()),
        element(hasFloat8Scores() ? mlir::getElementTypeOrSelf(op->getResult(0))
                                  : query.type().getElementType()),
        scoreType(element.isF64() ? element
                                  : mlir::Float32Type::get(op.getContext())),
        approximate(element.getIntOrFloatBitWidth() == 16) {
    if constexpr (std::is_same_v<Op, fuse::AttentionOp>) {
      keyScale = view(op.getKeyScale());
      sinks = view(op.getSinks());
    }
  }

  /// Null for an absent operand, and for a result that is not wanted.
  mlir::Value view(mlir::Value tensor) const {
    return tensor ? lowered.lookupOrNull(tensor) : mlir::Value();
  }

  /// Whether Q K^T runs in fp8, and whether P V does too.
  bool hasFloat8Scores() const { return query.type().getElementBytes() == 1; }
  bool hasFloat8Values() const {
    return hasFloat8Scores() && value.type().getElementBytes() == 1;
  }

  bool maskReads() const { return !mask.getOps<fuse::ReadOp>().empty(); }

  /// The scale of the scores, apart from the keys' own.
  mlir::Value getScale(TileBuilder &b) const {
    return scale ? scale
                 : b.real(1 / std::sqrt(static_cast<double>(key.dimension())),
                          scoreType);
  }

  mlir::Operation *op;
  const mlir::IRMapping &lowered;
  Heads query, key, value;
  Sequences sequences;
  mlir::Value scale, keyScale, sinks;
  mlir::Region &score, &mask, &weight;
  mlir::Type element, scoreType;
  bool approximate;
  Neighbours neighbours;
};

/// The saved statistics of a row; see OnlineSoftmax::Result.
enum Statistic : uint8_t { Base, Shift };

} // namespace tilefuse

#endif
