// Online softmax: the one written rule behind attention.
//
// Each row keeps a reference score, and the sum of its exponentials and of its
// weighted values relative to that reference. When the reference moves, both
// sums are rescaled.
//
// With 16-bit probabilities, two shortcuts pay. The reference only moves when a
// score exceeds it by a wide margin, so that most blocks rescale nothing and
// exchange nothing between threads. And exp2(score * c - reference * c) is one
// fused multiply-add, unless the reference is so large that rounding
// `reference * c` would show. Both are decided row by row, so the bits of a row
// do not depend on its neighbours.

#ifndef TILEFUSE_LOWERING_ATTENTION_SOFTMAX_H
#define TILEFUSE_LOWERING_ATTENTION_SOFTMAX_H

#include "lowering/attention/Regions.h"

namespace tilefuse {

class OnlineSoftmax {
public:
  /// The running values, in the order in which loops carry them.
  enum State : uint8_t { Reference, Sum, Output };

  /// Sums stay spread over `spread` columns until the end: as many as need no
  /// exchange between threads.
  OnlineSoftmax(TileBuilder &builder, int64_t rows, int64_t spread,
                bool approximate)
      : b(builder), rows(rows), spread(spread), approximate(approximate) {}

  Values start(int64_t outputColumns, mlir::Type type);

  /// Scores with a factor that is positive and moderate, so that it commutes
  /// with the maximum and with masking.
  Scaled normalize(Scaled scores);

  /// Takes in normalised scores and gives their exponentials. The caller adds
  /// their product with the values to `state[Output]`.
  mlir::Value absorb(Values &state, Scaled scores, mlir::Type probabilityType);

  /// The output and the log-sum-exp. `factor` is that of the scores.
  std::pair<mlir::Value, mlir::Value> finish(const Values &state,
                                             mlir::Value factor);

private:
  mlir::Value exp2(mlir::Value exponent);
  mlir::Value isLarge(mlir::Value shift);
  mlir::Value outgrows(mlir::Value top, mlir::Value shift, mlir::Value toLog2);

  TileBuilder &b;
  int64_t rows, spread;
  bool approximate;
};

} // namespace tilefuse

#endif
