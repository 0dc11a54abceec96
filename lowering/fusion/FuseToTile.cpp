// Turns each graph into a launch plan with its kernels.

#include "lowering/Passes.h"
#include "lowering/Pipeline.h"
#include "lowering/TileBuilder.h"
#include "lowering/Variants.h"
#include "lowering/attention/Attention.h"
#include "lowering/fusion/LaunchPlan.h"
#include "lowering/fusion/Order.h"
#include "lowering/rows/RowKernel.h"
#include "lowering/rows/RowSchedule.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

static LogicalResult addAttention(const AttentionStep &step, LaunchPlan &plan,
                                  StringRef name) {
  IRMapping lowered;
  for (Value input : getInputs(step.op)) {
    const auto *alias = step.inputs.find(input);
    lowered.map(input, alias == step.inputs.end()
                           ? plan.getScalar(input)
                           : plan.getView(alias->second));
  }
  for (Value result : step.results)
    lowered.map(result, plan.getBuffer(result));
  OpBuilder::InsertionGuard guard(plan.builder);
  return lowerAttention(plan.builder, step.op, lowered, name);
}

/// Empty unless all the steps are groups.
static SmallVector<const Group *> getGroups(ArrayRef<const Step *> steps) {
  auto groups = llvm::map_to_vector(
      steps, [](const Step *step) { return std::get_if<Group>(step); });
  if (llvm::is_contained(groups, nullptr))
    groups.clear();
  return groups;
}

static size_t getKernelSize(func::FuncOp graph) {
  auto size =
      graph->getParentOp()->getAttrOfType<IntegerAttr>(kernelSizeAttributeName);
  return size ? size.getInt() : kernelSizes.front();
}

static auto getLaunches(const Partition &partition, LaunchPlan &plan,
                        size_t kernelSize) {
  auto canJoin = [&](Order::Launch launch, const Step &step) {
    launch.push_back(&step);
    SmallVector<const Group *> groups = getGroups(launch);
    size_t nodes = 0;
    for (const Group *group : groups)
      nodes += group->getNodes().size();
    return !groups.empty() && nodes <= kernelSize &&
           canShareKernel(groups, plan);
  };
  return Order(partition).getLaunches(canJoin);
}

static LogicalResult addSteps(const Partition &partition, LaunchPlan &plan,
                              func::FuncOp graph) {
  for (auto [index, launch] :
       llvm::enumerate(getLaunches(partition, plan, getKernelSize(graph)))) {
    std::string name = (graph.getName() + "_k" + Twine(index)).str();
    const auto *attention = std::get_if<AttentionStep>(launch.front());
    if (failed(attention ? addAttention(*attention, plan, name)
                         : addRowKernel(getGroups(launch), plan, name)))
      return failure();
  }
  return success();
}

/// The most terms that an element of a total has, if there are only groups.
static std::optional<Size> countTerms(const Partition &partition) {
  std::optional<Size> most;
  for (const Step &step : partition.getSteps()) {
    const auto *group = std::get_if<Group>(&step);
    if (!group)
      return std::nullopt;
    for (const Node *total : group->getNodes(Node::Kind::StoreParts)) {
      Size terms = 1;
      for (const Atom *axis : total->reduced)
        terms = terms * axis->extent;
      most = most ? Size::max(*most, terms) : terms;
    }
  }
  return most;
}

/// On few rows, a GPU's time goes into launches. So where one kernel can do the
/// work of two by summing all rows at once, the launch chooses by their number.
static LogicalResult addKernelForFewRows(const Partition &partition,
                                         func::FuncOp graph, Block &body) {
  constexpr int64_t fewRows = 128;
  auto usual = llvm::to_vector(body.getOps<tile::KernelOp>());
  std::optional<Size> terms = countTerms(partition);
  if (tile::Chip::of(graph).isCpu() || usual.size() != 2 || !terms ||
      tile::scheduleOverrides(graph) != tile::Schedule())
    return success();

  IRMapping copies;
  OwningOpRef<func::FuncOp> copy = graph.cloneWithoutRegions();
  Block *block = copy->addEntryBlock();
  copies.map(graph.getArguments(), block->getArguments());
  for (Operation &op : graph.front())
    block->push_back(op.clone(copies));
  (*copy)->setAttr(tile::scheduleAttributeName,
                   tile::ScheduleAttr::get(graph.getContext(), {.parts = 0}));
  FailureOr<std::unique_ptr<Partition>> direct = Partition::create(
      *copy, {.longestRow = 0, .nodes = getKernelSize(graph)});
  if (failed(direct))
    return failure();
  LaunchPlan other(*copy, **direct, body);
  // A row's bits must not depend on the number of rows.
  other.rowSharing = usual.front().getSchedule().getValue();
  auto launches = getLaunches(**direct, other, getKernelSize(graph));
  if (launches.size() != 1)
    return success();
  if (failed(addRowKernel(getGroups(launches.front()), other,
                          (graph.getName() + "_few_k0").str())))
    return failure();

  LaunchPlan start(graph, partition, body);
  start.builder.setInsertionPointToStart(&body);
  Value count = start.getSize(*terms);
  for (tile::KernelOp kernel : body.getOps<tile::KernelOp>()) {
    TileBuilder b(kernel.getLoc(), kernel);
    Value runs = b.atMost(count, b.i64(fewRows));
    if (llvm::is_contained(usual, kernel))
      runs = b.negate(runs);
    kernel.getItemsMutable().set(b.select(runs, kernel.getItems(), b.i64(0)));
  }
  return success();
}

/// Drops the graph's block, so that the plan after it becomes the body.
static void keepOnlyPlan(func::FuncOp graph) {
  SmallVector<DictionaryAttr> attributes;
  graph.getAllArgAttrs(attributes);
  graph.getAllResultAttrs(attributes);
  graph.front().dropAllDefinedValueUses();
  graph.front().erase();
  graph.setFunctionType(FunctionType::get(
      graph.getContext(), graph.front().getArgumentTypes(), {}));
  graph.removeResAttrsAttr();
  graph.setAllArgAttrs(attributes);
}

static LogicalResult lower(func::FuncOp graph, unsigned variant) {
  SmallVector<Variant> variants = listVariants(graph);
  if (variants.empty())
    return failure();
  FailureOr<std::unique_ptr<Partition>> partition = Partition::create(
      graph, {.longestRow = getLongestSummedRow(tile::Chip::of(graph)),
              .nodes = getKernelSize(graph)});
  if (failed(partition))
    return failure();
  variant = std::min<size_t>(variant, variants.size() - 1);

  // The plan grows inside the function, so that its ops can find the target.
  Block *body = &graph.getBody().emplaceBlock();
  for (auto [index, type] : llvm::enumerate(variants[variant].types))
    body->addArgument(type, index < graph.getNumArguments()
                                ? graph.getArgument(index).getLoc()
                                : graph.getLoc());
  LaunchPlan plan(graph, **partition, *body);
  if (failed(addSteps(**partition, plan, graph)) ||
      failed(addKernelForFewRows(**partition, graph, *body)))
    return failure();
  func::ReturnOp::create(plan.builder);
  keepOnlyPlan(graph);
  return success();
}

namespace {
struct FuseToTilePass
    : PassWrapper<FuseToTilePass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FuseToTilePass)

  explicit FuseToTilePass(unsigned index) { variant = index; }
  FuseToTilePass(const FuseToTilePass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "fuse-to-tile"; }
  StringRef getDescription() const override {
    return "Fuse a graph into kernels, and write their launch plan";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<tile::TileDialect>();
  }
  void runOnOperation() override {
    if (failed(lower(getOperation(), variant)))
      signalPassFailure();
  }

  Option<unsigned> variant{
      *this, "variant",
      llvm::cl::desc("The variant's index; the general one if there are fewer"),
      llvm::cl::init(0)};
};
} // namespace

std::unique_ptr<Pass> tilefuse::createFuseToTilePass(unsigned variant) {
  return std::make_unique<FuseToTilePass>(variant);
}
