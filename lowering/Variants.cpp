// A guard that buys no speed only sends launches to a slower variant. So a
// variant assumes something of a tensor only where a kernel gains from it.

#include "lowering/Variants.h"

#include "lowering/Pipeline.h"
#include "lowering/attention/Attention.h"
#include "lowering/fusion/Columns.h"
#include "lowering/fusion/LaunchPlan.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

namespace {
/// How the kernels use the last axis of a tensor, from least to most demanding.
enum class Use : uint8_t {
  None,
  /// An attention region reads single elements.
  Captured,
  /// A row kernel runs along it.
  Columns,
  /// It holds a head dimension of attention.
  Head,
};

/// The use of each argument, then of each result.
class Uses {
public:
  Uses(func::FuncOp graph, const Partition &partition);

  SmallVector<Use> uses;

private:
  void noteResult(unsigned index, Use use) {
    uses[numArguments + index] = std::max(uses[numArguments + index], use);
  }
  void noteBuffer(Value tensor, Use use);
  void noteGroup(const Group &group);
  void noteAttention(AttentionStep step);

  const Partition &partition;
  unsigned numArguments;
};
} // namespace

Uses::Uses(func::FuncOp graph, const Partition &partition)
    : uses(graph.getNumArguments() + graph.getNumResults(), Use::None),
      partition(partition), numArguments(graph.getNumArguments()) {
  for (const Step &step : partition.getSteps()) {
    if (const auto *group = std::get_if<Group>(&step))
      noteGroup(*group);
    else
      noteAttention(std::get<AttentionStep>(step));
  }
}

/// Whether the last axes of an alias and of its buffer are the same.
static bool keepsLastAxis(const Alias &alias) {
  const Atom *axis = getInnermostAxis(alias.own);
  return axis && axis == getInnermostAxis(alias.position);
}

void Uses::noteBuffer(Value tensor, Use use) {
  ArrayRef<unsigned> results = partition.getDestinations(tensor);
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    Use &known = uses[argument.getArgNumber()];
    known = std::max(known, use);
  } else if (const auto *direct = partition.findDirectResult(tensor)) {
    if (keepsLastAxis(direct->alias))
      noteResult(direct->index, use);
  } else if (!results.empty() && !isGiven(tensor)) {
    noteResult(results.front(), use);
  }
}

/// Lengths and positions are few beside the tensors that they describe, and
/// their number changes from launch to launch.
static bool onlyCounts(const Group &group) {
  return llvm::all_of(group.getNodes(), [](const Node *node) {
    Type element = getElementTypeOrSelf(node->value);
    return !node->isAccess() || element.isInteger(32) || element.isInteger(64);
  });
}

void Uses::noteGroup(const Group &group) {
  if (partition.getSteps().size() > 1 && onlyCounts(group))
    return;
  Columns columns(group);
  for (const Node *node : group.getNodes()) {
    if (!columns.runsAlongColumns(*node))
      continue;
    if (node->kind == Node::Kind::Load)
      noteBuffer(node->value, Use::Columns);
    if (node->kind == Node::Kind::Store)
      for (unsigned index : partition.getDestinations(node->value))
        noteResult(index, Use::Columns);
  }
}

void Uses::noteAttention(AttentionStep step) {
  SmallVector<Value> heads = getHeadTensors(step.op);
  for (const auto &[input, alias] : step.inputs) {
    if (!llvm::is_contained(heads, input))
      noteBuffer(alias.buffer, Use::Captured);
    else if (keepsLastAxis(alias))
      noteBuffer(alias.buffer, Use::Head);
  }
  for (Value result : step.results)
    if (llvm::is_contained(heads, result))
      noteBuffer(result, Use::Head);
}

static Type getViewType(RankedTensorType tensor, ArrayRef<Size> shape,
                        Use use) {
  Type element = tensor.getElementType();
  SmallVector<int64_t> strides(tensor.getRank(), ShapedType::kDynamic);
  int64_t alignment = tile::storageBytes(element);
  if (use != Use::None && !strides.empty())
    strides.back() = 1;
  // Every alignment divides 0, so a dynamic length is taken to have the most.
  if (use >= Use::Columns)
    alignment =
        getRowAlignment(shape.back().getConstant().value_or(0), element);
  return tile::ViewType::get(tensor.getContext(), tensor.getShape(), element,
                             strides, alignment);
}

SmallVector<Variant> tilefuse::listVariants(func::FuncOp original) {
  OwningOpRef<func::FuncOp> copy = original.clone();
  func::FuncOp graph = *copy;
  // Targets differ in where totals fuse, which hardly changes how tensors are
  // read. Any choice of guards is right.
  auto created = Partition::create(
      graph, {.longestRow = INT64_MAX, .nodes = kernelSizes.front()});
  if (failed(created))
    return {};
  const Partition &partition = **created;
  graph.getContext()->getOrLoadDialect<tile::TileDialect>();
  SmallVector<Value> values(graph.getArguments());
  llvm::append_range(values, graph.front().getTerminator()->getOperands());
  SmallVector<Use> uses = Uses(graph, partition).uses;

  SmallVector<Variant> variants;
  auto add = [&](StringRef name, function_ref<bool(Use)> isAssumed) {
    Variant variant = {name.str()};
    for (auto [value, use] : llvm::zip_equal(values, uses)) {
      auto tensor = dyn_cast<RankedTensorType>(value.getType());
      variant.types.push_back(
          tensor ? getViewType(tensor, partition.getSizes().getShape(value),
                               isAssumed(use) ? use : Use::None)
                 : value.getType());
    }
    if (variants.empty() || variants.front().types != variant.types)
      variants.insert(variants.begin(), std::move(variant));
  };
  add("general", [](Use) { return false; });
  add("aligned_heads", [](Use use) { return use == Use::Head; });
  add("aligned", [](Use) { return true; });
  if (variants.size() > 1)
    variants.front().name = "aligned";
  return variants;
}
