#include "lowering/fusion/Index.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

std::strong_ordering Index::Term::operator<=>(const Term &other) const {
  if (atom != other.atom)
    return atom->id <=> other.atom->id;
  return coefficient <=> other.coefficient;
}

Index Index::operator+(const Index &other) const {
  Index sum = {terms, offset + other.offset};
  for (const Term &term : other.terms) {
    auto place = llvm::partition_point(sum.terms, [&](const Term &present) {
      return present.atom->id < term.atom->id;
    });
    if (place != sum.terms.end() && place->atom == term.atom)
      place->coefficient = place->coefficient + term.coefficient;
    else
      sum.terms.insert(place, term);
  }
  return sum;
}

Index Index::operator*(const Size &factor) const {
  Index product = at(offset * factor);
  for (const Term &term : terms)
    product.terms.push_back({term.atom, term.coefficient * factor});
  return product;
}

Size Index::getHighest() const {
  Size highest = offset;
  for (const Term &term : terms)
    highest = highest + term.coefficient * (term.atom->extent - 1);
  return highest;
}

Index Index::substitute(const Atom *axis, const Index &replacement) const {
  Index result = at(offset);
  for (const Term &term : terms)
    result = result + (term.atom == axis ? replacement : of(term.atom)) *
                          term.coefficient;
  return result;
}

Atoms fusion::getAxes(ArrayRef<Index> position) {
  Atoms axes;
  for (const Index &index : position)
    for (const Index::Term &term : index.terms)
      axes.insert_range(term.atom->axes);
  return axes;
}

Position fusion::getPosition(ArrayRef<const Atom *> axes) {
  Position position;
  llvm::transform(axes, std::back_inserter(position), Index::of);
  return position;
}

std::vector<Size> fusion::getExtents(ArrayRef<const Atom *> atoms) {
  std::vector<Size> extents;
  for (const Atom *atom : atoms)
    extents.push_back(atom->extent);
  return extents;
}

bool fusion::isAtMost(const Size &lhs, const Size &rhs) {
  return (rhs - lhs).isNeverNegative();
}

static bool isAxisTerm(const Index::Term &term) {
  return term.atom->kind == Atom::Kind::Axis;
}

bool fusion::enumerates(const Index &index, const Size &extent) {
  Size covered = 1;
  std::vector<Index::Term> left = index.terms;
  while (!left.empty()) {
    auto next = llvm::find_if(left, [&](const Index::Term &term) {
      return isAxisTerm(term) && term.coefficient == covered;
    });
    if (next == left.end())
      return false;
    covered = covered * next->atom->extent;
    left.erase(next);
  }
  return index.offset == 0 && covered == extent;
}

bool fusion::isLinear(ArrayRef<Index> position) {
  return llvm::all_of(position, [](const Index &index) {
    return llvm::all_of(index.terms, isAxisTerm);
  });
}

const Atom *fusion::getInnermostAxis(ArrayRef<Index> position) {
  if (position.empty())
    return nullptr;
  for (const Index::Term &term : position.back().terms) {
    if (term.coefficient != 1)
      continue;
    if (term.atom->kind == Atom::Kind::Window)
      return getInnermostAxis(term.atom->operand);
    if (isAxisTerm(term))
      return term.atom;
  }
  return nullptr;
}

const Atom *IndexSpace::makeAxis(Size extent) {
  Atom &axis = atoms.emplace_back(Atom{Atom::Kind::Axis, std::move(extent)});
  axis.id = atoms.size();
  axis.axes.insert(&axis);
  return &axis;
}

Position IndexSpace::makePosition(ArrayRef<Size> shape) {
  Position position;
  for (const Size &size : shape)
    position.push_back(size == 1 ? Index() : Index::of(makeAxis(size)));
  return position;
}

const Atom *IndexSpace::intern(Atom atom) {
  const Atom *&known =
      interned[{atom.kind, atom.extent, atom.operand, atom.divisor,
                atom.table.getAsOpaquePointer(), atom.entry}];
  if (known)
    return known;
  Atom &fresh = atoms.emplace_back(std::move(atom));
  fresh.id = atoms.size();
  bool isLookup = fresh.kind == Atom::Kind::Lookup;
  for (const Index &index :
       isLookup ? ArrayRef(fresh.entry) : ArrayRef(fresh.operand)) {
    for (const Index::Term &term : index.terms) {
      fresh.depth = std::max(fresh.depth, term.atom->depth + 1);
      fresh.axes.insert_range(term.atom->axes);
      if (!isLookup)
        fresh.lookups.insert_range(term.atom->lookups);
    }
  }
  if (isLookup)
    fresh.lookups.insert(&fresh);
  return known = &fresh;
}

const Atom *IndexSpace::makeLookup(Value table, Position entry, Size extent) {
  return intern({.kind = Atom::Kind::Lookup,
                 .extent = std::move(extent),
                 .table = table,
                 .entry = std::move(entry)});
}

namespace {
/// index = whole * divisor + rest
struct Division {
  Index whole, rest;
  /// Whether `rest` is known to lie in [0, divisor).
  bool isComplete;
};
} // namespace

static Division divide(const Index &index, const Size &divisor) {
  auto quotient = [&](const Size &size) {
    return size == divisor ? Size(1) : size.divideExactly(divisor);
  };
  Division division;
  for (const Index::Term &term : index.terms) {
    if (std::optional<Size> coefficient = quotient(term.coefficient))
      division.whole.terms.push_back({term.atom, *coefficient});
    else
      division.rest.terms.push_back(term);
  }
  if (index.offset.getConstant() && divisor.getConstant())
    division.whole.offset = index.offset.floorDiv(*divisor.getConstant());
  else
    division.whole.offset = quotient(index.offset).value_or(0);
  division.rest.offset = index.offset - division.whole.offset * divisor;
  division.isComplete = isAtMost(0, division.rest.offset) &&
                        isAtMost(division.rest.getHighest() + 1, divisor);
  return division;
}

/// The split of an axis that moves a term of `index` out of the rest of a
/// division.
static std::optional<Split> findSplit(const Index &index, const Size &divisor) {
  Index rest = divide(index, divisor).rest;
  for (const auto &[atom, coefficient] : rest.terms) {
    std::optional<Size> inner = divisor.divideExactly(coefficient);
    if (!inner || *inner == atom->extent ||
        !atom->extent.divideExactly(*inner) ||
        !isAtMost(rest.offset + 1, coefficient))
      continue;
    if (atom->kind == Atom::Kind::Axis)
      return Split{atom, *inner};
    if (atom->kind == Atom::Kind::Window)
      return findSplit(atom->operand, *inner);
  }
  return std::nullopt;
}

Index IndexSpace::restrict(const Index &index, const Size &extent) {
  if (extent == 1)
    return {};
  if (isAtMost(0, index.offset) && isAtMost(index.getHighest() + 1, extent))
    return index;
  // Low digits that the window takes whole stay outside it, as plain axes.
  for (const Index::Term &term : index.terms) {
    std::optional<Size> steps = extent.divideExactly(term.coefficient);
    if (term.coefficient == 1 || !steps)
      continue;
    if (Division parts = divide(index, term.coefficient); parts.isComplete)
      return restrict(parts.whole, *steps) * term.coefficient + parts.rest;
  }
  return Index::of(intern({Atom::Kind::Window, extent, index}));
}

std::pair<size_t, size_t> fusion::countUntouchedAxes(ArrayRef<Size> from,
                                                     ArrayRef<Size> to) {
  size_t most = std::min(from.size(), to.size()), leading = 0, trailing = 0;
  while (leading < most && from[leading] == to[leading])
    ++leading;
  while (leading + trailing < most &&
         from.rbegin()[trailing] == to.rbegin()[trailing])
    ++trailing;
  return {leading, trailing};
}

Position IndexSpace::reshape(ArrayRef<Index> position, ArrayRef<Size> from,
                             ArrayRef<Size> to, std::optional<Split> &wish) {
  auto [leading, trailing] = countUntouchedAxes(from, to);
  Position result(to.size());
  llvm::copy(position.take_front(leading), result.begin());
  llvm::copy(position.take_back(trailing), result.end() - trailing);

  Index flat;
  for (size_t axis = leading; axis + trailing < from.size(); ++axis)
    flat = flat * from[axis] + position[axis];
  SmallVector<size_t> changed =
      llvm::filter_to_vector(llvm::seq(leading, to.size() - trailing),
                             [&](size_t axis) { return to[axis] != 1; });
  if (changed.empty())
    return result;

  bool hasLooseExtent = false;
  for (size_t axis : llvm::reverse(llvm::drop_begin(changed))) {
    const Size &size = to[axis];
    auto [whole, rest, isComplete] = divide(flat, size);
    if (!isComplete) {
      if (!wish)
        wish = findSplit(flat, size);
      Size highest = rest.getHighest();
      if (std::optional<int64_t> divisor = size.getConstant())
        highest = highest.floorDiv(*divisor);
      else
        hasLooseExtent = true;
      whole =
          whole +
          Index::of(intern({Atom::Kind::Quotient, highest + 1, rest, size}));
      rest = Index::of(intern({Atom::Kind::Remainder, size, rest}));
    }
    result[axis] = rest;
    flat = whole;
  }
  result[changed.front()] =
      hasLooseExtent ? restrict(flat, to[changed.front()]) : flat;
  return result;
}
