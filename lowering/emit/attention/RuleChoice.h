// The choices between main loops that depend on sizes. Each is a formula in the
// plan. Selection keeps one side if it folds to a constant, and else both.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_RULECHOICE_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_RULECHOICE_H

#include "lowering/emit/attention/Problem.h"

namespace tilefuse {

/// Larger sizes never make this false, so the workspace grows with them.
mlir::Value repaysFiveMatmuls(TileBuilder &b, const AttentionProblem &problem);

/// The estimated cycles of a main loop whose rows run along `rows`.
mlir::Value estimateLoop(TileBuilder &b, const AttentionProblem &problem,
                         Position rows, const MainLoopTiles &tiles);

/// The kernels that `append` adds to the plan get work tiles only if `runs`.
/// That may be null, for always.
void runOnlyIf(TileBuilder &b, mlir::Value runs,
               llvm::function_ref<void()> append);

} // namespace tilefuse

#endif
