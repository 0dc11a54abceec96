#include "lowering/fusion/Dataflow.h"

#include "dialect/fuse/GraphBuilder.h"
#include "lowering/fusion/IndexMaps.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

bool fusion::isGiven(Value value) {
  return isa<TensorType>(value.getType()) &&
         (isa<BlockArgument>(value) ||
          fuse::isAttention(value.getDefiningOp()));
}

bool fusion::isStored(Value value) {
  return isa_and_nonnull<fuse::CopyOp, fuse::ScatterOp>(value.getDefiningOp());
}

SmallVector<Value> fusion::getInputs(Operation *op) {
  if (isa<fuse::DimOp, fuse::IotaOp>(op))
    return {};
  if (isRearrangement(op))
    return {op->getOperand(0)};
  if (auto scatter = dyn_cast<fuse::ScatterAddOp>(op))
    return {scatter.getUpdates(), scatter.getIndices()};
  llvm::SetVector<Value> inputs(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return {inputs.begin(), inputs.end()};
}

Dataflow::Dataflow(Block &graph) {
  for (Value argument : graph.getArguments())
    add(argument, {});
  for (Operation &op : graph)
    for (Value result : op.getResults())
      add(result, getInputs(&op));
  beforeExtremum.resize(size());
  for (auto reduce : graph.getOps<fuse::ReduceOp>())
    if (reduce.getKind() != fuse::ReduceKind::Sum &&
        !reduce->hasAttr(cancelsAttribute))
      markAncestors(getPlace(reduce), beforeExtremum);
}

bool Dataflow::isSumBeforeExtremum(Value value) const {
  auto reduce = value.getDefiningOp<fuse::ReduceOp>();
  return reduce && reduce.getKind() == fuse::ReduceKind::Sum &&
         getElementTypeOrSelf(value).isFloat() &&
         beforeExtremum[getPlace(value)];
}

void Dataflow::add(Value value, ArrayRef<Value> inputs) {
  Entry entry = {value, {}};
  for (Value input : inputs) {
    entry.inputs.push_back(getPlace(input));
    entry.stage = std::max(entry.stage, getStage(getPlace(input)) +
                                            holdsPartials(getPlace(input)));
    if (!isGiven(value) && !isStored(value))
      entry.depth = std::max(entry.depth, getDepth(input) + 1);
  }
  places[value] = size();
  entries.push_back(std::move(entry));
}

void Dataflow::markAncestors(unsigned place, llvm::BitVector &marked) const {
  SmallVector<unsigned> worklist = {place};
  while (!worklist.empty()) {
    for (unsigned input : entries[worklist.pop_back_val()].inputs) {
      if (!marked[input])
        worklist.push_back(input);
      marked.set(input);
    }
  }
}
