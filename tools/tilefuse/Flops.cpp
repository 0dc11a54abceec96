#include "tools/tilefuse/Flops.h"

#include "dialect/fuse/Graph.h"
#include "dialect/fuse/Ops.h"
#include "dialect/fuse/Sizes.h"
#include "lowering/Pipeline.h"
#include "tools/tilefuse/interpreter/Interpreter.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Interfaces/CastInterfaces.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

static bool isFloatArithmetic(Operation &op) {
  return (fuse::isElementwise(&op) || isa<fuse::ReduceOp>(op)) &&
         !isa<CastOpInterface>(op) &&
         getElementTypeOrSelf(op.getOperand(0)).isFloat();
}

llvm::Expected<double> driver::countFlops(func::FuncOp graph,
                                          ArrayRef<Tensor> arguments) {
  // Once decomposed, norms count like any other arithmetic.
  OwningOpRef<ModuleOp> module = ModuleOp::create(graph.getLoc());
  graph = graph.clone();
  module->push_back(graph);
  PassManager passes(graph.getContext());
  buildGraphPipeline(passes);
  FailureOr<fuse::Sizes> sizes;
  if (failed(passes.run(*module)) ||
      failed(sizes = fuse::Sizes::analyze(graph)))
    return llvm::createStringError("cannot count the graph's operations");

  auto getShape = [&](Value tensor) {
    return llvm::map_to_vector(sizes->getShape(tensor), [&](fuse::Size size) {
      size = size.substitute([&](unsigned argument, unsigned axis) {
        return arguments[argument].getShape()[axis];
      });
      return size.getConstant().value_or(0);
    });
  };
  double flops = 0;
  for (Operation &op : graph.front()) {
    if (isFloatArithmetic(op))
      flops += static_cast<double>(countElements(getShape(op.getOperand(0))));
    auto attention = dyn_cast<fuse::AttentionOp>(op);
    if (!attention)
      continue;
    Shape query = getShape(attention.getQuery());
    Shape value = getShape(attention.getValue());
    llvm::Expected<double> visible = countVisibleScores(
        attention, arguments, {query[0], query[1], query[2], value[2]});
    if (!visible)
      return visible;
    flops += 2 * *visible * static_cast<double>(query[3] + value[3]);
  }
  return flops;
}
