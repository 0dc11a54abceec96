#ifndef TILEFUSE_LOWERING_SELECT_WARPGROUPSCHEDULE_H
#define TILEFUSE_LOWERING_SELECT_WARPGROUPSCHEDULE_H

#include "lowering/select/MainLoopSchedule.h"

namespace tilefuse {

/// What a thread of two consumer warpgroups has for tiles.
constexpr int64_t tileRegisters = 216;

/// Fills the fields that `tiles` leaves open, for the MMA of warpgroups. Each
/// entry of `areSmall` admits small tiles, or the usual ones.
void chooseWarpgroupTiles(MainLoopTiles &tiles, const tile::Chip &chip,
                          const MainLoopTraits &traits,
                          llvm::ArrayRef<bool> areSmall);

} // namespace tilefuse

#endif
