#include "lowering/attention/Problem.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;

SweepTraits AttentionProblem::traits(Position rows,
                                     ArrayRef<Heads> matrices) const {
  constexpr int64_t swizzledRows =
      tile::SharedType::alignment / tile::SharedType::swizzle;
  SweepTraits traits = {
      .element = element,
      .length = (rows == Query ? query : key).type().getShape()[LengthAxis],
      .hasColumnTerms = rows == Key,
      .aligned = true,
      .gathers = sequences.keysInOnePage(swizzledRows) < swizzledRows,
      .widens = key.type().getElementType() != element};
  for (const Heads &matrix : matrices) {
    traits.aligned &= matrix.type().hasAlignedRows();
    if (matrix.axis != rows)
      traits.streams.push_back(matrix.dimension());
  }
  for (Region &region : op->getRegions()) {
    traits.readsEachScore |= readsEachScore(region);
    for (Operation &inner : region.getOps())
      traits.regionOps += !matchPattern(&inner, m_Constant());
  }
  return traits;
}
