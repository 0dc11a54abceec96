// Roundings to 16 bits, and the integer ops at their edges.

#include "test/codegen/TileProgram.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace tilefuse;
using llvm::APFloat;

namespace {

struct ShortFloat {
  std::string name;
  const llvm::fltSemantics &semantics;

  double toDouble(uint16_t bits) const {
    return APFloat(semantics, llvm::APInt(16, bits)).convertToDouble();
  }
  uint16_t round(double value) const {
    APFloat number(value);
    bool isInexact = false;
    number.convert(semantics, APFloat::rmNearestTiesToEven, &isInexact);
    return number.bitcastToAPInt().getZExtValue();
  }
  bool matches(uint16_t bits, double expected) const {
    return std::isnan(expected) ? std::isnan(toDouble(bits))
                                : bits == round(expected);
  }
};

std::vector<ShortFloat> listShortFloats() {
  return {{"f16", APFloat::IEEEhalf()}, {"bf16", APFloat::BFloat()}};
}

/// Each 16-bit number, the tie above it, and the neighbours of that tie.
template <typename T>
void checkTruncation(const std::string &wide) {
  for (const ShortFloat &type : listShortFloats()) {
    std::vector<T> x;
    for (uint16_t bits = 0; bits < UINT16_MAX; ++bits) {
      T tie = (type.toDouble(bits) + type.toDouble(bits + 1)) / 2;
      x.insert(x.end(), {T(type.toDouble(bits)), tie, std::nextafter(tie, T(0)),
                         std::nextafter(tie, 2 * tie)});
    }
    x.push_back(std::numeric_limits<T>::max());
    for (const std::string &cpu : listRunnableCpus()) {
      auto actual =
          mapOnHost<uint16_t>("%result = arith.truncf %x : $in to $out", wide,
                              type.name, cpu, x, x);
      for (auto [input, bits] : llvm::zip(x, actual))
        ASSERT_TRUE(type.matches(bits, input))
            << input << " to " << type.name << " on " << cpu;
    }
  }
}

TEST(ShortFloatTest, RoundsOnceFromF32) { checkTruncation<float>("f32"); }
TEST(ShortFloatTest, RoundsOnceFromF64) { checkTruncation<double>("f64"); }

TEST(ShortFloatTest, RoundsEachStepOfAChain) {
  std::vector<uint16_t> x(1 << 16), y(x.size());
  std::iota(x.begin(), x.end(), 0);
  std::generate(y.begin(), y.end(), std::mt19937(1));
  const std::string chain = R"(
    %product = arith.mulf %x, %y : $in
    %less = arith.cmpf olt, %x, %y : $in
    %minus = arith.negf %y : $in
    %term = arith.select %less, %x, %minus : tensor<64xi1>, $in
    %result = arith.addf %product, %term : $in)";
  for (const ShortFloat &type : listShortFloats()) {
    for (const std::string &cpu : listRunnableCpus()) {
      auto actual = mapOnHost<uint16_t>(chain, type.name, type.name, cpu, x, y);
      for (size_t i = 0; i < x.size(); ++i) {
        double a = type.toDouble(x[i]), b = type.toDouble(y[i]);
        double expected = type.toDouble(type.round(a * b)) + (a < b ? a : -b);
        ASSERT_TRUE(type.matches(actual[i], expected))
            << a << ", " << b << " in " << type.name << " on " << cpu;
      }
    }
  }
}

using Integers = std::vector<int32_t>;

Integers compute(const std::string &op, const Integers &x, const Integers &y) {
  return mapOnHost<int32_t>("%result = " + op + " %x, %y : $in", "i32", "i32",
                            "", x, y);
}

TEST(IntegerTest, DivisionNeverTraps) {
  Integers x = {7, -7, 7, -7, 6, 7, INT32_MIN}, y = {2, 2, -2, -2, -2, 0, -1};
  EXPECT_EQ(compute("arith.divsi", x, y),
            (Integers{3, -3, -3, 3, -3, 0, INT32_MIN}));
  EXPECT_EQ(compute("arith.floordivsi", x, y),
            (Integers{3, -4, -4, 3, -3, 0, INT32_MIN}));
  EXPECT_EQ(compute("arith.ceildivsi", x, y),
            (Integers{4, -3, -3, 4, -3, 0, INT32_MIN}));
  EXPECT_EQ(compute("arith.remsi", x, y), (Integers{1, -1, 1, -1, 0, 0, 0}));
  x = {7, -1, 7};
  y = {2, 2, 0};
  EXPECT_EQ(compute("arith.divui", x, y), (Integers{3, INT32_MAX, 0}));
  EXPECT_EQ(compute("arith.ceildivui", x, y), (Integers{4, INT32_MIN, 0}));
  EXPECT_EQ(compute("arith.remui", x, y), (Integers{1, 1, 0}));
}

TEST(IntegerTest, OversizedShiftsLoseEveryBit) {
  Integers x = {-8, -8, -8, 8}, y = {1, 32, -1, 40};
  EXPECT_EQ(compute("arith.shli", x, y), (Integers{-16, 0, 0, 0}));
  EXPECT_EQ(compute("arith.shrui", x, y), (Integers{INT32_MAX - 3, 0, 0, 0}));
  EXPECT_EQ(compute("arith.shrsi", x, y), (Integers{-4, -1, -1, 0}));
}

TEST(IntegerTest, Powers) {
  EXPECT_EQ(
      compute("math.ipowi", {3, -2, 0, 5, -1, 1, 2}, {4, 3, 0, -1, -3, -2, 32}),
      (Integers{81, -8, 1, 0, -1, 1, 0}));
}

TEST(IntegerTest, ConversionsSaturate) {
  std::vector<float> x = {2.9F, -2.9F, 1e20F, -1e20F, NAN};
  auto convert = [&](const std::string &op) {
    return mapOnHost<int32_t>("%result = " + op + " %x : $in to $out", "f32",
                              "i32", "", x, x);
  };
  EXPECT_EQ(convert("arith.fptosi"),
            (Integers{2, -2, INT32_MAX, INT32_MIN, 0}));
  EXPECT_EQ(convert("arith.fptoui"), (Integers{2, 0, -1, 0, 0}));
}

TEST(IntegerTest, WideProductsDoNotWrap) {
  std::vector<int64_t> x = {INT64_MAX, INT64_MIN, 3}, y = {INT64_MAX, 4, 2};
  auto isGreater = mapOnHost<uint8_t>(R"(
    %a = arith.extsi %x : $in to tensor<64xi128>
    %b = arith.extsi %y : $in to tensor<64xi128>
    %product = arith.muli %a, %b : tensor<64xi128>
    %result = arith.cmpi sgt, %product, %a : tensor<64xi128>)",
                                      "i64", "i1", "", x, y);
  EXPECT_EQ(isGreater, (std::vector<uint8_t>{1, 0, 1}));
}

} // namespace
