#include "tools/tilefuse/interpreter/Adjoints.h"

#include "dialect/fuse/Graph.h"
#include "tools/tilefuse/interpreter/Dropout.h"
#include "tools/tilefuse/interpreter/Serving.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

static bool isFloat(Value value) {
  return ElementType::of(value.getType()).isFloat();
}

Gradient Adjoints::of(Value value) {
  if (!frame.values.contains(value))
    return outer->of(value);
  std::unique_ptr<Array> &array = arrays[value];
  if (!array)
    array = std::make_unique<Array>(frame[value].shape);
  return {*array, frame.precision == Precision::Baseline &&
                      ElementType::of(value.getType()) != ElementType::f64};
}

std::optional<Array> Adjoints::take(Value value) {
  std::unique_ptr<Array> array = std::move(arrays[value]);
  if (!array)
    return std::nullopt;
  if (frame.precision == Precision::Baseline)
    for (Number &element : array->elements)
      element.real = ElementType::of(value.getType()).round(element.real);
  return std::move(*array);
}

/// For an op that only moves elements. Running it on their serial numbers shows
/// where each element of the result came from, and 0 that it came from nowhere.
static void differentiateMove(Operation *op, const Array &gradient,
                              Adjoints &adjoints) {
  Frame numbered(Precision::Reference, &adjoints.frame);
  SmallVector<std::pair<int64_t, Gradient>> sources;
  int64_t next = 1;
  for (Value operand : op->getOperands()) {
    if (!isFloat(operand) || numbered.values.contains(operand))
      continue;
    sources.emplace_back(next, adjoints.of(operand));
    Array &serials = numbered.values[operand] =
        Array(adjoints.frame[operand].shape);
    for (Number &serial : serials.elements)
      serial.integer = next++;
  }
  Array moved = evaluateShapeOp(op, numbered);
  for (auto [index, serial] : llvm::enumerate(moved.elements)) {
    auto *after = llvm::partition_point(sources, [&](const auto &source) {
      return source.first <= serial.integer;
    });
    if (after != sources.begin())
      after[-1].second.add(serial.integer - after[-1].first,
                           gradient[index].real);
  }
}

static void differentiateRead(fuse::ReadOp op, const Array &gradient,
                              Adjoints &adjoints) {
  const Shape &shape = adjoints.frame[op->getOperand(0)].shape;
  Gradient source = adjoints.of(op->getOperand(0));
  auto coordinates =
      llvm::map_to_vector(op->getOperands().drop_front(),
                          [&](Value index) { return &adjoints.frame[index]; });
  for (size_t index = 0; index < gradient.size(); ++index) {
    size_t offset = 0;
    bool isInside = true;
    for (auto [coordinate, size] : llvm::zip_equal(coordinates, shape)) {
      int64_t position = (*coordinate)[index].integer;
      isInside &= position >= 0 && position < size;
      offset = offset * size + position;
    }
    if (isInside)
      source.add(offset, gradient[index].real);
  }
}

static void differentiateScatter(fuse::ScatterAddOp op, const Array &gradient,
                                 Adjoints &adjoints) {
  const Array &indices = adjoints.frame[op.getIndices()];
  Gradient updates = adjoints.of(op.getUpdates());
  size_t axis = op.getAxis(), rank = indices.shape.size();
  forEachPosition(adjoints.frame[op.getUpdates()].shape,
                  [&](size_t index, ArrayRef<int64_t> from) {
                    Shape to(from.take_front(axis));
                    to.push_back(indices.at(from.slice(axis, rank)).integer);
                    llvm::append_range(to, from.drop_front(axis + rank));
                    updates.add(index, gradient.at(to).real);
                  });
}

static void differentiateDropout(fuse::DropoutOp op, const Array &gradient,
                                 Adjoints &adjoints) {
  DropoutMask mask(op, adjoints.frame);
  Gradient input = adjoints.of(op.getInput());
  forEachPosition(gradient.shape,
                  [&](size_t index, ArrayRef<int64_t> position) {
                    if (mask.keeps(position))
                      input.add(index, gradient[index].real * mask.factor);
                  });
}

void driver::differentiate(Operation *op, Adjoints &adjoints) {
  if (auto attention = dyn_cast<fuse::AttentionOp>(op))
    return differentiateAttention(attention, adjoints);
  if (isa<fuse::DetachOp, fuse::QuantizeOp>(op) ||
      (isa<arith::TruncFOp>(op) && fuse::isFloat8(op->getResult(0).getType())))
    return;
  if (isa<fuse::ScatterOp, fuse::AppendOp>(op))
    return differentiateUpdate(op, adjoints);
  std::optional<Array> gradient = adjoints.take(op->getResult(0));
  if (!gradient || llvm::none_of(op->getOperands(), isFloat))
    return;
  if (auto read = dyn_cast<fuse::ReadOp>(op))
    differentiateRead(read, *gradient, adjoints);
  else if (auto scatter = dyn_cast<fuse::ScatterAddOp>(op))
    differentiateScatter(scatter, *gradient, adjoints);
  else if (auto dropout = dyn_cast<fuse::DropoutOp>(op))
    differentiateDropout(dropout, *gradient, adjoints);
  else if (auto rotary = dyn_cast<fuse::RotaryOp>(op))
    differentiateRotary(rotary, *gradient, adjoints);
  else if (isa<fuse::LayerNormOp, fuse::RmsNormOp, fuse::SoftmaxOp,
               fuse::ReduceOp>(op))
    differentiateReduction(op, *gradient, adjoints);
  else if (fuse::isElementwise(op))
    differentiateElementwise(op, *gradient, adjoints);
  else
    differentiateMove(op, *gradient, adjoints);
}
