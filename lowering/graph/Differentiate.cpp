// A reverse pass extends a copy of the graph into one joint function, which is
// then cut in two. The rules are in gradient/.

#include "lowering/graph/Differentiate.h"

#include "dialect/fuse/Graph.h"
#include "lowering/Passes.h"
#include "lowering/graph/Simplify.h"
#include "lowering/graph/gradient/Prune.h"
#include "lowering/graph/gradient/ReversePass.h"
#include "lowering/graph/gradient/Split.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::gradient;

static SmallVector<unsigned> findFloatTensors(TypeRange types) {
  SmallVector<unsigned> positions;
  for (auto [index, type] : llvm::enumerate(types))
    if (isa<TensorType>(type) && getElementTypeOrSelf(type).isFloat() &&
        !fuse::isFloat8(type))
      positions.push_back(index);
  return positions;
}

GradientOptions tilefuse::getDefaultGradientOptions(func::FuncOp graph) {
  return {findFloatTensors(graph.getArgumentTypes()),
          findFloatTensors(graph.getResultTypes())};
}

static LogicalResult
checkPositions(func::FuncOp graph, StringRef role, ArrayRef<unsigned> positions,
               TypeRange types,
               function_ref<std::string(func::FuncOp, unsigned)> getName) {
  auto refuse = [&] {
    return emitError(graph.getLoc(), "cannot differentiate '")
           << graph.getName() << "': ";
  };
  if (positions.empty())
    return refuse() << "no float " << role << " has a gradient";
  if (llvm::adjacent_find(positions, std::greater_equal<>()) != positions.end())
    return refuse() << "the " << role
                    << "s must be distinct and in increasing order";
  for (unsigned position : positions) {
    if (position >= types.size())
      return refuse() << "it has no " << role << " " << position;
    bool isFloat8 = fuse::isFloat8(types[position]);
    if (isFloat8 || !getElementTypeOrSelf(types[position]).isFloat())
      return refuse() << "the " << role << " '" << getName(graph, position)
                      << "' holds " << (isFloat8 ? "8-bit floats" : "integers")
                      << ", which have no gradient";
  }
  return success();
}

static Activity findActivity(func::FuncOp graph,
                             const GradientOptions &options) {
  Activity activity;
  for (unsigned index : options.arguments)
    activity.insert(graph.getArgument(index));
  activity.propagate(graph.front());
  return activity;
}

/// Turns `graph` into the joint function. That must not be simplified whole,
/// which could state a size of the forward by that of an incoming gradient.
static LogicalResult appendGradients(func::FuncOp graph,
                                     const GradientOptions &options) {
  Block &body = graph.front();
  Activity activity = findActivity(graph, options);
  // The zeros that a rounding to 8 bits passes on would look like a gradient.
  Activity reached = activity;
  reached.propagate(body, /*throughFloat8=*/true);
  for (auto attention : body.getOps<fuse::AttentionOp>())
    if (fuse::isFloat8(attention.getQuery().getType()) &&
        reached.reachesMainLoop(attention))
      return emitError(attention.getLoc(),
                       "'fuse.attention' has no gradient with fp8 queries");
  // Last first, so that each still has the inputs that `activity` knows.
  auto attentions = llvm::to_vector(body.getOps<fuse::AttentionOp>());
  for (auto attention : llvm::reverse(attentions))
    if (activity.contains(attention.getOutput()))
      prepareAttention(attention, activity);
  // A new op may have the address of an erased one, so start afresh.
  activity = findActivity(graph, options);
  FailureOr<fuse::Sizes> sizes = fuse::Sizes::analyze(graph);
  if (failed(sizes))
    return failure();

  auto ops =
      llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
  SmallVector<Value> returned(body.getTerminator()->getOperands());
  GraphBuilder builder(graph.getLoc(), body.getTerminator());
  ReversePass sweep(builder, *sizes, activity, options.deterministic);
  for (unsigned index : options.results)
    sweep.add(returned[index],
              body.addArgument(returned[index].getType(), graph.getLoc()));
  if (failed(sweep.run(ops)))
    return failure();
  for (unsigned index : options.arguments)
    returned.push_back(sweep.getRoundedGradient(graph.getArgument(index)));
  setReturned(graph, returned);
  return success();
}

/// Keeps the graph's names, and adds "saved0", "grad_x" and so on.
static void nameValues(func::FuncOp graph, Derivative &derivative,
                       const GradientOptions &options) {
  llvm::StringSet<> taken;
  auto claim = [&](std::string name) {
    while (!taken.insert(name).second)
      name += '_';
    return StringAttr::get(graph.getContext(), name);
  };
  SmallVector<StringAttr> arguments;
  SmallVector<StringAttr> results;
  for (unsigned index : llvm::seq(graph.getNumArguments()))
    arguments.push_back(claim(fuse::getArgumentName(graph, index)));
  for (unsigned index : llvm::seq(graph.getNumResults()))
    results.push_back(claim(fuse::getResultName(graph, index)));
  for (unsigned index = 0; results.size() < derivative.forward.getNumResults();)
    results.push_back(claim("saved" + std::to_string(index++)));

  for (auto [index, name] : llvm::enumerate(arguments))
    derivative.forward.setArgAttr(index, fuse::nameAttribute, name);
  for (auto [index, name] : llvm::enumerate(results))
    derivative.forward.setResultAttr(index, fuse::nameAttribute, name);
  for (auto [index, input] : llvm::enumerate(derivative.inputs)) {
    StringAttr name = input.kind == BackwardInput::Kind::Argument
                          ? arguments[input.index]
                          : results[input.index];
    if (input.kind == BackwardInput::Kind::ResultGradient)
      name = claim("grad_" + name.str());
    derivative.backward.setArgAttr(index, fuse::nameAttribute, name);
  }
  for (auto [index, argument] : llvm::enumerate(options.arguments))
    derivative.backward.setResultAttr(
        index, fuse::nameAttribute, claim("grad_" + arguments[argument].str()));
}

static void insertAfter(func::FuncOp graph, func::FuncOp function,
                        StringRef suffix) {
  std::string name = (graph.getName() + suffix).str();
  while (SymbolTable::lookupSymbolIn(graph->getParentOp(), name))
    name += '_';
  function.setName(name);
  OpBuilder builder(graph.getContext());
  builder.setInsertionPointAfter(graph);
  builder.insert(function);
}

FailureOr<Derivative> tilefuse::differentiate(func::FuncOp graph,
                                              const GradientOptions &options) {
  for (unsigned index : llvm::seq(graph.getNumResults()))
    if (std::optional<unsigned> argument =
            fuse::getUpdatedArgument(graph, index))
      return emitError(graph.getLoc(), "cannot differentiate '")
             << graph.getName() << "': it updates '"
             << fuse::getArgumentName(graph, *argument) << "' in place";
  auto isDerivedAttention = [](Operation &op) {
    auto forward = dyn_cast<fuse::AttentionOp>(op);
    return forward ? bool(forward.getStatistics())
                   : isa<fuse::AttentionGradientOp>(op);
  };
  if (llvm::any_of(graph.front(), isDerivedAttention))
    return emitError(graph.getLoc(), "cannot differentiate '")
           << graph.getName()
           << "': attention has no second derivative and no forward mode";
  if (failed(checkPositions(graph, "argument", options.arguments,
                            graph.getArgumentTypes(), fuse::getArgumentName)) ||
      failed(checkPositions(graph, "result", options.results,
                            graph.getResultTypes(), fuse::getResultName)))
    return failure();

  OwningOpRef<func::FuncOp> joint = graph.clone();
  joint->removeArgAttrsAttr();
  joint->removeResAttrsAttr();
  if (failed(simplify(*joint)) || failed(appendGradients(*joint, options)))
    return failure();
  FailureOr<Derivative> derivative =
      split({*joint, graph.getNumArguments(), graph.getNumResults()}, options);
  if (failed(derivative))
    return failure();
  if (!options.arrives.empty()) {
    prune(derivative->backward, options.arrives);
    if (failed(simplify(derivative->backward))) {
      derivative->forward.erase();
      derivative->backward.erase();
      return failure();
    }
  }
  nameValues(graph, *derivative, options);
  insertAfter(graph, derivative->backward, "_backward");
  insertAfter(graph, derivative->forward, "_forward");
  return derivative;
}

namespace tilefuse {
#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "lowering/Passes.h.inc"
} // namespace tilefuse

namespace {
struct Differentiate : tilefuse::impl::DifferentiatePassBase<Differentiate> {
  using Base::Base;
  void runOnOperation() override {
    for (auto graph : llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      GradientOptions options = getDefaultGradientOptions(graph);
      if (!arguments.empty())
        options.arguments.assign(arguments.begin(), arguments.end());
      if (!results.empty())
        options.results.assign(results.begin(), results.end());
      options.memorySaving = memorySaving;
      options.deterministic = deterministic;
      if (failed(fuse::checkGraph(graph)) ||
          failed(differentiate(graph, options)))
        return signalPassFailure();
      graph.erase();
    }
  }
};
} // namespace
