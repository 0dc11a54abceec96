#include "lowering/fusion/Fanout.h"

#include "dialect/fuse/Graph.h"
#include "dialect/fuse/Ops.h"

using namespace mlir;
using namespace tilefuse;

static constexpr size_t maxFanout = 32;

static Value join(fuse::ConcatOp whole, ValueRange parts) {
  SmallVector<int64_t> shape(fuse::getShape(parts.front()));
  int64_t &length = shape[whole.getAxis()];
  for (Value part : parts.drop_front()) {
    int64_t more = fuse::getShape(part)[whole.getAxis()];
    bool isStatic = ShapedType::isStatic(length) && ShapedType::isStatic(more);
    length = isStatic ? length + more : ShapedType::kDynamic;
  }
  OpBuilder builder(whole);
  return fuse::ConcatOp::create(builder, whole.getLoc(),
                                whole.getType().clone(shape), parts,
                                whole.getAxisAttr());
}

static void nest(fuse::ConcatOp concat) {
  while (concat.getInputs().size() > maxFanout) {
    SmallVector<Value> parts;
    for (ValueRange rest = concat.getInputs(); !rest.empty();) {
      ValueRange some = rest.take_front(maxFanout);
      parts.push_back(join(concat, some));
      rest = rest.drop_front(some.size());
    }
    concat.getInputsMutable().assign(parts);
  }
}

void fusion::limitFanout(func::FuncOp graph) {
  llvm::for_each(graph.getOps<fuse::ConcatOp>(), nest);

  Operation *end = graph.front().getTerminator();
  OpBuilder builder(end);
  DenseMap<Value, size_t> counts;
  DenseMap<Value, Value> latestNames;
  for (OpOperand &result : end->getOpOperands()) {
    Value value = result.get();
    if (fuse::getUpdatedArgument(graph, result.getOperandNumber()))
      continue;
    size_t earlier = counts[value]++;
    if (earlier < maxFanout)
      continue;
    if (earlier % maxFanout == 0)
      latestNames[value] = fuse::TransposeOp::create(
          builder, value.getLoc(), value.getType(), value,
          llvm::to_vector(llvm::seq<int64_t>(fuse::getShape(value).size())));
    result.set(latestNames[value]);
  }
}
