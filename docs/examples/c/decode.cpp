// Decodes 40 tokens through a paged cache, with a bundle made from decode.mlir.
// On a GPU, one captured CUDA graph serves every step.
#include "device.h"

#include <bit>
#include <cmath>
#include <vector>

static void check(tilefuse_status status) {
  if (status != TILEFUSE_OK) {
    std::fprintf(stderr, "%s\n", tilefuse_last_error());
    std::exit(1);
  }
}

/// A row-major tensor of zeros on the device. uint16_t stands for bf16.
template <typename Element>
struct Tensor {
  Tensor(Device &device, std::vector<int64_t> extents)
      : device(device), shape(std::move(extents)) {
    for (int64_t extent : shape)
      size *= extent;
    view.data = device.allocate(size * sizeof(Element));
    view.device = Device::id;
    view.ndim = static_cast<int>(shape.size());
    view.dtype = {sizeof(Element) == 2 ? kDLBfloat : kDLInt,
                  8 * sizeof(Element), 1};
    view.shape = shape.data();
    write(std::vector<Element>(size));
  }
  Tensor(const Tensor &) = delete;
  ~Tensor() { device.release(view.data); }

  void write(const std::vector<Element> &elements) {
    device.write(view.data, elements.data(), size * sizeof(Element));
  }
  std::vector<Element> read() {
    std::vector<Element> elements(size);
    device.read(elements.data(), view.data, size * sizeof(Element));
    return elements;
  }
  tilefuse_value argument() const {
    return {TILEFUSE_TENSOR, {.tensor = &view}};
  }

  Device &device;
  std::vector<int64_t> shape;
  size_t size = 1;
  DLTensor view{};
};

/// Stands in for a model's projection of the next token.
static void project(Tensor<uint16_t> &tensor, int token, double frequency) {
  std::vector<uint16_t> elements(tensor.size);
  for (size_t i = 0; i < elements.size(); ++i) {
    const auto value =
        static_cast<float>(std::sin((i + 1) * (token + frequency)));
    elements[i] = std::bit_cast<uint32_t>(value) >> 16;
  }
  tensor.write(elements);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s BUNDLE\n", argv[0]);
    return 2;
  }
  tilefuse_module *module = nullptr;
  const tilefuse_function *step = nullptr;
  check(tilefuse_load_bundle_file(argv[1], &module));
  check(tilefuse_find_function(module, "step", &step));

  constexpr int64_t sequences = 2, pages = 5;
  Device device;
  Tensor<uint16_t> q(device, {sequences, 8, 1, 64}), out(device, q.shape);
  Tensor<uint16_t> k(device, {sequences, 2, 1, 64}), v(device, k.shape);
  Tensor<uint16_t> keys(device, {pages, 2, 16, 64}), values(device, keys.shape);
  Tensor<int32_t> lengths(device, {sequences}), status(device, {sequences});
  Tensor<int32_t> table(device, {sequences, 3});
  // The second sequence lacks a third page, and so stops at 32 tokens.
  table.write({4, 0, 2, 1, 3, -1});

  const tilefuse_value arguments[] = {
      q.argument(),      k.argument(),       v.argument(),    keys.argument(),
      values.argument(), lengths.argument(), table.argument()};
  // The last three results update arguments in place.
  const DLTensor *results[] = {&out.view, &status.view, nullptr, nullptr,
                               nullptr};
  tilefuse_call call{};
  call.struct_size = sizeof call;
  call.arguments = arguments;
  call.argument_count = std::size(arguments);
  call.results = results;
  call.result_count = std::size(results);

  // The size follows from the shapes, so it holds at every length.
  check(tilefuse_workspace_size(step, &call, &call.workspace_size));
  call.workspace = device.allocate(call.workspace_size + 1);
  device.record([&](void *stream) {
    call.stream = stream;
    check(tilefuse_launch(step, &call));
  });

  for (int token = 0; token < 40; ++token) {
    project(q, token, 0.25);
    project(k, token, 0.5);
    project(v, token, 0.75);
    device.replay();
  }
  device.finish();

  const std::vector<uint16_t> output = out.read();
  for (size_t i = 0; i < sequences; ++i) {
    std::printf("sequence %zu: length %d, status %d, output", i,
                lengths.read()[i], status.read()[i]);
    for (size_t column = 0; column < 6; ++column)
      std::printf(" %.4f",
                  std::bit_cast<float>(output[i * 8 * 64 + column] << 16));
    std::printf("\n");
  }
  device.release(call.workspace);
  tilefuse_free_module(module);
}
