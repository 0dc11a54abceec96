// Moves the operands of each matmul to where the MMA reads them. A warpgroup's
// MMA is asynchronous, so its matmuls become a start and a wait.

#include "lowering/KernelPass.h"
#include "lowering/gpu/Boxes.h"
#include "lowering/gpu/Buffers.h"

using namespace mlir;
using namespace tilefuse;
using tile::Order;

namespace {

bool streams(Value tile) {
  return tile.getParentRegion()->getParentOfType<scf::WhileOp>() != nullptr;
}

/// The load from which elementwise ops alone compute a tile, or null.
tile::LoadOp findSource(Value tile) {
  tile::LoadOp source;
  llvm::SetVector<Value> needed;
  needed.insert(tile);
  for (size_t next = 0; next < needed.size(); ++next) {
    Operation *op = needed[next].getDefiningOp();
    if (auto load = dyn_cast_if_present<tile::LoadOp>(op); load && !source)
      source = load;
    else if (op && op->hasTrait<OpTrait::Elementwise>())
      needed.insert_range(op->getOperands());
    else if (!isa_and_nonnull<tile::SplatOp>(op))
      return nullptr;
  }
  return source;
}

class Staging {
public:
  explicit Staging(tile::KernelOp kernel)
      : schedule(kernel.getSchedule().getValue()),
        stages(schedule.stages.value_or(0)), room(getRoomForBuffers(kernel)),
        hasLeader(tile::contains<tile::IsLeaderOp>(kernel)) {}

  void stageOperands(tile::MatmulOp matmul) {
    const tile::MmaInstruction *mma =
        tile::mmaOf(matmul, tile::elementOf(matmul.getLhs().getType()));
    bool byLanes = mma && mma->isSynchronous() && !mma->readsSwizzled();
    // By default wgmma reads a loaded left operand from shared memory. In the
    // backward pass, registers are no faster, and they narrow the blocks.
    bool isComputed = matmul.getLhs().getDefiningOp<tile::CollapseOp>();
    if (!mma || isComputed || matmul.getTransposedLhs() ||
        (findSource(matmul.getLhs()) &&
         loadedLefts++ >= schedule.registerOperands.value_or(0)))
      stage(matmul.getLhsMutable(), byLanes ? Order::Left : Order::Swizzled);
    Order right = matmul.getTransposed() ? Order::Right : Order::Transposed;
    stage(matmul.getRhsMutable(), byLanes ? right : Order::Swizzled);
    if (!mma || mma->isSynchronous())
      return;
    if (isComputed)
      matmul.getLhs().getDefiningOp<tile::StageOp>().setByWarpgroup(true);
    ImplicitLocOpBuilder b(matmul.getLoc(), matmul);
    Value started = tile::MatmulStartOp::create(
        b, matmul.getType(), matmul.getLhs(), matmul.getRhs(),
        matmul.getAccumulator(), matmul.getTransposed(),
        matmul.getTransposedLhs());
    matmul.replaceAllUsesWith(
        tile::MatmulWaitOp::create(b, started).getResult());
    matmul.erase();
  }

  /// Beside matmuls, a row that every warp needs is also prefetched to shared
  /// memory, if there is room. That hides its latency, and it takes registers
  /// only from its first use on.
  void stageRow(tile::LoadOp load) {
    bool movable = schedule.fillsOwnBuffers()
                       ? hasWholeChunks(load) && streams(load)
                       : isBox(load);
    // All warpgroups must release a buffer, which a leader's branch would not.
    if (stages == 0 || !movable || load.getMask() || load->use_empty() ||
        hasLeader ||
        llvm::none_of(*load->getBlock(),
                      llvm::IsaPred<tile::MatmulStartOp, tile::MatmulOp>) ||
        tile::shapeOf(load.getType())[0] != 1 ||
        llvm::any_of(load->getUsers(), llvm::IsaPred<tile::StageOp>) ||
        bytesOf(load, Order::Swizzled) > room)
      return;
    // A read of shared memory would wait for a matmul that has started.
    Operation *reader = load->getNextNode(), *user = firstUserOf(load);
    bool crosses = llvm::any_of(
        llvm::make_range(reader->getIterator(), user->getIterator()),
        llvm::IsaPred<tile::MatmulStartOp>);
    passThroughShared(load, crosses ? reader : user);
  }

  /// Likewise for an operand that is widened from 8 bits or split into bf16
  /// before its matmul, if it can be copied without registers.
  void stageUnconverted(tile::StageOp operand) {
    tile::LoadOp load = findSource(operand.getSource());
    if (!load || load.getResult() == operand.getSource())
      return;
    bool movable = schedule.fillsOwnBuffers()
                       ? schedule.copy == tile::Schedule::Async &&
                             canCopyAsynchronously(load)
                       : getBoxRows(load) > 0;
    if (stages > 0 && movable && streams(load) &&
        bytesOf(load, Order::Swizzled) <= room)
      passThroughShared(load, firstUserOf(load));
  }

  /// TMA fetches what an epilogue reads while the main loop ends, if there is
  /// room beside the buffers of its stores.
  void stageForEpilogue(tile::KernelOp kernel) {
    if (stages == 0 || schedule.fillsOwnBuffers() || schedule.resident > 1 ||
        hasLeader)
      return;
    for (tile::StoreOp store : findTmaStores(kernel))
      room -= bytesOf(store.getValue(), Order::Swizzled);
    kernel.walk([&](tile::LoadOp load) {
      if (load->hasAttr(tile::epilogueAttributeName) && isBox(load) &&
          tile::shapeOf(load.getType())[0] <= maxBoxRows &&
          !tile::elementOf(load.getType()).isInteger(1) &&
          bytesOf(load, Order::Swizzled) <= room)
        passThroughShared(load, firstUserOf(load));
    });
  }

private:
  void passThroughShared(tile::LoadOp load, Operation *before) {
    OpBuilder builder(before);
    Value buffer = stageAt(builder, load, Order::Swizzled);
    Value fetched = tile::SharedLoadOp::create(builder, load.getLoc(),
                                               load.getType(), buffer);
    load.getResult().replaceAllUsesExcept(fetched, buffer.getDefiningOp());
  }

  int64_t bytesOf(Value tile, Order order) const {
    return tile::sharedTypeOf(tile.getType(), order).getBytes() *
           (streams(tile) && tile.getDefiningOp<tile::LoadOp>() ? stages : 1);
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
  bool hasLeader;
  DenseMap<std::pair<Value, Order>, Value> staged;
};

LogicalResult stageOperands(tile::KernelOp kernel) {
  Staging staging(kernel);
  kernel.walk([&](tile::MatmulOp matmul) { staging.stageOperands(matmul); });
  kernel.walk([&](tile::StageOp stage) { staging.stageUnconverted(stage); });
  kernel.walk([&](tile::LoadOp load) { staging.stageRow(load); });
  staging.stageForEpilogue(kernel);
  return success();
}

} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_STAGEOPERANDSPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::StageOperandsPassBase, ::stageOperands>;
} // namespace tilefuse
