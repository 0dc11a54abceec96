#include "runtime/launcher/Program.h"

#include <algorithm>
#include <bit>

namespace tilefuse::runtime {
namespace {

constexpr Interval everything;

[[gnu::always_inline]] inline bool divide(Opcode opcode, int64_t a, int64_t b,
                                          int64_t &result) {
  if (b == 0) {
    result = opcode == Opcode::Remainder ? a : 0;
    return true;
  }
  if (b == -1) {
    result = 0;
    return opcode == Opcode::Remainder ||
           !__builtin_sub_overflow(0, a, &result);
  }
  const int64_t remainder = a % b;
  result = opcode == Opcode::Remainder ? remainder : a / b;
  if (remainder == 0)
    return true;
  const bool negative = (remainder < 0) != (b < 0);
  if (opcode == Opcode::FloorDivide && negative)
    --result;
  if (opcode == Opcode::CeilDivide && !negative)
    ++result;
  return true;
}

/// Applies an opcode with two operands. False on overflow.
[[gnu::always_inline]] inline bool apply(Opcode opcode, int64_t a, int64_t b,
                                         int64_t &result) {
  auto give = [&](int64_t value) {
    result = value;
    return true;
  };
  switch (opcode) {
  case Opcode::Add:
    return !__builtin_add_overflow(a, b, &result);
  case Opcode::Subtract:
    return !__builtin_sub_overflow(a, b, &result);
  case Opcode::Multiply:
    return !__builtin_mul_overflow(a, b, &result);
  case Opcode::Divide:
  case Opcode::FloorDivide:
  case Opcode::CeilDivide:
  case Opcode::Remainder:
    return divide(opcode, a, b, result);
  case Opcode::Min:
    return give(std::min(a, b));
  case Opcode::Max:
    return give(std::max(a, b));
  case Opcode::And:
    return give(a & b);
  case Opcode::Or:
    return give(a | b);
  case Opcode::Xor:
    return give(a ^ b);
  case Opcode::ShiftLeft:
    return b >= 0 && b < 63 &&
           !__builtin_mul_overflow(a, int64_t{1} << b, &result);
  case Opcode::ShiftRight:
    return b >= 0 && b < 64 && give(a >> b);
  case Opcode::Equal:
    return give(a == b);
  case Opcode::NotEqual:
    return give(a != b);
  case Opcode::Less:
    return give(a < b);
  case Opcode::LessOrEqual:
    return give(a <= b);
  default:
    return false;
  }
}

Interval join(Interval a, Interval b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

/// For an opcode that is monotonic in each operand while the other is fixed.
Interval boundByCorners(Opcode opcode, Interval a, Interval b) {
  Interval result{everything.high, everything.low};
  for (int64_t x : {a.low, a.high}) {
    for (int64_t y : {b.low, b.high}) {
      int64_t corner = 0;
      if (!apply(opcode, x, y, corner)) {
        // Evaluation stops at an overflow, so saturating loses no value.
        const bool sum = opcode == Opcode::Add || opcode == Opcode::Subtract;
        const bool negative = sum ? x < 0 : (x < 0) != (y < 0);
        corner = negative ? everything.low : everything.high;
      }
      result = join(result, {corner, corner});
    }
  }
  return result;
}

Interval boundQuotient(Opcode opcode, Interval a, Interval b) {
  if (b.low > 0 || b.high < 0)
    return boundByCorners(opcode, a, b);
  Interval result{0, 0};
  if (b.high > 0)
    result = join(result, boundByCorners(opcode, a, {1, b.high}));
  if (b.low < 0)
    result = join(result, boundByCorners(opcode, a, {b.low, -1}));
  return result;
}

Interval boundBinary(Opcode opcode, Interval a, Interval b) {
  if (int64_t exact = 0;
      a.low == a.high && b.low == b.high && apply(opcode, a.low, b.low, exact))
    return {exact, exact};
  switch (opcode) {
  case Opcode::Divide:
  case Opcode::FloorDivide:
  case Opcode::CeilDivide:
    return boundQuotient(opcode, a, b);
  case Opcode::Remainder:
    if (a.low >= 0 && b.low > 0)
      return {0, std::min(a.high, b.high - 1)};
    return join(a, {0, 0});
  case Opcode::And:
  case Opcode::Or:
  case Opcode::Xor:
    if (opcode == Opcode::And && a.low >= 0)
      return {0, a.high};
    if (a.low < 0 || b.low < 0)
      return everything;
    return {0,
            static_cast<int64_t>(
                std::bit_ceil(static_cast<uint64_t>(a.high | b.high) + 1) - 1)};
  case Opcode::ShiftLeft:
  case Opcode::ShiftRight:
    return b.low >= 0 && b.high < 63 ? boundByCorners(opcode, a, b)
                                     : everything;
  case Opcode::Equal:
  case Opcode::NotEqual:
    return {0, 1};
  default:
    return boundByCorners(opcode, a, b);
  }
}

} // namespace

bool Program::evaluate(const int64_t *inputs, int64_t *values) const {
  int64_t *result = values;
  for (const auto &[opcode, operands, immediate] : instructions) {
    if (opcode == Opcode::Input)
      *result = inputs[immediate];
    else if (opcode == Opcode::Constant)
      *result = immediate;
    else if (opcode == Opcode::Select)
      *result = values[operands[values[operands[0]] != 0 ? 1 : 2]];
    else if (!apply(opcode, values[operands[0]], values[operands[1]], *result))
      return false;
    ++result;
  }
  return true;
}

std::vector<Interval>
Program::bound(const std::vector<Interval> &inputs) const {
  std::vector<Interval> values;
  values.reserve(size());
  for (const auto &[opcode, operands, immediate] : instructions) {
    if (opcode == Opcode::Input) {
      values.push_back(inputs[immediate]);
    } else if (opcode == Opcode::Constant) {
      values.push_back({immediate, immediate});
    } else if (opcode != Opcode::Select) {
      values.push_back(
          boundBinary(opcode, values[operands[0]], values[operands[1]]));
    } else if (Interval test = values[operands[0]]; test.low == test.high) {
      values.push_back(values[operands[test.low != 0 ? 1 : 2]]);
    } else {
      values.push_back(join(values[operands[1]], values[operands[2]]));
    }
  }
  return values;
}

} // namespace tilefuse::runtime
