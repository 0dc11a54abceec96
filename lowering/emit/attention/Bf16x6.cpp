#include "lowering/emit/attention/Bf16x6.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;

/// Rounds towards zero, which cannot overflow.
static Value keepHighHalf(TileBuilder &b, Value tile) {
  auto type = cast<RankedTensorType>(tile.getType());
  Value bits = arith::BitcastOp::create(b, type.clone(b.getI32Type()), tile);
  return arith::BitcastOp::create(b, type, b.both(bits, b.i32(~0xFFFF)));
}

Bf16x6::Terms Bf16x6::compute(Value tile) {
  Type narrow = b.getBF16Type(), wide = b.getF32Type();
  // An infinity goes to the last term, which only meets the other side's first.
  // Anywhere else it would meet zeros and opposite signs, and give NaN.
  Value finite =
      b.select(b.less(b.apply<math::AbsFOp>(tile), b.real(INFINITY, wide)),
               tile, b.real(0, wide));
  Value high = keepHighHalf(b, finite);
  Value middle = b.convert(b.sub(finite, high), narrow);
  Value low = b.sub(b.sub(tile, high), b.convert(middle, wide));
  return {b.convert(high, narrow), middle, b.convert(low, narrow)};
}

Bf16x6::Terms Bf16x6::split(Value tile) {
  if (auto found = known.find(tile); found != known.end())
    return found->second;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointAfterValue(tile);
  // Only a matmul may use a collapsed tile.
  auto collapse = tile.getDefiningOp<tile::CollapseOp>();
  Terms terms = compute(collapse ? collapse.getSource() : tile);
  if (collapse)
    for (Value &term : terms)
      term = tile::CollapseOp::create(
          b, collapse.getType().clone(b.getBF16Type()), term);
  return known[tile] = terms;
}

/// Tensor cores truncate each addition to the size of its largest term. So the
/// small products come first, and nothing earlier is added in.
Value Bf16x6::multiply(Type result, Value lhs, Value rhs, bool transposed,
                       bool isMirrored) {
  Terms left = split(lhs), right = split(rhs);
  Value sum;
  for (auto [first, second] :
       {std::pair(2, 0), {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}}) {
    if (isMirrored)
      std::swap(first, second);
    sum = tile::MatmulOp::create(b, result, left[first], right[second], sum,
                                 transposed);
  }
  return sum;
}
