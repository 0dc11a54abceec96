// The interpreter's state, and the evaluator of each family of ops.

#ifndef TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_FRAME_H
#define TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_FRAME_H

#include "dialect/fuse/Ops.h"
#include "tools/tilefuse/interpreter/Interpreter.h"

namespace tilefuse::driver {

/// A value, in row-major order. In a region, a scalar that depends on the key
/// has one element for each key.
struct Array {
  Shape shape;
  std::vector<Number> elements;

  Array() = default;
  explicit Array(llvm::ArrayRef<int64_t> shape)
      : shape(shape), elements(countElements(shape)) {}
  static Array scalar(Number value) {
    Array array{Shape()};
    array.elements[0] = value;
    return array;
  }

  size_t size() const { return elements.size(); }
  /// A scalar stands for any number of equal elements.
  Number operator[](size_t index) const {
    return elements[shape.empty() ? 0 : index];
  }
  /// The element at `position`, or zero if that is outside.
  Number at(llvm::ArrayRef<int64_t> position) const;
  /// Does nothing if `position` is outside.
  void set(llvm::ArrayRef<int64_t> position, Number value);
};

/// The values of a graph, or of one evaluation of a region within `outer`.
struct Frame {
  explicit Frame(Precision precision, const Frame *outer = nullptr)
      : precision(precision), outer(outer) {}

  Precision precision;
  const Frame *outer;
  llvm::DenseMap<mlir::Value, Array> values;

  const Array &operator[](mlir::Value value) const {
    auto found = values.find(value);
    return found == values.end() ? (*outer)[value] : found->second;
  }

  /// The type whose rounding applies to a step that is written in `type`.
  const ElementType &getRounding(mlir::Type type) const {
    const ElementType &written = ElementType::of(type);
    bool widens = precision == Precision::Reference && written.bits == 32;
    return widens ? ElementType::f64 : written;
  }
};

/// Calls `visit` with each position of `shape`, in row-major order.
void forEachPosition(
    llvm::ArrayRef<int64_t> shape,
    llvm::function_ref<void(size_t index, llvm::ArrayRef<int64_t>)> visit);

/// The offsets of all positions along `axes`, or else along all other axes.
std::vector<size_t> getOffsets(llvm::ArrayRef<int64_t> shape,
                               llvm::ArrayRef<int64_t> axes, bool alongAxes);

/// The type in which a norm, a softmax or a reduction computes.
mlir::Type getRowWorkingType(mlir::Operation *op);

/// The shape of an op's first result.
Shape inferShape(mlir::Operation *op, const Frame &frame);

/// arith and math ops, fuse.dim and fuse.read: all that a region may hold.
Array evaluateElementwise(mlir::Operation *op, const Frame &frame);
/// Ops that only move or number elements.
Array evaluateShapeOp(mlir::Operation *op, const Frame &frame);
/// Norms, softmax and fuse.reduce.
Array evaluateReduction(mlir::Operation *op, const Frame &frame);
/// The output and the log-sum-exp.
std::pair<Array, Array> evaluateAttention(fuse::AttentionOp op,
                                          const Frame &frame);
Array evaluateStatus(fuse::AttentionOp op, const Frame &frame);
double countVisible(fuse::AttentionOp op, const Frame &frame,
                    llvm::ArrayRef<int64_t> scores);

} // namespace tilefuse::driver

#endif
