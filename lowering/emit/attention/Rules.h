// The two parts of attention that are written by hand, and their main loops.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_RULES_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_RULES_H

#include "dialect/fuse/Ops.h"
#include "lowering/emit/attention/MainLoop.h"

namespace tilefuse {

/// By name. Each is a tile.kernel.
using MainLoops = llvm::StringMap<MainLoopTiles>;

/// The forward pass has one of these, or both.
constexpr llvm::StringLiteral forwardLoop = "forward", decodeLoop = "decode";

/// The backward pass's one main loop with five matmuls.
constexpr llvm::StringLiteral fiveMatmulLoop = "all";

/// Where lengths are open, a loop may have a twin for small launches.
inline std::string getSmallTwin(llvm::StringRef loop) {
  return loop == forwardLoop ? "small" : ("small_" + loop).str();
}

std::string getKernelName(llvm::StringRef launch, llvm::StringRef loop);

mlir::LogicalResult emitForward(TileBuilder &b, fuse::AttentionOp op,
                                const AttentionProblem &problem,
                                const MainLoops &loops, llvm::StringRef launch);

/// What one main loop of the backward pass computes.
struct GradientLoop {
  llvm::StringLiteral name;
  Position rows;
  /// Views for the gradient of the queries or keys that it owns, and for that
  /// of the values. Either may be null.
  mlir::Value own, values;
  enum Captures : uint8_t { Ignore, Measure, Add } captures = Ignore;
  /// A view for dQ, if a loop over keys gives that too; else null.
  mlir::Value queries;

  bool givesKeyGradients() const { return rows == Key && (own || values); }
  bool needsScoreGradient() const { return own || captures != Ignore; }
};

/// What the main loop over keys gives. Each other gradient has its own loop.
enum class KeyLoop : uint8_t { Keys, KeysAndValues, All };

/// In launch order, but that over queries goes last if it is a dependent
/// launch.
llvm::SmallVector<GradientLoop>
listGradientLoops(fuse::AttentionGradientOp op, const AttentionProblem &problem,
                  KeyLoop keyLoop);

mlir::LogicalResult emitBackward(TileBuilder &b, fuse::AttentionGradientOp op,
                                 const AttentionProblem &problem,
                                 const MainLoops &loops,
                                 llvm::StringRef launch);

} // namespace tilefuse

#endif
