#include "lowering/fusion/FormKernels.h"

#include "dialect/fuse/Graph.h"
#include "dialect/fuse/Sequences.h"
#include "lowering/Passes.h"
#include "lowering/fusion/Fanout.h"
#include "lowering/fusion/Order.h"
#include "lowering/fusion/Outline.h"
#include "lowering/fusion/SplitReductions.h"
#include "lowering/fusion/Updates.h"
#include "lowering/select/Fit.h"
#include "lowering/select/Float8Matmuls.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

static LogicalResult checkDecomposed(Operation &op) {
  if (isa<fuse::KernelOp, fuse::FewRowsOp>(op))
    return op.emitOpError("has been through fuse-form-kernels already");
  bool isSugar = isa<fuse::CompositeOpInterface>(op);
  if (auto reduce = dyn_cast<fuse::ReduceOp>(op))
    isSugar = reduce.getKind() == fuse::ReduceKind::Mean ||
              reduce.getType().getElementTypeBitWidth() < 32 ||
              getElementTypeOrSelf(reduce.getInput()) !=
                  reduce.getType().getElementType();
  if (isa<arith::ConstantOp, arith::SelectOp>(op))
    isSugar = isa<TensorType>(op.getResult(0).getType()) &&
              (op.getNumOperands() == 0 ||
               !isa<TensorType>(op.getOperand(0).getType()));
  if (auto attention = dyn_cast<fuse::AttentionOp>(op))
    isSugar |= attention.getStatus() || attention.getBlockCounts() ||
               attention.getQueryScale();
  if (auto gather = dyn_cast<fuse::GatherOp>(op))
    isSugar = gather.getChecked();
  if (isSugar)
    return op.emitOpError("must go through fuse-decompose first");
  return success();
}

/// Kernels are formed from last to first. So what does not wait for attention's
/// gradient must stand before it, to meet the ops that give its operands.
static void hoistAboveGradients(Block &block) {
  for (auto gradient :
       llvm::to_vector(block.getOps<fuse::AttentionGradientOp>())) {
    DenseSet<Operation *> later = {gradient};
    for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
             std::next(gradient->getIterator()), std::prev(block.end())))) {
      if (fuse::isAttention(&op) ||
          llvm::any_of(op.getOperands(), [&](Value operand) {
            return later.contains(operand.getDefiningOp());
          }))
        later.insert(&op);
      else
        op.moveBefore(gradient);
    }
  }
}

/// Attention requires their other sizes to be equal.
static bool isPrefix(Value value, Value key) {
  auto moved = value.getDefiningOp<fuse::TransposeOp>();
  if (auto other = key.getDefiningOp<fuse::TransposeOp>(); moved && other)
    return moved.getOrder() == other.getOrder() &&
           isPrefix(moved.getSource(), other.getSource());
  auto slice = value.getDefiningOp<fuse::SliceOp>();
  return value == key || (slice && slice.getSource() == key &&
                          llvm::count(slice.getStaticStarts(), 0) == 4 &&
                          llvm::count(slice.getSteps(), 1) == 4);
}

static LogicalResult prepare(func::FuncOp graph) {
  if (failed(fuse::checkGraph(graph)))
    return failure();
  for (Operation &op : graph.front())
    if (failed(checkDecomposed(op)))
      return failure();
  widenUnmultipliedFloat8(graph);
  // In a kernel, the two are unrelated arguments.
  for (auto op : graph.getOps<fuse::AttentionOp>()) {
    op->removeAttr(fuse::latentAttribute);
    if (isPrefix(op.getValue(), op.getKey()))
      op->setAttr(fuse::latentAttribute, UnitAttr::get(op.getContext()));
  }
  hoistAboveGradients(graph.front());
  limitFanout(graph);
  FailureOr<fuse::Sizes> sizes = fuse::Sizes::analyze(graph);
  if (failed(sizes))
    return failure();
  assignTargets(graph, *sizes);
  return success();
}

/// Whether a tensor can be updated in place only shows once the kernels are
/// known. If it cannot, the graph gains a copy and is divided again.
static LogicalResult replaceByKernels(func::FuncOp graph, FusionLimits limits) {
  DenseSet<Value> copied;
  while (true) {
    FailureOr<fuse::Sizes> sizes = fuse::Sizes::analyze(graph);
    if (failed(sizes))
      return failure();
    DenseMap<Value, Value> origins =
        outline(graph, Partition(graph, std::move(*sizes), limits));
    auto kernels = Kernel::readAll(graph.back());
    if (failed(kernels))
      return failure();
    std::optional<Conflict> conflict = Order(*kernels).findConflict(
        [&](Value tensor) { return copied.contains(origins.lookup(tensor)); });
    if (!conflict) {
      graph.front().erase();
      return success();
    }
    Value tensor = origins.at(conflict->tensor);
    Value scattered = origins.lookup(conflict->scattered);
    graph.back().erase();
    // A scatter's inputs are likely far smaller than its target.
    if (scattered && storeInputs(scattered.getDefiningOp()))
      continue;
    readFromCopy(graph, tensor);
    copied.insert(tensor);
  }
}

/// On few rows, a GPU's time goes into launches. So the kernels of `unsplit`
/// are offered too. Later passes drop them unless they save a launch.
static LogicalResult addFewRows(func::FuncOp graph, func::FuncOp unsplit,
                                const Size &rows, FusionLimits limits) {
  if (failed(replaceByKernels(unsplit, limits)))
    return failure();
  ImplicitLocOpBuilder builder(graph.getLoc(), graph.front().getTerminator());
  auto few = fuse::FewRowsOp::create(
      builder, fuse::ShapeAttr::get(graph.getContext(), rows));
  builder.createBlock(&few.getRegion());
  IRMapping copies;
  copies.map(unsplit.getArguments(), graph.getArguments());
  for (Operation &op : unsplit.front().without_terminator())
    builder.clone(op, copies);
  fuse::OutputOp::create(
      builder,
      llvm::map_to_vector(unsplit.front().getTerminator()->getOperands(),
                          [&](Value result) { return copies.lookup(result); }));
  return success();
}

LogicalResult fusion::formKernels(func::FuncOp graph, FusionLimits limits) {
  if (failed(prepare(graph)))
    return failure();
  tile::Schedule overrides = tile::scheduleOverrides(graph);
  OwningOpRef<func::FuncOp> unsplit;
  if (!tile::Chip::of(graph).isCpu() && overrides == tile::Schedule() &&
      llvm::none_of(llvm::make_pointer_range(graph.front()), fuse::isAttention))
    unsplit = graph.clone();

  FailureOr<fuse::Sizes> sizes = fuse::Sizes::analyze(graph);
  if (failed(sizes))
    return failure();
  std::optional<Size> rows;
  if (overrides.parts != 0)
    rows = splitReductions(graph.front(), IndexMaps(*sizes));
  if (failed(replaceByKernels(graph, limits)))
    return failure();
  if (!rows || !unsplit)
    return success();
  // The copy is in no module, and so would not know its target.
  (*unsplit)->setAttr(
      tile::Chip::attributeName,
      StringAttr::get(graph.getContext(), tile::Chip::of(graph).name));
  return addFewRows(graph, *unsplit, *rows, limits);
}

static LogicalResult formKernelsForTarget(func::FuncOp graph) {
  auto fits = [&](const Group &group) { return canRunTogether(&group, graph); };
  return formKernels(graph, {getLongestSummedRow(tile::Chip::of(graph)), fits});
}

namespace tilefuse {
#define GEN_PASS_DEF_FORMKERNELSPASS
#include "lowering/Passes.h.inc"
} // namespace tilefuse

namespace {
struct FormKernels : tilefuse::impl::FormKernelsPassBase<FormKernels> {
  using Base::Base;
  void runOnOperation() override {
    if (failed(formKernelsForTarget(getOperation())))
      signalPassFailure();
  }
};
} // namespace
