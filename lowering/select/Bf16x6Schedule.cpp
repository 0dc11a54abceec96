#include "lowering/select/Bf16x6Schedule.h"

#include "lowering/KernelPass.h"
#include "lowering/emit/attention/Bf16x6.h"
#include "lowering/select/Overrides.h"

using namespace mlir;
using namespace tilefuse;
using tile::Schedule;

bool tilefuse::takesBf16x6(Operation *op, Type element, int64_t first,
                           int64_t second) {
  Schedule overrides = tile::scheduleOverrides(op);
  // Other tiles are meant for multiply-adds.
  return element.isF32() && tile::Chip::of(op).warpgroupMma &&
         std::max(first, second) <= widestBf16x6 &&
         overrides.bf16x6.value_or(!setsTiles(overrides)) == 1;
}

namespace {

struct Bf16x6Tiles {
  int64_t rows, columns, stages;

  /// Each matrix is there as its terms, and a streamed one also as TMA brings
  /// it. That stage is free again once it is split, so one is enough.
  int64_t countSharedBytes(const MainLoopTraits &traits) const {
    auto bytes = [&](int64_t height, int64_t width, Type element) {
      return tile::SharedType::get(element.getContext(), height, width, element)
          .getBytes();
    };
    Type term = BFloat16Type::get(traits.element.getContext());
    // The last part is for the terms of columns, and for sums across warps.
    int64_t total = barrierReserve + 8 * tile::SharedType::alignment;
    for (int64_t dimension : traits.depths)
      total += Bf16x6::termCount * bytes(rows, dimension, term);
    for (int64_t dimension : traits.streams)
      total += Bf16x6::termCount * bytes(columns, dimension, term) +
               stages * bytes(columns, llvm::alignTo(dimension, tileStep),
                              traits.element);
    return total;
  }

  /// The accumulators and one block's product; the scores, their gradients and
  /// the terms of one.
  int64_t countRegisters(const MainLoopTraits &traits) const {
    int64_t halves =
        2 * std::ssize(traits.depths) + Bf16x6::termCount +
        (traits.readsEachScore || traits.hasBusyRegions() ? 4 : 0) +
        2 * traits.hasColumnTerms;
    int64_t widest = 0;
    for (int64_t dimension : traits.outputs)
      widest = std::max(widest, dimension);
    return (llvm::sum_of(traits.outputs) + widest) / 2 + halves * columns / 4;
  }

  /// For each score. A block's matrices are split once for all its rows, its
  /// barriers and waits once for all its scores, and without a stage the loads'
  /// latency shows.
  double rate(const MainLoopTraits &traits) const {
    auto padded = [](int64_t length, int64_t size) {
      return ShapedType::isDynamic(length) || length == 0
                 ? 1.0
                 : static_cast<double>(llvm::alignTo(length, size)) /
                       static_cast<double>(length);
    };
    double overhead =
        32.0 / static_cast<double>(rows) +
        (stages == 0 ? 5120.0 : 2048.0) / static_cast<double>(rows * columns);
    return (1 + overhead) * padded(traits.length, rows) *
           padded(traits.columnLength, columns);
  }
};

} // namespace

void tilefuse::chooseBf16x6Tiles(MainLoopTiles &tiles, const tile::Chip &chip,
                                 const MainLoopTraits &traits) {
  constexpr int64_t tileRegisters = 208;
  const tile::MmaInstruction &mma = *chip.warpgroupMma;
  Schedule given = tiles.schedule;
  SmallVector<Bf16x6Tiles> all;
  for (int64_t rows : {2 * mma.rows, mma.rows})
    for (int64_t columns : {64, 32, 16})
      for (int64_t stages : {1, 0})
        if (stages == 0 || (traits.aligned && !traits.gathers))
          all.push_back({rows, columns, stages});
  Bf16x6Tiles best =
      *llvm::min_element(all, [&](Bf16x6Tiles lhs, Bf16x6Tiles rhs) {
        auto key = [&](Bf16x6Tiles own) {
          return std::tuple(own.countSharedBytes(traits) > chip.sharedBytes,
                            own.countRegisters(traits) > tileRegisters,
                            own.rate(traits));
        };
        return key(lhs) < key(rhs);
      });
  // A tuning file may hold the tiles of multiply-adds, which have no such
  // field.
  if (given.bf16x6 == 1)
    best = {static_cast<int64_t>(
                llvm::alignTo(given.rows.value_or(best.rows), mma.rows)),
            given.columns.value_or(best.columns),
            given.stages.value_or(best.stages)};
  tiles.rows = best.rows;
  tiles.columns = best.columns;
  tiles.maxDepth = tiles.maxOutput = widestBf16x6;
  tiles.schedule = {.rows = best.rows,
                    .columns = best.columns,
                    .depth = widestBf16x6,
                    .vector = given.vector,
                    .warps = best.rows / mma.rows * mma.warps,
                    .stages = best.stages,
                    .overlap = 1,
                    .persistent =
                        given.bf16x6 == 1 ? given.persistent.value_or(0) : 0,
                    .l2Share = given.l2Share,
                    .bf16x6 = 1};
}
