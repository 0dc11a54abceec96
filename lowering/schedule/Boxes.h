// Loads and stores that a copy engine can do.

#ifndef TILEFUSE_LOWERING_SCHEDULE_BOXES_H
#define TILEFUSE_LOWERING_SCHEDULE_BOXES_H

#include "dialect/tile/Ops.h"

namespace tilefuse {

/// Whether an access covers a matrix in the last two axes of an aligned view,
/// from i32 coordinates.
template <typename Access>
bool isBox(Access access) {
  tile::ViewType view = access.getView().getType();
  llvm::SmallVector<int64_t> along(std::max<int64_t>(view.getRank() - 2, 0),
                                   -1);
  along.append({0, 1});
  constexpr int64_t maxRank = 5;
  return tile::Chip::of(access).hasBulkCopy && view.hasAlignedRows() &&
         view.getRank() <= maxRank &&
         access.getAlong() == llvm::ArrayRef(along) &&
         llvm::all_of(access.getCoordinates().getTypes(),
                      [](mlir::Type type) { return type.isInteger(32); }) &&
         tile::knownDivisor(access.getCoordinates().back()) *
                 view.getElementBytes() % 16 ==
             0;
}

/// A descriptor, in the plan before `kernel`, for `rows` rows of one panel.
inline mlir::Value describeBox(tile::KernelOp kernel, mlir::Value view,
                               int64_t rows, tile::SharedType buffer) {
  auto type = llvm::cast<tile::ViewType>(view.getType());
  llvm::SmallVector<int64_t> box(type.getRank() - 2, 1);
  box.append({rows, buffer.getPanelColumns()});
  mlir::OpBuilder builder(kernel);
  return tile::DescriptorOp::create(builder, kernel.getLoc(), view, box);
}

} // namespace tilefuse

#endif
