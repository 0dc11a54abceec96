#include "lowering/graph/gradient/ReversePass.h"

#include "dialect/fuse/Graph.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

#include <map>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::gradient;

static bool holdsFloats(Value value) {
  return getElementTypeOrSelf(value).isFloat();
}

static bool givesFloat8(Operation &op) {
  return llvm::any_of(op.getResultTypes(), fuse::isFloat8);
}

/// Whether the op's result is constant between jumps, or has no effect.
static bool stopsGradient(Operation &op) {
  return op.hasAttr(cancelsAttribute) || givesFloat8(op) ||
         isa<fuse::DimOp, arith::CmpFOp, arith::CmpIOp, arith::FPToSIOp,
             arith::FPToUIOp, math::FloorOp, math::CeilOp, math::RoundOp,
             math::RoundEvenOp, math::TruncOp, math::IsFiniteOp, math::IsInfOp,
             math::IsNaNOp, math::IsNormalOp>(op);
}

SmallVector<Value> Activity::getCaptures(Region &region) const {
  SetVector<Value> captures;
  visitUsedValuesDefinedAbove(region, [&](OpOperand *use) {
    if (contains(use->get()) && holdsFloats(use->get()) &&
        !stopsGradient(*use->getOwner()))
      captures.insert(use->get());
  });
  return captures.takeVector();
}

bool Activity::reachesMainLoop(fuse::AttentionOp op) const {
  auto isActive = [&](Value input) { return contains(input); };
  return llvm::count_if(op->getOperands(), isActive) >
             isActive(op.getSinks()) ||
         llvm::any_of(op->getRegions(), [&](Region &region) {
           return llvm::any_of(region.getOps(), [&](Operation &inner) {
             return hasActiveInput(inner);
           });
         });
}

bool Activity::hasActiveInput(Operation &op) const {
  return op
      .walk([&](Operation *inner) {
        bool found = llvm::any_of(inner->getOperands(),
                                  [&](Value used) { return contains(used); });
        return found ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

// The bits of an active float are active too, so that a path through them ends
// in an error, where it would otherwise pass for a gradient of zero.
void Activity::propagate(Block &block, bool throughFloat8) {
  for (Operation &op : block)
    if ((!stopsGradient(op) || (throughFloat8 && givesFloat8(op))) &&
        hasActiveInput(op))
      active.insert_range(op.getResults());
}

void ReversePass::add(Value value, Value contribution) {
  if (activity.contains(value) && holdsFloats(value))
    contributions[value].push_back(contribution);
}

static bool isZeros(Value value) {
  auto broadcast = value.getDefiningOp<fuse::BroadcastOp>();
  return broadcast && matchPattern(broadcast.getSource(), m_PosZeroFloat());
}

/// The gradient of a slice is padded with zeros. If such terms have one type
/// and divide an axis among them, as those of packed Q, K and V do, their sum
/// is a concatenation, which attention can write in place. Null otherwise.
static Value joinRanges(GraphBuilder &builder, ArrayRef<Value> terms) {
  auto first = terms.front().getDefiningOp<fuse::ConcatOp>();
  if (!first || first.getType().isDynamicDim(first.getAxis()))
    return {};
  auto axis = static_cast<int64_t>(first.getAxis());
  std::multimap<int64_t, Value> ranges;
  for (Value term : terms) {
    auto padded = term.getDefiningOp<fuse::ConcatOp>();
    if (!padded || padded.getAxis() != first.getAxis() ||
        padded.getType() != first.getType())
      return {};
    int64_t start = 0;
    for (Value part : padded.getInputs()) {
      if (!isZeros(part))
        ranges.emplace(start, part);
      start += fuse::getShape(part)[axis];
    }
  }
  int64_t end = 0;
  for (auto [start, part] : ranges) {
    if (start != end)
      return {};
    end += fuse::getShape(part)[axis];
  }
  if (end == 0 || end != first.getType().getDimSize(axis))
    return {};
  Value joined =
      builder.concat(llvm::to_vector(llvm::make_second_range(ranges)), axis);
  return joined.getType() == first.getType() ? joined : Value();
}

Value ReversePass::sum(ArrayRef<Value> terms) {
  if (terms.size() <= 1)
    return terms.empty() ? Value() : terms.front();
  if (Value joined = joinRanges(builder, terms))
    return joined;
  Type working = fuse::getWorkingType(ValueRange(terms));
  Term total(builder, builder.convert(terms.front(), working));
  for (Value term : terms.drop_front())
    total = total + builder.convert(term, working);
  return total;
}

Value ReversePass::getGradient(Value value) {
  return sum(contributions.lookup(value));
}

Value ReversePass::getRoundedGradient(Value value) {
  Type type = getElementTypeOrSelf(value);
  if (Value gradient = getGradient(value))
    return builder.convert(gradient, type);
  return builder.broadcast(builder.constant(type, 0), {}, value);
}

LogicalResult ReversePass::refuse(Operation *op) const {
  // An active integer comes from a bitcast, which is then the op to blame.
  while (!isa<arith::BitcastOp>(op) || !holdsFloats(op->getOperand(0))) {
    auto operands = op->getOperands();
    auto bits = llvm::find_if(operands, [&](Value operand) {
      return activity.contains(operand) && !holdsFloats(operand);
    });
    if (bits == operands.end())
      break;
    op = (*bits).getDefiningOp();
  }
  return emitError(op->getLoc())
         << "'" << op->getName()
         << "' cannot be differentiated, but lies between an argument whose "
            "gradient is wanted and a result that receives one";
}

LogicalResult ReversePass::visit(Operation *op) {
  if (auto rule = dyn_cast<DifferentiableOpInterface>(op))
    return rule.differentiate(*this);
  if (!fuse::isElementwise(op))
    return refuse(op);
  Value gradient = getGradient(op->getResult(0));
  if (auto difference = dyn_cast<arith::SubFOp>(op);
      difference && visitCentring(difference, gradient))
    return success();
  return visitElementwise(op, gradient);
}

LogicalResult ReversePass::run(ArrayRef<Operation *> ops) {
  for (Operation *op : llvm::reverse(ops)) {
    if (llvm::none_of(op->getResults(), [&](Value result) {
          return contributions.contains(result);
        }))
      continue;
    builder.setLoc(op->getLoc());
    if (failed(visit(op)))
      return failure();
  }
  return success();
}
