#ifndef TILEFUSE_LOWERING_SELECT_TWINS_H
#define TILEFUSE_LOWERING_SELECT_TWINS_H

#include "lowering/select/MainLoopSchedule.h"

namespace tilefuse {

/// Where lengths are open, no one size of tiles suits all launches. Gives a
/// twin for each of `loops`, which is rated where that loop is slow; or none,
/// if they would not be worth compiling.
llvm::SmallVector<MainLoopTraits, 0>
makeTwins(mlir::Operation *op, llvm::ArrayRef<MainLoopTraits> loops);

} // namespace tilefuse

#endif
