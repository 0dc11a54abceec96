#include "lowering/fusion/Domain.h"

#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

/// Beyond this, a reshape divides instead of splitting an axis.
static constexpr size_t maxNestAxes = 12;
/// Elements that one work tile may take on where it need not.
static constexpr int64_t smallRow = 1 << 16;
/// Elements of the longest row that may hold reductions within reductions.
static constexpr int64_t longRow = 1 << 20;

static bool hasAtMost(ArrayRef<const Atom *> axes, const Size &elements) {
  return isAtMost(Size::product(getExtents(axes)), elements);
}

Domain::Domain(IndexSpace &space, const Position &firstOutput)
    : space(&space), nests{AxisList(getAxes(firstOutput).getArrayRef())} {}

bool Domain::isInner(const Atom *axis) const {
  return claims.inner.contains(axis) || added.contains(axis);
}

AxisList Domain::getParallelAxes() const {
  return llvm::filter_to_vector<4>(
      nests.front(), [&](const Atom *axis) { return !isInner(axis); });
}

size_t Domain::findNest(const Atoms &axes) const {
  for (size_t nest = 1; nest < nests.size(); ++nest)
    if (llvm::any_of(nests[nest],
                     [&](const Atom *axis) { return axes.contains(axis); }))
      return nest;
  return 0;
}

std::optional<Index> Domain::split(const Split &wish) {
  AxisList &nest = nests[findNest(wish.axis->axes)];
  if (nest.size() >= maxNestAxes)
    return std::nullopt;
  const Atom *outer =
      space->makeAxis(*wish.axis->extent.divideExactly(wish.inner));
  const Atom *inner = space->makeAxis(wish.inner);
  auto replaceIn = [&](AxisList &axes) {
    if (auto *place = llvm::find(axes, wish.axis); place != axes.end())
      axes.insert(axes.erase(place), {outer, inner});
  };
  replaceIn(nest);
  llvm::for_each(llvm::make_second_range(addedFor), replaceIn);
  if (added.remove(wish.axis))
    added.insert_range(ArrayRef{outer, inner});
  return Index::of(outer) * wish.inner + Index::of(inner);
}

/// Free axes of a nest with as many elements as `extents`; late ones if
/// there is a choice.
std::optional<AxisList> Domain::match(size_t nest, const Atoms &taken,
                                      ArrayRef<Size> extents) const {
  AxisList free = llvm::filter_to_vector<4>(
      nests[nest], [&](const Atom *axis) { return !taken.contains(axis); });
  auto findRun = [&](const Size &elements) -> AxisList {
    for (size_t end = free.size(); end > 0; --end) {
      Size product = 1;
      for (size_t begin = end; begin-- > 0;) {
        product = product * free[begin]->extent;
        if (product != elements)
          continue;
        AxisList run(free.begin() + begin, free.begin() + end);
        free.erase(free.begin() + begin, free.begin() + end);
        return run;
      }
    }
    return {};
  };

  // A run for each extent also follows a transposition.
  AxisList all = free, matched;
  for (const Size &extent : llvm::reverse(extents)) {
    AxisList run = findRun(extent);
    matched.insert(matched.begin(), run.begin(), run.end());
  }
  Size elements = Size::product(extents);
  if (Size::product(getExtents(matched)) == elements)
    return matched;
  free = all;
  matched = findRun(elements);
  return matched.empty() ? std::nullopt : std::optional(matched);
}

/// Lets values vary over a sibling nest and the main nest's part of `axes`.
/// The rest of the main nest must then be inner.
bool Domain::enterSiblingNest(size_t nest, const Atoms &axes) {
  ArrayRef<const Atom *> main = nests.front();
  AxisList rows = llvm::filter_to_vector<4>(
      main, [&](const Atom *axis) { return axes.contains(axis); });
  if (claims.rows)
    return rows == *claims.rows;
  if (ArrayRef(rows) != main.take_front(rows.size()) ||
      llvm::any_of(rows, [&](const Atom *axis) { return isInner(axis); }))
    return false;
  ArrayRef<const Atom *> columns = main.drop_front(rows.size());
  bool isOneRow = !rows.empty() && columns.size() == 1;
  if (getParallelAxes() != rows && !isOneRow && !hasAtMost(columns, smallRow) &&
      !hasAtMost(columns, Size::product(getExtents(nests[nest]))))
    return false;
  claims.inner.insert_range(columns);
  claims.rows = rows;
  return true;
}

/// A reduction that keeps a inner axis runs inside the loop over that axis.
/// Checks that the loops can be ordered so, and that the row is not too long.
bool Domain::canNest(const Claim &claim) const {
  AxisList inner = llvm::filter_to_vector<4>(
      nests[findNest(claim.reduced)],
      [&](const Atom *axis) { return isInner(axis); });
  bool isInside = false;
  for (const Atom *axis : inner) {
    isInside |= claim.reduced.contains(axis);
    if (claim.kept.contains(axis) &&
        (isInside ||
         !hasAtMost(inner, getParallelAxes().empty() ? smallRow : longRow)))
      return false;
  }
  return true;
}

bool Domain::canNest() const {
  for (const auto &own : llvm::make_second_range(claims.byReduction))
    for (const Claim &claim : own)
      if (!canNest(claim))
        return false;
  return true;
}

bool Domain::fitsTile() const {
  if (!claims.longestRow)
    return true;
  // Nests end in the same dimension, so count dimensions from the end.
  std::vector<Size> tile;
  for (const AxisList &nest : nests) {
    size_t dim = 0;
    for (const Atom *axis : llvm::reverse(nest)) {
      if (!isInner(axis))
        continue;
      if (!axis->extent.getConstant())
        return false;
      tile.resize(std::max(tile.size(), dim + 1));
      tile[dim] = Size::max(tile[dim], axis->extent);
      ++dim;
    }
  }
  return isAtMost(Size::product(tile), *claims.longestRow);
}

bool Domain::tryClaim(Operation *reduction, const Atoms &kept,
                      ArrayRef<const Atom *> axes) {
  Atoms reduced(llvm::from_range, axes);
  size_t nest = findNest(reduced);
  if (size_t home = findNest(kept); home != 0 && home != nest)
    return false;
  // Work tiles along an axis that is neither kept nor reduced would each repeat
  // the reduction. That is bearable only if it runs along their own row.
  bool isInside = false;
  for (const Atom *axis : nests[nest]) {
    isInside |= reduced.contains(axis);
    if (reduced.contains(axis)
            ? kept.contains(axis) ||
                  (claims.rows && llvm::is_contained(*claims.rows, axis))
            : isInside && !kept.contains(axis) && !isInner(axis))
      return false;
  }

  Claims before = claims;
  claims.inner.insert_range(reduced);
  Claim made = {kept, reduced};
  if (auto &own = claims.byReduction[reduction]; !llvm::is_contained(own, made))
    own.push_back(std::move(made));
  if ((nest == 0 || enterSiblingNest(nest, kept)) && canNest() && fitsTile())
    return true;
  claims = std::move(before);
  return false;
}

/// Whether several points of the domain may share one value of the position.
static bool mayRepeat(const Position &position) {
  return llvm::any_of(position, [](const Index &index) {
    return llvm::any_of(index.terms, [](const Index::Term &term) {
      return term.atom->kind != Atom::Kind::Axis &&
             (term.atom->kind != Atom::Kind::Window ||
              mayRepeat({term.atom->operand}));
    });
  });
}

std::optional<Position> Domain::claim(Operation *reduction,
                                      const Position &position,
                                      ArrayRef<Size> extents,
                                      std::optional<Split> &wish) {
  Atoms kept = getAxes(position);
  auto indicesOver = [&](ArrayRef<const Atom *> axes) {
    return space->reshape(getPosition(axes), getExtents(axes), extents, wish);
  };
  if (Size::product(extents) == 1)
    return Position(extents.size());

  if (auto all = settled.find(reduction); all != settled.end()) {
    for (const Claim &earlier : all->second)
      if (earlier.kept.size() == kept.size() &&
          llvm::set_is_subset(earlier.kept, kept) &&
          tryClaim(reduction, kept, earlier.reduced.getArrayRef()))
        return indicesOver(earlier.reduced.getArrayRef());
    return std::nullopt;
  }
  auto own = addedFor.find(reduction);
  if (own != addedFor.end() && tryClaim(reduction, kept, own->second))
    return indicesOver(own->second);
  for (size_t nest = 0; nest < nests.size(); ++nest)
    if (std::optional<AxisList> axes = match(nest, kept, extents);
        axes && tryClaim(reduction, kept, *axes))
      return indicesOver(*axes);
  if (own != addedFor.end() || mayRepeat(position))
    return std::nullopt;

  Domain grown = *this;
  Position indices = space->makePosition(extents);
  AxisList axes(getAxes(indices).getArrayRef());
  AxisList &home = grown.nests[findNest(kept)];
  if (llvm::all_of(home, [&](const Atom *axis) { return kept.contains(axis); }))
    home.append(axes);
  else
    grown.nests.push_back(axes);
  grown.added.insert_range(axes);
  grown.addedFor[reduction] = axes;
  if (!grown.tryClaim(reduction, kept, axes))
    return std::nullopt;
  *this = std::move(grown);
  return indices;
}

std::optional<Position> Domain::complete(PartialPosition partial,
                                         ArrayRef<Size> shape,
                                         std::optional<Split> &wish) {
  Atoms known;
  std::vector<Size> missing;
  auto takeStock = [&] {
    known.clear();
    missing.clear();
    for (auto [index, size] : llvm::zip_equal(partial, shape)) {
      if (index)
        known.insert_range(getAxes(*index));
      else
        missing.push_back(size);
    }
  };
  takeStock();
  std::optional<AxisList> axes = match(findNest(known), known, missing);
  if (!axes) {
    // A sibling nest shares only leading axes with the main one.
    std::fill(llvm::find(partial, std::nullopt), partial.end(), std::nullopt);
    takeStock();
    if (findNest(known) != 0)
      return std::nullopt;
  }
  for (size_t side = 1; !axes && side < nests.size(); ++side)
    axes = match(side, known, missing);
  if (!axes) {
    axes.emplace(getAxes(space->makePosition(missing)).getArrayRef());
    bool isOneRow = !known.empty() && axes->size() == 1;
    if (!isOneRow && !hasAtMost(*axes, smallRow))
      return std::nullopt;
    nests.push_back(*axes);
    added.insert_range(*axes);
  }

  Position found =
      space->reshape(getPosition(*axes), getExtents(*axes), missing, wish);
  Position position;
  auto next = found.begin();
  for (const std::optional<Index> &index : partial)
    position.push_back(index ? *index : *next++);
  return position;
}

bool Domain::admit(const Atoms &axes) {
  size_t nest = findNest(axes);
  return nest == 0 || enterSiblingNest(nest, axes);
}
