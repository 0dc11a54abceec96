// Splits a kernel with channels into a producer, which fills them, and
// consumers, which do the rest. Both start as copies of the kernel and lose
// what they do not need, so they walk the same items and blocks by
// construction, and the producer runs ahead as far as the channels allow.

#include "lowering/KernelPass.h"
#include "lowering/Passes.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace tilefuse;

namespace {

bool feedsProducer(Operation *op) {
  auto isScalar = [](Type type) { return type.isIntOrFloat(); };
  return op->getNumRegions() > 0 || op->hasTrait<OpTrait::IsTerminator>() ||
         isa<tile::FillOp>(op) ||
         (wouldOpBeTriviallyDead(op) &&
          llvm::all_of(op->getResultTypes(), isScalar));
}

LogicalResult specialize(tile::KernelOp kernel) {
  Block *body = kernel.getBody();
  if (body->getOps<tile::ChannelOp>().empty())
    return success();
  auto b = ImplicitLocOpBuilder::atBlockEnd(kernel.getLoc(), body);
  auto roles = tile::RolesOp::create(b);
  Block *consumer = &roles.getConsumer().emplaceBlock();
  for (Operation &op : llvm::make_early_inc_range(*body))
    if (!isa<tile::ChannelOp, tile::RolesOp>(op))
      op.moveBefore(consumer, consumer->end());
  IRMapping copies;
  roles.getConsumer().cloneInto(&roles.getProducer(), copies);

  roles.getConsumer().walk([](tile::FillOp fill) { fill.erase(); });
  removeDeadCode(roles.getConsumer());
  removeDeadCode(roles.getProducer(), llvm::IsaPred<tile::FillOp>);

  WalkResult check = roles.getProducer().walk([](Operation *op) {
    return feedsProducer(op) ? WalkResult::advance() : WalkResult::interrupt();
  });
  if (check.wasInterrupted())
    return kernel.emitError("the addresses of pipelined loads depend on tiles");
  return success();
}

} // namespace

std::unique_ptr<Pass> tilefuse::createSpecializeWarpsPass() {
  return createKernelPass({"tile-specialize-warps",
                           "Move the filling of channels to a producer warp",
                           specialize});
}
