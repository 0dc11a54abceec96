// The interpreter's reverse pass. Each op as written has its textbook
// derivative here, so that nothing is shared with the compiler's own.

#ifndef TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_ADJOINTS_H
#define TILEFUSE_TOOLS_TILEFUSE_INTERPRETER_ADJOINTS_H

#include "tools/tilefuse/interpreter/Frame.h"

namespace tilefuse::driver {

/// The gradient of one value, while its users add to it.
class Gradient {
public:
  Gradient(Array &array, bool inF32) : array(array), inF32(inF32) {}

  /// All indices of a scalar are its one element.
  void add(size_t index, double term) const {
    double &sum = array.elements[array.shape.empty() ? 0 : index].real;
    sum = inF32 ? static_cast<float>(sum + term) : sum + term;
  }

private:
  Array &array;
  bool inF32;
};

/// The gradients of the values in a frame. Those of a region pass the gradients
/// of what it captures on to `outer`.
class Adjoints {
public:
  explicit Adjoints(const Frame &frame, Adjoints *outer = nullptr)
      : frame(frame), outer(outer) {}

  Gradient of(mlir::Value value);

  /// Removes the finished gradient of a value, if any has reached it. The
  /// baseline rounds it to the value's type, as a plain implementation would.
  std::optional<Array> take(mlir::Value value);

  /// A region is evaluated for hidden keys too, and what it computes for them
  /// must not count, even if it is NaN.
  bool skips(double gradient) const { return outer && gradient == 0; }

  const Frame &frame;

private:
  Adjoints *outer;
  llvm::DenseMap<mlir::Value, std::unique_ptr<Array>> arrays;
};

/// Passes the gradients of `op`'s results on to its operands.
void differentiate(mlir::Operation *op, Adjoints &adjoints);

// One for each family of ops. `gradient` is that of the result.
void differentiateElementwise(mlir::Operation *op, const Array &gradient,
                              Adjoints &adjoints);
void differentiateReduction(mlir::Operation *op, const Array &gradient,
                            Adjoints &adjoints);
void differentiateAttention(fuse::AttentionOp op, Adjoints &adjoints);

} // namespace tilefuse::driver

#endif
