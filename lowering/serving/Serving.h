// The sugar of UpdateOps.td, in terms of plainer ops. Each function builds at
// the builder's place, and gives the replacements of the op's results.

#ifndef TILEFUSE_LOWERING_SERVING_SERVING_H
#define TILEFUSE_LOWERING_SERVING_SERVING_H

#include "lowering/GraphBuilder.h"

namespace tilefuse::serving {

using Replacements = llvm::SmallVector<mlir::Value>;

Replacements decompose(GraphBuilder &builder, fuse::QuantizeOp op);
Replacements decompose(GraphBuilder &builder, fuse::RotaryOp op);
Replacements decompose(GraphBuilder &builder, fuse::PositionsOp op);
Replacements decompose(GraphBuilder &builder, fuse::AppendOp op);
/// Replaces `op`, which has a status, by one that has none.
fuse::AttentionOp takeStatusOut(GraphBuilder &builder, fuse::AttentionOp op);

} // namespace tilefuse::serving

#endif
