#include "lowering/attention/Attention.h"

#include "lowering/attention/Rules.h"

using namespace mlir;
using namespace tilefuse;

bool tilefuse::isAttention(Operation *op) {
  return isa_and_nonnull<fuse::AttentionOp, fuse::AttentionGradientOp>(op);
}

SmallVector<Value> tilefuse::getHeadTensors(Operation *op) {
  if (auto forward = dyn_cast<fuse::AttentionOp>(op))
    return {forward.getQuery(), forward.getKey(), forward.getValue(),
            forward.getOutput()};
  auto backward = cast<fuse::AttentionGradientOp>(op);
  SmallVector<Value> tensors = {
      backward.getQuery(),         backward.getKey(),
      backward.getValue(),         backward.getOutput(),
      backward.getKeyGradient(),   backward.getOutputGradient(),
      backward.getQueryGradient(), backward.getValueGradient()};
  llvm::erase(tensors, Value());
  return tensors;
}

LogicalResult tilefuse::lowerAttention(OpBuilder &builder, Operation *op,
                                       const IRMapping &lowered,
                                       StringRef name) {
  TileBuilder b(op->getLoc(), builder);
  if (auto forward = dyn_cast<fuse::AttentionOp>(op))
    return lowerForward(b, forward, AttentionProblem(forward, lowered), name);
  auto backward = cast<fuse::AttentionGradientOp>(op);
  return lowerBackward(b, backward, AttentionProblem(backward, lowered), name);
}
