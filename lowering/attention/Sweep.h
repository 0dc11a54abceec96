// What all kernels of attention share. A work item owns a block of queries, or
// of keys, along the rows of its tiles. It walks the blocks of the others that
// the mask may show, last block first.

#ifndef TILEFUSE_LOWERING_ATTENTION_SWEEP_H
#define TILEFUSE_LOWERING_ATTENTION_SWEEP_H

#include "lowering/attention/BlockMask.h"
#include "lowering/attention/Schedule.h"

namespace tilefuse {

enum Axis : uint8_t { BatchAxis, HeadAxis, LengthAxis, DimensionAxis };

/// A view of [batch, heads, length, dimension].
struct Heads {
  mlir::Value view;
  /// Whether the heads and the length are those of queries or of keys.
  Position axis;

  tile::ViewType type() const {
    return llvm::cast<tile::ViewType>(view.getType());
  }
  int64_t dimension() const { return type().getShape()[DimensionAxis]; }
};

/// The part of an attention op that its gradient has too.
struct AttentionProblem {
  template <typename Op>
  AttentionProblem(Op op, const mlir::IRMapping &lowered)
      : op(op), lowered(lowered), query{view(op.getQuery()), Query},
        key{view(op.getKey()), Key}, value{view(op.getValue()), Key},
        scale(view(op.getScale())), score(op.getScore()), mask(op.getMask()),
        weight(op.getWeight()), element(query.type().getElementType()),
        scoreType(element.isF64() ? element
                                  : mlir::Float32Type::get(op.getContext())),
        approximate(element.getIntOrFloatBitWidth() == 16) {}

  /// Null for an absent operand, and for a result that is not wanted.
  mlir::Value view(mlir::Value tensor) const {
    return tensor ? lowered.lookupOrNull(tensor) : mlir::Value();
  }

  /// For a kernel whose rows run along `rows`, and which loads these matrices.
  /// The caller fills in the products.
  SweepTraits traits(Position rows, llvm::ArrayRef<Heads> matrices) const;

  mlir::Operation *op;
  const mlir::IRMapping &lowered;
  Heads query, key, value;
  mlir::Value scale;
  mlir::Region &score, &mask, &weight;
  mlir::Type element, scoreType;
  bool approximate;
};

/// The saved statistics of a row; see OnlineSoftmax::Result.
enum Statistic : uint8_t { Base, Shift };

class Sweep {
public:
  /// Appends the kernel, and what its mask needs, to the plan. The builder
  /// stands in the kernel until the sweep is destroyed. Items divide an output
  /// of `dimension` columns among themselves.
  Sweep(TileBuilder &builder, const AttentionProblem &problem,
        const SweepTiles &tiles, Position rows, int64_t dimension,
        llvm::StringRef name, llvm::StringRef summary);
  Sweep(const Sweep &) = delete;
  Sweep &operator=(const Sweep &) = delete;
  ~Sweep();

  /// One side of a product of scores.
  struct Operand {
    Heads heads;
    /// Null if the head dimension takes several products.
    mlir::Value tile;
    /// The rows to read, or null for all.
    mlir::Value mask;
  };
  Operand load(Heads heads, BlockIndex at, mlir::Value rowMask = {});
  /// The item's columns of a matrix; the operand's own tile if that is the
  /// same.
  mlir::Value loadPart(const Operand &operand, BlockIndex at);
  /// lhs times the transpose of rhs.
  mlir::Value multiply(const Operand &lhs, const Operand &rhs, BlockIndex at);
  /// sum + lhs times rhs, with lhs rounded to the element type.
  mlir::Value accumulate(mlir::Value sum, mlir::Value lhs, mlir::Value rhs);
  /// Rounds and stores the item's part of a result.
  void store(mlir::Value tile, Heads heads);

  /// The last block that may be visible, or -1.
  mlir::Value findLast(BlockIndex at);
  /// Gets the state and a block. It calls `meanwhile` once its first products
  /// are under way.
  using Body = llvm::function_ref<void(Values &state, BlockIndex at,
                                       llvm::function_ref<void()> meanwhile)>;
  /// Visits `last`, which exists, and the visible blocks before it.
  Values walk(BlockIndex at, mlir::Value last, const Values &start, Body body);

  mlir::Value scale();
  RegionEvaluator evaluator(BlockIndex at);
  /// What the score region makes of products. The factor is positive.
  Scaled scores(mlir::Value products, BlockIndex at);
  /// What the weight region gives, or null.
  mlir::Value weights(BlockIndex at);
  mlir::Value zeros(int64_t columns);
  Runs runs(BlockIndex at) { return runsOf(b, grid, at); }

  /// The item's block. If it owns keys, the head is the first query head of
  /// `headsPerKeyHead`, an i32.
  BlockIndex block;
  mlir::Value headsPerKeyHead;
  /// Whether the item has the first part of its output.
  mlir::Value isFirstPart();

private:
  void locate(mlir::Value item, mlir::Value parts, int64_t partColumns);
  void divideIntoSections();
  mlir::Value read(const Operand &operand, BlockIndex at, mlir::Value column,
                   int64_t columns);
  Values coordinates(Heads heads, BlockIndex at, mlir::Value column);

  TileBuilder &b;
  mlir::OpBuilder::InsertPoint plan;
  const AttentionProblem &problem;
  SweepTiles tiles;
  BlockGrid grid;
  tile::KernelOp kernel;
  /// In the plan: the heads that own rows, in one batch entry and in all.
  mlir::Value ownHeads, allHeads, group, sectionHeads, sections;
  mlir::Value keyHead, outputColumn;

public:
  BlockMask mask;
};

} // namespace tilefuse

#endif
