// Rewrites a graph so that later passes meet each idea in one form only:
//
//   - Composite ops become what their own `decompose` builds.
//   - Attention's status becomes ops of its own. Its lists of blocks become a
//     table that the mask reads, and the queries' scale goes into the score
//     region.
//   - Checked gathers, and statuses that nothing else answers for, become
//     reports.
//   - A reduction is a sum, a maximum or a minimum, and has one element type,
//   of at least 32 bits.
//   - Constants are scalars, and the operands of an op all have its shape.
//   - No op has fast-math or overflow flags. They would let LLVM erase
//     roundings that the graph asks for, or turn a wrapped index into
//     undefined behaviour.

#include "dialect/fuse/Graph.h"
#include "dialect/fuse/GraphBuilder.h"
#include "dialect/fuse/Ops.h"
#include "lowering/Passes.h"
#include "lowering/graph/BlockLists.h"
#include "lowering/graph/faults/IndexFaults.h"
#include "lowering/graph/faults/Statuses.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tilefuse;
using fuse::ReduceKind;

namespace {

/// Builds the replacement of one op.
class Decomposer : public GraphBuilder {
public:
  /// The new ops' locations name `op`, so that reports can.
  explicit Decomposer(Operation *op)
      : GraphBuilder(NameLoc::get(op->getName().getIdentifier(), op->getLoc()),
                     op) {}

  Value decomposeReduce(fuse::ReduceOp op);
  Value decomposeConstant(arith::ConstantOp op);
  Value decomposeSelect(arith::SelectOp op);
  void decomposeAttention(fuse::AttentionOp op) {
    poisonReadsByScore(op);
    if (op.getBlockCounts())
      decomposeBlockLists(*this, op);
    if (op.getQueryScale())
      decomposeQueryScale(op);
  }

private:
  void decomposeQueryScale(fuse::AttentionOp op);
};

} // namespace

Value Decomposer::decomposeReduce(fuse::ReduceOp op) {
  Type resultType = op.getType().getElementType();
  Type working = resultType;
  if (resultType.isFloat())
    working = fuse::getWorkingType({op.getInput().getType(), resultType});
  else if (resultType.getIntOrFloatBitWidth() < 32)
    working = getI32Type();

  Value input = convert(op.getInput(), working);
  Value result = op.getKind() == ReduceKind::Mean
                     ? mean(input, op.getAxes())
                     : reduce(op.getKind(), input, op.getAxes());
  // With no elements the result is the limit of the wider type, which would
  // wrap.
  if (working != resultType && !working.isFloat() &&
      op.getKind() != ReduceKind::Sum) {
    unsigned bits = resultType.getIntOrFloatBitWidth();
    bool isMax = op.getKind() == ReduceKind::Max;
    Value limit =
        fill(apply<arith::ConstantIntOp>(working, isMax ? llvm::minIntN(bits)
                                                        : llvm::maxIntN(bits)),
             result);
    result = isMax ? apply<arith::MaxSIOp>(result, limit)
                   : apply<arith::MinSIOp>(result, limit);
  }
  return convert(result, resultType);
}

Value Decomposer::decomposeConstant(arith::ConstantOp op) {
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  if (!splat)
    return {};
  auto element = cast<TypedAttr>(splat.getSplatValue<Attribute>());
  return fill(apply<arith::ConstantOp>(element), op);
}

Value Decomposer::decomposeSelect(arith::SelectOp op) {
  if (!isa<TensorType>(op.getType()) ||
      isa<TensorType>(op.getCondition().getType()))
    return {};
  return apply<arith::SelectOp>(fill(op.getCondition(), op.getTrueValue()),
                                op.getTrueValue(), op.getFalseValue());
}

void Decomposer::decomposeQueryScale(fuse::AttentionOp op) {
  Value scales = op.getQueryScale();
  op.getQueryScaleMutable().clear();
  scaleScores(op, [&](Value head) -> Value {
    return apply<fuse::ReadOp>(
        op.getScoreType(), scales,
        SmallVector<Value>(fuse::getShape(scales).size(), head));
  });
}

static void dropFlags(Operation *op) {
  MLIRContext *context = op->getContext();
  if (auto flagged = dyn_cast<arith::ArithFastMathInterface>(op);
      flagged && flagged.getFastMathFlagsAttr())
    fuse::setFastMath(op, arith::FastMathFlags::none);
  if (auto flagged = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    op->setAttr(flagged.getIntegerOverflowAttrName(),
                arith::IntegerOverflowFlagsAttr::get(
                    context, arith::IntegerOverflowFlags::none));
  if (llvm::is_contained(op->getName().getAttributeNames(), "isExact"))
    op->setInherentAttr(StringAttr::get(context, "isExact"), nullptr);
}

static void decompose(Operation *op) {
  dropFlags(op);
  Decomposer decomposer(op);
  if (auto attention = dyn_cast<fuse::AttentionOp>(op))
    return decomposer.decomposeAttention(attention);
  if (auto composite = dyn_cast<fuse::CompositeOpInterface>(op)) {
    op->replaceAllUsesWith(composite.decompose(decomposer));
    return op->erase();
  }
  Value replacement = llvm::TypeSwitch<Operation *, Value>(op)
                          .Case([&](fuse::ReduceOp reduce) {
                            return decomposer.decomposeReduce(reduce);
                          })
                          .Case([&](arith::ConstantOp constant) {
                            return decomposer.decomposeConstant(constant);
                          })
                          .Case([&](arith::SelectOp select) {
                            return decomposer.decomposeSelect(select);
                          })
                          .Default(Value());
  if (!replacement)
    return;
  op->getResult(0).replaceAllUsesWith(replacement);
  op->erase();
}

/// Comes first, as it asks which ops take each other's results.
static void decomposeStatuses(func::FuncOp graph) {
  llvm::for_each(graph.getOps<fuse::PositionsOp>(), reportOffsets);
  for (auto append : graph.getOps<fuse::AppendOp>())
    reportStatus(append);
  for (auto attention : llvm::to_vector(graph.getOps<fuse::AttentionOp>())) {
    reportStatus(attention);
    if (Decomposer builder(attention); attention.getStatus())
      attention = takeStatusOut(builder, attention);
    poisonFailedAppends(attention);
  }
}

namespace tilefuse {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "lowering/Passes.h.inc"
} // namespace tilefuse

namespace {
struct Decompose : tilefuse::impl::DecomposePassBase<Decompose> {
  void runOnOperation() override {
    func::FuncOp graph = getOperation();
    decomposeStatuses(graph);
    graph.walk(decompose);
    for (auto gather : graph.getOps<fuse::GatherOp>())
      if (gather.getChecked())
        decomposeCheckedGather(gather);
  }
};
} // namespace
