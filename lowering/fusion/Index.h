// Where in a tensor an element lies, as a formula in the axes of a kernel.
//
// An index is a sum of atoms with coefficients, plus an offset. Most atoms are
// the kernel's own axes. With rows r, heads h < 32 and columns d < 128:
//
//   going back through            the index becomes
//   nothing                       [r, h, d]
//   reshape from [?, 4096]        [r, 128h + d]
//   slice [:, 4096:8192]          [r, 128h + d + 4096]
//
// What is not linear becomes an atom of its own: a division, a gathered index,
// or the part of a concatenation that one input covers.
//
// Every atom has an extent, and an index stays inside its tensor's axis as long
// as its atoms stay inside their extents. So memory is read through a view with
// one axis for each atom: its bounds keep every access safe, and its strides
// show which accesses can be vectors.

#ifndef TILEFUSE_LOWERING_FUSION_INDEX_H
#define TILEFUSE_LOWERING_FUSION_INDEX_H

#include "dialect/fuse/Size.h"

#include "mlir/IR/Value.h"
#include "llvm/ADT/SetVector.h"

#include <deque>
#include <map>

namespace tilefuse::fusion {

using fuse::Size;

struct Atom;
using Atoms = llvm::SmallSetVector<const Atom *, 8>;

struct Index {
  struct Term {
    const Atom *atom;
    /// Never negative.
    Size coefficient;

    bool operator==(const Term &) const = default;
    std::strong_ordering operator<=>(const Term &other) const;
  };

  /// Sorted by atom.
  std::vector<Term> terms;
  Size offset;

  static Index at(Size offset) { return {{}, std::move(offset)}; }
  static Index of(const Atom *atom) { return {{{atom, 1}}, 0}; }

  Index operator+(const Index &other) const;
  Index operator*(const Size &factor) const;
  bool operator==(const Index &) const = default;
  std::strong_ordering operator<=>(const Index &) const = default;

  /// The value when every atom is at the end of its extent.
  Size getHighest() const;
  /// This index with `axis` replaced, where it is a term.
  Index substitute(const Atom *axis, const Index &replacement) const;
};

/// An index for each axis of a tensor.
using Position = std::vector<Index>;

struct Atom {
  enum class Kind : uint8_t {
    Axis,      ///< Counts over the extent.
    Quotient,  ///< operand / divisor
    Remainder, ///< operand % extent
    Window,    ///< operand, which is ignored where it is outside the extent
    Lookup,    ///< table[entry], likewise
  };

  Kind kind;
  Size extent;
  Index operand = {};
  Size divisor = {};
  mlir::Value table = {};
  Position entry = {};

  /// Counts atoms in the order of their creation.
  unsigned id = 0;
  /// How deeply other atoms nest in it.
  unsigned depth = 0;
  /// The axes and the lookups that it depends on, itself included.
  Atoms axes = {}, lookups = {};
};

/// The axes that a position depends on.
Atoms getAxes(llvm::ArrayRef<Index> position);

/// The position of a tensor that has exactly these axes.
Position getPosition(llvm::ArrayRef<const Atom *> axes);

std::vector<Size> getExtents(llvm::ArrayRef<const Atom *> atoms);

/// Whether `lhs <= rhs` is certain.
bool isAtMost(const Size &lhs, const Size &rhs);

/// Whether `index` is made of axes alone, and takes each value below `extent`
/// exactly once.
bool enumerates(const Index &index, const Size &extent);

/// Whether the position is linear in axes.
bool isLinear(llvm::ArrayRef<Index> position);

/// The axis that steps through neighbours in the last axis of the position.
const Atom *getInnermostAxis(llvm::ArrayRef<Index> position);

/// A wish to replace `axis` by two, of which the inner has extent `inner`.
struct Split {
  const Atom *axis;
  Size inner;
};

/// Owns atoms, and makes each distinct one once, so that equal indices compare
/// equal.
class IndexSpace {
public:
  const Atom *makeAxis(Size extent);
  /// A position over new axes. Sizes of 1 need none.
  Position makePosition(llvm::ArrayRef<Size> shape);
  const Atom *makeLookup(mlir::Value table, Position entry, Size extent);

  /// An index below `extent` that equals `index` wherever that is in range.
  Index restrict(const Index &index, const Size &extent);

  /// The same element in another shape. If that takes a division which finer
  /// axes would avoid, `wish` is set to say so.
  Position reshape(llvm::ArrayRef<Index> position, llvm::ArrayRef<Size> from,
                   llvm::ArrayRef<Size> to, std::optional<Split> &wish);

private:
  const Atom *intern(Atom atom);

  std::deque<Atom> atoms;
  std::map<std::tuple<Atom::Kind, Size, Index, Size, void *, Position>,
           const Atom *>
      interned;
};

/// How many leading and how many trailing axes a reshape leaves alone.
std::pair<size_t, size_t> countUntouchedAxes(llvm::ArrayRef<Size> from,
                                             llvm::ArrayRef<Size> to);

} // namespace tilefuse::fusion

#endif
