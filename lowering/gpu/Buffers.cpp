#include "lowering/gpu/Buffers.h"

#include "lowering/KernelPass.h"

using namespace mlir;

bool tilefuse::hasWholeChunks(tile::LoadOp load) {
  tile::ViewType view = load.getView().getType();
  tile::Index shape = tile::shapeOf(load.getType());
  if (shape.size() != 2 || !view.hasAlignedRows() ||
      load.getAlong().back() != 1 || llvm::count(load.getAlong(), 1) > 1)
    return false;
  auto variesInRow = [](Type type) {
    return isa<RankedTensorType>(type) && tile::shapeOf(type)[1] > 1;
  };
  int64_t chunk = chunkBytes / view.getElementBytes();
  return llvm::none_of(load->getOperandTypes(), variesInRow) &&
         shape[1] % chunk == 0 &&
         tile::knownDivisor(load.getCoordinates().back()) % chunk == 0;
}

bool tilefuse::canCopyAsynchronously(tile::LoadOp load) {
  if (!hasWholeChunks(load))
    return false;
  tile::SharedType slot = tile::sharedTypeOf(load.getType());
  return !tile::Chip::of(load).copiesPanels ||
         (slot.getRows() % 8 == 0 &&
          slot.getColumns() % slot.getPanelColumns() == 0);
}

int64_t tilefuse::getSharedShare(const tile::Chip &chip, int64_t resident) {
  int64_t driverBytes = chip.processorSharedBytes - chip.sharedBytes;
  return chip.processorSharedBytes / resident - driverBytes;
}

int64_t tilefuse::getRoomForBuffers(tile::KernelOp kernel) {
  tile::Schedule schedule = kernel.getSchedule().getValue();
  const tile::Chip &chip = tile::Chip::of(kernel);
  int64_t room = schedule.fillsOwnBuffers()
                     ? chip.sharedBytes
                     : getSharedShare(chip, schedule.smallTiles == 1
                                                ? schedule.resident.value_or(1)
                                                : 1) -
                           barrierReserve;
  kernel.walk([&](tile::ReduceOp reduce) {
    for (auto [source, result] :
         llvm::zip(reduce.getOperandTypes(), reduce.getResultTypes()))
      if (tile::shapeOf(result)[0] < tile::shapeOf(source)[0])
        room -= llvm::product_of(tile::shapeOf(result)) *
                tile::storageBytes(tile::elementOf(result)) *
                schedule.warps.value_or(1);
  });
  kernel.walk([&](Operation *op) {
    if (isa<tile::ReduceAddOp, tile::SendOp>(op))
      room -= outboundStages * tile::sharedTypeOf(op->getOperand(0).getType(),
                                                  tile::Order::Sliced)
                                   .getBytes();
  });
  return room;
}

Operation *tilefuse::lastReader(Value buffer) {
  Operation *last = buffer.getDefiningOp();
  for (Operation *user : buffer.getUsers()) {
    if (isa<tile::MatmulStartOp>(user))
      user = *user->user_begin();
    user = buffer.getParentBlock()->findAncestorOpInBlock(*user);
    if (last->isBeforeInBlock(user))
      last = user;
  }
  return last;
}
