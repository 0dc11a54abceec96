// Results that overwrite an argument, and 8-bit floats.
#include "test/runtime/Handwritten.h"

namespace tilefuse::runtime::test {
namespace {

class UpdateTest : public Handwritten {
protected:
  void SetUp() override {
    Handwritten::SetUp();
    ASSERT_TRUE(succeeds(loadWith({{"y", 0}})));
    y = x;
  }

  tilefuse_status loadWith(const std::map<std::string, int> &updates) {
    Sections edited = sections;
    std::string &text = edited["interface"];
    for (const auto &[result, argument] : updates)
      text.insert(text.find("\"name\": \"" + result + "\""),
                  concat("\"updates\": ", argument, ", "));
    return load(packSections(edited));
  }
};

TEST_F(UpdateTest, ParameterNamesTheArgument) {
  EXPECT_EQ(tilefuse_result_at(function, 0)->updates, 0);
  EXPECT_EQ(tilefuse_result_at(function, 1)->updates, -1);
  EXPECT_EQ(tilefuse_argument_at(function, 0)->updates, -1);
}

TEST_F(UpdateTest, ResultIsTheSameTensorOrNull) {
  x.strides = y.strides = {1024, 128, 1};
  ASSERT_TRUE(succeeds(run()));
  const tilefuse_call *raw = call.describe();
  call.resultPointers[0] = nullptr;
  ASSERT_TRUE(succeeds(tilefuse_launch(function, raw)));
  ASSERT_EQ(fake.launches.size(), 4U);
  EXPECT_EQ(fake.launches[1].parameters[1], int64_t{xAddress});
  EXPECT_EQ(fake.launches[3].parameters[1], int64_t{xAddress});
  call.resultPointers[1] = nullptr;
  EXPECT_TRUE(failsWith(tilefuse_launch(function, raw),
                        TILEFUSE_INVALID_ARGUMENT,
                        "'sums': expected a tensor"));
}

TEST_F(UpdateTest, RefusesAnotherTensor) {
  y.data = at(yAddress);
  EXPECT_TRUE(isRefused("the update of 'x': expected the same tensor"));
  y = x;
  y.strides = {64, 128, 1};
  EXPECT_TRUE(isRefused("the update of 'x': expected the same tensor"));
}

TEST_F(UpdateTest, RefusesABroadcastArgument) {
  x.strides = y.strides = {0, 64, 1};
  EXPECT_TRUE(isRefused("the update of 'x': expected elements that do not"));
}

TEST_F(UpdateTest, RefusesOverlapWithAnythingElse) {
  bias.data = at(xAddress + 64);
  EXPECT_TRUE(isRefused("of its own, but it overlaps argument 'bias'"));
  bias.data = at(2 << 20);
  sums.data = at(xAddress);
  EXPECT_TRUE(isRefused("result 'sums': expected memory of its own"));
}

TEST_F(UpdateTest, RefusesMalformedInterface) {
  auto isInvalid = [&](const std::map<std::string, int> &updates,
                       const std::string &messagePart) {
    return failsWith(loadWith(updates), TILEFUSE_INVALID_BUNDLE, messagePart);
  };
  EXPECT_TRUE(isInvalid({{"y", 4}}, "out of range"));
  EXPECT_TRUE(isInvalid({{"y", -1}}, "out of range"));
  EXPECT_TRUE(isInvalid({{"y", 1}}, "does not fit the argument"));
  EXPECT_TRUE(isInvalid({{"sums", 2}}, "does not fit the argument"));
}

using Float8Test = Handwritten;

TEST_F(Float8Test, TypesHaveTheCodesOfDlpack) {
  std::string &text = sections["interface"];
  text.replace(text.rfind("bf16"), 4, "f8E4M3FN");
  ASSERT_TRUE(succeeds(load(packSections(sections))));
  y.type = {12, 8, 1};
  EXPECT_TRUE(isRefused("expected type f8E4M3FN, got f8E5M2"));
  y.type = {10, 8, 1};
  y.data = at(yAddress + 1);
  EXPECT_TRUE(succeeds(run()));

  text.replace(text.find("i32"), 3, "f8E5M2");
  EXPECT_TRUE(failsWith(load(packSections(sections)), TILEFUSE_INVALID_BUNDLE,
                        "a scalar has a float type of under 32 bits"));
}

} // namespace
} // namespace tilefuse::runtime::test
