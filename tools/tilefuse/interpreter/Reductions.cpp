// Norms, softmax and fuse.reduce, one row at a time. A row is the elements that
// differ only along the reduced axes.

#include "tools/tilefuse/interpreter/Frame.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

using Row = std::vector<Number>;

std::vector<size_t> driver::getOffsets(ArrayRef<int64_t> shape,
                                       ArrayRef<int64_t> axes, bool alongAxes) {
  Shape walked(shape);
  for (auto [axis, size] : llvm::enumerate(walked))
    if (llvm::is_contained(axes, static_cast<int64_t>(axis)) != alongAxes)
      size = 1;
  std::vector<size_t> offsets;
  forEachPosition(walked, [&](size_t, ArrayRef<int64_t> position) {
    size_t offset = 0;
    for (auto [coordinate, size] : llvm::zip(position, shape))
      offset = offset * size + coordinate;
    offsets.push_back(offset);
  });
  return offsets;
}

Type driver::getRowWorkingType(Operation *op) {
  SmallVector<Type> types =
      llvm::filter_to_vector(op->getOperandTypes(), llvm::IsaPred<TensorType>);
  types.push_back(op->getResult(0).getType());
  return fuse::getWorkingType(types);
}

namespace {
class RowEvaluator {
public:
  RowEvaluator(Operation *op, const Frame &frame)
      : frame(frame), input(frame[op->getOperand(0)]),
        result(inferShape(op, frame)),
        step(frame.getRounding(getRowWorkingType(op))),
        last(frame.getRounding(op->getResult(0).getType())) {}

  template <typename NormOp>
  Array evaluateNorm(NormOp op);
  Array evaluateSoftmax(fuse::SoftmaxOp op);
  Array evaluateReduce(fuse::ReduceOp op);

private:
  /// `update` leaves a whole row, or with `reduces` one element at its front.
  Array mapRows(ArrayRef<int64_t> axes, bool reduces,
                function_ref<void(Row &)> update);
  double sum(ArrayRef<Number> row) const;
  double mean(ArrayRef<Number> row) const {
    return step.round(sum(row) / static_cast<double>(row.size()));
  }

  const Frame &frame;
  const Array &input;
  Array result;
  /// How inner steps round, and how the result does.
  const ElementType &step;
  const ElementType &last;
};
} // namespace

Array RowEvaluator::mapRows(ArrayRef<int64_t> axes, bool reduces,
                            function_ref<void(Row &)> update) {
  if (result.size() == 0)
    return std::move(result);
  std::vector<size_t> columns = getOffsets(input.shape, axes, true);
  Row row;
  for (auto [index, start] :
       llvm::enumerate(getOffsets(input.shape, axes, false))) {
    row.clear();
    for (size_t column : columns)
      row.push_back(input.elements[start + column]);
    update(row);
    if (reduces)
      result.elements[index] = row.front();
    else
      for (auto [column, element] : llvm::zip(columns, row))
        result.elements[start + column] = element;
  }
  return std::move(result);
}

/// Short runs in order, and those in pairs, as libraries do: the error then
/// hardly grows with the length.
double RowEvaluator::sum(ArrayRef<Number> row) const {
  constexpr size_t runLength = 128;
  if (size_t half = row.size() / 2; row.size() > runLength)
    return step.round(sum(row.take_front(half)) + sum(row.drop_front(half)));
  double total = 0;
  for (Number element : row)
    total = step.round(total + element.real);
  return total;
}

template <typename NormOp>
Array RowEvaluator::evaluateNorm(NormOp op) {
  double epsilon = op.getDynamicEpsilon()
                       ? frame[op.getDynamicEpsilon()][0].real
                       : op.getStaticEpsilonAttr().getValueAsDouble();
  const Array *weight = op.getWeight() ? &frame[op.getWeight()] : nullptr;
  const Array *bias = op.getBias() ? &frame[op.getBias()] : nullptr;
  return mapRows(op.getAxes(), /*reduces=*/false, [&](Row &row) {
    double centre = std::is_same_v<NormOp, fuse::LayerNormOp> ? mean(row) : 0;
    Row squares;
    for (Number &x : row) {
      x.real = step.round(x.real - centre);
      squares.push_back({step.round(x.real * x.real)});
    }
    double deviation = step.round(std::sqrt(mean(squares) + epsilon));
    for (auto [column, x] : llvm::enumerate(row)) {
      double y = step.round(x.real / deviation);
      if (weight)
        y = step.round(y * (*weight)[column].real);
      x.real = last.round(bias ? y + (*bias)[column].real : y);
    }
  });
}

/// The largest element with `sign` 1, the smallest with -1. NaN wins.
static double findExtreme(ArrayRef<Number> row, double sign) {
  double extreme = -sign * INFINITY;
  for (Number x : row)
    if (std::isnan(x.real) || sign * x.real > sign * extreme)
      extreme = x.real;
  return extreme;
}

Array RowEvaluator::evaluateSoftmax(fuse::SoftmaxOp op) {
  return mapRows(op.getAxes(), /*reduces=*/false, [&](Row &row) {
    double maximum = findExtreme(row, 1);
    for (Number &x : row)
      x.real = step.round(std::exp(step.round(x.real - maximum)));
    double total = sum(row);
    for (Number &x : row)
      x.real = last.round(x.real / total);
  });
}

static int64_t reduceIntegers(fuse::ReduceKind kind, ArrayRef<Number> row,
                              unsigned bits) {
  uint64_t total = 0;
  int64_t highest = llvm::minIntN(bits);
  int64_t lowest = llvm::maxIntN(bits);
  for (Number x : row) {
    total += x.integer;
    highest = std::max(highest, x.integer);
    lowest = std::min(lowest, x.integer);
  }
  if (kind == fuse::ReduceKind::Sum)
    return llvm::SignExtend64(total, bits);
  return kind == fuse::ReduceKind::Max ? highest : lowest;
}

Array RowEvaluator::evaluateReduce(fuse::ReduceOp op) {
  const ElementType &type = ElementType::of(op.getType());
  fuse::ReduceKind kind = op.getKind();
  return mapRows(op.getAxes(), /*reduces=*/true, [&](Row &row) {
    Number value{};
    if (!type.isFloat())
      value.integer = reduceIntegers(kind, row, type.bits);
    else if (kind == fuse::ReduceKind::Sum)
      value.real = last.round(sum(row));
    else if (kind == fuse::ReduceKind::Mean)
      value.real = last.round(mean(row));
    else
      value.real =
          last.round(findExtreme(row, kind == fuse::ReduceKind::Max ? 1 : -1));
    row.assign(1, value);
  });
}

Array driver::evaluateReduction(Operation *op, const Frame &frame) {
  RowEvaluator evaluator(op, frame);
  if (auto norm = dyn_cast<fuse::LayerNormOp>(op))
    return evaluator.evaluateNorm(norm);
  if (auto norm = dyn_cast<fuse::RmsNormOp>(op))
    return evaluator.evaluateNorm(norm);
  if (auto softmax = dyn_cast<fuse::SoftmaxOp>(op))
    return evaluator.evaluateSoftmax(softmax);
  return evaluator.evaluateReduce(cast<fuse::ReduceOp>(op));
}
