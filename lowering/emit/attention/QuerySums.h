// Where the five-matmul backward pass adds up dQ.
//
// Each block of queries has f32 sums and a semaphore. The key blocks that see
// it add in ascending order, so the bits are the same on every run. Each finds
// the one before it by the test that both use to skip blocks, and so never
// waits for one that will not come. A last kernel scales and rounds the sums.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_QUERYSUMS_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_QUERYSUMS_H

#include "lowering/emit/attention/MainLoop.h"

namespace tilefuse {

class QuerySums {
public:
  /// Appends the kernel that clears the semaphores. A block has `rows` queries.
  /// Unless `runs` is null or true, the sums take no workspace.
  QuerySums(TileBuilder &builder, const AttentionProblem &problem, int64_t rows,
            llvm::StringRef launch, mlir::Value runs);

  /// In the main loop: dS K for one block, from the transpose of dS.
  mlir::Value multiply(mlir::Value scoreGradients, mlir::Value keys);
  void add(MainLoop &mainLoop, mlir::Value product, BlockIndex at);
  /// Appends the kernel that writes dQ to `view`.
  void finish(mlir::Value view);

  /// With bad offsets a key block may never run, so nothing is added at all.
  OffsetCheck *getOffsets() { return offsets ? &*offsets : nullptr; }

  /// For the main loop's tile scheduler.
  mlir::Value tickets;

private:
  void clear();

  TileBuilder &b;
  const AttentionProblem &problem;
  int64_t rows;
  std::string launch;
  std::optional<OffsetCheck> offsets;
  /// In the plan: the blocks are [batch, heads, slots], flattened.
  mlir::Value batch, heads, slots, blocks;
  mlir::Value sums, semaphores;
};

} // namespace tilefuse

#endif
