// Which values of a graph follow from which, and which of them still need a
// kernel.

#ifndef TILEFUSE_LOWERING_FUSION_DATAFLOW_H
#define TILEFUSE_LOWERING_FUSION_DATAFLOW_H

#include "mlir/IR/Block.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseMap.h"

#include <set>

namespace tilefuse::fusion {

/// Whether `value` is in memory without any group's help: it is an argument, or
/// a result of attention.
bool isGiven(mlir::Value value);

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
  /// The most ops on a path to `value` from a tensor that is given.
  unsigned getDepth(mlir::Value value) const {
    return entries[getPlace(value)].depth;
  }
  bool isPending(mlir::Value value) const {
    return pending.contains(getPlace(value));
  }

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
    unsigned depth;
  };

  void add(mlir::Value value, llvm::ArrayRef<mlir::Value> inputs);

  std::vector<Entry> entries;
  llvm::DenseMap<mlir::Value, unsigned> places;
};

} // namespace tilefuse::fusion

#endif
