// Warp specialisation: the branch into producer and consumer warpgroups, the
// reallocation of their registers (setmaxnreg), and ping-pong by named
// barriers.

#include "codegen/nvptx/Hopper.h"
#include "codegen/nvptx/InlinePtx.h"

using namespace llvm;
using namespace tilefuse;

static int64_t warpgroupThreads(Thread &t) {
  return t.chip.warpgroupMma->warps * t.chip.waveSize;
}

static int64_t consumerWarpgroups(Thread &t) {
  return t.kernel.getSchedule().getValue().warps.value_or(0) /
         t.chip.warpgroupMma->warps;
}

Value *nvptx::warpgroupIndex(Thread &t) {
  return t.vendor.uniform(t.b.CreateUDiv(t.index, t.i32(warpgroupThreads(t))));
}

/// Whether some TMA load has several boxes. The producer then needs more
/// registers, for the coordinates of them all.
static bool loadsSeveralBoxes(tile::WarpSpecializeOp op) {
  return op
      .walk([](tile::TmaLoadOp tmaLoad) {
        auto descriptor =
            tmaLoad.getDescriptor().getDefiningOp<tile::TmaDescriptorOp>();
        return mlir::WalkResult(mlir::success(tmaLoad.getCoordinates().size() ==
                                              descriptor.getBox().size()));
      })
      .wasInterrupted();
}

mlir::LogicalResult nvptx::emitWarpSpecialize(Thread &t,
                                              tile::WarpSpecializeOp op,
                                              Value *warpgroup) {
  IRBuilder<> &b = t.b;
  int64_t warpgroups = consumerWarpgroups(t);
  // Each warpgroup starts with an equal share of the registers. They move in
  // steps of eight, and the producer keeps what the consumers cannot use.
  constexpr int64_t step = 8;
  int64_t leastForProducer = loadsSeveralBoxes(op) ? 40 : 24;
  int64_t resident = t.kernel.getSchedule().getValue().resident.value_or(1);
  int64_t share =
      alignDown(t.chip.registers / (resident * t.kernel.getThreads()), step);
  int64_t pool = share * (warpgroups + 1);
  int64_t consumer = alignDown((pool - leastForProducer) / warpgroups, step);
  bool reallocates = share < consumer && consumer <= t.chip.maxThreadRegisters;
  bool hasPingPong = t.kernel.getSchedule().getValue().pingPong == 1 &&
                     tile::contains<tile::PingPongWaitOp>(op);

  // The pipelines' mbarriers must be initialised before anyone uses them.
  emitPtx(b, "fence.mbarrier_init.release.cluster;");
  emitPtx(b, "bar.sync $0;", t.i32(AllThreads));
  BasicBlock *produce = t.newBlock("produce"), *consume = t.newBlock("consume");
  BasicBlock *done = t.newBlock("done");
  b.CreateCondBr(b.CreateICmpEQ(warpgroup, t.i32(warpgroups)), produce,
                 consume);

  b.SetInsertPoint(produce);
  if (reallocates)
    emitPtx(b, "setmaxnreg.dec.sync.aligned.u32 " +
                   Twine(pool - warpgroups * consumer) + ";");
  mlir::LogicalResult status = mlir::success();
  Value *warp = t.vendor.uniform(t.warp);
  int64_t spare = warpgroups * t.chip.warpgroupMma->warps;
  t.when(b.CreateICmpEQ(warp, t.i32(spare)),
         [&] { status = t.emit(op.getProducer().front()); });
  int64_t senders = 0;
  op.walk([&](tile::BulkReduceOp reduce) {
    senders = reduce.getSource().getType().getStages();
  });
  if (senders && succeeded(status))
    t.when(b.CreateICmpULT(b.CreateSub(warp, t.i32(spare + 1)), t.i32(senders)),
           [&] { status = t.emit(op.getSender().front()); });
  b.CreateBr(done);

  b.SetInsertPoint(consume);
  if (reallocates)
    emitPtx(b, "setmaxnreg.inc.sync.aligned.u32 " + Twine(consumer) + ";");
  // The last warpgroup lets the first start. The first takes up the one arrival
  // that is then left over at the end.
  if (hasPingPong)
    t.when(b.CreateICmpEQ(warpgroup, t.i32(warpgroups - 1)),
           [&] { emitPingPongArrive(t, warpgroup); });
  if (failed(status) || failed(t.emit(op.getConsumer().front())))
    return mlir::failure();
  if (hasPingPong)
    t.when(b.CreateIsNull(warpgroup), [&] { emitPingPongWait(t, warpgroup); });
  b.CreateBr(done);
  done->moveAfter(b.GetInsertBlock());
  b.SetInsertPoint(done);
  return mlir::success();
}

void nvptx::emitTicket(Thread &t, tile::TicketOp op) {
  Value *place = t.sharedPointer(t.i32(op.getOffset().value_or(0)));
  t.when(t.b.CreateIsNull(t.index), [&] {
    t.storeWords(t.vendor.update(AtomicRMWInst::Add, t.scalar(op.getCounter()),
                                 t.i32(1)),
                 place, sizeof(int32_t));
  });
  emitPtx(t.b, "bar.sync $0;", t.i32(AllThreads));
  Value *number = t.vendor.uniform(t.loadWords(place, sizeof(int32_t)).front());
  t.set(op, {t.b.CreateZExt(number, t.b.getInt64Ty())});
}

void nvptx::emitPingPongWait(Thread &t, Value *warpgroup) {
  emitPtx(t.b, "bar.sync $0, $1;",
          {t.b.CreateAdd(warpgroup, t.i32(FirstPingPong)),
           t.i32(2 * warpgroupThreads(t))});
}

void nvptx::emitPingPongArrive(Thread &t, Value *warpgroup) {
  Value *next = t.b.CreateSelect(
      t.b.CreateICmpEQ(warpgroup, t.i32(consumerWarpgroups(t) - 1)),
      t.i32(FirstPingPong), t.b.CreateAdd(warpgroup, t.i32(FirstPingPong + 1)));
  emitPtx(t.b, "bar.arrive $0, $1;", {next, t.i32(2 * warpgroupThreads(t))});
}
