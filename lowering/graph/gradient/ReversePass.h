// Reverse-mode differentiation, of a graph or of a score region's scalars.
//
// Each op's rule turns the gradient of its result into contributions to the
// gradients of its operands. A gradient has its value's shape, but any float
// type: it stays as it arrived until arithmetic needs it, and is f32 or f64
// from then on. So it rounds once, at the end, and one that is only rearranged
// is read in place.

#ifndef TILEFUSE_LOWERING_GRAPH_GRADIENT_REVERSEPASS_H
#define TILEFUSE_LOWERING_GRAPH_GRADIENT_REVERSEPASS_H

#include "dialect/fuse/GraphBuilder.h"
#include "dialect/fuse/Sizes.h"
#include "lowering/Interfaces.h"

namespace tilefuse::gradient {

/// The values that change with the arguments whose gradients are wanted.
class Activity {
public:
  void insert(mlir::Value value) { active.insert(value); }
  bool contains(mlir::Value value) const { return active.contains(value); }
  /// Adds what `block` computes from active values.
  void propagate(mlir::Block &block, bool throughFloat8 = false);
  /// The active values that `region` takes from outside.
  llvm::SmallVector<mlir::Value> getCaptures(mlir::Region &region) const;
  /// Whether any input but the sinks is active. Their gradient needs no main
  /// loop.
  bool reachesMainLoop(fuse::AttentionOp op) const;

private:
  bool hasActiveInput(mlir::Operation &op) const;

  llvm::DenseSet<mlir::Value> active;
};

class ReversePass {
public:
  ReversePass(GraphBuilder &builder, const fuse::Sizes &sizes,
              Activity &activity, bool deterministic)
      : builder(builder), sizes(sizes), activity(activity),
        deterministic(deterministic) {}

  /// Does nothing unless `value` is an active float.
  void add(mlir::Value value, mlir::Value contribution);
  /// The sum of the contributions so far, or null if there is none. Outside a
  /// region, that of a scalar is a tensor without axes.
  mlir::Value getGradient(mlir::Value value);
  /// Likewise, but zeros if there is none, and in the value's own type.
  mlir::Value getRoundedGradient(mlir::Value value);

  /// Applies the rules of `ops`, last first.
  mlir::LogicalResult run(llvm::ArrayRef<mlir::Operation *> ops);

  mlir::LogicalResult visitAttention(fuse::AttentionOp op);

  GraphBuilder &builder;
  const fuse::Sizes &sizes;

private:
  mlir::Value sum(llvm::ArrayRef<mlir::Value> terms);
  mlir::LogicalResult visit(mlir::Operation *op);
  mlir::LogicalResult refuse(mlir::Operation *op) const;

  // ElementwiseRules.cpp
  mlir::LogicalResult visitElementwise(mlir::Operation *op,
                                       mlir::Value gradient);

  // TensorRules.cpp
  bool visitCentring(mlir::arith::SubFOp op, mlir::Value gradient);

  // AttentionRule.cpp
  void addToSinks(fuse::AttentionOp op, Term delta);
  mlir::LogicalResult buildAdjoint(fuse::AttentionOp forward,
                                   fuse::AttentionGradientOp backward,
                                   mlir::ValueRange captures);

  Activity &activity;
  bool deterministic;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value, 2>> contributions;
};

/// Puts an active attention op into the form that its rule needs. This may
/// replace the op, so it comes before any analysis.
void prepareAttention(fuse::AttentionOp op, Activity &activity);

/// Undoes `op` on a tensor that has the shape of its result.
mlir::Value reshapeBack(GraphBuilder &builder, const fuse::Sizes &sizes,
                        fuse::ReshapeOp op, mlir::Value tensor);

} // namespace tilefuse::gradient

#endif
