// The arguments of a run: from files, from the command line, or random.

#ifndef TILEFUSE_TOOLS_TILEFUSE_INPUTS_H
#define TILEFUSE_TOOLS_TILEFUSE_INPUTS_H

#include "tools/tilefuse/CommandLine.h"
#include "tools/tilefuse/Tensor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tilefuse::driver {

struct Inputs {
  /// One for each argument, then the incoming gradients. A launch still has to
  /// check their shapes and types.
  std::vector<Tensor> tensors;
  std::vector<std::string> names;
  /// Where each came from: a file's name, "given" or "random".
  std::vector<std::string> origins;
};

/// Follows --input, --shape and --seed. Gradients arrive at the results at
/// `receiving`. Each `draw` gives other random tensors.
llvm::Expected<Inputs> gatherInputs(mlir::func::FuncOp graph,
                                    llvm::ArrayRef<unsigned> receiving,
                                    const CommandLine &line, unsigned draw = 0);

} // namespace tilefuse::driver

#endif
