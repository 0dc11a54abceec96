// The state of the analysis in Sizes.h.

#ifndef TILEFUSE_DIALECT_FUSE_SIZEINFERENCE_H
#define TILEFUSE_DIALECT_FUSE_SIZEINFERENCE_H

#include "dialect/fuse/Ops.h"
#include "dialect/fuse/Sizes.h"

#include <map>
#include <set>

namespace tilefuse::fuse {

/// Visits the ops in order. After an error it goes on to the end of the current
/// op with stand-in sizes, which keeps the rules free of error handling.
class SizeInference {
public:
  explicit SizeInference(mlir::func::FuncOp graph)
      : graph(graph), current(graph) {}

  mlir::FailureOr<Sizes> run();

private:
  using Relation = SizeCondition::Kind;
  using SizeList = std::vector<Size>;

  void fail(const llvm::Twine &message);
  Size resolve(const Size &size) const;
  std::string describe(const Size &size) const;
  void require(Relation kind, const Size &actual, const Size &expected,
               llvm::StringRef purpose);
  void requireEqual(Size actual, Size expected);

  SizeList shapeOf(mlir::Value tensor) const;
  Size sizeOf(mlir::Value scalar);
  void define(mlir::Value tensor, SizeList shape);
  SizeList buildShape(mlir::Value tensor, mlir::ValueRange dynamicSizes);

  std::optional<Size> evaluateScalar(mlir::Operation *op) const;

  // In SizeRules.cpp.
  void visit(mlir::Operation *op);
  void visitElementwise(mlir::Operation *op);
  template <typename NormOp>
  void visitNorm(NormOp op);
  void visitReduce(ReduceOp op);
  void visitBroadcast(BroadcastOp op);
  void visitReshape(ReshapeOp op);
  void visitTranspose(TransposeOp op);
  void visitSlice(SliceOp op);
  void visitConcat(ConcatOp op);
  SizeList getGatheredShape(mlir::Value table, mlir::Value indices,
                            int64_t axis) const;
  void visitGather(GatherOp op);
  void visitScatterAdd(ScatterAddOp op);
  void requireShape(mlir::Value tensor, const SizeList &shape);
  void requireRepeatable(mlir::Value source, llvm::ArrayRef<int64_t> axes,
                         const SizeList &shape);
  SizeList getSlicesShape(mlir::Value tensor, mlir::ValueRange indices,
                          llvm::ArrayRef<int64_t> axes);
  void visitQuantize(QuantizeOp op);
  void visitRotary(RotaryOp op);
  void visitSequences(mlir::Value lengths, mlir::Value offsets,
                      const Size &batch, const Size &tokens);
  void visitAppend(AppendOp op);
  /// Gives the number of sequences.
  template <typename Op>
  Size visitHeads(Op op);
  void visitAttention(AttentionOp op);
  void visitAttentionGradient(AttentionGradientOp op);

  mlir::func::FuncOp graph;
  mlir::Operation *current;
  bool hasFailed = false;
  std::vector<std::string> names;
  /// Dimensions that equal another, which may equal a third. Lookups shorten
  /// those paths.
  mutable std::map<Size, Size> links;
  /// Dimensions that equal a constant, or a formula in those that remain.
  std::map<Size, Size> constants, formulas;
  std::set<std::tuple<Relation, Size, Size>> required;
  Sizes result;
};

} // namespace tilefuse::fuse

#endif
