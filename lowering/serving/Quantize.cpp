#include "lowering/serving/Serving.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace tilefuse;

static double getLargest(Type type) {
  if (auto real = dyn_cast<FloatType>(type))
    return APFloat::getLargest(real.getFloatSemantics()).convertToDouble();
  return std::numeric_limits<int8_t>::max();
}

/// Both conversions saturate.
static Value narrow(GraphBuilder &builder, Term x, Type type) {
  if (type.isFloat())
    return builder.convert(x, type);
  return builder.apply<arith::FPToSIOp>(
      cast<RankedTensorType>(Value(x).getType()).clone(type),
      Value(x.apply<math::RoundEvenOp>()));
}

/// Splits the last axis of `x` into groups, which `scales` counts.
static Value splitGroups(GraphBuilder &builder, Value x, Value scales,
                         int64_t group) {
  SmallVector<int64_t> shape(fuse::getShape(scales));
  SmallVector<Value> sizes = builder.measure(x);
  if (ShapedType::isDynamic(shape.back()))
    sizes.back() =
        builder.apply<arith::FloorDivSIOp>(sizes.back(), builder.size(group));
  shape.push_back(group);
  return builder.reshape(x, shape, sizes);
}

serving::Replacements serving::decompose(GraphBuilder &builder,
                                         fuse::QuantizeOp op) {
  Type type = getElementTypeOrSelf(op.getOutput());
  Value x = builder.widen(op.getInput());
  Type working = getElementTypeOrSelf(x);
  auto divide = [&](Value scale, ArrayRef<int64_t> along) {
    Term factor = Term(builder, builder.convert(scale, working)).reciprocal();
    return narrow(builder,
                  Term(builder, x) * builder.broadcast(factor, along, x), type);
  };
  if (op.getScale())
    return {divide(op.getScale(), op.getAxes())};

  if (IntegerAttr group = op.getGroupAttr())
    x = splitGroups(builder, x, op.getScales(), group.getInt());
  int64_t last = std::ssize(fuse::getShape(x)) - 1;
  Term magnitude(builder, builder.markCancelling(builder.reduce(
                              fuse::ReduceKind::Max,
                              builder.apply<math::AbsFOp>(x), last)));
  // The lower bound keeps the reciprocal finite.
  Value scales = builder.convert(
      (magnitude / getLargest(type))
          .apply<arith::MaximumFOp>(double{std::numeric_limits<float>::min()}),
      builder.getF32Type());
  Value output = divide(scales, getOtherAxes(x, last));
  if (op.getGroup())
    output = builder.reshape(output, fuse::getShape(op.getInput()),
                             builder.measure(op.getInput()));
  return {output, scales};
}
