// Evaluates a graph as it was written, one op at a time, by each op's plain
// formula. It shares no code with the lowering, so it can judge it.

#ifndef TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_INTERPRETER_H
#define TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_INTERPRETER_H

#include "tools/tilefuse/Tensor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tilefuse::fuse {
class AttentionOp;
} // namespace tilefuse::fuse

namespace tilefuse::driver {

enum class Precision : uint8_t {
  /// Everything in float64, except that 16-bit values and casts round as
  /// written. This is the right answer.
  Reference,
  /// What a plain implementation would do: each step in f32, and attention's
  /// probabilities in the tensors' own type. Its distance from the reference
  /// shows how much error the inputs make unavoidable.
  Baseline,
};

/// The graph's results. The arguments must pass the checks of a launch.
llvm::Expected<std::vector<Tensor>> interpret(mlir::func::FuncOp graph,
                                              llvm::ArrayRef<Tensor> arguments,
                                              Precision precision);

/// The gradients of the arguments at `wanted`, given one for each result at
/// `receiving`.
llvm::Expected<std::vector<Tensor>>
interpretGradients(mlir::func::FuncOp graph, llvm::ArrayRef<Tensor> arguments,
                   llvm::ArrayRef<unsigned> receiving,
                   llvm::ArrayRef<Tensor> incoming,
                   llvm::ArrayRef<unsigned> wanted, Precision precision);

/// How many of the scores [batch, heads, queries, keys] the mask shows.
llvm::Expected<double> countVisibleScores(fuse::AttentionOp attention,
                                          llvm::ArrayRef<Tensor> arguments,
                                          llvm::ArrayRef<int64_t> scores);

} // namespace tilefuse::driver

#endif
