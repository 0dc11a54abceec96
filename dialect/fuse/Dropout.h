// The clauses that fuse.dropout and fuse.attention share.
//
// docs/numerics.md defines which elements they drop.

#ifndef TILEFUSE_DIALECT_FUSE_DROPOUT_H
#define TILEFUSE_DIALECT_FUSE_DROPOUT_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace tilefuse::fuse {

struct Dropout {
  /// Nothing for an op that has none of these clauses.
  static std::optional<Dropout> of(mlir::Operation *op);

  mlir::LogicalResult verify(mlir::Operation *op) const;

  /// Exactly one of these is the probability.
  mlir::FloatAttr literal;
  mlir::Value probability;
  /// Each is an i64, or a tensor of one. Without an offset, it is 0.
  mlir::Value seed, offset;
};

} // namespace tilefuse::fuse

#endif
