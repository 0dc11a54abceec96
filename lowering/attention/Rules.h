// The two written rules of attention; see lowerAttention.

#ifndef TILEFUSE_LOWERING_ATTENTION_RULES_H
#define TILEFUSE_LOWERING_ATTENTION_RULES_H

#include "dialect/fuse/Ops.h"
#include "lowering/attention/Sweep.h"

namespace tilefuse {

mlir::LogicalResult lowerForward(TileBuilder &b, fuse::AttentionOp op,
                                 const AttentionProblem &problem,
                                 llvm::StringRef name);
mlir::LogicalResult lowerBackward(TileBuilder &b, fuse::AttentionGradientOp op,
                                  const AttentionProblem &problem,
                                  llvm::StringRef name);

} // namespace tilefuse

#endif
