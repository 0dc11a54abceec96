// What the tuner accepts as the default schedule's result.

#include "tools/tilefuse/tuner/Agreement.h"

#include <gtest/gtest.h>

#include <cmath>

using namespace tilefuse::driver;

namespace {

/// 1,000 elements near 1, each `factor` times as large, of which one is `odd`.
Tensor makeResult(const ElementType &type, double factor, double odd) {
  Tensor tensor = llvm::cantFail(Tensor::create(type, {1000}));
  for (size_t index = 0; index < tensor.size(); ++index)
    tensor.set(index,
               {.real = factor * (1 + static_cast<double>(index) / 1000)});
  tensor.set(500, {.real = odd});
  return tensor;
}

TEST(Agreement, AllowsRoundingButNoWrongElement) {
  for (const ElementType *type : {&ElementType::bf16, &ElementType::f16,
                                  &ElementType::f32, &ElementType::f64}) {
    const double unit = std::ldexp(1, -type->precision);
    auto agrees = [&](double factor, double odd) {
      return agree(makeResult(*type, factor, odd), makeResult(*type, 1, 1),
                   type->precision);
    };
    EXPECT_TRUE(agrees(1 + unit, 1 + 2 * unit)) << type->name.str();
    EXPECT_FALSE(agrees(1.05, 1)) << type->name.str();
    for (double odd : {0.0, 1.1, double{NAN}, double{INFINITY}})
      EXPECT_FALSE(agrees(1, odd)) << type->name.str() << " " << odd;
  }
}

TEST(Agreement, OnlyQuantisedIntegersMayDifferByOne) {
  auto agrees = [](const ElementType &type, int64_t difference) {
    const Tensor expected = llvm::cantFail(Tensor::create(type, {4}));
    Tensor result = expected;
    result.set(2, {.integer = difference});
    return agree(result, expected, ElementType::bf16.precision);
  };
  EXPECT_TRUE(agrees(ElementType::i8, 1));
  EXPECT_FALSE(agrees(ElementType::i8, 2));
  EXPECT_FALSE(agrees(ElementType::i32, 1));
}

} // namespace
