// Atomics from registers are slow, and the warps that multiply should not wait
// for a semaphore. So a sum that is added to memory leaves through an outbound
// pipeline, from which TMA adds it as one run of bytes.

#include "lowering/KernelPass.h"
#include "lowering/gpu/Buffers.h"

using namespace mlir;
using namespace tilefuse;

namespace {

LogicalResult pipelineReductions(tile::KernelOp kernel) {
  kernel.walk([&](tile::ReduceAddOp add) {
    auto b = ImplicitLocOpBuilder::atBlockBegin(add.getLoc(), kernel.getBody());
    tile::SharedType slot =
        tile::sharedTypeOf(add.getSource().getType(), tile::Order::Sliced);
    Value pipeline = tile::PipelineOp::create(
        b, tile::PipelineType::get(b.getContext(), outboundStages, slot),
        IntegerAttr(), IntegerAttr(), /*outbound=*/true);
    b.setInsertionPoint(add);
    tile::SendOp::create(b, add.getSource(), pipeline);
    tile::BulkReduceOp::create(b, pipeline, add.getSums(), add.getSemaphores(),
                               add.getBlock(), add.getPrevious(),
                               add.getRank());
    add.erase();
  });
  return success();
}

} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_PIPELINEREDUCTIONSPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::PipelineReductionsPassBase,
                           ::pipelineReductions>;
} // namespace tilefuse
