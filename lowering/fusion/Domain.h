// The axes of one kernel, and which of them its reductions run over.
//
// The main nest starts as the axes of the kernel's first output. A reduction
// claims the axes that it runs over, which makes them inner: one work tile
// covers them whole. Work tiles divide the other axes among themselves.
//
//   output of a norm     [rows, 4096]   the sum claims 4096
//   its row statistics   [rows]         the sum adds 4096 to the main nest
//   half of its columns  [rows, 2048]   the sum opens a sibling nest, [4096]
//
// A sibling nest is another set of columns for the same rows. No value varies
// over the inner axes of two nests, so they can share a tile's dimensions.
// Where a tile is smaller than a row, each nest is a loop nest of its own.

#ifndef TILEFUSE_LOWERING_FUSION_DOMAIN_H
#define TILEFUSE_LOWERING_FUSION_DOMAIN_H

#include "lowering/fusion/IndexMaps.h"

namespace tilefuse::fusion {

using AxisList = llvm::SmallVector<const Atom *, 4>;

class Domain {
public:
  /// Where its result varies over `kept`, a reduction runs over `reduced`.
  struct Claim {
    Atoms kept, reduced;
    bool operator==(const Claim &) const = default;
  };
  using ReductionAxes =
      llvm::DenseMap<mlir::Operation *, llvm::SmallVector<Claim, 1>>;

  Domain(IndexSpace &space, const Position &firstOutput);
  /// From what getNests, getAdded and getClaimed gave.
  Domain(IndexSpace &space, std::vector<AxisList> nests, Atoms added,
         ReductionAxes settled)
      : space(&space), nests(std::move(nests)), added(std::move(added)),
        settled(std::move(settled)) {}

  /// Forgets the claims, but keeps the axes. With `longestRow`, all the inner
  /// axes must fit one tile of at most that many columns.
  void restart(std::optional<int64_t> longestRow) {
    claims = {.longestRow = longestRow};
  }
  bool fitsTile() const;

  /// Splits an axis and returns its index in the two new ones. Fails once a
  /// kernel has too many axes.
  std::optional<Index> split(const Split &wish);

  /// Finds axes for `reduction` to run over when its result is needed at
  /// `kept`, and returns the indices of its `extents`. Fails if that would
  /// multiply the work, or leave too few work tiles.
  std::optional<Position> claim(mlir::Operation *reduction,
                                const Position &kept,
                                llvm::ArrayRef<Size> extents,
                                std::optional<Split> &wish);

  /// Finds axes for the unknown indices of another output.
  std::optional<Position> complete(PartialPosition partial,
                                   llvm::ArrayRef<Size> shape,
                                   std::optional<Split> &wish);

  /// Prepares for an output that varies over `axes`, if they can meet.
  bool admit(const Atoms &axes);

  /// The main nest, then the sibling nests. Loops nest in this order.
  llvm::ArrayRef<AxisList> getNests() const { return nests; }
  bool isInner(const Atom *axis) const;
  /// The axes that work tiles divide.
  AxisList getParallelAxes() const;
  const Atoms &getAdded() const { return added; }
  /// Each reduction's claims, for all the positions at which it is needed.
  const ReductionAxes &getClaimed() const { return claims.byReduction; }

private:
  struct Claims {
    std::optional<int64_t> longestRow;
    Atoms inner;
    /// The axes that sibling nests share with the main one, once one is used.
    std::optional<AxisList> rows;
    ReductionAxes byReduction = ReductionAxes();
  };

  size_t findNest(const Atoms &axes) const;
  std::optional<AxisList> match(size_t nest, const Atoms &taken,
                                llvm::ArrayRef<Size> extents) const;
  bool enterSiblingNest(size_t nest, const Atoms &axes);
  bool tryClaim(mlir::Operation *reduction, const Atoms &kept,
                llvm::ArrayRef<const Atom *> reduced);
  bool canNest(const Claim &claim) const;
  bool canNest() const;

  IndexSpace *space;
  std::vector<AxisList> nests;
  /// Axes that the first output lacks. They are always inner.
  Atoms added;
  /// The axes that were added for a reduction, so that it finds them again.
  llvm::DenseMap<mlir::Operation *, AxisList> addedFor;
  /// In a restored domain, the only axes that a reduction may claim. It would
  /// otherwise see those that were added for later ones.
  ReductionAxes settled;
  Claims claims;
};

} // namespace tilefuse::fusion

#endif
