// Quantisation and rotary embedding.

#include "tools/tilefuse/interpreter/Serving.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

using Position = ArrayRef<int64_t>;

static Number saturate(double value, const ElementType &type) {
  if (type.isFloat())
    return {type.round(value)};
  double whole = std::clamp<double>(std::nearbyint(value), INT8_MIN, INT8_MAX);
  return {.integer = std::isnan(value) ? 0 : static_cast<int64_t>(whole)};
}

static Array computeScales(fuse::QuantizeOp op, const Array &input,
                           const ElementType &step) {
  Shape shape = input.shape;
  int64_t width = shape.pop_back_val();
  int64_t group = op.getGroup() ? op.getGroupAttr().getInt() : width;
  if (op.getGroup())
    shape.push_back(width / group);
  const ElementType &type = ElementType::of(op.getOutput().getType());
  double largest = type.isFloat() ? type.round(INFINITY) : INT8_MAX;
  Array scales(shape);
  for (auto [index, scale] : llvm::enumerate(scales.elements)) {
    double most = 0;
    for (Number x : ArrayRef(input.elements).slice(index * group, group))
      if (std::isnan(x.real) || std::fabs(x.real) > most)
        most = std::fabs(x.real);
    scale.real = ElementType::f32.round(std::max(
        step.round(most / largest), ElementType::f32.getSmallestNormal()));
  }
  return scales;
}

std::vector<Array> driver::evaluateQuantize(fuse::QuantizeOp op,
                                            const Frame &frame) {
  const Array &input = frame[op.getInput()];
  // The op's definition has these roundings, and they decide its ties.
  const ElementType &step =
      ElementType::of(fuse::getWorkingType(Type(op.getInput().getType())));
  const ElementType &type = ElementType::of(op.getOutput().getType());
  Array scales =
      op.getScale() ? frame[op.getScale()] : computeScales(op, input, step);
  Shape axes = op.getScale() ? Shape(op.getAxes()) : Shape();
  Shape from(axes.size());
  Array output(input.shape);
  forEachPosition(input.shape, [&](size_t index, Position position) {
    for (auto [own, axis] : llvm::enumerate(axes))
      from[own] = scales.shape[own] == 1 ? 0 : position[axis];
    Number scale = op.getScale()
                       ? scales.at(from)
                       : scales[index / (input.size() / scales.size())];
    double factor = step.round(1 / step.round(scale.real));
    output.elements[index] =
        saturate(step.round(step.round(input[index].real) * factor), type);
  });
  if (op.getScale())
    return {std::move(output)};
  return {std::move(output), std::move(scales)};
}

namespace {
/// Two elements that turn together.
struct RotatedPair {
  size_t first, second;
  /// Of their cosine and sine, unless the position is outside the tables.
  std::optional<size_t> entry;
  double cos = 0, sin = 0;
};
} // namespace

static void forEachPair(fuse::RotaryOp op, const Frame &frame,
                        function_ref<void(const RotatedPair &)> visit) {
  const Array &cos = frame[op.getCos()], &sin = frame[op.getSin()];
  Position shape = frame[op.getInput()].shape;
  int64_t pairs = cos.shape[1];
  forEachPosition(shape.drop_back(), [&](size_t head, Position at) {
    int64_t row = op.getPositions()
                      ? frame[op.getPositions()].at({at[0], at[2]}).integer
                      : at[2];
    for (int64_t column = 0; column < pairs; ++column) {
      size_t first =
          head * shape.back() + (op.getInterleaved() ? 2 : 1) * column;
      RotatedPair pair = {first, first + (op.getInterleaved() ? 1 : pairs)};
      if (row >= 0 && row < cos.shape[0]) {
        size_t entry = row * pairs + column;
        pair = {pair.first, pair.second, entry, cos[entry].real,
                sin[entry].real};
      }
      visit(pair);
    }
  });
}

Array driver::evaluateRotary(fuse::RotaryOp op, const Frame &frame) {
  const ElementType &step = frame.getRounding(getRowWorkingType(op));
  Array result = frame[op.getInput()];
  forEachPair(op, frame, [&](const RotatedPair &pair) {
    double &a = result.elements[pair.first].real;
    double &b = result.elements[pair.second].real;
    std::tie(a, b) =
        std::pair(step.round(a * pair.cos) - step.round(b * pair.sin),
                  step.round(b * pair.cos) + step.round(a * pair.sin));
  });
  const ElementType &last = frame.getRounding(op.getType());
  for (Number &element : result.elements)
    element.real = last.round(element.real);
  return result;
}

void driver::differentiateRotary(fuse::RotaryOp op, const Array &gradient,
                                 Adjoints &adjoints) {
  const Array &x = adjoints.frame[op.getInput()];
  Gradient input = adjoints.of(op.getInput());
  Gradient cos = adjoints.of(op.getCos()), sin = adjoints.of(op.getSin());
  std::vector<bool> isTurned(x.size());
  forEachPair(op, adjoints.frame, [&](const RotatedPair &pair) {
    double a = x[pair.first].real, b = x[pair.second].real;
    double ofFirst = gradient[pair.first].real;
    double ofSecond = gradient[pair.second].real;
    input.add(pair.first, ofFirst * pair.cos + ofSecond * pair.sin);
    input.add(pair.second, ofSecond * pair.cos - ofFirst * pair.sin);
    isTurned[pair.first] = isTurned[pair.second] = true;
    if (!pair.entry)
      return;
    cos.add(*pair.entry, ofFirst * a + ofSecond * b);
    sin.add(*pair.entry, ofSecond * a - ofFirst * b);
  });
  for (size_t index = 0; index < x.size(); ++index)
    if (!isTurned[index])
      input.add(index, gradient[index].real);
}
