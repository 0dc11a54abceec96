// The choices between main loops that depend on sizes. Each is a formula in the
// plan. Selection keeps one side if it folds to a constant, and else both.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_RULECHOICE_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_RULECHOICE_H

#include "lowering/emit/attention/Problem.h"

namespace tilefuse {

/// How work tiles of keys divide each GQA group; see GqaSplit.h.
struct GroupSplits {
  /// All but the last have equally many heads, and none is empty.
  mlir::Value count;
  /// If not null, bounds the keys of all heads and splits, given several
  /// splits.
  mlir::Value mostKeys;
};

/// Splits so that the work tiles of these loops over keys fill the chip.
GroupSplits splitForSevenMatmuls(TileBuilder &b,
                                 const AttentionProblem &problem,
                                 const MainLoopTiles &tiles);
/// Gives 1, or 2 so that dQ's sums stay in the L2 cache.
mlir::Value splitForFiveMatmuls(TileBuilder &b, const AttentionProblem &problem,
                                tile::Schedule::Field wish);

mlir::Value repaysFiveMatmuls(TileBuilder &b, const AttentionProblem &problem,
                              tile::Schedule::Field splitK);

/// The estimated cycles of a main loop whose rows run along `rows`. Each
/// head has `splits` work tiles for a block, or one if that is null.
mlir::Value estimateLoop(TileBuilder &b, const AttentionProblem &problem,
                         Position rows, const MainLoopTiles &tiles,
                         mlir::Value splits = {});

/// The kernels that `append` adds to the plan get work tiles only if `runs`.
/// That may be null, for always.
void runOnlyIf(TileBuilder &b, mlir::Value runs,
               llvm::function_ref<void()> append);

} // namespace tilefuse

#endif
