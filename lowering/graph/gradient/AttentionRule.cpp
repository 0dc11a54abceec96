// The derivative of attention is one op, fuse.attention_gradient, between row
// graphs. Its adjoint region comes from a reverse pass over a copy of the score
// region.

#include "lowering/graph/gradient/CapturedSum.h"
#include "lowering/graph/gradient/ReversePass.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::gradient;
using fuse::AttentionOp;

/// The scale then gets its gradient as any captured scalar does. To divide the
/// scaled score by it instead would fail at zero.
static void moveScaleIntoRegion(AttentionOp op) {
  GraphBuilder builder(op.getLoc(), op);
  Value scale = op.getScale();
  op.getScaleMutable().assign(builder.constant(op.getScoreType(), 1));
  builder.scaleScores(op, [&](Value) { return scale; });
}

void gradient::prepareAttention(AttentionOp op, Activity &activity) {
  GraphBuilder builder(op.getLoc(), op);
  if (activity.contains(op.getSinks()))
    op = builder.addLse(op);
  if (!activity.reachesMainLoop(op))
    return;
  if (op.getScale() && activity.contains(op.getScale()))
    moveScaleIntoRegion(op);
  builder.addStatistics(op);
}

/// A sink is a score like the others, but its value is zero.
void ReversePass::addToSinks(AttentionOp op, Term delta) {
  Term lse(builder, op.getLse());
  Term sink(builder,
            builder.broadcast(builder.convert(op.getSinks(), op.getScoreType()),
                              {1}, lse));
  Term terms = (sink - lse).apply<math::ExpOp>() * -delta;
  add(op.getSinks(),
      builder.reduce(fuse::ReduceKind::Sum,
                     terms.unless(sink.equals(-INFINITY), 0.0), {0, 2}));
}

LogicalResult ReversePass::buildAdjoint(AttentionOp forward,
                                        fuse::AttentionGradientOp backward,
                                        ValueRange captures) {
  OpBuilder::InsertionGuard guard(builder);
  Type scoreType = forward.getScoreType();
  Block *block = builder.startRegion(backward.getAdjoint(), scoreType, 2);
  Value score = block->getArgument(0);

  Block &original = forward.getScore().front();
  IRMapping copies;
  copies.map(original.getArgument(0), score);
  copies.map(original.getArguments().drop_front(),
             block->getArguments().drop_front(2));
  SmallVector<Operation *> arithmetic;
  SmallVector<fuse::ReadOp> reads;
  for (Operation &op : original.without_terminator()) {
    Operation *copy = builder.clone(op, copies);
    if (auto read = dyn_cast<fuse::ReadOp>(copy))
      reads.push_back(read);
    else
      arithmetic.push_back(copy);
  }

  activity.insert(score);
  activity.propagate(*block);
  ReversePass inner(builder, sizes, activity, deterministic);
  inner.add(copies.lookupOrDefault(original.back().getOperand(0)),
            block->getArgument(1));
  if (failed(inner.run(arithmetic)))
    return failure();

  auto accumulate = [&](Value value, size_t target, ValueRange indices) {
    if (Value gradient = inner.getGradient(value))
      fuse::AccumulateOp::create(builder, builder.convert(gradient, scoreType),
                                 target, indices);
  };
  for (auto [target, captured] : llvm::enumerate(captures)) {
    accumulate(captured, target, {});
    for (fuse::ReadOp read : reads)
      if (read.getSource() == captured)
        accumulate(read, target, read.getIndices());
  }
  Value gradient = inner.getGradient(score);
  fuse::YieldOp::create(builder, gradient ? builder.convert(gradient, scoreType)
                                          : builder.constant(scoreType, 0));
  return success();
}

LogicalResult ReversePass::visitAttention(AttentionOp op) {
  // A row's sum of probabilities times their gradients equals that of O * dO.
  Value outputGradient = getRoundedGradient(op.getOutput());
  Value products = Term(builder, builder.widen(op.getOutput())) *
                   builder.widen(outputGradient);
  Term delta(builder, builder.reduce(fuse::ReduceKind::Sum, products, {3}));
  if (op.getLse() && contributions.contains(op.getLse()))
    delta = delta - getRoundedGradient(op.getLse());
  if (activity.contains(op.getSinks()))
    addToSinks(op, delta);
  if (!activity.reachesMainLoop(op))
    return success();

  if (!activity.getCaptures(op.getWeight()).empty())
    return emitError(op.getLoc(), "'fuse.attention' cannot be differentiated "
                                  "with respect to its dropout probability");
  if (op.getLengths() || op.getKeyScale() || op.getValueScale() ||
      fuse::isFloat8(getElementTypeOrSelf(op.getKey())))
    return emitError(op.getLoc(), "'fuse.attention' cannot be differentiated "
                                  "over a cache, or with quantised keys");
  SmallVector<Value> primals;
  auto request = [&](Value primal) -> Type {
    if (!activity.contains(primal))
      return {};
    primals.push_back(primal);
    return primal.getType();
  };
  Type queryType = request(op.getQuery());
  Type keyType = request(op.getKey());
  Type valueType = request(op.getValue());
  SmallVector<Value> captures = activity.getCaptures(op.getScore());
  if (primals.empty() && captures.empty())
    return success();

  SmallVector<Value> initial, largest, steps;
  for (Value captured : captures) {
    CapturedSum sum = startSum(builder, op, captured, deterministic);
    initial.push_back(sum.initial);
    if (deterministic) {
      largest.push_back(sum.largest);
      steps.push_back(sum.steps);
    }
  }
  initial.append(largest);
  auto backward = fuse::AttentionGradientOp::create(
      builder, queryType, keyType, valueType, ValueRange(initial).getTypes(),
      op.getQuery(), op.getKey(), op.getValue(), op.getStatistics(),
      outputGradient, delta, op.getScale(), op.getQueryOffsets(),
      op.getKeyOffsets(), initial, steps);
  IRMapping copies;
  op.getScore().cloneInto(&backward.getScore(), copies);
  op.getMask().cloneInto(&backward.getMask(), copies);
  op.getWeight().cloneInto(&backward.getWeight(), copies);
  if (!op.getScore().empty() && failed(buildAdjoint(op, backward, captures)))
    return failure();
  for (auto [primal, gradient] :
       llvm::zip_first(primals, backward->getResults()))
    add(primal, gradient);
  for (auto [target, captured] : llvm::enumerate(captures))
    add(captured, finishSum(builder, backward, target, captured));
  return success();
}
