#include "lowering/graph/gradient/OneHotSums.h"

#include "dialect/fuse/Graph.h"
#include "dialect/fuse/GraphBuilder.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;

static bool isSameAlong(Value tensor, int64_t axis) {
  auto spread = tensor.getDefiningOp<fuse::BroadcastOp>();
  return spread &&
         llvm::all_of(
             llvm::zip(fuse::getShape(spread.getSource()), spread.getAxes()),
             [&](auto own) {
               return std::get<0>(own) == 1 || std::get<1>(own) != axis;
             });
}

/// The i64 that `test` compares with the position along `axis`, or null.
static Value findIndex(Value test, int64_t axis) {
  auto comparison = test.getDefiningOp<arith::CmpIOp>();
  if (!comparison || comparison.getPredicate() != arith::CmpIPredicate::eq ||
      !getElementTypeOrSelf(comparison.getLhs()).isInteger(64))
    return {};
  for (unsigned side : {0, 1})
    if (auto count = comparison.getOperand(side).getDefiningOp<fuse::IotaOp>();
        count && static_cast<int64_t>(count.getAxis()) == axis &&
        isSameAlong(comparison.getOperand(1 - side), axis))
      return comparison.getOperand(1 - side);
  return {};
}

static void shorten(fuse::ReduceOp sum) {
  if (sum.getKind() != fuse::ReduceKind::Sum || sum.getAxes().size() != 1)
    return;
  int64_t axis = sum.getAxes().front();
  int64_t length = fuse::getShape(sum.getInput())[axis];
  auto negation = sum.getInput().getDefiningOp<arith::NegFOp>();
  auto choice = (negation ? negation.getOperand() : sum.getInput())
                    .getDefiningOp<arith::SelectOp>();
  if (length <= 1 || !choice || !isSameAlong(choice.getTrueValue(), axis))
    return;
  auto zeros = choice.getFalseValue().getDefiningOp<fuse::BroadcastOp>();
  Value index = findIndex(choice.getCondition(), axis);
  if (!index || !zeros || !matchPattern(zeros.getSource(), m_AnyZeroFloat()))
    return;

  GraphBuilder b(sum.getLoc(), sum);
  auto first = [&](Value tensor) { return b.slice(tensor, axis, 0, 1); };
  index = first(index);
  Value end = b.fill(arith::ConstantIntOp::create(b, length, 64), index);
  Value term = b.apply<arith::SelectOp>(
      b.apply<arith::CmpIOp>(arith::CmpIPredicate::ult, index, end),
      first(choice.getTrueValue()), first(zeros));
  sum.getInputMutable().assign(negation ? b.apply<arith::NegFOp>(term) : term);
}

void gradient::shortenOneHotSums(Block &backward) {
  llvm::for_each(backward.getOps<fuse::ReduceOp>(), shorten);
}
