// A bundle written by hand, from the files in Inputs, on the fake GPU. It tests
// the launcher apart from the compiler's choices.
#ifndef TILEFUSE_TEST_RUNTIME_HANDWRITTEN_H
#define TILEFUSE_TEST_RUNTIME_HANDWRITTEN_H

#include "runtime/launcher/Bundle.h"
#include "test/runtime/FakeCuda.h"
#include "test/runtime/Support.h"

namespace tilefuse::runtime::test {

class Handwritten : public testing::Test {
protected:
  static constexpr uintptr_t xAddress = 1 << 20, yAddress = 3 << 20,
                             workspaceAddress = 5 << 20;

  void SetUp() override {
    fake = {.parameterCount = 4};
    FakeCuda::getContexts() = {FakeCuda::getPrimaryContext(0)};
    ASSERT_TRUE(succeeds(load(packSections(sections))));
  }

  tilefuse_status load(const std::string &bundle) {
    tilefuse_module *loaded = nullptr;
    const tilefuse_status status =
        tilefuse_load_bundle(bundle.data(), bundle.size(), &loaded);
    module.reset(loaded);
    function = tilefuse_function_at(loaded, 0);
    return status;
  }

  void resize(int64_t batch, int64_t rows) {
    x.shape = y.shape = {batch, rows, 64};
    bias.shape = {batch};
    sums.shape = {batch * rows};
  }

  void moveTo(DLDevice device) {
    x.device = bias.device = y.device = sums.device = device;
  }

  tilefuse_status run() { return launch(module, call); }

  /// Also checks that nothing was launched.
  testing::AssertionResult
  isRefused(const std::string &messagePart,
            tilefuse_status status = TILEFUSE_INVALID_ARGUMENT) {
    const size_t before = fake.launches.size();
    testing::AssertionResult result = failsWith(run(), status, messagePart);
    EXPECT_EQ(fake.launches.size(), before);
    return result;
  }

  FakeCuda &fake = FakeCuda::get();
  Sections sections{
      {"interface", readText("test/runtime/Inputs/interface.json")},
      {"sm_90a/0/0/plan", readText("test/runtime/Inputs/aligned.json")},
      {"sm_90a/0/0/binary", "cubin"},
      {"sm_90a/0/0/assembly", "ptx"},
      {"sm_90a/0/1/plan", readText("test/runtime/Inputs/general.json")},
      {"sm_90a/0/1/assembly", "ptx"}};
  ModulePtr module;
  const tilefuse_function *function = nullptr;

  Call call{.tensors = {{at(xAddress), bf16, {2, 3, 64}, gpu},
                        {at(2 << 20), f32, {2}, gpu}},
            .scalars = {real(0.5), integer(-7)},
            .results = {{at(yAddress), bf16, {2, 3, 64}, gpu},
                        {at(4 << 20), f32, {6}, gpu}},
            .workspace = at(workspaceAddress),
            .workspaceSize = 1 << 20};
  Tensor &x = call.tensors[0], &bias = call.tensors[1];
  Tensor &y = call.results[0], &sums = call.results[1];
};

} // namespace tilefuse::runtime::test

#endif // TILEFUSE_TEST_RUNTIME_HANDWRITTEN_H
