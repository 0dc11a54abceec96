// Warp specialisation: the branch into producer and consumer warpgroups, the
// reallocation of their registers (setmaxnreg), what they pass to each other,
// and ping-pong by named barriers.

#include "codegen/nvptx/Hopper.h"
#include "codegen/nvptx/InlinePtx.h"
#include "dialect/tile/Exchange.h"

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

/// The mbarriers of a pipeline of one stage, which relays a ticket.
static Value *getTicketBarrier(Thread &t, tile::TicketOp op, bool isFull) {
  return t.sharedAddress(
      t.i32(op.getOffset().value_or(0) + (isFull ? 0 : tile::mbarrierBytes)));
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
  bool hasPingPong = tile::contains<tile::PingPongWaitOp>(op);

  int64_t senders = 0;
  op.walk([&](tile::BulkReduceOp reduce) {
    senders = reduce.getSource().getType().getStages();
  });
  int64_t spare = warpgroups * t.chip.warpgroupMma->warps;
  op.getProducer().walk([&](tile::TicketOp ticket) {
    t.when(b.CreateIsNull(t.index), [&] {
      for (bool isFull : {true, false})
        emitPtx(b, "mbarrier.init.shared::cta.b64 [$0], $1;",
                {getTicketBarrier(t, ticket, isFull),
                 t.i32(isFull ? 1 : spare + 1 + senders)});
    });
  });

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
  t.when(b.CreateICmpEQ(warp, t.i32(spare)),
         [&] { status = t.emit(op.getProducer().front()); });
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

/// The producer is a few blocks ahead, which hides the atomic's latency.
void nvptx::emitTicket(Thread &t, tile::TicketOp op) {
  IRBuilder<> &b = t.b;
  Value *place = t.i32(op.getOffset().value_or(0) + 2 * tile::mbarrierBytes);
  auto take = [&] {
    Value *number = t.vendor.update(AtomicRMWInst::Add,
                                    t.scalar(op.getCounter()), t.i32(1));
    t.storeWords(number, t.sharedPointer(place), sizeof(int32_t));
  };
  Value *isFirstLane = b.CreateIsNull(t.lane);
  // The lane that reads the word is the one that says so, or racecheck would
  // see no order.
  auto read = [&] {
    InlinePtx load(b);
    load.updates(t.i32(0));
    load.inputs({isFirstLane, t.sharedAddress(place)});
    Value *word = load.emit("@$1 ld.shared.u32 $0, [$2];").front();
    t.set(op, {b.CreateZExt(t.vendor.uniform(word), b.getInt64Ty())});
  };
  auto roles = op->getParentOfType<tile::WarpSpecializeOp>();
  if (!roles) {
    t.vendor.barrier();
    t.when(b.CreateIsNull(t.index), take);
    t.vendor.barrier();
    return read();
  }
  AllocaInst *phase = t.counter();
  Value *parity = b.CreateLoad(b.getInt32Ty(), phase);
  b.CreateStore(b.CreateXor(parity, 1), phase);
  Value *full = getTicketBarrier(t, op, /*isFull=*/true);
  Value *empty = getTicketBarrier(t, op, /*isFull=*/false);
  auto arrive = [&](Value *barrier) {
    emitPtx(b, "mbarrier.arrive.shared::cta.b64 _, [$0];", barrier);
  };
  if (roles.getProducer().isAncestor(op->getParentRegion())) {
    awaitPhase(b, empty, b.CreateXor(parity, 1));
    t.when(isFirstLane, [&] {
      take();
      arrive(full);
    });
  }
  awaitPhase(b, full, parity);
  read();
  t.when(isFirstLane, [&] { arrive(empty); });
}

void nvptx::emitShare(Thread &t, tile::ShareOp op, Value *warpgroup) {
  IRBuilder<> &b = t.b;
  Registers words;
  SmallVector<size_t> counts;
  for (mlir::Value source : op.getSources()) {
    Registers own = t.toWords(t.get(source));
    words.append(own);
    counts.push_back(own.size());
  }
  // Neighbouring threads take neighbouring runs, so no banks conflict.
  Value *member = b.CreateURem(t.index, t.i32(warpgroupThreads(t)));
  auto forEachRun = [&](function_ref<void(ArrayRef<Value *>, Value *)> visit) {
    int64_t offset = op.getOffset().value_or(0);
    for (ArrayRef<Value *> rest = words; !rest.empty();) {
      auto run =
          static_cast<int64_t>(bit_floor(std::min<size_t>(rest.size(), 4)));
      visit(rest.take_front(run),
            t.sharedPointer(b.CreateAdd(b.CreateMul(member, t.i32(4 * run)),
                                        t.i32(offset))));
      rest = rest.drop_front(run);
      offset += 4 * run * warpgroupThreads(t);
    }
  };
  t.vendor.barrier();
  t.when(b.CreateIsNull(warpgroup), [&] {
    forEachRun([&](ArrayRef<Value *> run, Value *place) {
      t.storeWords(run, place, 4 * std::ssize(run));
    });
  });
  t.vendor.barrier();
  Registers shared = t.when(b.CreateIsNotNull(warpgroup), words, [&] {
    Registers loaded;
    forEachRun([&](ArrayRef<Value *> run, Value *place) {
      loaded.append(t.loadWords(place, 4 * std::ssize(run)));
    });
    return loaded;
  });
  ArrayRef<Value *> rest = shared;
  for (auto [result, count] : zip_equal(op.getResults(), counts)) {
    t.set(result,
          t.fromWords(rest.take_front(count), t.typeOf(result.getType()),
                      tile::layoutOf(result.getType()).registerCount()));
    rest = rest.drop_front(count);
  }
}

/// In a ring of named barriers, each warpgroup has its own.
static void waitInRing(Thread &t, Value *warpgroup, uint64_t first) {
  nvptx::emitPtx(
      t.b, "bar.sync $0, $1;",
      {t.b.CreateAdd(warpgroup, t.i32(first)), t.i32(2 * warpgroupThreads(t))});
}

static void arriveAtNext(Thread &t, Value *warpgroup, uint64_t first) {
  Value *next = t.b.CreateSelect(
      t.b.CreateICmpEQ(warpgroup, t.i32(consumerWarpgroups(t) - 1)),
      t.i32(first), t.b.CreateAdd(warpgroup, t.i32(first + 1)));
  nvptx::emitPtx(t.b, "bar.arrive $0, $1;",
                 {next, t.i32(2 * warpgroupThreads(t))});
}

void nvptx::emitPingPongWait(Thread &t, Value *warpgroup) {
  waitInRing(t, warpgroup, FirstPingPong);
}

void nvptx::emitPingPongArrive(Thread &t, Value *warpgroup) {
  arriveAtNext(t, warpgroup, FirstPingPong);
}

void nvptx::emitSplitWait(Thread &t, tile::SplitWaitOp op, Value *warpgroup) {
  waitInRing(t, warpgroup, FirstSplit + 2 * op.getBarrier());
}

void nvptx::emitSplitArrive(Thread &t, tile::SplitArriveOp op,
                            Value *warpgroup) {
  arriveAtNext(t, warpgroup, FirstSplit + 2 * op.getBarrier());
}
