// The counters from which kernels take their work tiles; see tile.ticket.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_WORKQUEUES_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_WORKQUEUES_H

#include "lowering/TileBuilder.h"

namespace tilefuse {

class WorkQueues {
public:
  /// The first `add` appends a kernel of this name, which clears the counters.
  WorkQueues(TileBuilder &builder, const llvm::Twine &name)
      : b(builder), name(name.str()) {}
  /// An earlier kernel of the plan clears them, besides its own work.
  WorkQueues(TileBuilder &builder, tile::KernelOp earlier)
      : b(builder), clear(earlier) {}

  /// Null unless the schedule has a work queue.
  mlir::Value add(const tile::Schedule &schedule);

private:
  TileBuilder &b;
  std::string name;
  tile::KernelOp clear;
  bool isEmpty = true;
};

} // namespace tilefuse

#endif
