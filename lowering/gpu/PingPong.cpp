// Ping-pong scheduling, as in FlashAttention-3. Warpgroups share the tensor
// cores. If they issue their matmuls alternately, one warpgroup's softmax
// overlaps another's matmuls.

#include "lowering/KernelPass.h"

using namespace mlir;
using namespace tilefuse;

namespace {

/// Two warpgroups that fill a buffer in every iteration would meet twice: when
/// both have read it, and when both have written it. That would keep them in
/// step. So each arrives as early as it can, and waits as late.
bool splitBarriers(Block &body) {
  auto stages = body.getOps<tile::StageOp>();
  if (!llvm::hasSingleElement(stages))
    return false;
  tile::StageOp stage = *stages.begin();
  // An iteration waits for its own matmuls, so by its end it has read the
  // buffer.
  if (!llvm::all_of(stage->getUsers(), llvm::IsaPred<tile::MatmulStartOp>) ||
      stage->use_empty() || stage.getByWarpgroup())
    return false;
  auto b = ImplicitLocOpBuilder::atBlockBegin(stage.getLoc(), &body);
  enum : uint8_t { Read, Written };
  tile::SplitArriveOp::create(b, Read);
  b.setInsertionPoint(stage);
  tile::SplitWaitOp::create(b, Read);
  b.setInsertionPointAfter(stage);
  tile::SplitArriveOp::create(b, Written);
  b.setInsertionPoint(firstUserOf(stage));
  tile::SplitWaitOp::create(b, Written);
  stage.setIsSplit(true);
  return true;
}

/// These ops make all warpgroups meet, which would deadlock in a turn.
bool synchronizes(Operation *outer) {
  auto test = [](Operation *op) {
    auto stage = dyn_cast<tile::StageOp>(op);
    return (stage && !stage.getByWarpgroup()) || isa<tile::ZeroRowsOp>(op)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return outer->walk(test).wasInterrupted();
}

/// Matmuls that start with no wait between them are one turn.
void takeTurns(Block &body) {
  SmallVector<SmallVector<Operation *>> turns(1);
  for (Operation &op : body)
    if (isa<tile::MatmulStartOp>(op))
      turns.back().push_back(&op);
    else if (isa<tile::MatmulWaitOp>(op) || synchronizes(&op))
      turns.emplace_back();
  for (ArrayRef<Operation *> turn : turns) {
    if (turn.empty())
      continue;
    ImplicitLocOpBuilder b(turn.front()->getLoc(), turn.front());
    tile::PingPongWaitOp::create(b);
    b.setInsertionPointAfter(turn.back());
    tile::PingPongArriveOp::create(b);
  }
}

LogicalResult pingPong(tile::KernelOp kernel) {
  tile::Schedule schedule = kernel.getSchedule().getValue();
  const tile::MmaInstruction *mma = tile::Chip::of(kernel).warpgroupMma;
  if (!mma || schedule.warps <= mma->warps)
    return success();
  bool meets = synchronizes(kernel);
  // The first turn is given where warps are specialised, which takes a
  // pipeline.
  bool alternates =
      schedule.pingPong == 1 && tile::contains<tile::PipelineOp>(kernel);
  kernel.walk([&](scf::WhileOp loop) {
    bool isSplit = schedule.warps == 2 * mma->warps &&
                   splitBarriers(*loop.getBeforeBody());
    // Turns pay in a rotated loop, whose matmuls are all in its second region,
    // and where warpgroups share a buffer. Otherwise they drift apart by
    // themselves.
    if (alternates && (isSplit || !meets))
      takeTurns(isSplit ? *loop.getBeforeBody() : *loop.getAfterBody());
  });
  return success();
}

} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_PINGPONGPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::PingPongPassBase, ::pingPong>;
} // namespace tilefuse
