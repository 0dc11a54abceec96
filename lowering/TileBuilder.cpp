#include "lowering/TileBuilder.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;
using tile::elementOf;
using tile::shapeOf;

static bool isFloat(Value value) {
  return isa<FloatType>(elementOf(value.getType()));
}

static Type withElement(Type type, Type element) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(element) : element;
}

Value TileBuilder::integer(int64_t value, Type like) {
  Type type = elementOf(like);
  APInt bits(type.getIntOrFloatBitWidth(), value, /*isSigned=*/true,
             /*implicitTrunc=*/true);
  return arith::ConstantOp::create(*this, getIntegerAttr(type, bits));
}

Value TileBuilder::real(double value, Type like) {
  return arith::ConstantOp::create(*this, getFloatAttr(elementOf(like), value));
}

Value TileBuilder::spread(Value value, ArrayRef<int64_t> shape) {
  if (shape.empty() || ArrayRef(shapeOf(value.getType())) == shape)
    return value;
  auto type = RankedTensorType::get(shape, elementOf(value.getType()));
  if (isa<RankedTensorType>(value.getType()))
    return tile::BroadcastOp::create(*this, type, value);
  return tile::SplatOp::create(*this, type, value);
}

Values TileBuilder::align(ValueRange values) {
  tile::Index shape;
  for (Type type : values.getTypes()) {
    tile::Index own = shapeOf(type);
    shape.resize(std::max(shape.size(), own.size()), 1);
    for (auto [common, size] : llvm::zip(shape, own))
      common = std::max(common, size);
  }
  Values aligned;
  for (Value value : values)
    aligned.push_back(spread(value, shape));
  return aligned;
}

Value TileBuilder::reapply(Operation *op, ValueRange operands) {
  Values aligned = align(operands);
  Operation *copy = op->clone();
  copy->setOperands(aligned);
  if (!aligned.empty())
    copy->getResult(0).setType(withElement(
        aligned.front().getType(), elementOf(op->getResult(0).getType())));
  return insert(copy)->getResult(0);
}

Value TileBuilder::add(Value lhs, Value rhs) {
  return isFloat(lhs) ? apply<arith::AddFOp>(lhs, rhs)
                      : apply<arith::AddIOp>(lhs, rhs);
}

Value TileBuilder::sub(Value lhs, Value rhs) {
  return isFloat(lhs) ? apply<arith::SubFOp>(lhs, rhs)
                      : apply<arith::SubIOp>(lhs, rhs);
}

Value TileBuilder::mul(Value lhs, Value rhs) {
  return isFloat(lhs) ? apply<arith::MulFOp>(lhs, rhs)
                      : apply<arith::MulIOp>(lhs, rhs);
}

Value TileBuilder::min(Value lhs, Value rhs) {
  return isFloat(lhs) ? apply<arith::MinNumFOp>(lhs, rhs)
                      : apply<arith::MinSIOp>(lhs, rhs);
}

Value TileBuilder::max(Value lhs, Value rhs) {
  return isFloat(lhs) ? apply<arith::MaxNumFOp>(lhs, rhs)
                      : apply<arith::MaxSIOp>(lhs, rhs);
}

static Value compare(TileBuilder &b, arith::CmpFPredicate onFloats,
                     arith::CmpIPredicate onIntegers, Value lhs, Value rhs) {
  Values sides = b.align({lhs, rhs});
  return isFloat(lhs)
             ? b.createOrFold<arith::CmpFOp>(onFloats, sides[0], sides[1])
             : b.createOrFold<arith::CmpIOp>(onIntegers, sides[0], sides[1]);
}

Value TileBuilder::less(Value lhs, Value rhs) {
  return compare(*this, arith::CmpFPredicate::OLT, arith::CmpIPredicate::slt,
                 lhs, rhs);
}

Value TileBuilder::atMost(Value lhs, Value rhs) {
  return compare(*this, arith::CmpFPredicate::OLE, arith::CmpIPredicate::sle,
                 lhs, rhs);
}

Value TileBuilder::equal(Value lhs, Value rhs) {
  return compare(*this, arith::CmpFPredicate::OEQ, arith::CmpIPredicate::eq,
                 lhs, rhs);
}

Value TileBuilder::convert(Value value, Type element) {
  Type from = elementOf(value.getType());
  if (from == element)
    return value;
  Type type = withElement(value.getType(), element);
  bool narrows = element.getIntOrFloatBitWidth() < from.getIntOrFloatBitWidth();
  if (isFloat(value))
    return narrows ? createOrFold<arith::TruncFOp>(type, value)
                   : createOrFold<arith::ExtFOp>(type, value);
  if (narrows)
    return createOrFold<arith::TruncIOp>(type, value);
  return from.isInteger(1) ? createOrFold<arith::ExtUIOp>(type, value)
                           : createOrFold<arith::ExtSIOp>(type, value);
}

Values TileBuilder::unflatten(Value flat, ArrayRef<Value> extents) {
  Values coordinates(extents.size());
  for (size_t axis = extents.size(); axis-- > 0;) {
    coordinates[axis] =
        axis ? apply<arith::RemUIOp>(flat, extents[axis]) : flat;
    if (axis)
      flat = apply<arith::DivUIOp>(flat, extents[axis]);
  }
  return coordinates;
}

Value TileBuilder::extent(Value view, int64_t axis) {
  int64_t size = cast<tile::ViewType>(view.getType()).getShape()[axis];
  if (!ShapedType::isDynamic(size))
    return i64(size);
  return tile::ExtentOp::create(*this, getI64Type(), view, axis);
}

Value TileBuilder::reduce(tile::ReduceKind kind, Value source,
                          ArrayRef<int64_t> shape) {
  Type type = RankedTensorType::get(shape, elementOf(source.getType()));
  if (type == source.getType())
    return source;
  return tile::ReduceOp::create(*this, TypeRange(type), ValueRange(source),
                                ArrayRef(kind))
      .getResult(0);
}

Values TileBuilder::when(Value condition, ValueRange otherwise,
                         function_ref<Values()> update) {
  if (matchPattern(condition, m_Zero()))
    return otherwise;
  if (matchPattern(condition, m_One()))
    return update();
  auto branch = scf::IfOp::create(*this, otherwise.getTypes(), condition,
                                  /*addThenBlock=*/true,
                                  /*addElseBlock=*/!otherwise.empty());
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(*this, update());
  if (!otherwise.empty()) {
    setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(*this, otherwise);
  }
  return branch.getResults();
}

void TileBuilder::enter(Value condition) {
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  setInsertionPointToStart(branch.thenBlock());
}

Value TileBuilder::find(Value limit, function_ref<Value(Value)> test) {
  auto op = tile::FindOp::create(*this, getI32Type(), limit);
  InsertionGuard guard(*this);
  Block *body = createBlock(&op.getRegion(), {}, getI32Type(), getLoc());
  tile::YieldOp::create(*this, test(body->getArgument(0)));
  return op;
}

Values TileBuilder::ballot(Value count, function_ref<Values(Value)> test) {
  Region region;
  Values answers;
  {
    InsertionGuard guard(*this);
    answers =
        test(createBlock(&region, {}, getI32Type(), getLoc())->getArgument(0));
    tile::YieldOp::create(*this, answers);
  }
  auto op = tile::BallotOp::create(
      *this, SmallVector<Type>(answers.size(), getI32Type()), count);
  op.getRegion().takeBody(region);
  return op.getResults();
}

Values TileBuilder::repeat(const Values &start,
                           function_ref<Value(Values &)> body) {
  auto iterate = [&](OpBuilder &inner, Location, ValueRange arguments) {
    InsertionGuard guard(*this);
    setInsertionPointToEnd(inner.getBlock());
    Values state(arguments);
    Value goesOn = body(state);
    scf::ConditionOp::create(*this, goesOn, state);
  };
  auto passOn = [](OpBuilder &inner, Location loc, ValueRange arguments) {
    scf::YieldOp::create(inner, loc, arguments);
  };
  return scf::WhileOp::create(*this, ValueRange(start).getTypes(), start,
                              iterate, passOn)
      .getResults();
}
