// Makes a persistent kernel: one workgroup for each multiprocessor loops over
// the work tiles, so that one tile's loads overlap the previous one's epilogue.
//
// Rounds assign work tiles in alternate directions. If their cost changes
// gradually, a workgroup that gets a long one in one round gets a short one in
// the next. The last round, which may be partial, goes to the first workgroups,
// since those start first.
//
// A kernel that takes tickets goes on until they run out instead.

#include "lowering/KernelPass.h"
#include "lowering/TileBuilder.h"

using namespace mlir;
using namespace tilefuse;

namespace {

void loopOverTickets(tile::KernelOp kernel, tile::TicketOp ticket,
                     Value workTiles) {
  Block *body = kernel.getBody();
  TileBuilder b(kernel.getLoc(), body, body->begin());
  auto loop = scf::WhileOp::create(b, TypeRange(), ValueRange());
  b.createBlock(&loop.getAfter());
  scf::YieldOp::create(b);
  Block *round = b.createBlock(&loop.getBefore());
  ticket->moveBefore(round, round->end());
  Value exists = b.less(ticket, workTiles);
  b.when(exists, {}, [&] {
    b.getBlock()->getOperations().splice(
        b.getBlock()->end(), body->getOperations(),
        std::next(loop->getIterator()), body->end());
    return Values();
  });
  scf::ConditionOp::create(b, exists, ValueRange());
}

LogicalResult persist(tile::KernelOp kernel) {
  tile::Schedule schedule = kernel.getSchedule().getValue();
  if (schedule.persistent != 1)
    return success();
  TileBuilder b(kernel.getLoc(), kernel);
  Value workTiles = kernel.getWorkTiles();
  Value slots = b.ceilDiv(b.mul(tile::ProcessorsOp::create(b),
                                b.i64(schedule.resident.value_or(1))),
                          b.i64(kernel.getCluster()));
  // Kernels rely on the launcher to refuse 2^31 work tiles, so it must see
  // them.
  Value limit = b.i64(int64_t{1} << 31);
  Value excess = b.mul(b.apply<arith::DivSIOp>(workTiles, limit), limit);
  Value groups = b.max(b.min(workTiles, slots), excess);
  kernel.getWorkTilesMutable().set(groups);
  if (auto tickets = kernel.getOps<tile::TicketOp>(); !tickets.empty()) {
    loopOverTickets(kernel, *tickets.begin(), workTiles);
    return success();
  }
  Value rounds = b.ceilDiv(workTiles, b.max(groups, b.i64(1)));

  Block *work = kernel.getBody();
  Value group = b.createBlock(work, b.getI64Type(), b.getLoc())->getArgument(0);
  Type i32 = b.getI32Type();
  group = b.convert(group, i32);
  groups = b.convert(groups, i32);
  Value zero = b.i32(0), one = b.i32(1);
  rounds = b.convert(rounds, i32);
  auto loop = scf::ForOp::create(b, zero, rounds, one);
  b.setInsertionPointToStart(loop.getBody());
  Value round = loop.getInductionVar();
  Value first = b.mul(round, groups);
  Value place = b.select(b.equal(b.both(b.sub(rounds, round), one), one), group,
                         b.sub(b.sub(groups, one), group));
  b.when(b.less(place, b.sub(b.convert(workTiles, i32), first)), {}, [&] {
    work->getArgument(0).replaceAllUsesWith(
        b.convert(b.add(first, place), b.getI64Type()));
    b.getBlock()->getOperations().splice(b.getBlock()->end(),
                                         work->getOperations());
    return Values();
  });
  work->erase();
  return success();
}

} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_PERSISTPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::PersistPassBase, ::persist>;
} // namespace tilefuse
