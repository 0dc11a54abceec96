#include "dialect/tile/Chip.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

using namespace mlir;
using namespace tilefuse::tile;

ArrayRef<Chip> Chip::all() {
  static const MatrixInstruction wgmma = {
      .warps = 4,
      .rows = 64,
      .depth = 16,
      .columnStep = 8,
      .maxColumns = 256,
      .accumulator = {.registers = {{2, 1, 1}, {2, 0, 8}},
                      .lanes = {{4, 1, 2}, {8, 0, 1}},
                      .warps = {{4, 0, 16}}}};
  static const Chip chips[] = {
      {.name = "host", .backend = Backend::Host, .vectorBytes = 64},
      {.name = "sm_90a",
       .backend = Backend::Nvptx,
       .waveSize = 32,
       .maxThreads = 1024,
       .sharedBytes = 232448,
       .registers = 65536,
       .maxThreadRegisters = 255,
       .maxCluster = 8,
       .cacheBytes = 50 << 20,
       .hasBulkCopy = true,
       .matrix = &wgmma},
      {.name = "gfx942",
       .backend = Backend::Amdgpu,
       .waveSize = 64,
       .maxThreads = 1024,
       .sharedBytes = 65536,
       .registers = 131072,
       .maxThreadRegisters = 256,
       .cacheBytes = 4 << 20},
  };
  return chips;
}

const Chip *Chip::find(StringRef name) {
  for (const Chip &chip : all())
    if (chip.name == name)
      return &chip;
  return nullptr;
}

const Chip &Chip::of(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto name = op->getAttrOfType<StringAttr>(attributeName))
      if (const Chip *chip = find(name))
        return *chip;
  return all().front();
}

const MatrixInstruction *Chip::matrixFor(Type element) const {
  return element.isF16() || element.isBF16() ? matrix : nullptr;
}
