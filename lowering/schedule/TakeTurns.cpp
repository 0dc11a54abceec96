// Teams of warps share the matrix unit. If they start their products in turns,
// one team's arithmetic falls under another's products.

#include "lowering/KernelPass.h"
#include "lowering/Passes.h"

using namespace mlir;
using namespace tilefuse;

namespace {

LogicalResult takeTurns(tile::KernelOp kernel) {
  tile::Schedule schedule = kernel.getSchedule().getValue();
  const tile::MatrixInstruction *matrix = tile::Chip::of(kernel).teamMatrix;
  if (schedule.turns != 1 || !matrix || schedule.warps <= matrix->warps)
    return success();
  // These wait for all teams, which never happens while one holds the turn.
  auto meets = [](Operation *op) {
    return isa<tile::StageOp, tile::EraseOp>(op) ? WalkResult::interrupt()
                                                 : WalkResult::advance();
  };
  if (kernel.walk(meets).wasInterrupted())
    return success();

  kernel.walk([](scf::WhileOp loop) {
    auto starts =
        llvm::to_vector(loop.getAfterBody()->getOps<tile::MatmulStartOp>());
    if (starts.empty())
      return;
    ImplicitLocOpBuilder b(loop.getLoc(), starts.front());
    tile::TakeTurnOp::create(b);
    b.setInsertionPointAfter(starts.back());
    tile::PassTurnOp::create(b);
  });
  return success();
}

} // namespace

std::unique_ptr<Pass> tilefuse::createTakeTurnsPass() {
  return createKernelPass({"tile-take-turns",
                           "Make teams start their products in turns",
                           takeTurns});
}
