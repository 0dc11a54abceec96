#include "lowering/fusion/Columns.h"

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

  if (families.empty()) {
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

  SmallVector<Node *> totals = group.getNodes(Node::Kind::StoreParts);
  storesParts = !totals.empty();
  summed = llvm::filter_to_vector<4>(rows, [&](const Atom *axis) {
    return storesParts && llvm::all_of(totals, [&](const Node *total) {
             return total->reduced.contains(axis);
           });
  });
}

bool Columns::runsAlongColumns(const Node &access) const {
  const Atom *axis = getInnermostAxis(access.position);
  return llvm::any_of(families, [&](const AxisList &family) {
    return !family.empty() && family.back() == axis;
  });
}
