#include "lowering/fusion/Outline.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

namespace {

/// Copies ops of the graph to the end of another block.
class Copier {
public:
  Copier(Block &block, const fuse::Sizes &sizes, MLIRContext *context)
      : builder(context), sizes(sizes) {
    builder.setInsertionPointToEnd(&block);
  }

  /// Copies the scalars that `op` needs too, and makes stand-ins for the
  /// tensors that are not here. Their elements are never read.
  Operation *copy(Operation *op) {
    for (Value operand : op->getOperands())
      get(operand);
    return builder.clone(*op, copies);
  }

  Value get(Value value) {
    if (!copies.contains(value))
      copies.map(value, make(value));
    return copies.lookup(value);
  }

  fuse::ShapeAttr getShape(ArrayRef<Size> shape) {
    return fuse::ShapeAttr::get(builder.getContext(), shape);
  }

  OpBuilder builder;
  IRMapping copies;
  /// The values of the graph that the block's arguments stand for.
  SmallVector<Value> inputs;

  Value addInput(Value value) {
    inputs.push_back(value);
    copies.map(value, builder.getBlock()->addArgument(value.getType(),
                                                      value.getLoc()));
    return copies.lookup(value);
  }

private:
  Value make(Value value) {
    Operation *op = value.getDefiningOp();
    if (isa<TensorType>(value.getType()))
      return fuse::UndefinedOp::create(builder, value.getLoc(), value.getType(),
                                       getShape(sizes.getShape(value)));
    if (!op)
      return addInput(value);
    if (isa<fuse::DimOp>(op))
      return fuse::SizeOp::create(builder, value.getLoc(), value.getType(),
                                  getShape(*sizes.getValue(value)));
    return copy(op)->getResult(0);
  }

  const fuse::Sizes &sizes;
};

class Outliner {
public:
  Outliner(func::FuncOp graph, const Partition &partition)
      : graph(graph), partition(partition), sizes(partition.getSizes()),
        outer(graph.getBody().emplaceBlock(), sizes, graph.getContext()) {
    for (Value argument : graph.getArguments())
      origins[inMemory[argument] = outer.addInput(argument)] = argument;
  }

  void add(const Group &group);
  void add(const AttentionStep &step);
  void addReturn();

  DenseMap<Value, Value> origins;

private:
  fuse::KernelOp finish(std::unique_ptr<Block> body, Copier &inner,
                        ArrayRef<Value> outputs,
                        function_ref<Value(Value)> getTensor);
  Value rearrange(Value tensor, function_ref<bool(Value)> isBuffer);

  func::FuncOp graph;
  const Partition &partition;
  const fuse::Sizes &sizes;
  Copier outer;
  /// The graph's tensors in the new block. One that is given may also have a
  /// copy, for a result of the function.
  DenseMap<Value, Value> inMemory, copied;
};

} // namespace

static bool isDefinedBefore(Value lhs, Value rhs) {
  Operation *left = lhs.getDefiningOp(), *right = rhs.getDefiningOp();
  if (!left || !right)
    return right || (!left && cast<BlockArgument>(lhs).getArgNumber() <
                                  cast<BlockArgument>(rhs).getArgNumber());
  if (left != right)
    return left->isBeforeInBlock(right);
  return cast<OpResult>(lhs).getResultNumber() <
         cast<OpResult>(rhs).getResultNumber();
}

fuse::KernelOp Outliner::finish(std::unique_ptr<Block> body, Copier &inner,
                                ArrayRef<Value> outputs,
                                function_ref<Value(Value)> getTensor) {
  Location loc = outputs.front().getLoc();
  fuse::OutputOp::create(inner.builder, loc,
                         llvm::map_to_vector(outputs, [&](Value output) {
                           return inner.get(output);
                         }));
  SmallVector<Value> inputs;
  SmallVector<Attribute> shapes;
  for (Value input : inner.inputs) {
    inputs.push_back(isa<TensorType>(input.getType()) ? getTensor(input)
                                                      : outer.get(input));
    shapes.push_back(inner.getShape(sizes.getShape(input)));
  }
  fuse::KernelOp::Properties properties;
  properties.shapes = outer.builder.getArrayAttr(shapes);
  properties.operandSegmentSizes = {static_cast<int32_t>(inputs.size()), 0};
  auto kernel = fuse::KernelOp::create(
      outer.builder, loc, ValueRange(outputs).getTypes(), inputs, properties);
  kernel.getRegion().push_back(body.release());
  for (auto [output, result] : llvm::zip_equal(outputs, kernel.getResults())) {
    (inMemory.contains(output) ? copied : inMemory)[output] = result;
    origins[result] = output;
  }
  return kernel;
}

/// The axes of an index that enumerates, outermost first.
static AxisList getDigits(const Index &index) {
  AxisList digits;
  for (Size stride = 1; digits.size() < index.terms.size();
       stride = stride * digits.front()->extent)
    digits.insert(digits.begin(),
                  llvm::find_if(index.terms, [&](const Index::Term &term) {
                    return term.coefficient == stride &&
                           !llvm::is_contained(digits, term.atom);
                  })->atom);
  return digits;
}

static void describeDomain(fuse::KernelOp kernel, const Group &group,
                           Copier &inner) {
  const Domain &domain = group.getDomain();
  AxisList axes;
  for (const AxisList &nest : domain.getNests())
    axes.append(nest);
  llvm::sort(
      axes, [](const Atom *lhs, const Atom *rhs) { return lhs->id < rhs->id; });
  Builder builder(kernel.getContext());
  auto number = [&](ArrayRef<const Atom *> some) {
    return builder.getI64ArrayAttr(
        llvm::map_to_vector(some, [&](const Atom *axis) -> int64_t {
          return llvm::find(axes, axis) - axes.begin();
        }));
  };
  auto list = [&](const auto &range, auto convert) {
    return builder.getArrayAttr(
        llvm::to_vector_of<Attribute>(llvm::map_range(range, convert)));
  };

  kernel.setAxesAttr(inner.getShape(getExtents(axes)));
  kernel.setNestsAttr(list(domain.getNests(), number));
  if (!domain.getAdded().empty())
    kernel.setInnerAttr(number(domain.getAdded().getArrayRef()));
  kernel.setAtAttr(list(group.getOutputs(), [&](const Output &output) {
    return list(output.position,
                [&](const Index &index) { return number(getDigits(index)); });
  }));
  for (const auto &[reduction, own] : domain.getClaimed())
    if (Operation *copy = inner.copies.lookupOrNull(reduction))
      copy->setAttr(fuse::KernelOp::reductionAxesName,
                    list(own, [&](const Domain::Claim &claim) {
                      return builder.getArrayAttr(
                          {number(claim.kept.getArrayRef()),
                           number(claim.reduced.getArrayRef())});
                    }));
}

void Outliner::add(const Group &group) {
  SetVector<Value> loaded, computed;
  for (const Node *node : group.getNodes()) {
    if (node->kind == Node::Kind::Load ||
        node->kind == Node::Kind::LoadPartials)
      loaded.insert(node->value);
    else if (isa<TensorType>(node->value.getType()) && !isGiven(node->value))
      computed.insert(node->value);
  }
  auto outputs =
      llvm::map_to_vector(group.getStores(), std::mem_fn(&Node::value));
  for (Value output : outputs)
    if (auto scatter = output.getDefiningOp<fuse::ScatterOp>())
      loaded.insert(scatter.getTarget());
  auto inOrder = [](SetVector<Value> &values) {
    auto sorted = values.takeVector();
    llvm::sort(sorted, isDefinedBefore);
    return sorted;
  };

  auto body = std::make_unique<Block>();
  Copier inner(*body, sizes, graph.getContext());
  for (Value input : inOrder(loaded))
    inner.addInput(input);
  for (Value value : inOrder(computed))
    inner.copy(value.getDefiningOp());
  fuse::KernelOp kernel =
      finish(std::move(body), inner, outputs, [&](Value tensor) {
        return rearrange(tensor, [](Value) { return true; });
      });
  describeDomain(kernel, group, inner);
  if (!group.getNodes(Node::Kind::StorePartials).empty())
    kernel.setLongestRow(partition.getLimits().longestRow);
}

/// Copies the rearrangements that lead from buffers to `tensor`. A buffer that
/// no kernel fills is empty.
Value Outliner::rearrange(Value tensor, function_ref<bool(Value)> isBuffer) {
  if (isBuffer(tensor)) {
    if (Value known = inMemory.lookup(tensor))
      return known;
    outer.copies.erase(tensor);
    return outer.get(tensor);
  }
  Operation *op = tensor.getDefiningOp();
  for (Value operand : op->getOperands())
    if (isa<TensorType>(operand.getType()))
      outer.copies.map(operand, rearrange(operand, isBuffer));
  return outer.copy(op)->getResult(0);
}

void Outliner::add(const AttentionStep &step) {
  auto body = std::make_unique<Block>();
  Copier inner(*body, sizes, graph.getContext());
  for (Value tensor : step.buffers.keys())
    inner.addInput(tensor);
  for (Value input : getInputs(step.op))
    inner.get(input);
  inner.copy(step.op);
  finish(std::move(body), inner, step.results, [&](Value tensor) {
    return rearrange(tensor, [&](Value value) {
      return value == step.buffers.lookup(tensor);
    });
  });
}

void Outliner::addReturn() {
  Operation *end = graph.front().getTerminator();
  SmallVector<Value> results;
  for (auto [index, value] : llvm::enumerate(end->getOperands())) {
    if (partition.isStoredByGroup(index))
      results.push_back((isGiven(value) ? copied : inMemory).at(value));
    else if (llvm::is_contained(sizes.getShape(value), 0))
      results.push_back(fuse::UndefinedOp::create(
          outer.builder, end->getLoc(), value.getType(),
          outer.getShape(sizes.getShape(value))));
    else
      results.push_back(rearrange(value, isGiven));
  }
  func::ReturnOp::create(outer.builder, end->getLoc(), results);
}

DenseMap<Value, Value> fusion::outline(func::FuncOp graph,
                                       const Partition &partition) {
  Outliner outliner(graph, partition);
  for (const Step &step : partition.getSteps())
    std::visit([&](const auto &kind) { outliner.add(kind); }, step);
  outliner.addReturn();
  return std::move(outliner.origins);
}
