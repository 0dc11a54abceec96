// Bundles and cache entries, through to a launch on the test doubles of both
// GPU drivers. No machine code runs.
//
// A mutation would almost never pass the checksum, so an input is also taken
// apart at its zero bytes, into an interface, a plan and a host image.
#include "runtime/launcher/Bundle.h"

#include "runtime/launcher/HostImage.h"
#include "test/runtime/FakeCuda.h"
#include "test/runtime/FakeHip.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <deque>

using namespace tilefuse::runtime;

namespace {

/// Tensors far apart, at addresses that nothing follows.
class Call {
public:
  Call(const tilefuse_function *function, DLDevice device, int64_t extent)
      : function(function), device(device) {
    for (size_t i = 0; i < tilefuse_argument_count(function); ++i) {
      const tilefuse_parameter &argument = *tilefuse_argument_at(function, i);
      std::vector<int64_t> shape(argument.shape,
                                 argument.shape + argument.rank);
      std::ranges::replace(shape, TILEFUSE_DYNAMIC, extent);
      if (argument.kind == TILEFUSE_TENSOR)
        arguments.push_back(
            {TILEFUSE_TENSOR, {.tensor = add(argument, shape)}});
      else
        arguments.push_back({TILEFUSE_INTEGER, {.integer = 1}});
    }
    call.arguments = arguments.data();
    call.argument_count = arguments.size();
  }

  void launch() {
    int64_t extents[256];
    size_t bound = 0;
    tilefuse_workspace_bound(function, &call, &bound);
    if (tilefuse_result_shapes(function, &call, extents, std::size(extents)))
      return;
    const int64_t *next = extents;
    for (size_t i = 0; i < tilefuse_result_count(function); ++i) {
      const tilefuse_parameter &result = *tilefuse_result_at(function, i);
      results.push_back(result.updates >= 0
                            ? nullptr
                            : add(result, {next, next + result.rank}));
      next += result.rank;
    }
    call.results = results.data();
    call.result_count = results.size();
    tilefuse_launch(function, &call);
  }

private:
  const DLTensor *add(const tilefuse_parameter &parameter,
                      std::vector<int64_t> shape) {
    int64_t *extents = shapes.emplace_back(std::move(shape)).data();
    return &tensors.emplace_back(
        DLTensor{reinterpret_cast<void *>(shapes.size() << 40), device,
                 parameter.rank, parameter.dtype, extents});
  }

  const tilefuse_function *function;
  DLDevice device;
  std::deque<std::vector<int64_t>> shapes;
  std::deque<DLTensor> tensors;
  std::vector<tilefuse_value> arguments;
  std::vector<const DLTensor *> results;
  tilefuse_call call{.struct_size = sizeof call,
                     .workspace = reinterpret_cast<void *>(4096),
                     .workspace_size = size_t{1} << 36};
};

void use(std::string_view bundle) {
  tilefuse_module *module = nullptr;
  tilefuse_load_bundle(bundle.data(), bundle.size(), &module);
  for (size_t i = 0; i < tilefuse_function_count(module); ++i) {
    const tilefuse_function *functions[3] = {tilefuse_function_at(module, i)};
    tilefuse_differentiate(functions[0], nullptr, &functions[1], &functions[2]);
    for (const tilefuse_function *function : functions)
      for (DLDeviceType type : {kDLCUDA, kDLROCM})
        for (int64_t extent : {0, 8})
          if (function)
            Call(function, {type, 0}, extent).launch();
  }
  tilefuse_free_module(module);
}

std::string_view takePart(std::string_view &bytes) {
  const std::string_view part = bytes.substr(0, bytes.find('\0'));
  bytes.remove_prefix(std::min(part.size() + 1, bytes.size()));
  return part;
}

/// The container with the size and checksum that its body has.
std::string repair(std::string_view bytes) {
  constexpr size_t header = 32;
  std::string repaired(bytes);
  if (bytes.size() >= header) {
    const uint64_t fields[] = {
        bytes.size() - header,
        XXH64(bytes.data() + header, bytes.size() - header, 0)};
    memcpy(&repaired[header - sizeof fields], fields, sizeof fields);
  }
  return repaired;
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  test::FakeCuda::get().recording = test::FakeHip::get().recording = false;
  std::string_view bytes(reinterpret_cast<const char *>(data), size);
  use(bytes);
  use(repair(bytes));

  Sections sections{{interfaceSection, std::string(takePart(bytes))}};
  const Code code{std::string(takePart(bytes)), "\177ELF"};
  for (const char *target : {"sm_90a", "gfx942"})
    for (size_t variant : {0, 1})
      addCode(sections, getSectionPrefix(target, 0, variant), code);
  use(packSections(sections));
  std::string problem;
  tilefuse::HostImage::load(bytes, problem);
  return 0;
}
