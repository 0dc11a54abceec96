#ifndef TILEFUSE_LOWERING_TILEBUILDER_H
#define TILEFUSE_LOWERING_TILEBUILDER_H

#include "dialect/tile/Ops.h"

namespace tilefuse {

using Values = llvm::SmallVector<mlir::Value>;

/// Writes arithmetic on scalars and tiles as formulas: operands broadcast to
/// their common shape, and scalar constants fold.
class TileBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using Value = mlir::Value;
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  /// A scalar constant of the element type of `like`.
  Value integer(int64_t value, mlir::Type like);
  Value real(double value, mlir::Type like);
  Value i32(int64_t value) { return integer(value, getI32Type()); }
  Value i64(int64_t value) { return integer(value, getI64Type()); }
  Value boolean(bool value) { return integer(value, getI1Type()); }

  /// `value`, repeated to fill `shape`. An empty shape leaves it as it is.
  Value spread(Value value, llvm::ArrayRef<int64_t> shape);
  /// The values, spread to their common shape.
  Values align(mlir::ValueRange values);

  template <typename Op, typename... Operands>
  Value apply(Operands... operands) {
    return createOrFold<Op>(align({operands...}),
                            llvm::ArrayRef<mlir::NamedAttribute>());
  }
  /// A copy of an elementwise op, on other operands.
  Value reapply(mlir::Operation *op, mlir::ValueRange operands);

  // On floats and on signed integers.
  Value add(Value lhs, Value rhs);
  Value sub(Value lhs, Value rhs);
  Value mul(Value lhs, Value rhs);
  Value min(Value lhs, Value rhs);
  Value max(Value lhs, Value rhs);
  /// On floats, false if either side is NaN.
  Value less(Value lhs, Value rhs);
  Value atMost(Value lhs, Value rhs);
  Value equal(Value lhs, Value rhs);
  /// Between floats, or between integers; i1 extends with zeros.
  Value convert(Value value, mlir::Type element);

  Value both(Value lhs, Value rhs) {
    return apply<mlir::arith::AndIOp>(lhs, rhs);
  }
  Value either(Value lhs, Value rhs) {
    return apply<mlir::arith::OrIOp>(lhs, rhs);
  }
  Value negate(Value condition) {
    return apply<mlir::arith::XOrIOp>(condition, boolean(true));
  }
  Value select(Value condition, Value lhs, Value rhs) {
    return apply<mlir::arith::SelectOp>(condition, lhs, rhs);
  }
  Value ceilDiv(Value lhs, Value rhs) {
    return apply<mlir::arith::CeilDivSIOp>(lhs, rhs);
  }

  /// The coordinates of the `flat`-th point of a grid, in row-major order.
  Values unflatten(Value flat, llvm::ArrayRef<Value> extents);
  Value extent(Value view, int64_t axis);
  Value reduce(tile::ReduceKind kind, Value source,
               llvm::ArrayRef<int64_t> shape);
  /// What `update` gives if the scalar `condition` holds, else `otherwise`.
  Values when(Value condition, mlir::ValueRange otherwise,
              llvm::function_ref<Values()> update);
  /// Moves the builder into a branch that is taken if `condition` holds.
  void enter(Value condition);
  /// The highest i32 in [0, limit) that passes a scalar test, or -1.
  Value find(Value limit, llvm::function_ref<Value(Value)> test);
  /// For each of the answers to a scalar test, a bit for each i32 below
  /// `count`.
  Values ballot(Value count, llvm::function_ref<Values(Value)> test);
  /// A do-while loop. The body updates the state, and says whether to go on.
  Values repeat(const Values &start, llvm::function_ref<Value(Values &)> body);
};

} // namespace tilefuse

#endif
