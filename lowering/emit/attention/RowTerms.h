// The preprocessing kernel of the backward pass.
//
// The gradient of a score needs two numbers from its query's row: the shift
// that makes it a probability, and delta, the sum of the row's probabilities
// times their gradients. This kernel lays both out in aligned rows, in which
// each packed sequence starts at a group of its own. The row graph that gives
// delta usually runs here, as the gradient's prologue.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_ROWTERMS_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_ROWTERMS_H

#include "dialect/fuse/Ops.h"
#include "lowering/emit/attention/MainLoop.h"

namespace tilefuse {

class RowTerms {
public:
  /// Appends the kernel to the plan. With `marksShifts`, the last bit of a
  /// shift says whether its row has a base. That is within the shift's own
  /// rounding.
  RowTerms(TileBuilder &builder, fuse::AttentionGradientOp op,
           const AttentionProblem &problem, llvm::StringRef name,
           bool marksShifts);

  /// Where the terms of a block's queries are, for the functions below.
  Runs locate(MainLoop &mainLoop, BlockIndex at);
  // Each gives a tile that runs along the queries of `runs`.
  mlir::Value shift(const Runs &runs) { return loadTerm(runs, ShiftTerm); }
  mlir::Value delta(const Runs &runs) { return loadTerm(runs, DeltaTerm); }
  mlir::Value base(const Runs &runs) { return loadTerm(runs, BaseTerm); }

  /// Whether some query's base may not be zero, as a scalar.
  mlir::Value hasBase(const Runs &runs);
  /// The same from marked shifts, with no load.
  mlir::Value hasMark(mlir::Value shifts);

  /// The one that computes the terms.
  tile::KernelOp kernel;

private:
  enum Term : uint8_t { ShiftTerm, DeltaTerm, BaseTerm, TermCount };

  /// From the queries of `runs` to the terms from `target` on.
  void fill(fuse::AttentionGradientOp op, const Runs &runs, mlir::Value target,
            int64_t columns);
  mlir::Value loadTerm(const Runs &runs, Term term);
  mlir::Value loadStatistic(const Runs &runs, Statistic statistic);
  mlir::Value load(mlir::Value view, const Runs &runs, mlir::ValueRange indices,
                   llvm::ArrayRef<int64_t> along);

  TileBuilder &b;
  const AttentionProblem &problem;
  bool marksShifts;
  mlir::Value statistics;
  /// [batch, heads, terms, queries], and [batch, heads, groups].
  mlir::Value terms, flags;
};

} // namespace tilefuse

#endif
