#include "dialect/tile/Chip.h"

#include "dialect/tile/Schedule.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

using namespace mlir;
using namespace tilefuse::tile;

namespace {

using Opcode = MmaInstruction::Opcode;

const MmaInstruction *wgmma() {
  static const MmaInstruction instruction = {
      .opcode = Opcode::Wgmma,
      .warps = 4,
      .rows = 64,
      .depth = 16,
      .columnStep = 8,
      .accumulator = {.registers = {{2, 1, 1}, {2, 0, 8}},
                      .lanes = {{4, 1, 2}, {8, 0, 1}},
                      .warps = {{4, 0, 16}}}};
  return &instruction;
}

// The layouts of a single warp's MMA may rename the hardware's order of the
// depth and of the columns, and swap its operands. They must give:
//
//   accumulator  few rows to each lane, so that softmax needs few exchanges
//   left         the accumulator's lanes, or copies in both halves of the warp
//   right        eight neighbours along the depth to each lane, unless the
//                instruction `hasBlockLoads`

const MmaInstruction *mmaSync() {
  static const Digits lanes = {{4, 1, 2}, {8, 0, 1}};
  static const MmaInstruction instruction = {
      .opcode = Opcode::MmaSync,
      .rows = 16,
      .depth = 16,
      .columnStep = 8,
      .accumulator = {{{2, 1, 1}, {2, 0, 8}}, lanes},
      .left = {{{2, 1, 1}, {2, 0, 8}, {2, 1, 8}}, lanes},
      .right = {{{2, 1, 1}, {2, 1, 8}, {2, 0, 8}}, lanes},
      .hasBlockLoads = true};
  return &instruction;
}

// AMD's instructions give a result that is laid out like their second operand.
// So they compute the transposed matmul: `right` is their A and `left` their
// B, and one matmul's result is the next one's left operand where it stands.
//
// Two orders are free: that of the depth, if both operands agree, and that of
// the columns, if `right` and the accumulator do. These tables choose both so
// that a lane always holds eight neighbours, which is one access of 16 bytes.

/// Where the hardware's depth is 8, this stands for two instructions.
template <Opcode opcode, bool widensHalves = false>
const MmaInstruction *mfma() {
  static const Digits lanes = {{32, 0, 1}, {2, 1, 8}};
  static const MmaInstruction instruction = {
      .opcode = opcode,
      .rows = 32,
      .depth = 16,
      .columnStep = 32,
      .accumulator = {{{8, 1, 1}, {2, 1, 16}}, lanes},
      .left = {{{8, 1, 1}}, lanes},
      .right = {{{8, 1, 1}},
                {{4, 0, 1}, {2, 0, 8}, {2, 0, 4}, {2, 0, 16}, {2, 1, 8}}},
      .hasTransposingReads = opcode == Opcode::Mfma32x32x16,
      .widensHalves = widensHalves};
  return &instruction;
}

/// Both halves of a wave hold all of each operand.
const MmaInstruction *wmmaRdna3() {
  static const MmaInstruction instruction = {
      .opcode = Opcode::WmmaRdna3,
      .rows = 16,
      .depth = 16,
      .columnStep = 16,
      .accumulator = {{{8, 1, 1}}, {{16, 0, 1}, {2, 1, 8}}},
      .left = {{{16, 1, 1}}, {{16, 0, 1}, {2}}},
      .right = {{{16, 1, 1}}, {{2, 0, 8}, {8, 0, 1}, {2}}}};
  return &instruction;
}

const MmaInstruction *wmmaRdna4() {
  static const Layout all = {{{8, 1, 1}}, {{16, 0, 1}, {2, 1, 8}}};
  static const MmaInstruction instruction = {.opcode = Opcode::WmmaRdna4,
                                             .rows = 16,
                                             .depth = 16,
                                             .columnStep = 16,
                                             .accumulator = all,
                                             .left = all,
                                             .right = all};
  return &instruction;
}

Chip nvidia(StringLiteral name, int64_t sharedKiB, int64_t cacheMiB,
            int64_t maxCluster = 1) {
  // The driver keeps 1 KiB of shared memory for each workgroup.
  return {.name = name,
          .backend = Chip::Backend::Nvptx,
          .waveSize = 32,
          .maxThreads = 1024,
          .sharedBytes = (sharedKiB - 1) << 10,
          .processorSharedBytes = sharedKiB << 10,
          .registers = 65536,
          .maxThreadRegisters = 255,
          .maxCluster = maxCluster,
          .cacheBytes = cacheMiB << 20,
          .hasAsyncCopy = true,
          .roundsToBFloat = true,
          .multipliesBFloat = true,
          .warpMma = mmaSync()};
}

Chip hopper() {
  Chip chip = nvidia("sm_90a", 228, 50, /*maxCluster=*/8);
  chip.hasTma = chip.hasDependentLaunch = true;
  chip.warpgroupMma = wgmma();
  chip.processors = 132;
  chip.productsPerCycle = 2048;
  chip.cacheBytesPerCycle = 39;
  chip.memoryBytesPerCycle = 18;
  chip.multipliesFloat8 = chip.addsFloatPairs = true;
  return chip;
}

Chip cdna(StringLiteral name, int64_t sharedKiB, int64_t cacheMiB, int64_t dies,
          const MmaInstruction *matrix) {
  return {.name = name,
          .backend = Chip::Backend::Amdgpu,
          .waveSize = 64,
          .maxThreads = 1024,
          .sharedBytes = sharedKiB << 10,
          .processorSharedBytes = sharedKiB << 10,
          .registers = 131072,
          .maxThreadRegisters = 256,
          .accumulatorRegisters = 256,
          .cacheBytes = cacheMiB << 20,
          .dies = dies,
          .countsLoadsInOrder = true,
          .warpMma = matrix};
}

Chip cdna4() {
  Chip chip = cdna("gfx950", 160, 4, 8, mfma<Opcode::Mfma32x32x16>());
  chip.hasAsyncCopy = chip.copiesPanels = chip.roundsToBFloat = true;
  return chip;
}

/// A multiprocessor is a workgroup processor here: two compute units.
Chip rdna(StringLiteral name, int64_t cacheMiB, const MmaInstruction *matrix,
          int64_t registerKiB = 768) {
  return {.name = name,
          .backend = Chip::Backend::Amdgpu,
          .waveSize = 32,
          .maxThreads = 1024,
          .sharedBytes = 64 << 10,
          .processorSharedBytes = 128 << 10,
          .registers = (registerKiB << 10) / 4,
          .maxThreadRegisters = 256,
          .cacheBytes = cacheMiB << 20,
          .countsLoadsInOrder = true,
          .warpMma = matrix};
}

} // namespace

ArrayRef<Chip> Chip::all() {
  static const Chip chips[] = {
      {.name = "host", .backend = Backend::Host, .vectorBytes = 64},
      nvidia("sm_80", 164, 40),
      nvidia("sm_86", 100, 6),
      nvidia("sm_89", 100, 48),
      hopper(),
      nvidia("sm_100", 228, 63, /*maxCluster=*/8),
      nvidia("sm_120", 100, 48),
      cdna("gfx90a", 64, 8, 1,
           mfma<Opcode::Mfma32x32x8, /*widensHalves=*/true>()),
      cdna("gfx942", 64, 4, 8, mfma<Opcode::Mfma32x32x8>()),
      cdna4(),
      rdna("gfx1100", 6, wmmaRdna3()),
      rdna("gfx1101", 4, wmmaRdna3()),
      rdna("gfx1102", 2, wmmaRdna3(), /*registerKiB=*/512),
      rdna("gfx1150", 2, wmmaRdna3(), /*registerKiB=*/512),
      rdna("gfx1151", 2, wmmaRdna3()),
      rdna("gfx1200", 4, wmmaRdna4()),
      rdna("gfx1201", 8, wmmaRdna4()),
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

bool MmaInstruction::sharesRows(const Schedule &schedule) const {
  return !isSynchronous() && schedule.rows == rows && schedule.warps > warps;
}

const MmaInstruction *Chip::mmaFor(Type element) const {
  return element.isF16() || element.isBF16() ? mmaOf({}) : nullptr;
}

const MmaInstruction *Chip::mmaOf(const Schedule &schedule) const {
  return warpgroupMma && schedule.synchronous != 1 ? warpgroupMma : warpMma;
}
