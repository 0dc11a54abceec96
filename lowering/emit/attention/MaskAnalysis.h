// What the values of a mask region depend on, and which parts of its
// conjunction hide whole keys.

#ifndef TILEFUSE_LOWERING_EMIT_ATTENTION_MASKANALYSIS_H
#define TILEFUSE_LOWERING_EMIT_ATTENTION_MASKANALYSIS_H

#include "lowering/emit/attention/Regions.h"

#include <bitset>

namespace tilefuse {

class MaskAnalysis {
public:
  /// `region` may be empty.
  explicit MaskAnalysis(mlir::Region &region, bool packsGqa = false);

  bool hidesWholeKeys() const { return !keyConditions.empty(); }

protected:
  struct Traits {
    /// The positions that a value depends on.
    std::bitset<6> positions;
    /// Whether it depends on the query itself. Under packed GQA the head varies
    /// along the rows, so it also counts as the query in `positions`.
    bool onQuery = false;
    /// Whether it rests on a varying read or float, which has no interval.
    bool opaque = false;
    /// Whether one such thing depends on query and key at once, and is no table
    /// of blocks.
    bool opaqueInPairs = false;

    bool varies() const { return positions[Query] || positions[Key]; }
    bool variesInPairs() const { return positions[Query] && positions[Key]; }
  };
  Traits traitsOf(mlir::Value value);

  /// Whether it depends on the query, and on keys in runs that pay to sample.
  bool isCoarse(mlir::Value value) const;
  bool hidesKeysByHead();

  /// Whether one part of the mask's conjunction is a table of blocks.
  bool hasTable = false;
  /// What the region yields, if there is one; and the parts of that
  /// conjunction that hide whole keys.
  Values visible, keyConditions;
  llvm::DenseMap<mlir::Value, Grain> grains;

private:
  bool hidesKeys(mlir::Value condition);
  void collectConditions(mlir::Value root);

  bool packsGqa;
  llvm::DenseMap<mlir::Value, Traits> traits;
};

/// If the mask is known to be a window, a bound on its width: a power of two.
std::optional<int64_t> findWindow(mlir::Region &mask);

/// Whether intervals cannot follow the op.
bool isOpaque(mlir::Operation *op);

} // namespace tilefuse

#endif
