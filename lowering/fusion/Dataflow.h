// Which values of a graph follow from which, and which of them still need a
// kernel.

#ifndef TILEFUSE_LOWERING_FUSION_DATAFLOW_H
#define TILEFUSE_LOWERING_FUSION_DATAFLOW_H

#include "dialect/fuse/Ops.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

#include <set>

namespace tilefuse::fusion {

/// Whether `value` is in memory without any group's help: it is an argument, or
/// a result of attention.
bool isGiven(mlir::Value value);

/// Whether `value` is a copy or the result of a scatter. A group stores it, and
/// only later ones can read it.
bool isStored(mlir::Value value);

/// The values whose elements `op` reads, rather than only their sizes.
llvm::SmallVector<mlir::Value> getInputs(mlir::Operation *op);

/// A value's place is its number in the order of definition. Every attempt to
/// fuse asks for ancestors, so places make that a pass over plain arrays.
class Dataflow {
public:
  explicit Dataflow(mlir::Block &graph);

  unsigned size() const { return entries.size(); }
  unsigned getPlace(mlir::Value value) const { return places.at(value); }
  mlir::Value getValue(unsigned place) const { return entries[place].value; }
  /// The tensor that a kernel goes over to fill a place: for partial sums and
  /// for a copy that is the input, and for a scatter the updates.
  mlir::Value getSource(unsigned place) const {
    return getValue(holdsPartials(place) || isStored(getValue(place))
                        ? entries[place].inputs.front()
                        : place);
  }
  /// The most ops on a path to `value` from a tensor that is given.
  unsigned getDepth(mlir::Value value) const {
    return entries[getPlace(value)].depth;
  }
  /// The most split reductions on a path to a place. Kernels run stage by
  /// stage.
  unsigned getStage(unsigned place) const { return entries[place].stage; }
  bool holdsPartials(unsigned place) const {
    return getValue(place).getDefiningOp<fuse::PartialSumOp>();
  }
  bool isPending(mlir::Value value) const {
    return pending.contains(getPlace(value));
  }

  /// Whether it is a sum of floats that a maximum or a minimum is computed
  /// from.
  bool isSumBeforeExtremum(mlir::Value value) const;

  /// Marks every value that the one at `place` is computed from. The ancestors
  /// of what is marked already must be marked too.
  void markAncestors(unsigned place, llvm::BitVector &marked) const;

  /// Values that a group has to store, and that none stores yet.
  std::set<unsigned> pending;
  /// Results of attention that are needed, and that no step computes yet.
  std::set<unsigned> awaited;

private:
  struct Entry {
    mlir::Value value;
    llvm::SmallVector<unsigned, 2> inputs;
    unsigned depth = 0, stage = 0;
  };

  void add(mlir::Value value, llvm::ArrayRef<mlir::Value> inputs);

  std::vector<Entry> entries;
  llvm::DenseMap<mlir::Value, unsigned> places;
  llvm::BitVector beforeExtremum;
};

} // namespace tilefuse::fusion

#endif
