// Pipelines of TMA loads and of bulk reductions, and an epilogue's TMA stores.
//
// Each stage of a pipeline has a "full" mbarrier, which counts the bytes of a
// copy, and an "empty" one, at which every consumer warp arrives. A thread's
// position runs twice around the ring, and so gives the stage and the parity of
// the phase. In an outbound pipeline the consumer warps arrive at "full", and
// the stage's own sender warp at "empty".

#include "codegen/nvptx/Hopper.h"
#include "codegen/nvptx/InlinePtx.h"
#include "dialect/tile/Exchange.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace tilefuse;
using tile::SharedType;

namespace {

struct PipelineStage {
  Value *index, *offset;
  /// Shared addresses of the mbarriers.
  Value *full, *empty;
  Value *parity;
};

PipelineStage stageAt(Thread &t, tile::PipelineOp pipeline, Value *index,
                      Value *parity) {
  IRBuilder<> &b = t.b;
  tile::PipelineType type = pipeline.getType();
  auto place = [&](uint64_t first, int64_t bytes) {
    return b.CreateAdd(b.CreateMul(index, t.i32(bytes)), t.i32(first));
  };
  Value *full = t.sharedAddress(
      place(pipeline.getBarrierOffset().value_or(0), 2 * tile::mbarrierBytes));
  return {index,
          place(pipeline.getOffset().value_or(0), type.getSlot().getBytes()),
          full, b.CreateAdd(full, t.i32(tile::mbarrierBytes)), parity};
}

/// A thread is a producer or a consumer, so one position serves both.
PipelineStage advance(Thread &t, mlir::Value pipeline) {
  IRBuilder<> &b = t.b;
  auto op = pipeline.getDefiningOp<tile::PipelineOp>();
  int64_t stages = op.getType().getStages();
  Value *position = b.CreateLoad(b.getInt32Ty(), t.scalar(pipeline));
  b.CreateStore(
      b.CreateURem(b.CreateAdd(position, t.i32(1)), t.i32(2 * stages)),
      t.scalar(pipeline));
  return stageAt(t, op, b.CreateURem(position, t.i32(stages)),
                 b.CreateUDiv(position, t.i32(stages)));
}

void arriveAsWarp(Thread &t, Value *barrier) {
  nvptx::emitPtx(t.b, "@$1 mbarrier.arrive.shared::cta.b64 _, [$0];",
                 {barrier, t.b.CreateIsNull(t.lane)});
}

/// TMA lists coordinates innermost first.
Registers boxCoordinates(Thread &t, mlir::ValueRange coordinates, Value *row,
                         int64_t column) {
  Registers list;
  for (mlir::Value coordinate : reverse(coordinates))
    list.push_back(t.scalar(coordinate));
  list[0] = t.b.CreateAdd(list[0], t.i32(column));
  list[1] = t.b.CreateAdd(list[1], row);
  return list;
}

std::string boxOperand(nvptx::InlinePtx &copy, Value *descriptor,
                       const Registers &coordinates) {
  std::string map = copy.inputs(descriptor);
  return "[" + map + ", {" + copy.inputs(coordinates) + "}]";
}

} // namespace

void nvptx::emitPipeline(Thread &t, tile::PipelineOp op) {
  int64_t fillers = 1;
  int64_t drainers = t.kernel.getSchedule().getValue().warps.value_or(1);
  if (op.getOutbound())
    std::swap(fillers, drainers);
  t.when(t.b.CreateIsNull(t.index), [&] {
    for (int64_t index = 0; index < op.getType().getStages(); ++index) {
      PipelineStage stage = stageAt(t, op, t.i32(index), nullptr);
      for (auto [barrier, arrivals] :
           {std::pair{stage.full, fillers}, {stage.empty, drainers}})
        emitPtx(t.b, "mbarrier.init.shared::cta.b64 [$0], $1;",
                {barrier, t.i32(arrivals)});
    }
  });
  t.set(op, {t.counter()});
}

void nvptx::emitTmaLoad(Thread &t, tile::TmaLoadOp op) {
  IRBuilder<> &b = t.b;
  SharedType type = op.getPipeline().getType().getSlot();
  PipelineStage stage = advance(t, op.getPipeline());
  // On the first lap this is the parity of the phase before the first, which
  // counts as complete, so the producer does not wait.
  awaitPhase(b, stage.empty, b.CreateXor(stage.parity, 1));
  emitPtx(b,
          inOneLane("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;"),
          {stage.full,
           t.i32(type.getPanels() * type.getRows() * SharedType::swizzle)});
  ArrayRef<int64_t> extents =
      op.getDescriptor().getDefiningOp<tile::TmaDescriptorOp>().getBox();
  size_t rank = extents.size();
  mlir::ValueRange coordinates = op.getCoordinates();
  for (int64_t row = 0; !coordinates.empty();
       row += extents[rank - 2], coordinates = coordinates.drop_front(rank))
    for (int64_t panel = 0; panel < type.getPanels(); ++panel) {
      InlinePtx copy(b);
      std::string target = copy.inputs(t.sharedAddress(b.CreateAdd(
          stage.offset,
          t.i32(panel * type.getPanelBytes() + row * SharedType::swizzle))));
      std::string box =
          boxOperand(copy, t.scalar(op.getDescriptor()),
                     boxCoordinates(t, coordinates.take_front(rank), t.i32(0),
                                    panel * type.getPanelColumns()));
      copy.emit(inOneLane(
          formatv("cp.async.bulk.tensor.{0}d.shared::cluster.global.mbarrier::"
                  "complete_tx::bytes [{1}], {2}, [{3}];",
                  rank, target, box, copy.inputs(stage.full))));
    }
}

void nvptx::emitConsumerWait(Thread &t, tile::ConsumerWaitOp op) {
  PipelineStage stage = advance(t, op.getPipeline());
  awaitPhase(t.b, stage.full, stage.parity);
  t.set(op, {stage.offset, stage.empty});
}

void nvptx::emitConsumerRelease(Thread &t, tile::ConsumerReleaseOp op) {
  arriveAsWarp(t, t.get(op.getBuffer())[1]);
}

/// Each workgroup of a cluster takes a share of the columns. Several rows go as
/// one run of bytes, or else not at all, since TMA is slow with many short
/// runs. All operands are uniform, or ptxas would loop over the lanes.
void nvptx::emitPrefetch(Thread &t, tile::PrefetchOp op) {
  IRBuilder<> &b = t.b;
  tile::ViewType type = op.getView().getType();
  ArrayRef<Value *> view = t.get(op.getView());
  ArrayRef<Value *> extents = view.slice(1, type.getRank());
  ArrayRef<Value *> strides = view.take_back(type.getRank());
  int64_t element = type.getElementBytes(), cluster = t.kernel.getCluster();
  int64_t share = alignTo(divideCeil(op.getColumns(), cluster),
                          t.chip.vectorBytes / element);
  Value *position = b.getInt64(0), *count = b.getInt64(element);
  Value *wanted = b.CreateIsNull(t.index);
  for (auto [axis, coordinate, dim] :
       enumerate(op.getCoordinates(), op.getAlong())) {
    Value *index = t.scalar(coordinate);
    if (dim == 1 && cluster > 1)
      index =
          b.CreateAdd(index, b.CreateMul(b.CreateZExt(t.rank, b.getInt64Ty()),
                                         b.getInt64(share)));
    position = b.CreateAdd(position, b.CreateMul(index, strides[axis]));
    wanted = b.CreateAnd(wanted, b.CreateICmpULT(index, extents[axis]));
    if (dim >= 0)
      count = b.CreateMul(
          count, b.CreateBinaryIntrinsic(
                     Intrinsic::umin, b.CreateSub(extents[axis], index),
                     b.getInt64(dim == 0 ? op.getRows() : share)));
    if (dim == 0 && op.getRows() > 1)
      wanted =
          b.CreateAnd({wanted, b.CreateICmpEQ(strides[axis], extents.back()),
                       b.CreateICmpULE(extents.back(), b.getInt64(share))});
  }
  emitPtx(b, "@$0 cp.async.bulk.prefetch.L2.global [$1], $2;",
          {wanted,
           b.CreatePtrAdd(view[0], b.CreateMul(position, b.getInt64(element))),
           b.CreateTrunc(count, b.getInt32Ty())});
}

void nvptx::emitSend(Thread &t, tile::SendOp op) {
  IRBuilder<> &b = t.b;
  constexpr int64_t slice = SharedType::sliceColumns, pairBytes = 8;
  int64_t rows = op.getPipeline().getType().getSlot().getRows();
  auto locate = [&](Value *row, Value *column) {
    Value *line = b.CreateAdd(
        b.CreateMul(b.CreateUDiv(column, t.i32(slice)), t.i32(rows)), row);
    return b.CreateMul(b.CreateAdd(b.CreateMul(line, t.i32(slice)),
                                   b.CreateURem(column, t.i32(slice))),
                       t.i32(sizeof(float)));
  };
  tile::Layout layout = tile::layoutOf(op.getSource().getType());
  PipelineStage stage = advance(t, op.getPipeline());
  awaitPhase(b, stage.empty, b.CreateXor(stage.parity, 1));
  t.when(t.holdsOriginal(layout), [&] {
    Value *first = t.sharedPointer(
        b.CreateAdd(stage.offset,
                    locate(t.firstIndex(layout, 0), t.firstIndex(layout, 1))));
    ArrayRef<Value *> sums = t.get(op.getSource());
    for (int64_t reg = 0; reg < layout.registerCount(); reg += 2) {
      tile::Index offset = layout.offsetOf(reg, 2);
      t.storeWords(
          t.toWords(sums.slice(reg, 2)),
          b.CreatePtrAdd(first, locate(t.i32(offset[0]), t.i32(offset[1]))),
          pairBytes);
    }
  });
  t.vendor.publishShared();
  emitPtx(b, "bar.warp.sync -1;");
  arriveAsWarp(t, stage.full);
}

/// One lane does it all, since only the thread that starts a bulk copy can wait
/// for it. TMA's accesses take a proxy fence on either side of the semaphore.
void nvptx::emitBulkReduce(Thread &t, tile::BulkReduceOp op) {
  IRBuilder<> &b = t.b;
  int64_t bytes = product_of(op.getSums().getType().getShape().drop_front()) *
                  static_cast<int64_t>(sizeof(float));
  auto entryOf = [&](mlir::Value view, int64_t size) {
    return b.CreatePtrAdd(
        t.scalar(view), b.CreateMul(t.scalar(op.getBlock()), b.getInt64(size)));
  };
  PipelineStage stage = advance(t, op.getSource());
  Value *ownStage =
      b.CreateURem(t.warp, t.i32(op.getSource().getType().getStages()));
  Value *sends = b.CreateAnd(b.CreateIsNull(t.lane),
                             b.CreateICmpEQ(stage.index, ownStage));
  t.when(sends, [&] {
    Value *semaphore = entryOf(op.getSemaphores(), sizeof(int32_t));
    Value *previous = t.scalar(op.getPrevious());
    Value *follows = b.CreateIsNotNull(previous);
    t.when(follows, [&] {
      t.repeat({}, [&](Registers &) {
        InlinePtx poll(b);
        poll.results(b.getInt32Ty(), 1);
        poll.inputs(semaphore);
        return b.CreateICmpSLT(
            poll.emit("ld.acquire.gpu.global.b32 $0, [$1];").front(), previous);
      });
      emitPtx(b, "fence.proxy.async.global;");
    });
    awaitPhase(b, stage.full, stage.parity);
    Registers operands = {entryOf(op.getSums(), bytes),
                          t.sharedAddress(stage.offset), t.i32(bytes), follows};
    emitPtx(b,
            "@$3 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 "
            "[$0], [$1], $2; "
            "@!$3 cp.async.bulk.global.shared::cta.bulk_group [$0], [$1], $2;",
            operands);
    emitPtx(b, "cp.async.bulk.commit_group;");
    finishTmaStores(t);
    arriveAsWarp(t, stage.empty);
    emitPtx(b, "cp.async.bulk.wait_group 0;");
    emitPtx(b, "fence.proxy.async.global;");
    emitPtx(b, "st.release.gpu.global.b32 [$0], $1;",
            {semaphore, t.scalar(op.getRank())});
  });
}

void nvptx::finishTmaStores(Thread &t) {
  emitPtx(t.b, "cp.async.bulk.wait_group.read 0;");
}

void nvptx::emitTmaStore(Thread &t, tile::TmaStoreOp op) {
  IRBuilder<> &b = t.b;
  const tile::MmaInstruction &mma = *t.chip.warpgroupMma;
  SharedType type = tile::sharedTypeOf(op.getSource().getType());
  tile::Layout layout = tile::layoutOf(op.getSource().getType());
  int64_t warpRows = mma.rows / mma.warps;
  int64_t band = t.kernel.getSchedule().getValue().warps.value_or(0) * warpRows;
  Value *buffer = t.i32(op.getOffset().value_or(0));
  Value *warpRow = t.firstIndex({.warps = layout.warps}, 0);

  finishTmaStores(t);
  emitPtx(b, "bar.warp.sync -1;");
  storeFragments(t, op.getSource(), buffer);
  t.vendor.publishShared();
  emitPtx(b, "bar.warp.sync -1;");

  for (int64_t row = 0; row < type.getRows(); row += band)
    for (int64_t panel = 0; panel < type.getPanels(); ++panel) {
      Value *first = b.CreateAdd(warpRow, t.i32(row));
      int64_t column = panel * type.getPanelColumns();
      InlinePtx copy(b);
      std::string box =
          boxOperand(copy, t.scalar(op.getDescriptor()),
                     boxCoordinates(t, op.getCoordinates(), first, column));
      Value *source =
          b.CreateAdd(buffer, t.swizzle(type, first, t.i32(column)));
      copy.emit(inOneLane(formatv(
          "cp.async.bulk.tensor.{0}d.global.shared::cta.bulk_group {1}, [{2}];",
          op.getCoordinates().size(), box,
          copy.inputs(t.sharedAddress(source)))));
    }
  emitPtx(b, "cp.async.bulk.commit_group;");
}
