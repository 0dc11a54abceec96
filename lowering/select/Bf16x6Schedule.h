// The tiles of f32 attention on the tensor cores; see emit/attention/Bf16x6.h.

#ifndef TILEFUSE_LOWERING_SELECT_BF16X6SCHEDULE_H
#define TILEFUSE_LOWERING_SELECT_BF16X6SCHEDULE_H

#include "lowering/select/MainLoopSchedule.h"

namespace tilefuse {

/// The most columns of an operand, and of a kernel's accumulators together.
constexpr int64_t widestBf16x6 = 128;

/// Whether an attention with these head dimensions should run so. All its main
/// loops but decoding then do, so that their scores have the same bits.
bool takesBf16x6(mlir::Operation *op, mlir::Type element, int64_t first,
                 int64_t second);

void chooseBf16x6Tiles(MainLoopTiles &tiles, const tile::Chip &chip,
                       const MainLoopTraits &traits);

} // namespace tilefuse

#endif
