// A product's layout gives each thread only pairs of neighbours, which store
// slowly. Such results leave through shared memory and the copy engine, while
// the warps go on to the next item.

#include "lowering/KernelPass.h"
#include "lowering/Passes.h"
#include "lowering/schedule/Boxes.h"

using namespace mlir;
using namespace tilefuse;

namespace {

LogicalResult sendStores(tile::KernelOp kernel) {
  if (kernel.getSchedule().getValue().bulkStore != 1)
    return success();
  SmallVector<tile::Index> products;
  kernel.walk([&](tile::MatmulStartOp start) {
    products.push_back(tile::shapeOf(start.getType()));
  });
  kernel.walk([&](tile::StoreOp store) {
    Type type = store.getValue().getType();
    const tile::MatrixInstruction *matrix =
        tile::Chip::of(kernel).matrixFor(tile::elementOf(type));
    if (!matrix || store.getMask() || store.getCombine() || !isBox(store) ||
        !llvm::is_contained(products, tile::shapeOf(type)))
      return;
    Value descriptor =
        describeBox(kernel, store.getView(), matrix->rows / matrix->warps,
                    tile::sharedTypeOf(type));
    OpBuilder builder(store);
    tile::SendOp::create(builder, store.getLoc(), store.getValue(), descriptor,
                         store.getCoordinates(), IntegerAttr());
    store.erase();
  });
  return success();
}

} // namespace

std::unique_ptr<Pass> tilefuse::createSendStoresPass() {
  return createKernelPass({"tile-send-stores",
                           "Store the results of products by the copy engine",
                           sendStores});
}
