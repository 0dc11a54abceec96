#include "lowering/emit/attention/Intervals.h"

#include "dialect/fuse/Ops.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;
using arith::CmpIPredicate;

static int64_t highestOf(Type type) {
  return llvm::maxIntN(type.getIntOrFloatBitWidth());
}

static bool fits(__int128 low, __int128 high, Type type) {
  return low >= -highestOf(type) - 1 && high <= highestOf(type);
}

IntervalEvaluator::Limits IntervalEvaluator::limitsOf(Value value) {
  if (auto found = limits.find(value); found != limits.end())
    return found->second;
  Limits result = {-highestOf(value.getType()) - 1, highestOf(value.getType())};
  APInt constant;
  if (positionOf(value))
    result = {0, fuse::AttentionOp::maxSize};
  else if (matchPattern(value, m_ConstantInt(&constant)))
    result = {constant.getSExtValue(), constant.getSExtValue()};
  else if (Operation *op = definitionInRegion(value))
    if (std::optional<Limits> exact = unwrappedLimits(op))
      if (fits(exact->low, exact->high, value.getType()))
        result = *exact;
  return limits[value] = result;
}

std::optional<IntervalEvaluator::Limits>
IntervalEvaluator::unwrappedLimits(Operation *op) {
  if (isa<arith::ExtSIOp>(op))
    return limitsOf(op->getOperand(0));
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return std::nullopt;
  Limits lhs = limitsOf(op->getOperand(0)), rhs = limitsOf(op->getOperand(1));
  if (isa<arith::AddIOp>(op))
    return Limits{lhs.low + rhs.low, lhs.high + rhs.high};
  if (isa<arith::SubIOp>(op))
    return Limits{lhs.low - rhs.high, lhs.high - rhs.low};
  auto [low, high] = std::minmax({lhs.low * rhs.low, lhs.low * rhs.high,
                                  lhs.high * rhs.low, lhs.high * rhs.high});
  return Limits{low, high};
}

Interval IntervalEvaluator::evaluate(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  std::optional<Interval> leaf = leaves(value);
  Interval result = leaf ? *leaf : derive(value.getDefiningOp());
  return known[value] = result;
}

Interval IntervalEvaluator::derive(Operation *op) {
  SmallVector<Interval> in;
  for (Value operand : op->getOperands())
    in.push_back(evaluate(operand));
  Type type = op->getResult(0).getType();

  if (isa<arith::SelectOp>(op))
    return choose(in[0].low, in[1],
                  choose(in[0].high, hull(b, in[1], in[2]), in[2]));
  if (std::optional<Interval> converted = conversion(op, in[0]))
    return *converted;
  if (op->getOperand(0).getType().isInteger(1)) {
    std::optional<Interval> result = logic(op, in);
    return result ? *result : pointwise(op, in);
  }
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return comparison(compare.getPredicate(), in[0], in[1]);
  if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return arithmetic(op, in[0], in[1]);
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp,
          arith::CeilDivSIOp, arith::ShRSIOp, arith::ShRUIOp>(op))
    return quotient(op, in[0], in[1]);
  if (isa<arith::RemSIOp, arith::RemUIOp>(op))
    return remainder(in[0], in[1]);
  if (isa<arith::MinSIOp, arith::MaxSIOp>(op))
    return {b.reapply(op, {in[0].low, in[1].low}),
            b.reapply(op, {in[0].high, in[1].high})};
  if (isa<math::AbsIOp>(op)) {
    Value zero = b.integer(0, type);
    Interval negated = {b.sub(zero, in[0].high), b.sub(zero, in[0].low)};
    return provided(b.less(anyInterval(b, type).low, in[0].low),
                    {b.max(b.max(in[0].low, negated.low), zero),
                     b.max(in[0].high, negated.high)});
  }
  return pointwise(op, in);
}

Interval IntervalEvaluator::arithmetic(Operation *op, Interval lhs,
                                       Interval rhs) {
  Type type = lhs.low.getType();
  std::optional<Limits> exact = unwrappedLimits(op);
  bool mayWrap = !exact || !fits(exact->low, exact->high, type);
  if (mayWrap)
    for (Value *bound : {&lhs.low, &lhs.high, &rhs.low, &rhs.high})
      *bound =
          b.convert(*bound, b.getIntegerType(2 * type.getIntOrFloatBitWidth()));
  auto times = [&](Value factor) {
    Value first = b.mul(lhs.low, factor), last = b.mul(lhs.high, factor);
    return Interval{b.min(first, last), b.max(first, last)};
  };
  Interval result;
  if (isa<arith::AddIOp>(op)) {
    result = {b.add(lhs.low, rhs.low), b.add(lhs.high, rhs.high)};
  } else if (isa<arith::SubIOp>(op)) {
    result = {b.sub(lhs.low, rhs.high), b.sub(lhs.high, rhs.low)};
  } else {
    result = times(rhs.low);
    result = hull(b, result, times(rhs.high));
  }
  return mayWrap ? narrow(result, type) : result;
}

/// With a positive divisor or a shift, these ops are monotonic in each operand.
Interval IntervalEvaluator::quotient(Operation *op, Interval lhs,
                                     Interval rhs) {
  Type type = lhs.low.getType();
  bool shifts = isa<arith::ShRSIOp, arith::ShRUIOp>(op);
  Value valid = b.atMost(b.integer(shifts ? 0 : 1, type), rhs.low);
  if (isa<arith::DivUIOp, arith::ShRUIOp>(op))
    valid = b.both(valid, isNatural(lhs));
  auto over = [&](Value divisor) {
    return Interval{b.reapply(op, {lhs.low, divisor}),
                    b.reapply(op, {lhs.high, divisor})};
  };
  Interval first = over(rhs.low);
  return provided(valid, hull(b, first, over(rhs.high)));
}

Interval IntervalEvaluator::remainder(Interval lhs, Interval rhs) {
  Type type = lhs.low.getType();
  Value zero = b.integer(0, type), one = b.integer(1, type);
  Value valid = b.less(zero, rhs.low);
  Value largest = b.sub(rhs.high, one);
  Interval ends = {b.apply<arith::RemUIOp>(lhs.low, rhs.low),
                   b.apply<arith::RemUIOp>(lhs.high, rhs.low)};
  Value fixed = b.equal(rhs.low, rhs.high);
  Value span = b.sub(lhs.high, lhs.low);
  Value onePeriod = b.both(fixed, b.equal(b.sub(ends.high, ends.low), span));
  Interval bounds = choose(onePeriod, ends, {zero, largest});
  return provided(b.both(valid, isNatural(lhs)), bounds);
}

Interval IntervalEvaluator::comparison(CmpIPredicate predicate, Interval lhs,
                                       Interval rhs) {
  auto unsignedAs = [&](CmpIPredicate signedPredicate) {
    Interval flipped = flipSign(lhs);
    return comparison(signedPredicate, flipped, flipSign(rhs));
  };
  switch (predicate) {
  case CmpIPredicate::slt:
    return {b.less(lhs.high, rhs.low), b.less(lhs.low, rhs.high)};
  case CmpIPredicate::sle:
    return {b.atMost(lhs.high, rhs.low), b.atMost(lhs.low, rhs.high)};
  case CmpIPredicate::sgt:
    return comparison(CmpIPredicate::slt, rhs, lhs);
  case CmpIPredicate::sge:
    return comparison(CmpIPredicate::sle, rhs, lhs);
  case CmpIPredicate::eq: {
    Interval below = comparison(CmpIPredicate::sle, lhs, rhs);
    Interval above = comparison(CmpIPredicate::sge, lhs, rhs);
    return {b.both(below.low, above.low), b.both(below.high, above.high)};
  }
  case CmpIPredicate::ne: {
    Interval same = comparison(CmpIPredicate::eq, lhs, rhs);
    return {b.negate(same.high), b.negate(same.low)};
  }
  case CmpIPredicate::ult:
    return unsignedAs(CmpIPredicate::slt);
  case CmpIPredicate::ule:
    return unsignedAs(CmpIPredicate::sle);
  case CmpIPredicate::ugt:
    return unsignedAs(CmpIPredicate::sgt);
  case CmpIPredicate::uge:
    return unsignedAs(CmpIPredicate::sge);
  }
  llvm_unreachable("unknown predicate");
}

std::optional<Interval> IntervalEvaluator::logic(Operation *op,
                                                 ArrayRef<Interval> operands) {
  if (!isa<arith::AndIOp, arith::OrIOp>(op))
    return std::nullopt;
  auto combine = [&](Value lhs, Value rhs) {
    return isa<arith::AndIOp>(op) ? b.both(lhs, rhs) : b.either(lhs, rhs);
  };
  return Interval{combine(operands[0].low, operands[1].low),
                  combine(operands[0].high, operands[1].high)};
}

std::optional<Interval> IntervalEvaluator::conversion(Operation *op,
                                                      Interval source) {
  Type type = op->getResult(0).getType();
  if (isa<arith::TruncIOp>(op) && !type.isInteger(1))
    return narrow(source, type);
  if (!isa<arith::ExtSIOp, arith::ExtUIOp>(op))
    return std::nullopt;
  if (source.low.getType().isInteger(1)) {
    Value first = b.reapply(op, source.low), last = b.reapply(op, source.high);
    return Interval{b.min(first, last), b.max(first, last)};
  }
  Interval ends = {b.convert(source.low, type), b.convert(source.high, type)};
  return isa<arith::ExtSIOp>(op) ? ends : provided(isNatural(source), ends);
}

/// Any op is known where each of its operands is one number.
Interval IntervalEvaluator::pointwise(Operation *op,
                                      ArrayRef<Interval> operands) {
  Value valid = b.boolean(true);
  Values points;
  for (Interval operand : operands) {
    valid = b.both(valid, b.equal(operand.low, operand.high));
    points.push_back(operand.low);
  }
  Value point = b.reapply(op, points);
  return provided(valid, {point, point});
}

Interval tilefuse::anyInterval(TileBuilder &b, Type type) {
  if (type.isInteger(1))
    return {b.boolean(false), b.boolean(true)};
  return {b.integer(-highestOf(type) - 1, type),
          b.integer(highestOf(type), type)};
}

Interval IntervalEvaluator::choose(Value condition, Interval lhs,
                                   Interval rhs) {
  return {b.select(condition, lhs.low, rhs.low),
          b.select(condition, lhs.high, rhs.high)};
}

Interval IntervalEvaluator::provided(Value valid, Interval bounds) {
  return choose(valid, bounds, anyInterval(b, bounds.low.getType()));
}

Interval tilefuse::hull(TileBuilder &b, Interval lhs, Interval rhs) {
  if (tile::elementOf(lhs.low.getType()).isInteger(1))
    return {b.both(lhs.low, rhs.low), b.either(lhs.high, rhs.high)};
  return {b.min(lhs.low, rhs.low), b.max(lhs.high, rhs.high)};
}

Interval IntervalEvaluator::narrow(Interval wide, Type type) {
  Interval ends = {b.convert(wide.low, type), b.convert(wide.high, type)};
  Value valid = b.boolean(true);
  for (auto [end, exact] :
       {std::pair{ends.low, wide.low}, {ends.high, wide.high}})
    valid = b.both(valid, b.equal(b.convert(end, exact.getType()), exact));
  return provided(valid, ends);
}

/// Flipping the sign bit turns unsigned order into signed order.
Interval IntervalEvaluator::flipSign(Interval bounds) {
  Value sign = anyInterval(b, bounds.low.getType()).low;
  Interval flipped = {b.apply<arith::XOrIOp>(bounds.low, sign),
                      b.apply<arith::XOrIOp>(bounds.high, sign)};
  return provided(b.atMost(flipped.low, flipped.high), flipped);
}

Value IntervalEvaluator::isNatural(Interval bounds) {
  return b.atMost(b.integer(0, bounds.low.getType()), bounds.low);
}
