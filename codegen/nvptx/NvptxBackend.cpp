// PTX through LLVM, and a cubin through ptxas where there is one.

#include "codegen/Backend.h"
#include "codegen/nvptx/Miscompiles.h"
#include "codegen/nvptx/Ptxas.h"

using namespace llvm;

namespace tilefuse {
namespace {

/// The oldest PTX that has all we use and knows the chip.
std::string ptxVersionOf(const tile::Chip &chip) {
  return needsCuda12Point8(chip.name) ? "+ptx87" : "+ptx84";
}

class NvptxBackend final : public Backend {
public:
  NvptxBackend(const tile::Chip &chip, const BackendOptions &options)
      : Backend({.triple = "nvptx64-nvidia-cuda",
                 .cpu = chip.name.str(),
                 .features = ptxVersionOf(chip)}),
        chip(chip), ptxas(options.ptxas) {}

  std::string identity() const override {
    return chip.name.str() + ptxas.identity();
  }

  Expected<Binary> emitBinary(const Module &module) const override {
    Expected<std::string> ptx = emitAssembly(module);
    if (!ptx)
      return ptx.takeError();
    return ptxas.assemble(std::move(*ptx), chip.name);
  }

private:
  void finish(Module &module) const override {
    nvptx::avoidMiscompiles(module);
  }

  const tile::Chip &chip;
  Ptxas ptxas;
};

} // namespace

std::unique_ptr<Backend> createNvptxBackend(const tile::Chip &chip,
                                            const BackendOptions &options) {
  return std::make_unique<NvptxBackend>(chip, options);
}

} // namespace tilefuse
