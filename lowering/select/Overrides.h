// The fields of a schedule that are not left to the heuristics.

#ifndef TILEFUSE_LOWERING_SELECT_OVERRIDES_H
#define TILEFUSE_LOWERING_SELECT_OVERRIDES_H

#include "dialect/tile/Ops.h"

namespace tilefuse {

/// On a module: a dictionary from the names of kernels to schedules.
constexpr llvm::StringLiteral tunedAttributeName = "tilefuse.tuned";

/// What the function around `op` asks of all its kernels, and where that is
/// silent, what was tuned for this one.
tile::Schedule getOverrides(mlir::Operation *op, llvm::StringRef kernel);

/// Whether a function's schedule has any field but those that choose rules.
bool setsTiles(tile::Schedule schedule);

} // namespace tilefuse

#endif
