// Split-K for dK and dV, which sum over the query heads of a GQA group.
//
// Several work tiles divide a group's heads among themselves, and leave partial
// sums in the workspace. A last kernel adds those in order, and rounds them.
//
// With five matmuls, dQ's sums are in the workspace too. So a group has at most
// two splits, which add atomically to one buffer of zeros: two terms give the
// same bits in either order.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_GQASPLIT_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_GQASPLIT_H

#include "lowering/emit/attention/MainLoop.h"
#include "lowering/emit/attention/RuleChoice.h"

namespace tilefuse {

class GqaSplit {
public:
  /// Appends the kernel that writes the zeros, if they may be needed.
  GqaSplit(TileBuilder &builder, fuse::AttentionGradientOp op,
           const AttentionProblem &problem, GroupSplits seven, mlir::Value five,
           mlir::Value takesFive, llvm::StringRef launch);

  /// In the plan: the work tiles that share a group. Null if always one.
  mlir::Value getSplits(const MainLoopTiles &tiles) const;
  /// In a main loop: stores a work tile's sums for the view `gradient`.
  void store(MainLoop &mainLoop, const MainLoopTiles &tiles, mlir::Value sums,
             mlir::Value gradient);
  /// Appends the kernel that adds the partial sums, if there may be any.
  void finish();

private:
  mlir::Value makeBuffer(mlir::Value capacity, int64_t dimension);
  mlir::Value findPartialHead(const WorkTile &work);
  /// Appends a kernel that visits each tile of each gradient, if `runs`.
  void appendKernel(
      llvm::StringRef name, llvm::StringRef summary, mlir::Value runs,
      llvm::function_ref<void(mlir::Value gradient, const Values &coordinates,
                              mlir::Value zeros)>
          visit);

  TileBuilder &b;
  const AttentionProblem &problem;
  std::string launch;
  /// In the plan. `stored` counts each key head's partial sums, and is 0 if the
  /// launch does not split.
  mlir::Value sevenSplits, fiveSplits, batch, keyHeads, length, stored;
  /// For each gradient, [batch, key heads x stored, length, dimension].
  llvm::SmallMapVector<mlir::Value, mlir::Value, 2> partials;
};

} // namespace tilefuse

#endif
