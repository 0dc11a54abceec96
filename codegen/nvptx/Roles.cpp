// Teams of warps: their roles, their registers and their turns.

#include "codegen/nvptx/Hopper.h"
#include "codegen/nvptx/InlinePtx.h"

using namespace llvm;
using namespace tilefuse;

static int64_t teamThreads(Thread &t) {
  return t.chip.teamMatrix->warps * t.chip.waveSize;
}

static int64_t consumerTeams(Thread &t) {
  return t.kernel.getSchedule().getValue().warps.value_or(0) /
         t.chip.teamMatrix->warps;
}

Value *nvptx::teamIndex(Thread &t) {
  return t.vendor.uniform(t.b.CreateUDiv(t.index, t.i32(teamThreads(t))));
}

/// The producer then holds the coordinates of them all.
static bool fillsSeveralBoxes(tile::RolesOp op) {
  return op
      .walk([](tile::FillOp fill) {
        auto descriptor =
            fill.getDescriptor().getDefiningOp<tile::DescriptorOp>();
        return mlir::WalkResult(mlir::success(fill.getCoordinates().size() ==
                                              descriptor.getBox().size()));
      })
      .wasInterrupted();
}

mlir::LogicalResult nvptx::emitRoles(Thread &t, tile::RolesOp op, Value *team) {
  IRBuilder<> &b = t.b;
  int64_t teams = consumerTeams(t);
  // Each team starts with an equal share. Registers move in steps of eight, and
  // the producer keeps what the consumers cannot use.
  constexpr int64_t step = 8;
  int64_t leastForProducer = fillsSeveralBoxes(op) ? 40 : 24;
  int64_t resident = t.kernel.getSchedule().getValue().resident.value_or(1);
  int64_t share =
      alignDown(t.chip.registers / (resident * t.kernel.getThreads()), step);
  int64_t pool = share * (teams + 1);
  int64_t consumer = alignDown((pool - leastForProducer) / teams, step);
  bool moves = share < consumer && consumer <= t.chip.maxThreadRegisters;
  bool turns = tile::contains<tile::TakeTurnOp>(op);

  // The channels' barriers must be ready before anyone uses them.
  emitPtx(b, "fence.mbarrier_init.release.cluster;");
  emitPtx(b, "bar.sync $0;", t.i32(AllThreads));
  BasicBlock *produce = t.newBlock("produce"), *consume = t.newBlock("consume");
  BasicBlock *done = t.newBlock("done");
  b.CreateCondBr(b.CreateICmpEQ(team, t.i32(teams)), produce, consume);

  b.SetInsertPoint(produce);
  if (moves)
    emitPtx(b, "setmaxnreg.dec.sync.aligned.u32 " +
                   Twine(pool - teams * consumer) + ";");
  mlir::LogicalResult status = mlir::success();
  Value *warp = t.vendor.uniform(t.warp);
  t.when(b.CreateICmpEQ(warp, t.i32(teams * t.chip.teamMatrix->warps)),
         [&] { status = t.emit(op.getProducer().front()); });
  b.CreateBr(done);

  b.SetInsertPoint(consume);
  if (moves)
    emitPtx(b, "setmaxnreg.inc.sync.aligned.u32 " + Twine(consumer) + ";");
  if (turns)
    t.when(b.CreateICmpEQ(team, t.i32(teams - 1)),
           [&] { emitPassTurn(t, team); });
  if (failed(status) || failed(t.emit(op.getConsumer().front())))
    return mlir::failure();
  if (turns)
    t.when(b.CreateIsNull(team), [&] { emitTakeTurn(t, team); });
  b.CreateBr(done);
  done->moveAfter(b.GetInsertBlock());
  b.SetInsertPoint(done);
  return mlir::success();
}

void nvptx::emitTakeTurn(Thread &t, Value *team) {
  emitPtx(t.b, "bar.sync $0, $1;",
          {t.b.CreateAdd(team, t.i32(FirstTurn)), t.i32(2 * teamThreads(t))});
}

void nvptx::emitPassTurn(Thread &t, Value *team) {
  Value *next = t.b.CreateSelect(
      t.b.CreateICmpEQ(team, t.i32(consumerTeams(t) - 1)), t.i32(FirstTurn),
      t.b.CreateAdd(team, t.i32(FirstTurn + 1)));
  emitPtx(t.b, "bar.arrive $0, $1;", {next, t.i32(2 * teamThreads(t))});
}
