// Tensors that `tilefuse run --strides` lays out otherwise than row by row.

#ifndef TILEFUSE_TOOLS_TILEFUSE_STRIDES_H
#define TILEFUSE_TOOLS_TILEFUSE_STRIDES_H

#include "tools/tilefuse/CommandLine.h"
#include "tools/tilefuse/Tensor.h"

namespace tilefuse::driver {

/// In elements.
struct Strides {
  Shape steps;
  /// From an aligned address to the lowest element.
  int64_t offset = 0;
};

using StridesByName = llvm::StringMap<Strides>;

llvm::Expected<StridesByName> parseStrides(const CommandLine &line,
                                           llvm::ArrayRef<std::string> names);

/// A tensor in a buffer whose other bytes, before, between and after its
/// elements, have all bits set. So a stray read gives NaN, and a stray write
/// shows.
class StridedCopy {
public:
  static llvm::Expected<StridedCopy>
  create(llvm::StringRef name, const Tensor &tensor, const Strides &strides);

  llvm::MutableArrayRef<char> getBuffer() { return buffer.getBytes(); }
  /// The byte at which the element with all indices 0 starts.
  int64_t getStart() const { return start; }
  int64_t *getSteps() { return steps.data(); }

  /// Moves the elements back to `tensor`, and fails if another byte changed.
  llvm::Error moveTo(Tensor &tensor);

private:
  StridedCopy(llvm::StringRef name, Tensor buffer, Shape steps, int64_t start)
      : name(name), buffer(std::move(buffer)), steps(std::move(steps)),
        start(start) {}

  /// Calls `visit` with each element's byte in `tensor`, and its place here.
  void forEachElement(const Tensor &tensor,
                      llvm::function_ref<void(size_t, char *)> visit);

  std::string name;
  Tensor buffer;
  Shape steps;
  int64_t start;
};

} // namespace tilefuse::driver

#endif
