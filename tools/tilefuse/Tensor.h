// A tensor in the driver's own memory, as it comes from a file or a device.

#ifndef TILEFUSE_TOOLS_TILEFUSE_TENSOR_H
#define TILEFUSE_TOOLS_TILEFUSE_TENSOR_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace llvm {
struct fltSemantics;
} // namespace llvm

namespace mlir {
class Type;
} // namespace mlir

namespace tilefuse::driver {

using Shape = llvm::SmallVector<int64_t, 4>;

/// The element types of graphs, and what files call them.
struct ElementType {
  llvm::StringLiteral name;
  llvm::StringLiteral npyCode;
  llvm::StringLiteral safetensorsCode;
  unsigned bits;
  /// Significant bits, the leading one included. Zero for integers.
  int precision = 0;
  /// Of the largest finite value.
  int maxExponent = 0;
  /// Of an 8-bit float.
  const llvm::fltSemantics *format = nullptr;

  static const ElementType i1, i8, i16, i32, i64, f16, bf16, f32, f64;
  static const ElementType e4m3, e5m2, e4m3Fnuz, e5m2Fnuz;
  static llvm::ArrayRef<const ElementType *> getAll();
  /// That of a scalar or tensor type of a checked graph.
  static const ElementType &of(mlir::Type type);

  bool operator==(const ElementType &other) const { return this == &other; }
  bool isFloat() const { return precision != 0; }
  unsigned getBytes() const { return (bits + 7) / 8; }
  /// To the nearest value of this float type, with ties to even. The
  /// 8-bit ones saturate.
  double round(double value) const;
  double getSmallestNormal() const;
};

/// One element. Integers are sign-extended, so a true i1 is -1.
union Number {
  double real;
  int64_t integer;
};

/// Row-major and little-endian. A scalar argument is a tensor with no axes.
class Tensor {
public:
  /// Full of zeros. Fails if it would not fit in memory.
  static llvm::Expected<Tensor> create(const ElementType &type,
                                       llvm::ArrayRef<int64_t> shape);

  const ElementType &getType() const { return *type; }
  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  size_t size() const { return bytes.size() / type->getBytes(); }
  llvm::MutableArrayRef<char> getBytes() { return bytes; }
  llvm::StringRef getBytes() const { return {bytes.data(), bytes.size()}; }

  Number get(size_t index) const;
  /// Rounds a float, and wraps an integer.
  void set(size_t index, Number value);
  /// From one float type to another.
  llvm::Expected<Tensor> convert(const ElementType &newType) const;

  /// As in "8x768xbf16".
  std::string describe() const;

private:
  Tensor(const ElementType &type, llvm::ArrayRef<int64_t> shape, size_t size)
      : type(&type), shape(shape), bytes(size) {}

  const ElementType *type;
  Shape shape;
  std::vector<char> bytes;
};

/// Saturates instead of overflowing.
uint64_t countElements(llvm::ArrayRef<int64_t> shape);

/// The bytes that the driver may spend on one purpose: half the machine's
/// memory. Beyond that it refuses, so that it is not killed instead.
uint64_t getMemoryLimit();

} // namespace tilefuse::driver

#endif
