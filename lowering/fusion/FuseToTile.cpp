// Turns each graph into a launch plan with its kernels.

#include "lowering/Overrides.h"
#include "lowering/Passes.h"
#include "lowering/Variants.h"
#include "lowering/attention/Attention.h"
#include "lowering/fusion/FewRows.h"
#include "lowering/fusion/Launches.h"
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
      failed(addKernelForFewRows(**partition, plan, graph, *body)))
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
