// The integer programs of plans.
#include "runtime/launcher/Program.h"

#include <gtest/gtest.h>

#include <optional>
#include <random>

namespace tilefuse::runtime {
namespace {

constexpr int64_t lowest = Interval().low, highest = Interval().high;

/// Applies `opcode` to the first three inputs.
Program makeProgram(Opcode opcode) {
  return {{{Opcode::Input, {}, 0},
           {Opcode::Input, {}, 1},
           {Opcode::Input, {}, 2},
           {opcode, {0, 1, 2}}}};
}

std::optional<int64_t> evaluate(Opcode opcode, int64_t a, int64_t b,
                                int64_t c = 0) {
  const int64_t inputs[] = {a, b, c};
  int64_t values[4];
  return makeProgram(opcode).evaluate(inputs, values) ? std::optional(values[3])
                                                      : std::nullopt;
}

TEST(Arithmetic, DivisionsRoundAsNamed) {
  EXPECT_EQ(evaluate(Opcode::Divide, -7, 2), -3);
  EXPECT_EQ(evaluate(Opcode::Remainder, -7, 2), -1);
  EXPECT_EQ(evaluate(Opcode::FloorDivide, -7, 2), -4);
  EXPECT_EQ(evaluate(Opcode::FloorDivide, 7, 2), 3);
  EXPECT_EQ(evaluate(Opcode::CeilDivide, -7, 2), -3);
  EXPECT_EQ(evaluate(Opcode::CeilDivide, -7, -2), 4);
  EXPECT_EQ(evaluate(Opcode::CeilDivide, highest, 2), highest / 2 + 1);
}

TEST(Arithmetic, DivisionByZeroIsDefined) {
  EXPECT_EQ(evaluate(Opcode::CeilDivide, 5, 0), 0);
  EXPECT_EQ(evaluate(Opcode::Remainder, 5, 0), 5);
}

TEST(Arithmetic, OverflowIsAnError) {
  EXPECT_EQ(evaluate(Opcode::Add, highest, 1), std::nullopt);
  EXPECT_EQ(evaluate(Opcode::Subtract, lowest, 1), std::nullopt);
  EXPECT_EQ(evaluate(Opcode::Multiply, highest / 2 + 1, 2), std::nullopt);
  EXPECT_EQ(evaluate(Opcode::Divide, lowest, -1), std::nullopt);
  EXPECT_EQ(evaluate(Opcode::Remainder, lowest, -1), 0);
  EXPECT_EQ(evaluate(Opcode::ShiftLeft, 2, 62), std::nullopt);
  EXPECT_EQ(evaluate(Opcode::ShiftRight, 2, 64), std::nullopt);
}

TEST(Arithmetic, BoundsHoldEveryValue) {
  const std::vector<int64_t> points{
      lowest, lowest / 2, -9, -2, -1, 0, 1, 2, 7, 62, highest / 2, highest};
  std::mt19937 random(1);
  for (auto opcode = Opcode::Add; opcode <= Opcode::Select;
       opcode = static_cast<Opcode>(static_cast<int>(opcode) + 1)) {
    const Program program = makeProgram(opcode);
    for (int trial = 0; trial < 3000; ++trial) {
      std::vector<Interval> ranges;
      int64_t inputs[3], values[4];
      for (int64_t &input : inputs) {
        int64_t drawn[3];
        for (int64_t &number : drawn)
          number = points[random() % points.size()];
        std::sort(drawn, drawn + 3);
        ranges.push_back({drawn[0], drawn[2]});
        input = drawn[1];
      }
      const Interval bound = program.bound(ranges).back();
      ASSERT_TRUE(!program.evaluate(inputs, values) ||
                  (bound.low <= values[3] && values[3] <= bound.high))
          << "opcode " << static_cast<int>(opcode) << " on " << inputs[0]
          << " and " << inputs[1];
    }
  }
}

TEST(Arithmetic, BoundOfAQuotientIsTight) {
  EXPECT_EQ(makeProgram(Opcode::CeilDivide)
                .bound({{0, 1000}, {128, 128}, {}})[3]
                .high,
            8);
}

} // namespace
} // namespace tilefuse::runtime
