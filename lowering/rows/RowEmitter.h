#ifndef TILEFUSE_LOWERING_ROWS_ROWEMITTER_H
#define TILEFUSE_LOWERING_ROWS_ROWEMITTER_H

#include "lowering/rows/Coordinates.h"

namespace tilefuse::fusion {

/// Writes the body of a group's kernel. The `early` loads come before all else
/// in their scope.
void emitRows(const Group &group, TileBuilder &builder, LaunchPlan &plan,
              Coordinates coordinates, llvm::ArrayRef<Node *> early,
              const RowSchedule &schedule);

} // namespace tilefuse::fusion

#endif
