// The tile scheduler: how an attention kernel is divided into work tiles, and
// in what order they run.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_TILESCHEDULER_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_TILESCHEDULER_H

#include "lowering/emit/attention/BlockMask.h"
#include "lowering/emit/attention/OffsetCheck.h"
#include "lowering/emit/attention/Problem.h"
#include "lowering/emit/attention/SortedBlocks.h"

namespace tilefuse {

/// In i32 scalars of a kernel.
struct WorkTile {
  Sequence sequence;
  /// If its rows are keys, or pack the heads of a GQA group, the head is the
  /// group's first.
  BlockIndex block;
  /// If work tiles divide a GQA group, these heads are the work tile's share.
  mlir::Value keyHead, headsPerKeyHead;
  /// In that case, the heads of a whole group, and of each share but the last.
  mlir::Value group, groupShare;
  /// The first column of the outputs that it computes.
  mlir::Value outputColumn;
  /// Split-K: it visits the blocks `split`, `split + splits` and so on; all if
  /// null.
  mlir::Value split, splits;
  /// An i1, or null for true. The number of work tiles may depend on device
  /// data, so the host launches some that have nothing to do.
  mlir::Value exists;
  /// An i1, or null if the scheduler does not test the offsets.
  mlir::Value hasBadOffsets;
};

class TileScheduler {
public:
  virtual ~TileScheduler() = default;
  virtual WorkTile locate(mlir::Value tileIndex) = 0;
  /// Whether the earlier blocks of a work tile's sequence and head are sure to
  /// have started, so that it may wait for them.
  virtual bool isOrdered() const { return false; }

  MainLoopTiles tiles;
  BlockGrid grid;
  /// Whether the main loop starts at the first block, and not at the last.
  bool ascends = false;
  /// Their number, in the plan.
  mlir::Value workTiles;

protected:
  /// Work tiles divide an output of `dimension` columns among themselves.
  TileScheduler(TileBuilder &builder, const AttentionProblem &problem,
                const MainLoopTiles &tiles, Position rows, int64_t dimension);

  /// The quotient and the remainder.
  std::pair<mlir::Value, mlir::Value> divide(mlir::Value dividend,
                                             mlir::Value divisor);
  /// A GPU's launch holds fewer than 2^31 work tiles, so it divides them as
  /// i32.
  mlir::Value narrow(mlir::Value size);

  TileBuilder &b;
  const AttentionProblem &problem;
  int64_t partColumns;
  /// In the plan. `group` counts the query heads that share a key head (GQA),
  /// and `parts` the work tiles that share an output's columns.
  mlir::Value keyHeads, group, parts;
};

/// A work tile is a block of the queries, or of the keys, of one head.
class BlockScheduler : public TileScheduler {
public:
  /// Sequences with fewer than `fewestRows` tokens are left to another kernel.
  /// If `offsets` is given and fails, all packed rows count as spare ones.
  /// `tickets`, a counter that starts at zero, may number the work tiles.
  /// So many work tiles of keys as `groupSplits` says divide each GQA group.
  BlockScheduler(TileBuilder &builder, const AttentionProblem &problem,
                 const MainLoopTiles &tiles, Position rows, int64_t dimension,
                 llvm::StringRef name, int64_t fewestRows = 0,
                 OffsetCheck *offsets = nullptr, mlir::Value tickets = {},
                 mlir::Value groupSplits = {});
  WorkTile locate(mlir::Value tileIndex) override;
  bool isOrdered() const override {
    return tickets && tiles.schedule.fiveMatmuls == 1;
  }

private:
  void divideAmongDies();
  void divideIntoL2Groups();
  void findShareOfGroup(WorkTile &work);
  void findSequence(WorkTile &work);

  int64_t fewestRows;
  OffsetCheck *offsets;
  mlir::Value tickets, groupSplits;
  /// In the plan: the most heads of a group that a work tile of keys visits.
  mlir::Value groupShare;
  std::optional<SortedBlocks> sorted;
  /// In the plan: the heads that own rows, in one batch entry and in all.
  mlir::Value ownHeads, allHeads, blocks, l2GroupHeads, l2Groups;
  /// In the plan too: the heads that the first L2 group lacks.
  mlir::Value missingHeads;
  /// With several dies, `allHeads` and `blocks` are one die's. A head may count
  /// as `strands` of them, each with every so-manyth block.
  int64_t dies;
  mlir::Value strands, totalHeads, totalBlocks;
  /// The neighbouring heads of a GQA group that go to one die together.
  mlir::Value sharingHeads;
};

} // namespace tilefuse

#endif
