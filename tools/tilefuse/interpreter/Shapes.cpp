// Ops that move or number elements: each position of the result says which
// position of a source it comes from.

#include "tools/tilefuse/interpreter/Frame.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

using Position = ArrayRef<int64_t>;

static std::optional<size_t> flatten(Position position, Position shape) {
  size_t index = 0;
  for (auto [coordinate, size] : llvm::zip_equal(position, shape)) {
    if (coordinate < 0 || coordinate >= size)
      return std::nullopt;
    index = index * size + coordinate;
  }
  return index;
}

Number Array::at(Position position) const {
  std::optional<size_t> index = flatten(position, shape);
  return index ? elements[*index] : Number{.integer = 0};
}

void Array::set(Position position, Number value) {
  if (std::optional<size_t> index = flatten(position, shape))
    elements[*index] = value;
}

void driver::forEachPosition(ArrayRef<int64_t> shape,
                             function_ref<void(size_t, Position)> visit) {
  Shape position(shape.size(), 0);
  for (size_t index = 0, count = countElements(shape); index < count; ++index) {
    visit(index, position);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis])
        break;
      position[axis] = 0;
    }
  }
}

/// The shape of `tensor`, with each `?` taken from `sizes`.
static Shape fillSizes(Value tensor, ValueRange sizes, const Frame &frame) {
  Shape shape(fuse::getShape(tensor));
  auto next = sizes.begin();
  for (int64_t &size : shape)
    if (ShapedType::isDynamic(size) && next != sizes.end())
      size = frame[*next++][0].integer;
  return shape;
}

/// The starts or the stops of a slice, counted from the front.
static Shape resolveBounds(ArrayRef<int64_t> literals, ValueRange operands,
                           ArrayRef<int64_t> source, const Frame &frame) {
  Shape bounds;
  auto next = operands.begin();
  for (auto [literal, size] : llvm::zip(literals, source)) {
    if (ShapedType::isDynamic(literal))
      bounds.push_back(frame[*next++][0].integer);
    else
      bounds.push_back(literal < 0 ? size + literal : std::min(literal, size));
  }
  return bounds;
}

static Shape getStarts(fuse::SliceOp op, const Frame &frame) {
  return resolveBounds(op.getStaticStarts(), op.getDynamicStarts(),
                       frame[op.getSource()].shape, frame);
}

Shape driver::inferShape(Operation *op, const Frame &frame) {
  Value result = op->getResult(0);
  if (!ShapedType::isDynamicShape(fuse::getShape(result)))
    return Shape(fuse::getShape(result));
  if (auto iota = dyn_cast<fuse::IotaOp>(op))
    return fillSizes(result, iota.getSizes(), frame);
  if (auto positions = dyn_cast<fuse::PositionsOp>(op))
    return fillSizes(result, positions.getSizes(), frame);
  if (auto append = dyn_cast<fuse::AppendOp>(op))
    return frame[append.getCaches().front()].shape;

  const Array &source =
      frame[op->getOperand(isa<arith::SelectOp, fuse::ScatterOp>(op) ? 1 : 0)];
  Shape shape = source.shape;
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](fuse::BroadcastOp broadcast) {
        shape = fillSizes(result, broadcast.getSizes(), frame);
      })
      .Case([&](fuse::ReshapeOp reshape) {
        shape = fillSizes(result, reshape.getSizes(), frame);
        if (auto *rest = llvm::find(shape, ShapedType::kDynamic);
            rest != shape.end()) {
          *rest = 1;
          *rest = static_cast<int64_t>(source.size() / countElements(shape));
        }
      })
      .Case([&](fuse::TransposeOp transpose) {
        for (auto [size, axis] : llvm::zip(shape, transpose.getOrder()))
          size = source.shape[axis];
      })
      .Case([&](fuse::SliceOp slice) {
        Shape stops = resolveBounds(slice.getStaticStops(),
                                    slice.getDynamicStops(), shape, frame);
        for (auto [size, start, stop, step] :
             llvm::zip(shape, getStarts(slice, frame), stops, slice.getSteps()))
          size = llvm::divideCeilSigned(stop - start, step);
      })
      .Case([&](fuse::ConcatOp concat) {
        for (Value input : concat.getInputs().drop_front())
          shape[concat.getAxis()] += frame[input].shape[concat.getAxis()];
      })
      .Case([&](fuse::GatherOp gather) {
        const Shape &indices = frame[gather.getIndices()].shape;
        shape.insert(shape.erase(&shape[gather.getAxis()]), indices.begin(),
                     indices.end());
      })
      .Case([&](fuse::ScatterAddOp scatter) {
        shape = fillSizes(result, scatter.getSizes(), frame);
      })
      .Case([&](fuse::ReduceOp reduce) {
        for (int64_t axis : llvm::reverse(reduce.getAxes()))
          shape.erase(&shape[axis]);
      })
      .Case([&](fuse::AttentionOp attention) {
        shape.back() = frame[attention.getValue()].shape.back();
      });
  return shape;
}

static void scatter(fuse::ScatterAddOp op, const Frame &frame, Array &result) {
  const Array &updates = frame[op.getUpdates()];
  const Array &indices = frame[op.getIndices()];
  const ElementType &rounding = frame.getRounding(op.getType());
  uint64_t axis = op.getAxis();
  auto length = static_cast<uint64_t>(result.shape[axis]);
  size_t inner = countElements(ArrayRef(result.shape).drop_front(axis + 1));
  for (auto [from, update] : llvm::enumerate(updates.elements)) {
    size_t slice = from / inner;
    auto index = static_cast<uint64_t>(indices[slice % indices.size()].integer);
    if (index >= length)
      continue;
    size_t to =
        (slice / indices.size() * length + index) * inner + from % inner;
    double &sum = result.elements[to].real;
    sum = rounding.round(sum + update.real);
  }
}

Array driver::evaluateShapeOp(Operation *op, const Frame &frame) {
  Array result(inferShape(op, frame));
  auto fill = [&](function_ref<Number(Position)> element) {
    forEachPosition(result.shape, [&](size_t index, Position position) {
      result.elements[index] = element(position);
    });
  };
  if (auto iota = dyn_cast<fuse::IotaOp>(op)) {
    unsigned bits = iota.getType().getElementTypeBitWidth();
    uint64_t axis = iota.getAxis();
    fill([&](Position to) {
      return Number{.integer = llvm::SignExtend64(to[axis], bits)};
    });
    return result;
  }

  const Array &source = frame[op->getOperand(0)];
  Shape from(source.shape.size());
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](fuse::ReshapeOp) { result.elements = source.elements; })
      .Case([&](fuse::ScatterAddOp add) { scatter(add, frame, result); })
      .Case([&](fuse::BroadcastOp broadcast) {
        Shape axes = broadcast.getAxes();
        fill([&](Position to) {
          for (auto [index, axis] : llvm::enumerate(axes))
            from[index] = source.shape[index] == 1 ? 0 : to[axis];
          return source.at(from);
        });
      })
      .Case([&](fuse::TransposeOp transpose) {
        ArrayRef<int64_t> order = transpose.getOrder();
        fill([&](Position to) {
          for (auto [coordinate, axis] : llvm::zip(to, order))
            from[axis] = coordinate;
          return source.at(from);
        });
      })
      .Case([&](fuse::SliceOp slice) {
        Shape starts = getStarts(slice, frame);
        ArrayRef<int64_t> steps = slice.getSteps();
        fill([&](Position to) {
          for (size_t axis = 0; axis < from.size(); ++axis)
            from[axis] = starts[axis] + to[axis] * steps[axis];
          return source.at(from);
        });
      })
      .Case([&](fuse::ConcatOp concat) {
        uint64_t axis = concat.getAxis();
        fill([&](Position to) {
          from.assign(to);
          auto input = concat.getInputs().begin();
          while (from[axis] >= frame[*input].shape[axis])
            from[axis] -= frame[*input++].shape[axis];
          return frame[*input].at(from);
        });
      })
      .Case([&](fuse::GatherOp gather) {
        const Array &indices = frame[gather.getIndices()];
        uint64_t axis = gather.getAxis();
        size_t rank = indices.shape.size();
        fill([&](Position to) {
          from.assign(to.take_front(axis));
          from.push_back(indices.at(to.slice(axis, rank)).integer);
          llvm::append_range(from, to.drop_front(axis + rank));
          return source.at(from);
        });
      });
  return result;
}
