#ifndef TILEFUSE_LOWERING_GRAPH_GRADIENT_ONEHOTSUMS_H
#define TILEFUSE_LOWERING_GRAPH_GRADIENT_ONEHOTSUMS_H

#include "mlir/IR/Block.h"

namespace tilefuse::gradient {

/// A loss spreads its gradient over a row under a one-hot mask, and the
/// gradient of a broadcast sums that row again. This makes each such sum one of
/// a single term, so that the backward pass of a cross-entropy is elementwise.
void shortenOneHotSums(mlir::Block &backward);

} // namespace tilefuse::gradient

#endif
