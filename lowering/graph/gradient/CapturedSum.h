// The gradient of what a score region captures is a sum that many work tiles
// add to. These are the row graphs that start it and finish it.
//
// Atomic float additions give different bits on each run. So in deterministic
// mode the terms are added in 64-bit fixed point, scaled by the largest of them
// so that the sum cannot overflow.
//
// A long chain of f32 additions also loses more precision than the rest of an
// f32 attention does, so such sums are kept in f64 and rounded at the end.

#ifndef TILEFUSE_LOWERING_GRAPH_GRADIENT_CAPTUREDSUM_H
#define TILEFUSE_LOWERING_GRAPH_GRADIENT_CAPTUREDSUM_H

#include "dialect/fuse/GraphBuilder.h"

namespace tilefuse::gradient {

/// Operands of a fuse.attention_gradient. Only a deterministic sum has the last
/// two.
struct CapturedSum {
  mlir::Value initial, largest, steps;
};

CapturedSum startSum(GraphBuilder &builder, fuse::AttentionOp forward,
                     mlir::Value captured, bool deterministic);

/// In the score type.
mlir::Value finishSum(GraphBuilder &builder, fuse::AttentionGradientOp backward,
                      size_t target, mlir::Value captured);

} // namespace tilefuse::gradient

#endif
