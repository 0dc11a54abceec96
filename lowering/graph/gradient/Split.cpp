#include "lowering/graph/gradient/Split.h"

#include "dialect/fuse/GraphBuilder.h"
#include "lowering/graph/Simplify.h"
#include "lowering/graph/gradient/OneHotSums.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::gradient;
using Kind = BackwardInput::Kind;

void gradient::setReturned(func::FuncOp function, ValueRange values) {
  Operation *terminator = function.front().getTerminator();
  terminator->setOperands(llvm::to_vector(values));
  function.setType(FunctionType::get(function.getContext(),
                                     function.front().getArgumentTypes(),
                                     terminator->getOperandTypes()));
}

static SmallVector<Value> lookUp(const IRMapping &copies, ValueRange values) {
  return llvm::map_to_vector(values,
                             [&](Value value) { return copies.lookup(value); });
}

static OwningOpRef<func::FuncOp> copy(Joint joint, IRMapping &copies) {
  return cast<func::FuncOp>(joint.function->clone(copies));
}

static OwningOpRef<func::FuncOp> extractForward(Joint joint,
                                                ValueRange outputs) {
  IRMapping copies;
  OwningOpRef<func::FuncOp> forward = copy(joint, copies);
  Block &body = forward->front();
  SmallVector<Value> returned = lookUp(copies, outputs);
  setReturned(*forward, returned);
  eraseUnusedOps(body);
  body.eraseArguments(joint.numArguments,
                      body.getNumArguments() - joint.numArguments);
  setReturned(*forward, returned);
  return forward;
}

/// The result takes the graph's arguments, `outputs` and the incoming
/// gradients, whether it needs them or not.
static OwningOpRef<func::FuncOp>
extractBackward(Joint joint, ValueRange outputs, const Sources &sources) {
  IRMapping copies;
  OwningOpRef<func::FuncOp> backward = copy(joint, copies);
  Block &body = backward->front();
  setReturned(*backward, lookUp(copies, joint.getGradients()));
  // The forward function has tested the same data.
  body.walk([](fuse::ReportOp report) { report.erase(); });
  for (auto [index, output] : llvm::enumerate(lookUp(copies, outputs))) {
    Value input = body.insertArgument(joint.numArguments + index,
                                      output.getType(), output.getLoc());
    if (!isa<BlockArgument>(output) &&
        !sources.recovered.contains(outputs[index]))
      output.replaceAllUsesWith(input);
  }
  // An argument may be recovered too. Its size still comes from itself, for the
  // recovery may need that.
  for (auto [primal, twin] : sources.recovered)
    copies.lookup(primal).replaceUsesWithIf(
        copies.lookup(twin), [](OpOperand &use) {
          return !isa<fuse::DimOp>(use.getOwner()) ||
                 !isa<BlockArgument>(use.get());
        });
  Operation *terminator = body.getTerminator();
  sortTopologically(&body, body.without_terminator());
  setReturned(*backward, terminator->getOperands());
  eraseUnusedOps(body);
  return backward;
}

/// Takes sizes from other inputs where it can, so that a tensor whose elements
/// are not needed is not saved. `shapes` has the sizes of each argument, in
/// terms of the graph's.
static void measureOtherInputs(func::FuncOp backward,
                               ArrayRef<BackwardInput> inputs,
                               ArrayRef<ArrayRef<fuse::Size>> shapes) {
  auto isKept = [&](BlockArgument argument) {
    return inputs[argument.getArgNumber()].kind == Kind::ResultGradient ||
           !llvm::all_of(argument.getUsers(), llvm::IsaPred<fuse::DimOp>);
  };
  auto kept = llvm::filter_to_vector(backward.getArguments(), isKept);
  backward.walk([&](fuse::DimOp dim) {
    auto measured = cast<BlockArgument>(dim.getSource());
    if (llvm::is_contained(kept, measured))
      return;
    const fuse::Size &size = shapes[measured.getArgNumber()][dim.getAxis()];
    for (BlockArgument other : kept) {
      ArrayRef<fuse::Size> shape = shapes[other.getArgNumber()];
      if (const auto *same = llvm::find(shape, size); same != shape.end()) {
        dim.getSourceMutable().assign(other);
        return dim.setAxis(same - shape.begin());
      }
    }
  });
}

FailureOr<Derivative> gradient::split(Joint joint,
                                      const GradientOptions &options) {
  FailureOr<fuse::Sizes> sizes = fuse::Sizes::analyze(joint.function);
  if (failed(sizes))
    return failure();
  Sources sources = chooseSources(joint, *sizes, options.memorySaving);
  SmallVector<Value> outputs(joint.getResults());
  outputs.append(sources.saved);
  OwningOpRef<func::FuncOp> forward = extractForward(joint, outputs);
  OwningOpRef<func::FuncOp> backward = extractBackward(joint, outputs, sources);
  shortenOneHotSums(backward->front());
  if (failed(simplify(*forward)) || failed(simplify(*backward)))
    return failure();

  SmallVector<BackwardInput> offered;
  SmallVector<ArrayRef<fuse::Size>> shapes;
  auto offer = [&](Kind kind, unsigned index, Value like) {
    offered.push_back({kind, index});
    shapes.push_back(sizes->getShape(like));
  };
  for (unsigned index : llvm::seq(joint.numArguments))
    offer(Kind::Argument, index, joint.function.getArgument(index));
  for (auto [index, output] : llvm::enumerate(outputs))
    offer(Kind::Result, index, output);
  for (unsigned index : options.results)
    offer(Kind::ResultGradient, index, outputs[index]);
  measureOtherInputs(*backward, offered, shapes);

  SmallVector<BackwardInput> inputs;
  BitVector unused(offered.size());
  for (auto [index, input] : llvm::enumerate(offered)) {
    if (input.kind != Kind::ResultGradient &&
        backward->getArgument(index).use_empty())
      unused.set(index);
    else
      inputs.push_back(input);
  }
  if (failed(backward->eraseArguments(unused)) || failed(simplify(*backward)))
    return failure();
  return Derivative{forward.release(), backward.release(), std::move(inputs)};
}
