// Puts the operands of each product where the chip multiplies them. A matrix
// instruction is asynchronous, so its products become a start and a wait.

#include "lowering/KernelPass.h"
#include "lowering/Passes.h"
#include "lowering/schedule/Boxes.h"

using namespace mlir;
using namespace tilefuse;

namespace {

LogicalResult stageOperands(tile::KernelOp kernel) {
  const tile::Chip &chip = tile::Chip::of(kernel);
  int64_t buffers = 0;
  auto stageAt = [&](OpBuilder &builder, Value tile) -> Value {
    return tile::StageOp::create(builder, tile.getLoc(),
                                 tile::sharedTypeOf(tile.getType()), tile,
                                 buffers++, IntegerAttr());
  };
  // Staging follows the definition, so that it leaves loops with its tile.
  DenseMap<Value, Value> staged;
  auto stage = [&](OpOperand &operand) {
    Value &buffer = staged[operand.get()];
    if (!buffer) {
      OpBuilder builder(kernel.getContext());
      builder.setInsertionPointAfterValue(operand.get());
      buffer = stageAt(builder, operand.get());
    }
    operand.set(buffer);
  };
  kernel.walk([&](tile::MatmulOp product) {
    const tile::MatrixInstruction *matrix =
        chip.matrixFor(tile::elementOf(product.getLhs().getType()));
    if (!matrix || product.getLhs().getDefiningOp<tile::LoadOp>())
      stage(product.getLhsMutable());
    stage(product.getRhsMutable());
    if (!matrix)
      return;
    ImplicitLocOpBuilder b(product.getLoc(), product);
    Value started = tile::MatmulStartOp::create(
        b, product.getType(), product.getLhs(), product.getRhs(),
        product.getAccumulator(), product.getTransposed());
    product.replaceAllUsesWith(
        tile::MatmulWaitOp::create(b, started).getResult());
    product.erase();
  });

  int64_t stages = kernel.getSchedule().getValue().stages.value_or(0);
  if (stages == 0)
    return success();
  int64_t room = chip.sharedBytes - barrierReserve;
  auto bytesOf = [&](Value tile) {
    bool streams =
        tile.getParentRegion()->getParentOfType<scf::WhileOp>() != nullptr;
    return tile::sharedTypeOf(tile.getType()).getBytes() *
           (streams ? stages : 1);
  };
  for (Value tile : llvm::make_first_range(staged))
    room -= bytesOf(tile);
  // Among products, a row that every warp needs comes through a channel too, if
  // there is room. That hides its latency, and it takes registers only from its
  // first use on.
  kernel.walk([&](tile::LoadOp load) {
    if (load->getBlock()->getOps<tile::MatmulStartOp>().empty() ||
        !isBox(load) || load.getMask() || load->use_empty() ||
        tile::shapeOf(load.getType())[0] != 1 || bytesOf(load) > room)
      return;
    room -= bytesOf(load);
    OpBuilder builder(firstUserOf(load));
    Value buffer = stageAt(builder, load);
    Value fetched =
        tile::FetchOp::create(builder, load.getLoc(), load.getType(), buffer);
    load.getResult().replaceAllUsesExcept(fetched, buffer.getDefiningOp());
  });
  return success();
}

} // namespace

std::unique_ptr<Pass> tilefuse::createStageOperandsPass() {
  return createKernelPass({"tile-stage-operands",
                           "Move the operands of products to shared memory",
                           stageOperands});
}
