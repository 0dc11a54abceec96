#include "lowering/select/Float8Matmuls.h"

#include "dialect/fuse/GraphBuilder.h"
#include "lowering/emit/attention/MaskAnalysis.h"
#include "lowering/emit/attention/Tiles.h"

using namespace mlir;
using namespace tilefuse;

/// How many of the two matmuls, that for the scores first.
static int64_t countFloat8Matmuls(fuse::AttentionOp op) {
  const tile::Chip &chip = tile::Chip::of(op);
  int64_t depth = fuse::getShape(op.getKey()).back();
  int64_t output = fuse::getShape(op.getValue()).back();
  bool isE4M3 = llvm::all_of(op->getOperands().take_front(3), [](Value heads) {
    return isa<Float8E4M3FNType>(getElementTypeOrSelf(heads));
  });
  if (!chip.multipliesFloat8 || !isE4M3 ||
      !chip.mmaFor(getElementTypeOrSelf(op.getOutput())) ||
      depth % float8Depth != 0 ||
      std::max(depth, output) > chip.warpgroupMma->maxColumns)
    return 0;
  // P V needs registers for two sums of the output. Dropout's weights would
  // overflow, and hidden keys cannot be zeroed once they are columns.
  bool takesValues = 2 * output <= chip.warpgroupMma->maxColumns &&
                     op.getWeight().empty() &&
                     !MaskAnalysis(op.getMask()).hidesWholeKeys();
  return std::min<int64_t>(tile::scheduleOverrides(op).fp8Matmuls.value_or(1),
                           takesValues ? 2 : 1);
}

/// Keys that many queries read are widened once. A cache or a decoding step is
/// bound by memory, so its keys are widened as they are loaded.
static MutableArrayRef<OpOperand> chooseWidened(fuse::AttentionOp op) {
  MutableArrayRef<OpOperand> heads = op->getOpOperands().take_front(3);
  if (!fuse::isFloat8(op.getQuery().getType()))
    return {};
  if (op.getLengths() || fuse::getShape(op.getQuery())[2] == 1)
    return heads.take_front();
  int64_t matmuls = countFloat8Matmuls(op);
  return matmuls ? heads.drop_front(1 + matmuls) : heads;
}

void tilefuse::widenUnmultipliedFloat8(func::FuncOp graph) {
  // No later pass merges equal ops.
  DenseMap<std::pair<Value, Type>, Value> widened;
  for (auto op : graph.getOps<fuse::AttentionOp>()) {
    GraphBuilder builder(
        NameLoc::get(op->getName().getIdentifier(), op.getLoc()), op);
    Type element = getElementTypeOrSelf(op.getOutput());
    for (OpOperand &heads : chooseWidened(op)) {
      Value &wide = widened[{heads.get(), element}];
      if (!wide)
        wide = builder.convert(heads.get(), element);
      heads.set(wide);
    }
  }
}
