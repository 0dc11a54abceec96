// Builds calls of the C API for tests.
#ifndef TILEFUSE_TEST_RUNTIME_SUPPORT_H
#define TILEFUSE_TEST_RUNTIME_SUPPORT_H

#include "runtime/tilefuse.h"

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace tilefuse::runtime::test {

constexpr DLDataType f32{kDLFloat, 32, 1}, bf16{kDLBfloat, 16, 1};
constexpr DLDevice cpu{kDLCPU, 0}, gpu{kDLCUDA, 0};

struct Tensor {
  /// Valid until the next change.
  const DLTensor *describe();

  void *data;
  DLDataType type;
  std::vector<int64_t> shape;
  DLDevice device = cpu;
  /// Empty for row-major.
  std::vector<int64_t> strides;
  uint64_t byteOffset = 0;
  DLTensor described{};
};

/// The fake GPU never follows a pointer.
inline void *at(uintptr_t address) { return reinterpret_cast<void *>(address); }

/// Its arguments are the tensors, then the scalars.
struct Call {
  /// Valid until the next change.
  tilefuse_call *describe();

  std::vector<Tensor> tensors;
  std::vector<tilefuse_value> scalars;
  std::vector<Tensor> results;
  void *workspace = nullptr;
  size_t workspaceSize = 0;
  void *stream = nullptr;

  std::vector<tilefuse_value> values;
  std::vector<const DLTensor *> resultPointers;
  tilefuse_call described{};
};

inline tilefuse_value integer(int64_t value) {
  return {TILEFUSE_INTEGER, {.integer = value}};
}
inline tilefuse_value real(double value) {
  return {TILEFUSE_FLOAT, {.real = value}};
}

struct FreeModule {
  void operator()(tilefuse_module *module) const {
    tilefuse_free_module(module);
  }
};
using ModulePtr = std::unique_ptr<tilefuse_module, FreeModule>;

/// Fails the test if the source is refused.
ModulePtr compile(const std::string &source);

/// Launches the module's first function.
tilefuse_status launch(const ModulePtr &module, Call &call);

testing::AssertionResult succeeds(tilefuse_status status);
testing::AssertionResult failsWith(tilefuse_status status,
                                   tilefuse_status expected,
                                   const std::string &messagePart);

/// `path` is relative to the repository's root, or absolute.
std::string readText(const std::string &path);

/// Runs `work` in `count` forks at once. True if none crashed or failed a
/// check.
bool passesInChildren(int count, const std::function<void()> &work);

/// Calls of operator new so far, on all threads and in all libraries.
size_t countAllocations();
/// Those of them that were not deleted.
ptrdiff_t countLiveAllocations();
/// Makes operator new fail for anything larger.
void limitAllocations(size_t bytes);

} // namespace tilefuse::runtime::test

#endif // TILEFUSE_TEST_RUNTIME_SUPPORT_H
