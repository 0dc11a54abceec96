// Warp specialisation. Splits a kernel with pipelines into a producer, which
// issues the TMA loads, perhaps a sender, which issues the bulk reductions, and
// consumers, which do the rest. All start as copies of the kernel and lose what
// they do not need, so they visit the same work tiles and blocks by
// construction, as far apart as the pipelines' stages allow.
//
// AMD's kernels are not specialised: registers are divided evenly between
// waves, so a producer would waste its share.

#include "lowering/KernelPass.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace tilefuse;

namespace {

/// Fills `region` with what the consumer's ops of one kind need, and takes
/// those from the consumer. Fails unless that is all scalar.
template <typename Kind>
LogicalResult splitOff(Region &consumer, Region &region) {
  IRMapping copies;
  consumer.cloneInto(&region, copies);
  consumer.walk([](Kind op) { op.erase(); });
  removeDeadCode(region, llvm::IsaPred<Kind, tile::TicketOp>);
  WalkResult check = region.walk([](Operation *op) {
    auto isScalar = [](Type type) { return type.isIntOrFloat(); };
    return WalkResult(success(op->getNumRegions() > 0 ||
                              isa<Kind, tile::TicketOp>(op) ||
                              op->hasTrait<OpTrait::IsTerminator>() ||
                              (wouldOpBeTriviallyDead(op) &&
                               llvm::all_of(op->getResultTypes(), isScalar))));
  });
  return failure(check.wasInterrupted());
}

LogicalResult specialize(tile::KernelOp kernel) {
  Block *body = kernel.getBody();
  if (body->getOps<tile::PipelineOp>().empty())
    return success();
  auto b = ImplicitLocOpBuilder::atBlockEnd(kernel.getLoc(), body);
  auto specialized = tile::WarpSpecializeOp::create(b);
  Region &consumer = specialized.getConsumer();
  Block *work = &consumer.emplaceBlock();
  for (Operation &op : llvm::make_early_inc_range(*body))
    if (!isa<tile::PipelineOp, tile::WarpSpecializeOp>(op))
      op.moveBefore(work, work->end());
  if (failed(splitOff<tile::TmaLoadOp>(consumer, specialized.getProducer())) ||
      (tile::contains<tile::BulkReduceOp>(kernel) &&
       failed(splitOff<tile::BulkReduceOp>(consumer, specialized.getSender()))))
    return kernel.emitError("the addresses of a pipeline depend on tiles");
  removeDeadCode(consumer);
  return success();
}

} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_SPECIALIZEWARPSPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::SpecializeWarpsPassBase, ::specialize>;
} // namespace tilefuse
