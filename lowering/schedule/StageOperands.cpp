// Puts the operands of each product where the chip multiplies them. The matrix
// instruction of a team is asynchronous, so its products become a start and a
// wait.

#include "lowering/KernelPass.h"
#include "lowering/Passes.h"
#include "lowering/schedule/Boxes.h"
#include "lowering/schedule/Buffers.h"

using namespace mlir;
using namespace tilefuse;
using tile::Order;

namespace {

bool streams(Value tile) {
  return tile.getParentRegion()->getParentOfType<scf::WhileOp>() != nullptr;
}

class Staging {
public:
  explicit Staging(tile::KernelOp kernel)
      : schedule(kernel.getSchedule().getValue()),
        stages(schedule.stages.value_or(0)), room(getRoomForBuffers(kernel)) {}

  void stageOperands(tile::MatmulOp product) {
    const tile::MatrixInstruction *matrix =
        tile::matrixOf(product, tile::elementOf(product.getLhs().getType()));
    bool byLanes = matrix && matrix->isSynchronous() && !matrix->hasBlockLoads;
    if (!matrix || (product.getLhs().getDefiningOp<tile::LoadOp>() &&
                    loadedLefts++ >= schedule.held.value_or(0)))
      stage(product.getLhsMutable(), byLanes ? Order::Left : Order::Swizzled);
    Order right = product.getTransposed() ? Order::Right : Order::Transposed;
    stage(product.getRhsMutable(), byLanes ? right : Order::Swizzled);
    if (!matrix || matrix->isSynchronous())
      return;
    ImplicitLocOpBuilder b(product.getLoc(), product);
    Value started = tile::MatmulStartOp::create(
        b, product.getType(), product.getLhs(), product.getRhs(),
        product.getAccumulator(), product.getTransposed());
    product.replaceAllUsesWith(
        tile::MatmulWaitOp::create(b, started).getResult());
    product.erase();
  }

  /// Among products, a row that every warp needs is loaded ahead too, if there
  /// is room. That hides its latency, and it takes registers only from its
  /// first use on.
  void stageRow(tile::LoadOp load) {
    bool movable = schedule.fillsOwnBuffers()
                       ? hasWholeChunks(load) && streams(load)
                       : isBox(load);
    if (stages == 0 || !movable || load.getMask() || load->use_empty() ||
        llvm::none_of(*load->getBlock(),
                      llvm::IsaPred<tile::MatmulStartOp, tile::MatmulOp>) ||
        tile::shapeOf(load.getType())[0] != 1 ||
        llvm::any_of(load->getUsers(), llvm::IsaPred<tile::StageOp>) ||
        bytesOf(load, Order::Swizzled) > room)
      return;
    passThroughShared(load);
  }

  /// So is an operand that is widened on its way, where copies need no
  /// registers.
  void stageNarrow(tile::LoadOp load) {
    bool movable =
        schedule.fillsOwnBuffers()
            ? schedule.copy == tile::Schedule::ByThreads && hasWholeChunks(load)
            : getBoxRows(load) > 0;
    if (stages > 0 && movable && streams(load) && load->hasOneUse() &&
        isa<arith::ExtFOp>(*load->user_begin()) &&
        llvm::any_of(load->user_begin()->getUsers(),
                     llvm::IsaPred<tile::StageOp>) &&
        bytesOf(load, Order::Swizzled) <= room)
      passThroughShared(load);
  }

private:
  void passThroughShared(tile::LoadOp load) {
    OpBuilder builder(firstUserOf(load));
    Value buffer = stageAt(builder, load, Order::Swizzled);
    Value fetched =
        tile::FetchOp::create(builder, load.getLoc(), load.getType(), buffer);
    load.getResult().replaceAllUsesExcept(fetched, buffer.getDefiningOp());
  }

  int64_t bytesOf(Value tile, Order order) const {
    return tile::sharedTypeOf(tile.getType(), order).getBytes() *
           (streams(tile) && !tile.getDefiningOp<arith::ExtFOp>() ? stages : 1);
  }

  Value stageAt(OpBuilder &builder, Value tile, Order order) {
    room -= bytesOf(tile, order);
    return tile::StageOp::create(builder, tile.getLoc(),
                                 tile::sharedTypeOf(tile.getType(), order),
                                 tile, buffers++, IntegerAttr());
  }

  /// Staging follows the definition, so that it leaves loops with its tile.
  void stage(OpOperand &operand, Order order) {
    Value &buffer = staged[{operand.get(), order}];
    if (!buffer) {
      OpBuilder builder(operand.get().getContext());
      builder.setInsertionPointAfterValue(operand.get());
      buffer = stageAt(builder, operand.get(), order);
    }
    operand.set(buffer);
  }

  tile::Schedule schedule;
  int64_t stages, room, buffers = 0, loadedLefts = 0;
  DenseMap<std::pair<Value, Order>, Value> staged;
};

LogicalResult stageOperands(tile::KernelOp kernel) {
  Staging staging(kernel);
  kernel.walk([&](tile::MatmulOp product) { staging.stageOperands(product); });
  kernel.walk([&](tile::LoadOp load) { staging.stageNarrow(load); });
  kernel.walk([&](tile::LoadOp load) { staging.stageRow(load); });
  return success();
}

} // namespace

std::unique_ptr<Pass> tilefuse::createStageOperandsPass() {
  return createKernelPass({"tile-stage-operands",
                           "Move the operands of products to shared memory",
                           stageOperands});
}
