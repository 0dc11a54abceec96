// The axes of one kernel, and which of them its reductions run over.
//
// The main family starts as the axes of the kernel's first output. A reduction
// claims the axes that it runs over, which makes them swept: one work item
// covers them whole. Work items divide the other axes among themselves.
//
//   output of a norm     [rows, 4096]   the sum claims 4096
//   its row statistics   [rows]         the sum adds 4096 to the main family
//   half of its columns  [rows, 2048]   the sum opens a side family, [4096]
//
// A side family is another set of columns for the same rows. No value varies
// over the swept axes of two families, so they can share a tile's dimensions.

#ifndef TILEFUSE_LOWERING_FUSION_DOMAIN_H
#define TILEFUSE_LOWERING_FUSION_DOMAIN_H

#include "lowering/fusion/IndexMaps.h"

namespace tilefuse::fusion {

using AxisList = llvm::SmallVector<const Atom *, 4>;

class Domain {
public:
  Domain(IndexSpace &space, const Position &firstOutput);

  /// Forgets the claims, but keeps the axes. With `longestRow`, all the swept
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
  /// multiply the work, or leave too few work items.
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

  /// The main family, then the side families. Loops nest in this order.
  llvm::ArrayRef<AxisList> getFamilies() const { return families; }
  bool isSwept(const Atom *axis) const;
  /// The axes that work items divide.
  AxisList getDividedAxes() const;

private:
  struct Claims {
    std::optional<int64_t> longestRow;
    Atoms swept;
    /// The axes that side families share with the main one, once one is used.
    std::optional<AxisList> rows;
    /// For each reduction, the axes that it keeps and those it runs over.
    std::vector<std::pair<Atoms, Atoms>> reductions;
  };

  size_t findFamily(const Atoms &axes) const;
  std::optional<AxisList> match(size_t family, const Atoms &taken,
                                llvm::ArrayRef<Size> extents) const;
  bool enterSideFamily(size_t family, const Atoms &axes);
  bool tryClaim(const Atoms &kept, llvm::ArrayRef<const Atom *> reduced);
  bool canNest() const;

  IndexSpace *space;
  std::vector<AxisList> families;
  /// Axes that the first output lacks. They are always swept.
  Atoms added;
  /// The axes that were added for a reduction, so that it finds them again.
  llvm::DenseMap<mlir::Operation *, AxisList> addedFor;
  Claims claims;
};

} // namespace tilefuse::fusion

#endif
