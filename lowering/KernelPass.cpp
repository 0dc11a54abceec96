#include "lowering/KernelPass.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace tilefuse;

namespace {
struct KernelPass : PassWrapper<KernelPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(KernelPass)
  KernelPassInfo info;

  explicit KernelPass(KernelPassInfo info) : info(info) {}
  StringRef getName() const override { return info.argument; }
  StringRef getArgument() const override { return info.argument; }
  StringRef getDescription() const override { return info.description; }

  void runOnOperation() override {
    if (!info.runsOnHost && tile::Chip::of(getOperation()).isCpu())
      return;
    for (tile::KernelOp kernel : getOperation().getOps<tile::KernelOp>())
      if (failed(info.rewrite(kernel)))
        return signalPassFailure();
  }
};
} // namespace

std::unique_ptr<Pass> tilefuse::createKernelPass(KernelPassInfo info) {
  return std::make_unique<KernelPass>(info);
}

Operation *tilefuse::firstUserOf(Operation *op) {
  Operation *first = nullptr;
  for (Operation *user : op->getUsers()) {
    user = op->getBlock()->findAncestorOpInBlock(*user);
    if (!first || user->isBeforeInBlock(first))
      first = user;
  }
  return first;
}
