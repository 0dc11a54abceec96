// Gives every buffer, mbarrier and reduction its place in shared memory.

#include "dialect/tile/Exchange.h"
#include "lowering/KernelPass.h"

using namespace mlir;
using namespace tilefuse;

namespace {

/// Gives the end of their buffers. An exchange within a workgroup that stands
/// in a loop starts with a barrier, so all such can share one.
int64_t placeExchanges(tile::KernelOp kernel, int64_t end, bool shares) {
  SmallVector<tile::ReduceOp> sharing;
  kernel.walk([&](tile::ReduceOp reduce) {
    int64_t bytes = tile::sharedBytesOf(reduce);
    if (bytes && shares && !tile::spansCluster(reduce) &&
        reduce->getParentOfType<LoopLikeOpInterface>())
      sharing.push_back(reduce);
    else if (bytes)
      reduce.setOffset(std::exchange(end, end + bytes));
  });
  int64_t start = end;
  for (tile::ReduceOp reduce : sharing) {
    reduce.setOffset(start);
    end = std::max(end, start + tile::sharedBytesOf(reduce));
  }
  return end;
}

LogicalResult planSharedMemory(tile::KernelOp kernel) {
  int64_t used = 0;
  auto take = [&](int64_t bytes) { return std::exchange(used, used + bytes); };

  // Matrices come first: their sizes keep each other aligned.
  DenseMap<uint64_t, int64_t> buffers;
  auto place = [&](auto op, int64_t count) {
    if (!buffers.contains(op.getBuffer()))
      buffers[op.getBuffer()] = take(count * op.getType().getBytes());
    op.setOffset(buffers[op.getBuffer()]);
  };
  kernel.walk([&](Operation *op) {
    if (auto pipeline = dyn_cast<tile::PipelineOp>(op)) {
      tile::PipelineType type = pipeline.getType();
      pipeline.setOffset(take(type.getStages() * type.getSlot().getBytes()));
    } else if (auto stage = dyn_cast<tile::StageOp>(op)) {
      place(stage, 1);
    } else if (auto slot = dyn_cast<tile::SlotOp>(op)) {
      place(slot, static_cast<int64_t>(slot.getCount()));
    } else if (auto store = dyn_cast<tile::TmaStoreOp>(op)) {
      store.setOffset(
          take(tile::sharedTypeOf(store.getSource().getType()).getBytes()));
    }
  });
  // Each of these starts with a barrier, so one buffer serves them all.
  int64_t sharedBytes = 0;
  kernel.walk([&](tile::ShareOp share) {
    share.setOffset(used);
    sharedBytes = std::max(sharedBytes, tile::sharedBytesOf(share));
  });
  take(sharedBytes);
  // Each stage has a "full" and an "empty" mbarrier.
  kernel.walk([&](tile::PipelineOp pipeline) {
    pipeline.setBarrierOffset(
        take(2 * pipeline.getType().getStages() * tile::mbarrierBytes));
  });
  // Two mbarriers and a word, padded so that what follows stays aligned.
  if (tile::contains<tile::TicketOp>(kernel))
    kernel.walk([offset = take(32)](tile::TicketOp ticket) {
      ticket.setOffset(offset);
    });
  const tile::Chip &chip = tile::Chip::of(kernel);
  int64_t end = placeExchanges(kernel, used, /*shares=*/false);
  used = end <= chip.sharedBytes
             ? end
             : placeExchanges(kernel, used, /*shares=*/true);
  if (used > chip.sharedBytes)
    return kernel.emitError("the schedule needs ")
           << used << " bytes of shared memory, but " << chip.name << " has "
           << chip.sharedBytes;
  kernel.setSharedBytes(used);
  return success();
}

} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_PLANSHAREDMEMORYPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::PlanSharedMemoryPassBase, ::planSharedMemory>;
} // namespace tilefuse
