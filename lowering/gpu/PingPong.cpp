// Ping-pong scheduling, as in FlashAttention-3. Warpgroups share the tensor
// cores. If they issue their matmuls alternately, one warpgroup's softmax
// overlaps another's matmuls.

#include "lowering/KernelPass.h"

using namespace mlir;
using namespace tilefuse;

namespace {

/// Two warpgroups that fill a buffer in every iteration would meet twice: when
/// both have read it, and when both have written it. With ping-pong's barriers,
/// each instead says at the top of an iteration that it has read the last
/// one's, which the other hears in good time.
void splitBarriers(scf::WhileOp loop) {
  Block *body = loop.getBeforeBody();
  auto stages = body->getOps<tile::StageOp>();
  if (!llvm::hasSingleElement(stages))
    return;
  tile::StageOp stage = *stages.begin();
  // An iteration waits for its own matmuls, so by its end it has read the
  // buffer.
  if (!llvm::all_of(stage->getUsers(), llvm::IsaPred<tile::MatmulStartOp>) ||
      stage->use_empty() || stage.getByWarpgroup())
    return;
  auto b = ImplicitLocOpBuilder::atBlockBegin(stage.getLoc(), body);
  tile::PingPongArriveOp::create(b);
  b.setInsertionPoint(stage);
  tile::PingPongWaitOp::create(b);
  stage.setIsFree(true);
}

LogicalResult pingPong(tile::KernelOp kernel) {
  tile::Schedule schedule = kernel.getSchedule().getValue();
  const tile::MmaInstruction *mma = tile::Chip::of(kernel).warpgroupMma;
  if (mma && schedule.pingPong != 1 && schedule.warps == 2 * mma->warps)
    kernel.walk(splitBarriers);
  if (schedule.pingPong != 1 || !mma || schedule.warps <= mma->warps)
    return success();
  // These ops synchronise all warpgroups, which would deadlock while one of
  // them waits at the ping-pong barrier.
  auto synchronizes = [](Operation *op) {
    auto stage = dyn_cast<tile::StageOp>(op);
    return (stage && !stage.getByWarpgroup()) || isa<tile::ZeroRowsOp>(op)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  if (kernel.walk(synchronizes).wasInterrupted())
    return success();

  kernel.walk([](scf::WhileOp loop) {
    auto starts =
        llvm::to_vector(loop.getAfterBody()->getOps<tile::MatmulStartOp>());
    if (starts.empty())
      return;
    ImplicitLocOpBuilder b(loop.getLoc(), starts.front());
    tile::PingPongWaitOp::create(b);
    b.setInsertionPointAfter(starts.back());
    tile::PingPongArriveOp::create(b);
  });
  return success();
}

} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_PINGPONGPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::PingPongPassBase, ::pingPong>;
} // namespace tilefuse
