// The main loop that all attention kernels share, with the loads of their
// prologues and the stores of their epilogues.
//
// A work tile owns a block of queries, or of keys, along the rows of its tiles.
// The loop visits the blocks of the others that the mask may leave visible,
// in steps that count down. Unless the tile scheduler turns the order, a step
// is its block's number.
//
// Work tiles that add to dQ in order follow one another through the blocks. So
// each visits a block for all heads of its GQA group before the next: head by
// head, those that a mask leaves few blocks would wait for those with many.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_MAINLOOP_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_MAINLOOP_H

#include "lowering/emit/attention/Bf16x6.h"
#include "lowering/emit/attention/TileScheduler.h"

namespace tilefuse {

class MainLoop {
public:
  /// Appends the kernel, and what its mask needs, to the plan. The builder
  /// inserts into the kernel until this object is destroyed.
  MainLoop(TileBuilder &builder, const AttentionProblem &problem,
           TileScheduler &scheduler, llvm::StringRef name,
           llvm::StringRef summary);
  MainLoop(const MainLoop &) = delete;
  MainLoop &operator=(const MainLoop &) = delete;
  ~MainLoop();

  /// An operand of a matmul that gives scores (Q K^T) or their gradients.
  struct Operand {
    Heads heads;
    /// Null if the head dimension takes several matmuls.
    mlir::Value tile;
    /// The rows to read, or null for all.
    mlir::Value mask;
  };
  Operand load(Heads heads, BlockIndex at, mlir::Value rowMask = {});
  /// The columns of a matrix that match the work tile's output columns; the
  /// operand's own tile if that is the same.
  mlir::Value loadPart(const Operand &operand, BlockIndex at);
  /// lhs times the transpose of rhs.
  mlir::Value multiply(const Operand &lhs, const Operand &rhs, BlockIndex at);
  /// sum + lhs times rhs, with lhs rounded to the element type.
  mlir::Value accumulate(mlir::Value sum, mlir::Value lhs, mlir::Value rhs);
  /// Epilogue: rounds and stores the work tile's part of a result.
  void store(mlir::Value tile, Heads heads);
  /// Stores it unrounded, at any head.
  tile::StoreOp storePartial(mlir::Value tile, mlir::Value view,
                             mlir::Value head);
  /// Runs the neighbours that the problem has, on the work tile's queries.
  Operand emitPrologue();
  void emitEpilogue(mlir::Value output, mlir::Value logSumExp);
  /// Stores one number for each query. `trailing` indexes any further axes.
  void storeRows(mlir::Value column, mlir::Value view,
                 mlir::ValueRange trailing);

  /// The block at a step of the loop.
  BlockIndex blockAt(BlockIndex at, mlir::Value step);
  /// A step of the loop, or -1. Under a mask that reads data, blocks are tested
  /// in aligned windows of 32 steps, so that few iterations wait for a load.
  struct Cursor {
    mlir::Value step;
    /// Otherwise empty. One i32 for each of `WindowBits`.
    Values window;
  };
  /// The last step whose block may be visible.
  Cursor findLast(BlockIndex at);
  /// The nearest earlier block of rows whose work tile visits the same columns,
  /// or -1.
  mlir::Value findPreviousOwner(BlockIndex at);
  /// One iteration, on the loop-carried state and a block. It calls `meanwhile`
  /// while a matmul runs, to hide the search for the next block.
  using Body = llvm::function_ref<void(Values &state, BlockIndex at,
                                       llvm::function_ref<void()> meanwhile)>;
  /// Visits `last`, which exists, and the visible blocks before it.
  Values walk(BlockIndex at, const Cursor &last, const Values &start,
              Body body);

  /// The entry for the work tile's key head.
  mlir::Value loadScale(mlir::Value view);
  mlir::Value scale();
  RegionEvaluator evaluator(BlockIndex at);
  /// Applies the scale and the score region to Q K^T. The factor is positive.
  Scaled scores(mlir::Value rawScores, BlockIndex at);
  /// What the weight region gives, or null.
  mlir::Value weights(BlockIndex at);
  mlir::Value zeros(int64_t columns);
  Runs runs(BlockIndex at) { return runsOf(b, grid, at); }

  /// Whether the work tile computes the first columns of its output.
  mlir::Value isFirstPart();

private:
  /// The batch, head and length coordinates of a block's queries or keys.
  Address locate(Position axis, BlockIndex at);
  mlir::Value read(const Operand &operand, BlockIndex at, mlir::Value column,
                   int64_t columns);
  /// Which rows belong to the work tile's sequence; null if the others do not
  /// exist.
  mlir::Value ownRows();
  TileRows locateRows();
  mlir::Value countSteps();
  /// How far the block's head lies past the end of the work tile's group.
  mlir::Value countSpareHeads(BlockIndex at, BlockIndex block);
  Cursor findBefore(BlockIndex at, mlir::Value limit);
  /// Each has a bit for each step: whether it is still to be visited, and what
  /// BlockIndex says of it.
  enum WindowBits : uint8_t { Pending, Full, FollowsNeighbour, WindowCount };
  Values testWindow(BlockIndex at, mlir::Value first, mlir::Value count);
  /// Takes the last pending step of the window that starts at `limit`, or else
  /// of the nearest earlier window that has one.
  Cursor findInWindows(BlockIndex at, mlir::Value limit, Values window);

  TileBuilder &b;
  mlir::OpBuilder::InsertPoint plan;
  const AttentionProblem &problem;
  MainLoopTiles tiles;
  BlockGrid grid;
  bool ascends;
  /// If the query heads of a group take turns, a step has the head in so many
  /// low bits, since a division would delay the matmuls. Null otherwise.
  mlir::Value headBits;
  tile::KernelOp kernel;
  mlir::Value keyScale;
  std::optional<Bf16x6> bf16x6;

public:
  WorkTile workTile;
  BlockMask mask;
};

} // namespace tilefuse

#endif
