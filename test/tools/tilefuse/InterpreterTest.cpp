// The interpreter against values worked out by hand, and the check against
// results that are made wrong on purpose.

#include "tools/tilefuse/interpreter/Interpreter.h"
#include "dialect/fuse/Parse.h"
#include "tools/tilefuse/Check.h"

#include <gtest/gtest.h>

#include <cmath>

using namespace tilefuse::driver;
using Values = std::vector<double>;

namespace {

Tensor makeTensor(const ElementType &type, const Shape &shape,
                  const Values &values) {
  Tensor tensor = llvm::cantFail(Tensor::create(type, shape));
  for (auto [index, value] : llvm::enumerate(values))
    tensor.set(index, type.isFloat()
                          ? Number{.real = value}
                          : Number{.integer = static_cast<int64_t>(value)});
  return tensor;
}

Values getValues(const Tensor &tensor) {
  Values values;
  for (size_t index = 0; index < tensor.size(); ++index)
    values.push_back(tensor.getType().isFloat()
                         ? tensor.get(index).real
                         : static_cast<double>(tensor.get(index).integer));
  return values;
}

class Interpreter : public testing::Test {
protected:
  std::vector<Tensor> run(llvm::StringRef source, std::vector<Tensor> inputs) {
    module = llvm::ExitOnError()(
        tilefuse::fuse::parseGraphs(context, source, "test"));
    graph = *module->getOps<mlir::func::FuncOp>().begin();
    arguments = std::move(inputs);
    return llvm::cantFail(interpret(graph, arguments, Precision::Reference));
  }

  /// The check's report, which also has to agree with its verdict.
  std::string check(const Tensor &result) {
    std::string report;
    llvm::raw_string_ostream stream(report);
    bool failed =
        llvm::errorToBool(checkResults(graph, arguments, result, stream));
    EXPECT_EQ(failed, report.find("WRONG") != std::string::npos);
    return report;
  }

  /// Whether the check accepts `gradient` for the first argument.
  bool acceptsGradient(const Tensor &incoming, const Tensor &gradient) {
    return !llvm::errorToBool(checkGradients(
        graph, {{0}, {0}}, arguments, incoming, gradient, llvm::nulls()));
  }

private:
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::func::FuncOp graph;
  std::vector<Tensor> arguments;
};

TEST(ElementType, RoundsLikeApFloat) {
  using llvm::APFloat;
  for (auto [type, semantics] :
       {std::pair(&ElementType::f16, &APFloat::IEEEhalf()),
        std::pair(&ElementType::bf16, &APFloat::BFloat())}) {
    // 13 bits hit the ties of both types, at every exponent and beyond.
    for (int exponent = -150; exponent < 120; ++exponent) {
      for (int digits = 8191; digits > 4096; digits -= 7) {
        double value = std::ldexp(-digits, exponent);
        APFloat expected(value);
        bool isInexact = false;
        expected.convert(*semantics, APFloat::rmNearestTiesToEven, &isInexact);
        ASSERT_EQ(type->round(value), expected.convertToDouble()) << value;
      }
    }
  }
}

TEST_F(Interpreter, SixteenBitValuesRoundAsWritten) {
  auto results = run(R"(
    !t = tensor<2xbf16>
    func.func @f(%x: !t, %y: !t) -> !t {
      %sum = arith.addf %x, %y : !t
      %back = arith.subf %sum, %x : !t
      return %back : !t
    })",
                     {makeTensor(ElementType::bf16, {2}, {256, 256}),
                      makeTensor(ElementType::bf16, {2}, {1, 3})});
  EXPECT_EQ(getValues(results[0]), (Values{0, 4}));
}

TEST_F(Interpreter, NormsFollowTheirAxes) {
  auto results = run(R"(
    !t = tensor<2x2xf32>
    func.func @f(%x: !t, %w: tensor<2xf32>) -> (!t, !t) {
      %a = fuse.layer_norm %x over [0] weight(%w : tensor<2xf32>)
          bias(%w : tensor<2xf32>) epsilon(0.0) : !t
      %b = fuse.rms_norm %x over [0, 1] epsilon(1.0) : !t
      return %a, %b : !t, !t
    })",
                     {makeTensor(ElementType::f32, {2, 2}, {1, 5, 5, 3}),
                      makeTensor(ElementType::f32, {2}, {2, 3})});
  EXPECT_EQ(getValues(results[0]), (Values{0, 4, 6, 0}));
  EXPECT_EQ(getValues(results[1]), (Values{0.25, 1.25, 1.25, 0.75}));
}

TEST_F(Interpreter, ShapeOpsMoveElements) {
  auto results = run(R"(
    func.func @f(%ids: tensor<3xi8>) -> tensor<3x3xi32> {
      %count = fuse.iota along 0 : tensor<6xi32>
      %rows = fuse.reshape %count : tensor<6xi32> -> tensor<2x3xi32>
      %columns = fuse.transpose %rows order [1, 0] : tensor<2x3xi32> -> tensor<3x2xi32>
      %last = fuse.slice %columns[:, -1:] : tensor<3x2xi32> -> tensor<3x1xi32>
      %all = fuse.concat %last, %columns along 1
          : tensor<3x1xi32>, tensor<3x2xi32> -> tensor<3x3xi32>
      %y = fuse.gather %all[%ids] along 0 : tensor<3x3xi32>, tensor<3xi8> -> tensor<3x3xi32>
      return %y : tensor<3x3xi32>
    })",
                     {makeTensor(ElementType::i8, {3}, {2, -1, 0})});
  EXPECT_EQ(getValues(results[0]), (Values{5, 2, 5, 0, 0, 0, 3, 0, 3}));
}

TEST_F(Interpreter, AttentionGivesZerosWhereItSeesNoKey) {
  Tensor zeros = makeTensor(ElementType::f64, {1, 1, 3, 1}, {});
  auto results =
      run(R"(
    !t = tensor<1x1x3x1xf64>
    func.func @f(%q: !t, %v: !t) -> (!t, tensor<1x1x3xf64>) {
      %out, %lse = fuse.attention %q, %q, %v : !t, !t, !t -> !t, tensor<1x1x3xf64>
        mask(%batch, %head, %query, %key) {
          %visible = arith.cmpi slt, %key, %query : i32
          fuse.yield %visible : i1
        }
      return %out, %lse : !t, tensor<1x1x3xf64>
    })",
          {zeros, makeTensor(ElementType::f64, {1, 1, 3, 1}, {2, 6, NAN})});
  EXPECT_EQ(getValues(results[0]), (Values{0, 2, 4}));
  EXPECT_EQ(getValues(results[1]), (Values{-INFINITY, 0, std::log(2)}));
}

TEST_F(Interpreter, CheckFindsOneWrongElementOrASmallBias) {
  Values x;
  for (int i = 0; i < 4096; ++i)
    x.push_back(std::sin(i));
  Tensor right = run(R"(
    !t = tensor<4x1024xf16>
    func.func @f(%x: !t) -> !t {
      %y = fuse.rms_norm %x epsilon(1.0e-6) : !t
      return %y : !t
    })",
                     {makeTensor(ElementType::f16, {4, 1024}, x)})[0];
  EXPECT_EQ(check(right), "check y: ok, exact\n");

  for (double fault : {0.02, static_cast<double>(NAN)}) {
    Tensor wrong = right;
    wrong.set(2050, {right.get(2050).real + fault});
    EXPECT_TRUE(check(wrong).starts_with("check y: WRONG, element [2, 2] is"));
  }
  Tensor biased = right;
  for (size_t index = 0; index < biased.size(); ++index)
    biased.set(index, {right.get(index).real * 1.002});
  EXPECT_TRUE(check(biased).starts_with("check y: WRONG, rms error"));
}

TEST_F(Interpreter, CheckWantsCopiesAndIntegersExact) {
  constexpr llvm::StringLiteral identity =
      "func.func @f(%x: !t) -> !t { return %x : !t }";
  run(("!t = tensor<1xf32>\n" + identity).str(),
      {makeTensor(ElementType::f32, {1}, {1})});
  EXPECT_NE(
      check(makeTensor(ElementType::f32, {1}, {1 + 0x1p-23})).find("WRONG"),
      std::string::npos);
  run(("!t = tensor<1xi32>\n" + identity).str(),
      {makeTensor(ElementType::i32, {1}, {7})});
  EXPECT_NE(check(makeTensor(ElementType::i32, {1}, {8})).find("is 8, but"),
            std::string::npos);
}

TEST_F(Interpreter, JudgesGradients) {
  auto pair = [](double a, double b) {
    return makeTensor(ElementType::f32, {2}, {a, b});
  };
  run(R"(func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
    %y = fuse.softmax %x : tensor<2xf32>
    return %y : tensor<2xf32>
  })",
      {pair(3, 3)});
  EXPECT_TRUE(acceptsGradient(pair(1, 0), pair(0.25, -0.25)));
  EXPECT_FALSE(acceptsGradient(pair(1, 0), pair(0.25, -0.2501)));
  EXPECT_FALSE(acceptsGradient(pair(1, 0), pair(0.25, NAN)));
}

} // namespace
