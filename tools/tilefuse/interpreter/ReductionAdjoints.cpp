// Derivatives of norms, softmax and fuse.reduce, one row at a time.

#include "tools/tilefuse/interpreter/Adjoints.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numeric>
#include <valarray>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

namespace {
/// With `Real` as float, this is the baseline's f32 arithmetic.
template <typename Real>
class RowDifferentiator {
public:
  using Row = std::valarray<Real>;

  RowDifferentiator(const Array &gradient, Adjoints &adjoints)
      : adjoints(adjoints), frame(adjoints.frame), gradient(gradient) {}

  template <typename Op>
  void run(Op op) {
    const Array &input = frame[op->getOperand(0)];
    if (input.size() == 0)
      return;
    Gradient sum = adjoints.of(op->getOperand(0));
    columns = getOffsets(input.shape, op.getAxes(), /*alongAxes=*/true);
    for (size_t offset :
         getOffsets(input.shape, op.getAxes(), /*alongAxes=*/false)) {
      start = offset;
      Row result = differentiate(op, read(input));
      for (auto [i, column] : llvm::enumerate(columns))
        sum.add(start + column, result[i]);
      ++rowIndex;
    }
  }

private:
  Row read(const Array &array) const {
    Row row(columns.size());
    for (auto [i, column] : llvm::enumerate(columns))
      row[i] = array[start + column].real;
    return row;
  }

  /// Rounds only once, since libraries sum in pairs and lose little.
  static Real total(const Row &row) {
    return std::accumulate(std::begin(row), std::end(row), 0.0);
  }
  static Real mean(const Row &row) {
    return total(row) / static_cast<Real>(row.size());
  }

  template <typename NormOp>
  Row differentiate(NormOp op, Row x) {
    constexpr bool centres = std::is_same_v<NormOp, fuse::LayerNormOp>;
    Real epsilon = op.getDynamicEpsilon()
                       ? frame[op.getDynamicEpsilon()][0].real
                       : op.getStaticEpsilonAttr().getValueAsDouble();
    if (centres)
      x -= mean(x);
    Real deviation = std::sqrt(mean(x * x) + epsilon);
    Row normed = x / deviation;

    Row incoming = read(gradient);
    if (op.getBias()) {
      Gradient bias = adjoints.of(op.getBias());
      for (size_t i = 0; i < x.size(); ++i)
        bias.add(i, incoming[i]);
    }
    if (op.getWeight()) {
      Gradient weight = adjoints.of(op.getWeight());
      const Array &weights = frame[op.getWeight()];
      for (size_t i = 0; i < x.size(); ++i) {
        weight.add(i, incoming[i] * normed[i]);
        incoming[i] *= weights[i].real;
      }
    }
    if (op.getDynamicEpsilon())
      adjoints.of(op.getDynamicEpsilon())
          .add(0, total(incoming * normed) / (-2 * deviation * deviation));
    Real shift = centres ? mean(incoming) : 0;
    return (incoming - shift - normed * mean(incoming * normed)) / deviation;
  }

  Row differentiate(fuse::SoftmaxOp, const Row &x) {
    Row probabilities = std::exp(x - x.max());
    probabilities /= total(probabilities);
    Row incoming = read(gradient);
    return probabilities * (incoming - total(incoming * probabilities));
  }

  Row differentiate(fuse::ReduceOp op, const Row &x) {
    Real incoming = gradient[rowIndex].real;
    Row shares(1, x.size());
    if (op.getKind() == fuse::ReduceKind::Sum)
      return shares * incoming;
    // Equal extremes share the gradient, as all elements do in a mean.
    if (op.getKind() != fuse::ReduceKind::Mean)
      shares[x != (op.getKind() == fuse::ReduceKind::Max ? x.max() : x.min())] =
          0;
    return shares * (incoming / total(shares));
  }

  Adjoints &adjoints;
  const Frame &frame;
  const Array &gradient;
  std::vector<size_t> columns;
  /// The offset of the current row, and its position among the rows.
  size_t start = 0;
  size_t rowIndex = 0;
};
} // namespace

template <typename Real>
static void differentiateRows(Operation *op, const Array &gradient,
                              Adjoints &adjoints) {
  llvm::TypeSwitch<Operation *>(op)
      .template Case<fuse::LayerNormOp, fuse::RmsNormOp, fuse::SoftmaxOp,
                     fuse::ReduceOp>([&](auto rowOp) {
        RowDifferentiator<Real>(gradient, adjoints).run(rowOp);
      });
}

void driver::differentiateReduction(Operation *op, const Array &gradient,
                                    Adjoints &adjoints) {
  if (adjoints.frame.getRounding(getRowWorkingType(op)) == ElementType::f32)
    differentiateRows<float>(op, gradient, adjoints);
  else
    differentiateRows<double>(op, gradient, adjoints);
}
