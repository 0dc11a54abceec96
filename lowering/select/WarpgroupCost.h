#ifndef TILEFUSE_LOWERING_SELECT_WARPGROUPCOST_H
#define TILEFUSE_LOWERING_SELECT_WARPGROUPCOST_H

#include "lowering/select/MainLoopSchedule.h"

namespace tilefuse {

/// For a complete schedule, on a chip with warpgroups.
WorkTileTime estimateWorkTile(const MainLoopTiles &tiles,
                              const tile::Chip &chip,
                              const MainLoopTraits &traits);

/// Where lengths are open, a loop's first kernel is rated on long ones, since
/// those take most of a program's time.
constexpr int64_t longLengths[] = {2048, 3000, 4096, 8192, 12000};
constexpr int64_t shortLengths[] = {49,  128, 150, 197, 256,
                                    300, 512, 777, 1024};

/// Launches of the loop's known sizes, with few and many heads if those are
/// open, and with each of `lengths` for an open length.
llvm::SmallVector<SampleLaunch, 0> listSamples(const MainLoopTraits &traits,
                                               llvm::ArrayRef<int64_t> lengths);

/// The cycles of one such launch.
int64_t estimateSample(const MainLoopTiles &tiles, const tile::Chip &chip,
                       const MainLoopTraits &traits,
                       const SampleLaunch &sample);

/// The geometric mean of the cycles of the loop's samples.
double rateOnSamples(const MainLoopTiles &tiles, const tile::Chip &chip,
                     const MainLoopTraits &traits);

/// Small tiles share no load between warpgroups. Whether slow rows then cost
/// more than they save, at all but the shortest lengths.
bool loadsLimitSmallTiles(const MainLoopTraits &traits);

} // namespace tilefuse

#endif
