// The cost model for warpgroups, in cycles of a multiprocessor.
//
// A block of scores takes about the longest of three times: that in which the
// warpgroups issue their instructions, the latency of one warpgroup's chain
// from matmul to softmax to matmul, and that of its loads from the L2 cache.
// More warpgroups hide the second and share the third, but pad the rows more.
// Wider blocks repeat less, but pad the columns more.
//
// The rates are the chip's. The costs of the arithmetic were measured on an
// H200, at head dimensions from 64 to 256 and lengths from 130 to 3,000.

#include "lowering/select/WarpgroupCost.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace tilefuse;
using tile::Chip;

namespace {
/// What a warpgroup spends on a block outside the tensor cores.
struct Arithmetic {
  int64_t perBlock, perColumn;

  int64_t countCycles(int64_t columns) const {
    return perBlock + perColumn * columns;
  }
};
} // namespace

/// The part that no other warpgroup's matmul hides, and the whole latency.
static std::pair<Arithmetic, Arithmetic>
describeArithmetic(const MainLoopTraits &traits, int64_t warpgroups) {
  int64_t regions = traits.hasBusyRegions() ? 2 : 0;
  Arithmetic exposed = {128, 2 + regions};
  Arithmetic latency = {256, (traits.isBackward() ? 16 : 10) + regions};
  // In ping-pong, each warpgroup also waits for the others' reads, unless its
  // matmuls are long enough to hide them.
  if (traits.readsEachScore && warpgroups > 1 &&
      *llvm::max_element(traits.streams) <= 64)
    latency.perColumn += 6;
  return {exposed, latency};
}

/// The bytes of one row of each matrix in shared memory, which has whole
/// panels.
static int64_t countRowBytes(ArrayRef<int64_t> dimensions, Type element) {
  int64_t bytes = 0;
  for (int64_t dimension : dimensions)
    bytes += llvm::alignTo(dimension * tile::storageBytes(element),
                           tile::SharedType::swizzle);
  return bytes;
}

/// The L2 cache's units, in bytes.
static constexpr int64_t line = 128, sector = 32;

/// The bytes of whole panels that TMA loads in the time of one row of each
/// matrix. Rows that straddle cache lines are slower, and much slower if they
/// end within a sector.
static int64_t weighRowLoads(ArrayRef<int64_t> dimensions, Type element) {
  constexpr int64_t partialSector = 140;
  int64_t total = 0;
  for (int64_t dimension : dimensions) {
    int64_t bytes = dimension * tile::storageBytes(element);
    int64_t panels = countRowBytes(dimension, element);
    total += panels + (bytes % line ? panels / 5 : 0) +
             (bytes % sector ? partialSector : 0);
  }
  return total;
}

bool tilefuse::loadsLimitSmallTiles(const MainLoopTraits &traits) {
  constexpr int64_t smallRows = 64;
  if (ShapedType::isStatic(traits.length) && traits.length <= smallRows)
    return false;
  return llvm::any_of(traits.streams, [&](int64_t dimension) {
    int64_t bytes = dimension * tile::storageBytes(traits.element);
    // The backward pass has more matmuls for each load.
    return bytes % sector != 0 ||
           (!traits.isBackward() && bytes > line && bytes % line != 0);
  });
}

static int64_t countBlockCycles(const MainLoopTiles &tiles, const Chip &chip,
                                const MainLoopTraits &traits) {
  const tile::MmaInstruction &mma = *chip.warpgroupMma;
  int64_t warpgroups = llvm::divideCeilSigned(tiles.rows, mma.rows);
  // Below a square block, reading the left operand sets a matmul's pace.
  int64_t products = std::max(tiles.columns, mma.rows) *
                     llvm::sum_of(traits.depths) /
                     (traits.hasFloat8Scores ? 2 : 1);
  for (int64_t dimension : traits.outputs)
    products += tiles.columns * tiles.partOf(dimension);
  int64_t matmuls = mma.rows * products / chip.productsPerCycle;
  // Single warps reach about 60% of that rate.
  if (tiles.schedule.synchronous == 1)
    matmuls = matmuls * 5 / 3;
  auto [exposed, latency] = describeArithmetic(traits, warpgroups);
  int64_t issue = warpgroups * (matmuls + exposed.countCycles(tiles.columns));
  int64_t chain = (matmuls + latency.countCycles(tiles.columns)) /
                  tiles.schedule.resident.value_or(1);
  int64_t loads = tiles.columns *
                  weighRowLoads(traits.streams, traits.element) /
                  chip.cacheBytesPerCycle;
  // A soft maximum, since times that are close do not overlap in full.
  double sum = 0;
  for (int64_t cycles : {issue, chain, loads})
    sum += std::pow(cycles, 4);
  return std::lround(std::pow(sum, 0.25));
}

WorkTileTime tilefuse::estimateWorkTile(const MainLoopTiles &tiles,
                                        const Chip &chip,
                                        const MainLoopTraits &traits) {
  int64_t block = countBlockCycles(tiles, chip, traits);
  int64_t stored = countRowBytes(traits.outputs, traits.element);
  // Threads' own stores are slower, and keep them from the next work tile.
  if (tiles.schedule.tmaStore != 1)
    stored += stored / 3;
  int64_t fixed = tiles.rows *
                  (countRowBytes(traits.depths, traits.element) + stored) /
                  chip.memoryBytesPerCycle;
  // Any mask counts as causal: half of the blocks, and those on the diagonal.
  // Only these, or else the last, are masked score by score.
  int64_t edge = tiles.columns;
  if (traits.isMasked)
    edge = (tiles.rows + tiles.columns - std::gcd(tiles.rows, tiles.columns)) *
           (traits.window ? 2 : 1);
  constexpr int64_t maskedPerCycle = 32;
  fixed += tiles.rows * edge / maskedPerCycle;
  if (!traits.isMasked)
    return {fixed, block};
  return {fixed + block * edge / tiles.columns / 2, block / 2};
}

SmallVector<SampleLaunch, 0> tilefuse::listSamples(const MainLoopTraits &traits,
                                                   ArrayRef<int64_t> lengths) {
  auto either = [](int64_t size, int64_t usual) {
    return ShapedType::isDynamic(size) ? usual : size;
  };
  SmallVector<SampleLaunch, 0> samples;
  for (int64_t heads : {24, 1024})
    for (int64_t length : lengths)
      samples.push_back(
          {{either(traits.heads, heads), either(traits.length, length),
            either(traits.columnLength, length)}});
  return samples;
}

int64_t tilefuse::estimateSample(const MainLoopTiles &tiles, const Chip &chip,
                                 const MainLoopTraits &traits,
                                 const SampleLaunch &sample) {
  KnownIntegers integers;
  return std::min(sample.rivalCycles,
                  estimateLaunch(integers, tiles, sample.sizes, chip.processors,
                                 traits.isMasked, traits.window));
}

double tilefuse::rateOnSamples(const MainLoopTiles &tiles, const Chip &chip,
                               const MainLoopTraits &traits) {
  double sum = 0;
  constexpr int64_t launchCycles = 5000;
  for (const SampleLaunch &sample : traits.samples)
    sum += std::log(launchCycles + estimateSample(tiles, chip, traits, sample));
  return std::exp(sum / static_cast<double>(traits.samples.size()));
}
