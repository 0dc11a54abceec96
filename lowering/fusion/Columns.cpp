#include "lowering/fusion/Columns.h"

#include "dialect/tile/Chip.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

/// The axes along which the accesses that differ from row to row are
/// contiguous. Those of larger accesses come first, and stores before loads.
static AxisList findContiguousAxes(const Group &group, const AxisList &rows) {
  std::multimap<size_t, const Atom *, std::greater<>> bySize;
  for (const Node *node : group.getNodes())
    if (const Atom *axis = getInnermostAxis(node->position);
        axis && node->isAccess() &&
        (group.getDomain().isSwept(axis) || llvm::is_contained(rows, axis)) &&
        node->variesOver(rows))
      bySize.emplace(node->axes.size(), axis);
  return llvm::to_vector<4>(llvm::make_second_range(bySize));
}

/// Whether the axes end in short runs that make up a row of ordinary length, as
/// the pairs of a head do.
static bool endsInShortRuns(ArrayRef<const Atom *> axes) {
  if (axes.size() < 2)
    return false;
  const Size &runs = axes.rbegin()[1]->extent;
  return isAtMost(axes.back()->extent, 4) && isAtMost(8, runs) &&
         isAtMost(runs, 1024);
}

Columns::Columns(const Group &group) {
  const Domain &domain = group.getDomain();
  rows = domain.getDividedAxes();
  AxisList contiguous = findContiguousAxes(group, rows);
  Atoms used;
  for (const Node *node : group.getNodes())
    used.insert_range(node->axes);

  bool sweepsContiguously = false;
  for (const AxisList &family : domain.getFamilies()) {
    AxisList swept = llvm::filter_to_vector<4>(family, [&](const Atom *axis) {
      return domain.isSwept(axis) && used.contains(axis);
    });
    if (auto *best = std::find_first_of(contiguous.begin(), contiguous.end(),
                                        swept.begin(), swept.end());
        best != contiguous.end()) {
      llvm::erase(swept, *best);
      swept.push_back(*best);
      sweepsContiguously = true;
    }
    if (!swept.empty())
      families.push_back(swept);
  }

  SmallVector<Node *> totals = group.getNodes(Node::Kind::StoreParts);
  storesParts = !totals.empty();
  if (families.empty() && endsInShortRuns(rows) && !storesParts &&
      group.getNodes(Node::Kind::Scatter).empty()) {
    // As rows, the runs would each pay for the divisions that place a row.
    families.emplace_back(ArrayRef(rows).take_back(2));
    rows.pop_back_n(2);
  } else if (families.empty()) {
    // A kernel without reductions is tiled like its first output.
    families.emplace_back();
    blocked = rows.empty() ? nullptr : rows.back();
  } else if (!sweepsContiguously && families.size() == 1 &&
             !contiguous.empty()) {
    blocked = contiguous.front();
  }
  if (blocked) {
    llvm::erase(rows, blocked);
    families.front().push_back(blocked);
  }
  // A CPU's vectors run along the last dimension, and would be nearly empty.
  if (AxisList &only = families.front();
      !blocked && families.size() == 1 && endsInShortRuns(only) &&
      tile::Chip::of(
          group.getStores().front()->value.getParentBlock()->getParentOp())
          .isCpu())
    std::swap(only.back(), only.rbegin()[1]);

  summed = llvm::filter_to_vector<4>(rows, [&](const Atom *axis) {
    return storesParts && llvm::all_of(totals, [&](const Node *total) {
             return total->reduced.contains(axis);
           });
  });
}

bool Columns::runsAlongColumns(const Node &access) const {
  const Atom *axis = getInnermostAxis(access.position);
  return llvm::any_of(families, [&](const AxisList &family) {
    // Guards hold for every target, so the swap above must not change this.
    if (family.size() > 1 && family.rbegin()[1] == axis)
      return endsInShortRuns({family.back(), axis});
    return !family.empty() && family.back() == axis;
  });
}
