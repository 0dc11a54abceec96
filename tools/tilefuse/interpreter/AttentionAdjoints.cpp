// The derivative of attention, one query at a time. With probabilities p and
// their gradients dp, that of a score is p * (dp - sum(p * dp) + dlse).

#include "tools/tilefuse/interpreter/Adjoints.h"
#include "tools/tilefuse/interpreter/Attention.h"
#include "tools/tilefuse/interpreter/Dropout.h"

#include <cmath>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

using Vector = ArrayRef<Number>;

/// One row of a tensor whose last axis is the head dimension.
static Vector getRow(const Array &array, size_t row) {
  return Vector(array.elements).slice(row * array.shape[3], array.shape[3]);
}

static void addToRow(const Gradient &sum, size_t row, double factor,
                     Vector vector) {
  for (auto [i, element] : llvm::enumerate(vector))
    sum.add(row * vector.size() + i, factor * element.real);
}

namespace {
/// With `Real` as float, this is the baseline's f32 arithmetic.
template <typename Real>
class AttentionDifferentiator {
public:
  AttentionDifferentiator(fuse::AttentionOp op, Adjoints &adjoints)
      : op(op), adjoints(adjoints), frame(adjoints.frame), dropout(op, frame),
        queries(frame[op.getQuery()]), keys(frame[op.getKey()]),
        values(frame[op.getValue()]), output(frame[op.getOutput()]),
        outputGradient(adjoints.take(op.getOutput())),
        lseGradient(op.getLse() ? adjoints.take(op.getLse()) : std::nullopt),
        scale(op.getScale()
                  ? frame[op.getScale()][0].real
                  : 1 / std::sqrt(static_cast<double>(queries.shape[3]))),
        narrow(frame.precision == Precision::Baseline
                   ? ElementType::of(op.getOutput().getType())
                   : ElementType::f64) {}

  void run() {
    if (!outputGradient && !lseGradient)
      return;
    if (!outputGradient)
      outputGradient = Array(output.shape);
    Shape scores = queries.shape;
    scores[3] = keys.shape[2];
    Queries rows(op, frame, scores);
    for (size_t row = 0; row < countElements(ArrayRef(scores).drop_back());
         ++row)
      runQuery(row, rows[row], rows.findKey(rows[row], 0, keys.shape));
  }

private:
  static Real dot(Vector a, Vector b) {
    Real sum = 0;
    for (size_t i = 0; i < a.size(); ++i)
      sum += static_cast<Real>(a[i].real * b[i].real);
    return sum;
  }

  void runQuery(size_t row, const Query &query, size_t firstKey) {
    std::vector<size_t> visible = findVisibleKeys(op, frame, query);
    std::vector<Real> products(query.keyLength);
    Array scores({query.keyLength});
    for (size_t key : visible) {
      products[key] = dot(getRow(queries, row), getRow(keys, firstKey + key));
      scores.elements[key].real = products[key] * scale;
    }

    Array gradients;
    if (op.getScore().empty()) {
      gradients = passSoftmax(row, query, firstKey, visible, scores);
    } else {
      Frame region = runRegion(op.getScore(), frame, query, &scores);
      Value yielded = op.getScore().front().back().getOperand(0);
      gradients = passRegion(
          region, yielded,
          passSoftmax(row, query, firstKey, visible, region[yielded]));
    }

    Gradient queryGradient = adjoints.of(op.getQuery());
    Gradient keyGradient = adjoints.of(op.getKey());
    for (size_t key : visible) {
      double factor = narrow.round(gradients[key].real) * scale;
      addToRow(queryGradient, row, factor, getRow(keys, firstKey + key));
      addToRow(keyGradient, firstKey + key, factor, getRow(queries, row));
      if (op.getScale())
        adjoints.of(op.getScale()).add(0, gradients[key].real * products[key]);
    }
  }

  /// Adds to the gradients of V and the sinks, and returns that of the scores.
  Array passSoftmax(size_t row, const Query &query, size_t firstKey,
                    std::vector<size_t> &visible, const Array &scores) {
    llvm::erase_if(visible,
                   [&](size_t key) { return scores[key].real == -INFINITY; });
    double sink =
        op.getSinks() ? frame[op.getSinks()][query.head].real : -INFINITY;
    double maximum = sink;
    for (size_t key : visible)
      maximum = std::max(maximum, scores[key].real);
    std::vector<Real> probabilities(query.keyLength), slopes(query.keyLength);
    Real sinkWeight = sink == -INFINITY ? 0 : std::exp(sink - maximum);
    Real total = sinkWeight;
    for (size_t key : visible)
      total += probabilities[key] =
          std::exp(static_cast<Real>(scores[key].real - maximum));

    Vector incoming = getRow(*outputGradient, row);
    Gradient valueGradient = adjoints.of(op.getValue());
    Real mean = 0;
    for (size_t key : visible) {
      probabilities[key] /= total;
      bool isKept = dropout.keeps(
          {query.batch, query.head, query.position, static_cast<int64_t>(key)});
      Real factor = isKept ? dropout.factor : 0;
      addToRow(valueGradient, firstKey + key,
               narrow.round(probabilities[key] * factor), incoming);
      slopes[key] = factor * dot(incoming, getRow(values, firstKey + key));
      mean += probabilities[key] * slopes[key];
    }
    // Libraries take the same sum from the rounded output.
    if (frame.precision == Precision::Baseline)
      mean = dot(incoming, getRow(output, row));
    if (lseGradient)
      mean -= (*lseGradient)[row].real;
    if (sinkWeight != 0)
      adjoints.of(op.getSinks()).add(query.head, -mean * sinkWeight / total);

    Array gradients({query.keyLength});
    for (size_t key : visible)
      gradients.elements[key].real = probabilities[key] * (slopes[key] - mean);
    return gradients;
  }

  /// Adds to the gradients of captured values, and returns that of the scaled
  /// scores.
  Array passRegion(const Frame &region, Value yielded, const Array &gradients) {
    Adjoints inner(region, &adjoints);
    for (auto [key, gradient] : llvm::enumerate(gradients.elements))
      inner.of(yielded).add(key, gradient.real);
    Block &body = op.getScore().front();
    for (Operation &step : llvm::reverse(body.without_terminator()))
      differentiate(&step, inner);
    return inner.take(body.getArgument(0)).value_or(Array(gradients.shape));
  }

  fuse::AttentionOp op;
  Adjoints &adjoints;
  const Frame &frame;
  DropoutMask dropout;
  const Array &queries, &keys, &values, &output;
  std::optional<Array> outputGradient, lseGradient;
  Real scale;
  /// What the operands of matrix products round to.
  const ElementType &narrow;
};
} // namespace

void driver::differentiateAttention(fuse::AttentionOp op, Adjoints &adjoints) {
  if (adjoints.frame.getRounding(op.getScoreType()) == ElementType::f32)
    AttentionDifferentiator<float>(op, adjoints).run();
  else
    AttentionDifferentiator<double>(op, adjoints).run();
}
