#ifndef TILEFUSE_LOWERING_ATTENTION_WARPSCHEDULE_H
#define TILEFUSE_LOWERING_ATTENTION_WARPSCHEDULE_H

#include "lowering/attention/Schedule.h"

namespace tilefuse {

/// Fills the open fields for the matrix instruction of single warps. Gives the
/// kernel's estimated time, in a unit that only serves to compare kernels.
double chooseWarpTiles(SweepTiles &tiles, const tile::Chip &chip,
                       const SweepTraits &traits);

} // namespace tilefuse

#endif
