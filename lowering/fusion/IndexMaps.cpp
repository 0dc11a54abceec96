#include "lowering/fusion/IndexMaps.h"

#include "dialect/fuse/Ops.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

bool fusion::isRearrangement(Operation *op) {
  return isa_and_nonnull<fuse::BroadcastOp, fuse::ReshapeOp, fuse::TransposeOp,
                         fuse::SliceOp>(op);
}

ArrayRef<Size> IndexMaps::getShape(Value value) const {
  return isa<TensorType>(value.getType()) ? sizes.getShape(value)
                                          : ArrayRef<Size>();
}

bool IndexMaps::isEmpty(Value value) const {
  return llvm::is_contained(getShape(value), Size(0));
}

Position IndexMaps::pullBack(Operation *op, const Position &position,
                             std::optional<Split> &wish) {
  ArrayRef<Size> shape = getShape(op->getOperand(0));
  Position source(shape.size());
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](fuse::BroadcastOp broadcast) {
        for (auto [axis, target] : llvm::enumerate(broadcast.getAxes()))
          source[axis] = position[target];
      })
      .Case([&](fuse::TransposeOp transpose) {
        for (auto [axis, origin] : llvm::enumerate(transpose.getOrder()))
          source[origin] = position[axis];
      })
      .Case([&](fuse::SliceOp slice) {
        for (auto [axis, step] : llvm::enumerate(slice.getSteps()))
          source[axis] = position[axis] * step +
                         Index::at(sizes.getSliceStart(slice, axis));
      })
      .Case([&](fuse::ReshapeOp reshape) {
        source = space.reshape(position, getShape(reshape), shape, wish);
      });
  for (auto [index, size] : llvm::zip_equal(source, shape))
    if (size == 1)
      index = {};
  return source;
}

PartialPosition IndexMaps::pushThroughReshape(const PartialPosition &position,
                                              ArrayRef<Size> from,
                                              ArrayRef<Size> to) {
  auto [leading, trailing] = countUntouchedAxes(from, to);
  PartialPosition result(to.size());
  std::copy_n(position.begin(), leading, result.begin());
  std::copy_n(position.rbegin(), trailing, result.rbegin());

  Position changed;
  for (const auto &index :
       ArrayRef(position).drop_front(leading).drop_back(trailing)) {
    if (!index)
      return result;
    changed.push_back(*index);
  }
  std::optional<Split> unused;
  changed = space.reshape(changed, from.drop_front(leading).drop_back(trailing),
                          to.drop_front(leading).drop_back(trailing), unused);
  if (isLinear(changed))
    llvm::copy(changed, result.begin() + leading);
  return result;
}

PartialPosition IndexMaps::pushForward(OpOperand &operand,
                                       const PartialPosition &position) {
  Operation *op = operand.getOwner();
  ArrayRef<Size> from = getShape(operand.get());
  ArrayRef<Size> to = getShape(op->getResult(0));
  if (isa<fuse::ReshapeOp>(op))
    return pushThroughReshape(position, from, to);

  // The axis of the result that each axis of the operand becomes, or -1.
  SmallVector<int64_t> targets =
      llvm::to_vector(llvm::seq<int64_t>(std::ssize(from)));
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](fuse::BroadcastOp broadcast) { targets = broadcast.getAxes(); })
      .Case([&](fuse::TransposeOp transpose) {
        for (auto [axis, origin] : llvm::enumerate(transpose.getOrder()))
          targets[origin] = static_cast<int64_t>(axis);
      })
      .Case([&](fuse::ReduceOp reduce) {
        int64_t kept = 0;
        for (int64_t &target : targets)
          target = llvm::is_contained(reduce.getAxes(), target) ? -1 : kept++;
      })
      .Case([&](fuse::GatherOp gather) {
        auto picked = static_cast<int64_t>(gather.getAxis());
        for (int64_t &target : targets) {
          if (&operand == &gather.getIndicesMutable())
            target += picked;
          else if (target == picked)
            target = -1;
          else if (target > picked)
            target += std::ssize(to) - std::ssize(from);
        }
      });

  PartialPosition result(to.size());
  for (auto [axis, target] : llvm::enumerate(targets))
    if (target >= 0 && from[axis] == to[target])
      result[target] = position[axis];
  for (auto [index, size] : llvm::zip_equal(result, to))
    if (size == 1)
      index = Index();
  return result;
}
