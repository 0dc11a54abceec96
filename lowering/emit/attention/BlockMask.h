// Decides whether a block of scores is empty, full or partial.
//
// Integer arithmetic on positions is bounded by intervals in the attention
// kernel itself. What intervals cannot follow, a tensor read or a float, is
// summarised by an earlier kernel as its least and greatest value in each
// block. `id[query] == id[key]` takes two summaries of linear size. Only a read
// or a float that depends on query and key at once takes one over pairs of
// blocks. Sequences of different lengths have no summaries: there, such a value
// may be anything.
//
// A value like `table[query / 64, key / 64]` has a grain, and one position of
// each grain tells all. If a block has few, the attention kernel samples them
// itself, for any sequences. Otherwise its summary does.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_BLOCKMASK_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_BLOCKMASK_H

#include "lowering/emit/attention/Intervals.h"
#include "lowering/emit/attention/MaskAnalysis.h"

#include "llvm/ADT/MapVector.h"

namespace tilefuse {

/// The sizes of an attention, as i64 values of the plan, and of its blocks. In
/// a kernel over ragged sequences, lengths and blocks are those of one of them.
struct BlockGrid {
  mlir::Value batch, heads, queryLength, keyLength;
  mlir::Value queryBlocks, keyBlocks;
  int64_t queryBlock, keyBlock;
  /// Whether queries or keys run along the rows of a tile. The main loop
  /// iterates over the blocks of the others.
  Position rows = Query;
  bool isRagged = false, isCached = false;
  /// Whether the columns past the length may hold other data than zeros.
  bool overruns = false;
  /// Packed GQA: the rows cover all query heads of a group, query by query.
  bool packsGqa = false;
  /// In a kernel, or null: the first query's position, and the size of a packed
  /// GQA group.
  mlir::Value cached, headsPerKeyHead;

  void countBlocks(TileBuilder &builder);
  Position columns() const { return rows == Query ? Key : Query; }
  mlir::Value blocks(Position axis) const {
    return axis == Query ? queryBlocks : keyBlocks;
  }
};

/// One block of scores, in i32 values of a kernel.
struct BlockIndex {
  mlir::Value batch, head, query, key;
  /// Whether it is known to be full in all its columns, and that the block of
  /// rows before it may show. Both may be null.
  mlir::Value isFull, followsNeighbour;

  mlir::Value &operator[](Position axis) { return axis == Query ? query : key; }
};

Runs runsOf(TileBuilder &builder, const BlockGrid &grid, BlockIndex block);

/// Whether each query, or key, of a block lies within the length.
mlir::Value exists(TileBuilder &builder, const Runs &runs, Position axis);
/// The last one that does.
mlir::Value lastOf(TileBuilder &builder, const Runs &runs, Position axis);
/// Whether all of them do, as a scalar.
mlir::Value isWhole(TileBuilder &builder, const Runs &runs, Position axis);

class BlockMask : public MaskAnalysis {
public:
  /// Appends the summary kernels of `region`, which may be empty, to the plan.
  /// `grid` must outlive the mask.
  BlockMask(TileBuilder &builder, mlir::Region &region,
            const mlir::IRMapping &lowered, const BlockGrid &grid,
            llvm::StringRef name);

  /// False if no score of the block is visible.
  mlir::Value mayShow(BlockIndex block) {
    return bound(visible, block, /*mayLoop=*/true).high;
  }

  /// Whether the block is sure to be full, and whether it may show.
  Interval classify(BlockIndex block);

  /// Sets hidden elements, and the columns past the length, to `fill`.
  mlir::Value hide(mlir::Value scores, BlockIndex block, double fill);
  /// Sets only the queries, or the keys, past the length to `fill`.
  mlir::Value hideTail(mlir::Value scores, BlockIndex block, Position axis,
                       double fill);

  /// A column with an entry for each column of the block, or null. It is false
  /// past the length, and for keys that the mask hides from every query. Their
  /// data must not be used: zero times NaN is NaN.
  mlir::Value usedColumns(BlockIndex block);
  /// Likewise for a work tile's own keys, which serve so many `heads` and all
  /// queries. It ignores the length.
  mlir::Value usedKeys(BlockIndex block, mlir::Value heads);

private:
  void summarizeLeaves(mlir::Value value, llvm::DenseSet<mlir::Value> &seen);
  void collectParts(mlir::Value condition);
  /// Bounds on the conjunction of `conditions`. They are wider without loops
  /// over the rows of a packed GQA group.
  Interval bound(llvm::ArrayRef<mlir::Value> conditions, BlockIndex block,
                 bool mayLoop = false);

  // In MaskSummaries.cpp.
  int64_t countSamples(mlir::Value value, Position axis) const;
  Interval sample(mlir::Value value, const Runs &runs,
                  llvm::ArrayRef<Position> axes = sampledAxes);
  mlir::Value summarize(mlir::Value value);
  Interval measure(mlir::Value value, BlockIndex block);
  Interval loadSummary(mlir::Value value, BlockIndex block);
  mlir::Value spanOf(mlir::Value value);
  Values summaryCoordinates(mlir::Value value, BlockIndex block, int64_t end);
  static constexpr Position sampledAxes[] = {Head, Query, Key};

  mlir::Value hideUnless(mlir::Value scores, double fill, mlir::Value full,
                         llvm::function_ref<mlir::Value()> shown);
  /// Whether the key conditions hold, for any of the block's heads.
  mlir::Value showKeys(BlockIndex block);
  /// The union of `show` for each i32 below `count`.
  mlir::Value showToAny(mlir::Value count,
                        llvm::function_ref<mlir::Value(mlir::Value)> show);
  mlir::Value conjoin(llvm::ArrayRef<mlir::Value> conditions, const Runs &runs);

  TileBuilder &b;
  const mlir::IRMapping &lowered;
  const BlockGrid &grid;
  std::string name;
  mlir::Value blocksPerEntry;
  /// Null for a value that may be anything.
  llvm::DenseMap<mlir::Value, mlir::Value> summaries;
  llvm::DenseSet<mlir::Value> sampled;
  /// The mask's conjunction: what positions decide, and the rest. Few blocks
  /// are partial by both.
  std::array<Values, 2> parts;
};

} // namespace tilefuse

#endif
