// Online softmax.
//
// Each row keeps a reference score (FlashAttention's running maximum), and the
// sum of its exponentials and of its weighted values relative to that
// reference. When the reference moves, both sums are rescaled.
//
// With 16-bit probabilities, two shortcuts pay. The reference only moves when a
// score exceeds it by a wide margin (conditional rescaling), so that most
// blocks rescale nothing and exchange nothing between threads. And
// exp2(score * c - reference * c) is one fused multiply-add, unless the
// reference is so large that rounding `reference * c` would show. Both are
// decided row by row, so the bits of a row do not depend on its neighbours.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_SOFTMAX_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_SOFTMAX_H

#include "lowering/emit/attention/Regions.h"
#include "lowering/emit/attention/Tiles.h"

namespace tilefuse {

class OnlineSoftmax {
public:
  /// The running values, in the order in which loops carry them.
  enum State : uint8_t { Reference, Sum, Output };

  /// Exponentials stay below 2^`margin` times the reference's. That is 1, or if
  /// P `isFloat8`, near the top of e4m3's range.
  OnlineSoftmax(TileBuilder &builder, const MainLoopTiles &tiles,
                bool approximate, double margin, bool isFloat8 = false)
      : b(builder), rows(tiles.rows), spread(tiles.spread),
        rescalesFirst(tiles.rescalesFirst), approximate(approximate),
        isFloat8(isFloat8), margin(margin) {}

  Values start(int64_t outputColumns, mlir::Type type);

  /// Takes in scores, whose factor is positive, and gives their exponentials P.
  /// The caller adds P V to `state[Output]`.
  mlir::Value absorb(Values &state, Scaled scores);

  struct Result {
    mlir::Value output, logSumExp;
    /// A probability is `exponential(score - base, factor, shift)`. The base is
    /// zero wherever that is safe.
    mlir::Value base, shift;
  };
  /// `factor` is that of the scores.
  Result finish(const Values &state, mlir::Value factor);

  /// The partial result of one split of the keys. Its sums are relative to
  /// e^`level`, which stays apart since a large one would absorb the logarithm
  /// of `sum`.
  struct Partial {
    mlir::Value output, level, sum;
  };
  Partial getPartial(const Values &state, mlir::Value factor);

private:
  mlir::Value isLarge(mlir::Value shift);
  mlir::Value outgrows(mlir::Value top, mlir::Value shift, mlir::Value toLog2);

  TileBuilder &b;
  int64_t rows, spread;
  bool rescalesFirst, approximate, isFloat8;
  double margin;
};

/// Merges `partial`, which has one row, with all the rows of `more`.
OnlineSoftmax::Partial mergePartials(TileBuilder &builder,
                                     OnlineSoftmax::Partial partial,
                                     OnlineSoftmax::Partial more,
                                     bool approximate);
/// Gives the output and the log-sum-exp.
OnlineSoftmax::Result finishPartial(TileBuilder &builder,
                                    OnlineSoftmax::Partial partial,
                                    bool approximate);

/// A sink adds one term to each row's sum of exponentials, so all probabilities
/// shrink by the share that the keys have in the new sum. `sinks` is a view
/// with one for each head.
void addSinks(TileBuilder &builder, OnlineSoftmax::Result &result,
              mlir::Value sinks, mlir::Value head);

/// 2 ^ (scores * factor * log2(e) + shift).
mlir::Value exponential(TileBuilder &builder, Scaled scores, mlir::Value shift,
                        bool approximate);

} // namespace tilefuse

#endif
