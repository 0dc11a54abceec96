// Split-K decoding, as in Flash-Decoding.
//
// A cached sequence with few new queries cannot fill a tile with one head's
// queries, and a small batch has too few work tiles to fill a chip. So the rows
// of a tile cover all the query heads that share its keys (packed GQA), and
// several work tiles split the keys among them. A second kernel merges their
// partial results.
//
// Split j takes every block whose number is j modulo the number of splits. The
// shares are then even at any length, and under a sliding window too.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_DECODING_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_DECODING_H

#include "lowering/emit/attention/MainLoop.h"
#include "lowering/emit/attention/Softmax.h"

namespace tilefuse {

/// Cached sequences with more new queries than this take the ordinary kernel.
constexpr int64_t mostDecodedTokens = 16;

class SplitKScheduler : public TileScheduler {
public:
  /// If `deterministic`, a sequence's splits follow from its length alone. This
  /// kernel runs `offsets`, unless that is null, for the kernel after it.
  SplitKScheduler(TileBuilder &builder, const AttentionProblem &problem,
                  const MainLoopTiles &tiles, bool deterministic,
                  OffsetCheck *offsets);
  WorkTile locate(mlir::Value tileIndex) override;

  /// The epilogue of a work tile whose sequence has several splits.
  void storePartial(MainLoop &mainLoop, const OnlineSoftmax::Partial &partial);
  /// Appends the merge kernel to the plan. Either view may be null.
  void appendMerge(mlir::Value output, mlir::Value logSumExp,
                   llvm::StringRef name);

private:
  mlir::Value chooseSplits();
  mlir::Value makeBuffer(mlir::Value capacity, int64_t columns);
  /// Among `allTokens`, as an i64.
  mlir::Value firstTokenOf(const Sequence &sequence);
  mlir::Value splitsOf(const Sequence &sequence);
  /// Whether these kernels are the ones for a sequence, and it has that query.
  mlir::Value decodes(const Sequence &sequence, mlir::Value query);
  OnlineSoftmax::Partial merge(const Values &row, mlir::Value splits,
                               mlir::Value column, int64_t columns);

  bool deterministic;
  OffsetCheck *offsets;
  /// In the plan. All but `sequences` are the most that a sequence has.
  mlir::Value sequences, tokens, rowBlocks, splits;
  /// The queries of all sequences that may have partial results.
  mlir::Value allTokens;
  /// The partial results, as [heads, all tokens, splits, ...]: the unnormalised
  /// outputs, and the level and sum of their online softmax.
  mlir::Value outputs, terms;
};

} // namespace tilefuse

#endif
