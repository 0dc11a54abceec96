// Puts the operands of each product where the chip multiplies them. A matrix
// instruction is asynchronous, so its products become a start and a wait.

#include "lowering/KernelPass.h"
#include "lowering/Passes.h"

using namespace mlir;
using namespace tilefuse;

namespace {

LogicalResult stageOperands(tile::KernelOp kernel) {
  const tile::Chip &chip = tile::Chip::of(kernel);
  int64_t buffers = 0;
  // Staging follows the definition, so that it leaves loops with its tile.
  auto stage = [&](OpOperand &operand) {
    Value tile = operand.get();
    OpBuilder builder(kernel.getContext());
    builder.setInsertionPointAfterValue(tile);
    operand.set(tile::StageOp::create(builder, tile.getLoc(),
                                      tile::sharedTypeOf(tile.getType()), tile,
                                      buffers++, IntegerAttr()));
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
  return success();
}

} // namespace

std::unique_ptr<Pass> tilefuse::createStageOperandsPass() {
  return createKernelPass({"tile-stage-operands",
                           "Move the operands of products to shared memory",
                           stageOperands});
}
