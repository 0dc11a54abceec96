#include "test/runtime/Support.h"

#include <atomic>
#include <filesystem>
#include <fstream>
#include <sys/wait.h>
#include <unistd.h>

static std::atomic<size_t> allocations, frees, largestAllocation = SIZE_MAX;

void *operator new(size_t size, const std::nothrow_t &) noexcept {
  if (size > largestAllocation)
    return nullptr;
  ++allocations;
  return std::malloc(size);
}
void *operator new(size_t size) {
  if (void *pointer = operator new(size, std::nothrow))
    return pointer;
  throw std::bad_alloc();
}
void operator delete(void *pointer) noexcept {
  frees += pointer != nullptr;
  std::free(pointer);
}
void operator delete(void *pointer, size_t) noexcept {
  operator delete(pointer);
}

namespace tilefuse::runtime::test {

size_t countAllocations() { return allocations; }

ptrdiff_t countLiveAllocations() { return allocations - frees; }

void limitAllocations(size_t bytes) { largestAllocation = bytes; }

const DLTensor *Tensor::describe() {
  described = {
      data,      device,       static_cast<int>(shape.size()),
      type,      shape.data(), strides.empty() ? nullptr : strides.data(),
      byteOffset};
  return &described;
}

tilefuse_call *Call::describe() {
  values.clear();
  resultPointers.clear();
  for (Tensor &tensor : tensors)
    values.push_back({TILEFUSE_TENSOR, {.tensor = tensor.describe()}});
  values.insert(values.end(), scalars.begin(), scalars.end());
  for (Tensor &result : results)
    resultPointers.push_back(result.describe());
  described = {sizeof described,      values.data(),  values.size(),
               resultPointers.data(), results.size(), workspace,
               workspaceSize,         stream};
  return &described;
}

ModulePtr compile(const std::string &source) {
  tilefuse_module *module = nullptr;
  EXPECT_TRUE(succeeds(
      tilefuse_compile(source.data(), source.size(), nullptr, &module)));
  return ModulePtr(module);
}

tilefuse_status launch(const ModulePtr &module, Call &call) {
  return tilefuse_launch(tilefuse_function_at(module.get(), 0),
                         call.describe());
}

testing::AssertionResult succeeds(tilefuse_status status) {
  if (status == TILEFUSE_OK)
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "status " << status << ": " << tilefuse_last_error();
}

testing::AssertionResult failsWith(tilefuse_status status,
                                   tilefuse_status expected,
                                   const std::string &messagePart) {
  if (status == TILEFUSE_OK)
    return testing::AssertionFailure() << "it succeeded";
  const std::string message = tilefuse_last_error();
  if (status == expected && message.find(messagePart) != std::string::npos)
    return testing::AssertionSuccess();
  return succeeds(status);
}

std::string readText(const std::string &path) {
  std::ifstream file(std::filesystem::path(SOURCE_DIR) / path,
                     std::ios::binary);
  EXPECT_TRUE(file) << path;
  return {std::istreambuf_iterator<char>(file), {}};
}

bool passesInChildren(int count, const std::function<void()> &work) {
  constexpr unsigned secondsBeforeHang = 120;
  std::fflush(nullptr);
  std::vector<pid_t> children;
  for (int i = 0; i < count; ++i) {
    children.push_back(fork());
    if (children.back() == 0) {
      alarm(secondsBeforeHang);
      work();
      std::fflush(nullptr);
      _exit(testing::Test::HasFailure() ? 1 : 0);
    }
  }
  bool passed = true;
  for (pid_t child : children) {
    int status = 0;
    passed &= child > 0 && waitpid(child, &status, 0) == child && status == 0;
  }
  return passed;
}

} // namespace tilefuse::runtime::test
