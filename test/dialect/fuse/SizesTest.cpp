#include "dialect/fuse/Sizes.h"
#include "dialect/fuse/Graph.h"
#include "dialect/fuse/Parse.h"

#include "llvm/Support/FormatVariadic.h"

#include <gtest/gtest.h>

using namespace tilefuse::fuse;
using Strings = std::vector<std::string>;

namespace {

const Size a = Size::dimension(0, 0);
const Size b = Size::dimension(0, 1);

TEST(Size, EqualityIgnoresHowItWasBuilt) {
  EXPECT_EQ(a * 4096 * b, b * (a * 64) * 64);
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ((a * 4096 + 5).floorDiv(128), a * 32);
  EXPECT_EQ(Size::min(a, b), Size::min(b, a));
  EXPECT_EQ(Size::max(a + 1, a), a + 1);
  EXPECT_NE(a.floorDiv(2) * 2, a);
}

TEST(Size, DividesOnlyWhatDividesEveryTerm) {
  EXPECT_EQ((a * b * 6 + a * 2).divideExactly(a * 2), b * 3 + 1);
  EXPECT_FALSE((a * b + b).divideExactly(a));
  EXPECT_FALSE(a.divideExactly(0));
}

TEST(Size, OverflowIsNeverAValue) {
  EXPECT_TRUE((a * INT64_MAX * 2 * 0).isTooLarge());
  EXPECT_FALSE((Size(INT64_MAX) + 1).getConstant());
  Size grown = a + b;
  for (int i = 0; i < 64; ++i)
    grown = grown * grown;
  EXPECT_TRUE(grown.isTooLarge());
}

/// Walks the tree, as the passes that translate sizes do.
int64_t evaluate(const Size &size, llvm::ArrayRef<int64_t> shape) {
  if (size.getKind() == Size::Kind::Constant)
    return *size.getConstant();
  if (size.getKind() == Size::Kind::Dimension)
    return shape[size.getAxis()];
  int64_t lhs = evaluate(size.getLhs(), shape);
  int64_t rhs = evaluate(size.getRhs(), shape);
  switch (size.getKind()) {
  case Size::Kind::Add:
    return lhs + rhs;
  case Size::Kind::Multiply:
    return lhs * rhs;
  case Size::Kind::FloorDivide:
    return llvm::divideFloorSigned(lhs, rhs);
  default:
    return size.getKind() == Size::Kind::Min ? std::min(lhs, rhs)
                                             : std::max(lhs, rhs);
  }
}

TEST(Size, KeepsItsValue) {
  Size size = (a * 3 - b * b * 4 + 7).ceilDiv(4) * Size::min(a, b) -
              Size::max(a * b, 5);
  for (int64_t x = 0; x < 9; ++x)
    for (int64_t y = 0; y < 9; ++y)
      EXPECT_EQ(evaluate(size, {x, y}),
                llvm::divideCeilSigned(3 * x - 4 * y * y + 7, 4) *
                        std::min(x, y) -
                    std::max<int64_t>(x * y, 5));
}

struct Analysis {
  Strings names;
  /// Of the first result.
  Strings shape;
  Strings conditions;

  explicit Analysis(llvm::StringRef source) {
    mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
    auto module = llvm::ExitOnError()(parseGraphs(context, source, "test"));
    auto graph = *module->getOps<mlir::func::FuncOp>().begin();
    for (unsigned index = 0; index < graph.getNumArguments(); ++index)
      names.push_back(getArgumentName(graph, index));
    for (unsigned index = 0; index < graph.getNumResults(); ++index)
      names.push_back(getResultName(graph, index));

    Sizes sizes = *Sizes::analyze(graph);
    for (const Size &size : sizes.getShape(graph.front().back().getOperand(0)))
      shape.push_back(size.str(names));
    for (const SizeCondition &condition : sizes.getConditions())
      conditions.push_back(llvm::formatv("{0} must {1} {2}", condition.subject,
                                         condition.getRelation(),
                                         condition.expected.str(names)));
  }
};

TEST(Sizes, LaterArgumentsAreMeasuredAgainstEarlierOnes) {
  Analysis analysis(R"(
    !t = tensor<?x?xf32>
    func.func @f(%x: !t, %y: !t, %w: tensor<64xf32>) -> !t {
      %sum = arith.addf %y, %x : !t
      %z = fuse.rms_norm %sum weight(%w : tensor<64xf32>) epsilon(1.0) : !t
      return %z : !t
    })");
  EXPECT_EQ(analysis.shape, (Strings{"x.shape[0]", "64"}));
  EXPECT_EQ(analysis.conditions, (Strings{"axis 0 of 'y' must be x.shape[0]",
                                          "axis 1 of 'y' must be x.shape[1]",
                                          "axis 1 of 'x' must be 64"}));
}

TEST(Sizes, ShapeOpsGiveFormulas) {
  Analysis analysis(R"(
    !t = tensor<?xf32>
    func.func @f(%x: !t, %y: !t) -> tensor<?x4xf32> {
      %odd = fuse.slice %x[1::2] : !t -> !t
      %all = fuse.concat %odd, %y along 0 : !t, !t -> !t
      %z = fuse.reshape %all : !t -> tensor<?x4xf32>
      return %z : tensor<?x4xf32>
    })");
  EXPECT_EQ(analysis.shape,
            (Strings{"(y.shape[0] + x.shape[0] / 2) / 4", "4"}));
  EXPECT_EQ(analysis.conditions,
            (Strings{"axis 0 of 'x' must be at least 1",
                     "y.shape[0] + x.shape[0] / 2 must be a multiple of 4"}));
}

TEST(Sizes, AttentionTiesAndBoundsItsAxes) {
  Analysis analysis(R"(
    !q = tensor<1x?x1x8xf32>
    !k = tensor<1x?x?x8xf32>
    func.func @f(%q: !q, %k: !k, %v: !k) -> !q {
      %out = fuse.attention %q, %k, %v : !q, !k, !k -> !q
      return %out : !q
    })");
  EXPECT_EQ(analysis.conditions,
            (Strings{"axis 1 of 'v' must be k.shape[1]",
                     "axis 2 of 'v' must be k.shape[2]",
                     "axis 1 of 'q' must be a multiple of k.shape[1]",
                     "axis 1 of 'q' must be at most 1073741823",
                     "axis 1 of 'k' must be at most 1073741823",
                     "axis 2 of 'k' must be at most 1073741823"}));
}

TEST(Parse, NamesFollowTheSourceAndStayDistinct) {
  Analysis analysis("\xEF\xBB\xBF"
                    "// caf\xC3\xA9\r\n"
                    R"(!t = tensor<4xf32>
    func.func @f(%x: !t, %1: !t, %z: !t {fuse.name = "arg1"}) -> (!t, !t, !t) {
      %y = arith.addf %x, %1 : !t
      return %y, %y, %x : !t, !t, !t
    })");
  EXPECT_EQ(analysis.names,
            (Strings{"x", "arg1_", "arg1", "y", "result1", "result2"}));
}

} // namespace
