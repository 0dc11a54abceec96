#include "lowering/emit/attention/WorkQueues.h"

using namespace mlir;
using namespace tilefuse;

/// Gives a kernel that may have no work tiles one that does nothing.
static void ensureWorkTile(tile::KernelOp kernel) {
  TileBuilder b(kernel.getLoc(), kernel);
  Value count = kernel.getWorkTiles();
  kernel.getWorkTilesMutable().set(b.max(count, b.i64(1)));
  Block *body = kernel.getBody();
  Operation *first = &body->front();
  b.setInsertionPoint(first);
  b.enter(b.less(kernel.getWorkTile(), count));
  b.getBlock()->getOperations().splice(b.getInsertionPoint(),
                                       body->getOperations(),
                                       first->getIterator(), body->end());
}

Value WorkQueues::add(const tile::Schedule &schedule) {
  if (schedule.workQueue != 1)
    return {};
  if (std::exchange(isEmpty, false) && clear)
    ensureWorkTile(clear);
  if (!clear)
    clear = tile::KernelOp::create(b, name, b.i64(1),
                                   tile::Schedule{.vector = 1, .warps = 1},
                                   "zeros for the queues of work tiles");
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(clear);
  Value counter = tile::WorkspaceOp::create(
      b,
      tile::ViewType::get(b.getContext(), {}, b.getI32Type(), {},
                          sizeof(int32_t)),
      ValueRange());
  b.setInsertionPointToStart(clear.getBody());
  tile::StoreOp::create(b, b.i32(0), counter, ValueRange(), ArrayRef<int64_t>(),
                        b.equal(clear.getWorkTile(), b.i64(0)));
  return counter;
}
