#include "lowering/select/Neighbours.h"

#include "lowering/select/Overrides.h"

#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

/// A thread computes each node for up to 128 elements, in straight-line code.
static constexpr size_t maxNodes = 192;
/// The host's vectors run along a tile's last dimension.
static constexpr int64_t cpuLanes = 16;

static int64_t countElements(ArrayRef<const Atom *> axes) {
  return Size::product(getExtents(axes)).getConstant().value_or(0);
}

std::optional<Slice>
fusion::findSlice(const Group &group, const TileAxes &along, const Node &node) {
  constexpr int64_t mostSlices = 4;
  Type element = getElementTypeOrSelf(node.value);
  bool isRead = node.kind == Node::Kind::Load ||
                (node.kind == Node::Kind::Compute &&
                 node.value.getDefiningOp<arith::ExtFOp>());
  if (!isRead || (!element.isF16() && !element.isBF16() && !element.isF32()))
    return std::nullopt;
  for (Node *whole : group.getNodes()) {
    if (whole->value != node.value || whole->kind != node.kind ||
        !llvm::set_is_subset(along.back(), whole->axes))
      continue;
    for (const Atom *axis : along.back()) {
      int64_t slices = countElements(axis);
      for (int64_t index = 0; index < slices && slices <= mostSlices; ++index)
        if (!node.axes.contains(axis) &&
            llvm::equal(whole->position, node.position,
                        [&](const Index &all, const Index &part) {
                          return all.substitute(axis, {.offset = index}) ==
                                 part;
                        }))
          return Slice{whole, axis, index};
    }
  }
  return std::nullopt;
}

static bool dividesColumns(const Node &load, const AxisList &columns) {
  return llvm::any_of(load.position, [&](const Index &index) {
    return llvm::any_of(index.terms, [&](const Index::Term &term) {
      return llvm::is_contained({Atom::Kind::Quotient, Atom::Kind::Remainder,
                                 Atom::Kind::Lookup},
                                term.atom->kind) &&
             term.atom->axes.contains(columns.back());
    });
  });
}

NeighbourWork fusion::describeNeighbour(const Group &group,
                                        const TileAxes &along) {
  const AxisList &columns = along.back();
  NeighbourWork work = {.columns = countElements(columns)};
  size_t rank = 0;
  for (const Node *node : group.getNodes(Node::Kind::Load))
    rank = std::max(rank, node->axes.size());
  for (const Node *node : group.getNodes(Node::Kind::Load)) {
    if (llvm::none_of(node->axes,
                      [&](const Atom *axis) {
                        return !llvm::is_contained(columns, axis);
                      }) ||
        findSlice(group, along, *node))
      continue;
    int64_t elements = countElements(llvm::filter_to_vector(
        columns, [&](const Atom *axis) { return node->axes.contains(axis); }));
    // Without vectors an element takes a register, and maybe an address too.
    int64_t least = dividesColumns(*node, columns)                       ? 12
                    : getInnermostAxis(node->position) != columns.back() ? 4
                                                                         : 0;
    int64_t bytes = elements * std::max(node->getElementBytes(), least);
    work.loadedBytes += bytes;
    work.tableBytes += node->axes.size() < rank ? bytes : 0;
  }
  return work;
}

/// As far as that is known before its tensors have buffers.
static MainLoopTraits describeAttention(fuse::AttentionOp attention) {
  int64_t depth = fuse::getShape(attention.getKey()).back();
  int64_t output = fuse::getShape(attention.getValue()).back();
  return {.element = getElementTypeOrSelf(attention.getOutput()),
          .depths = {depth},
          .outputs = {output},
          .streams = {depth, output},
          .length = ShapedType::kDynamic,
          .aligned = true,
          .isMasked = !attention.getMask().empty()};
}

StringRef fusion::findObjection(Operation *op, const Group &group,
                                const TileAxes &along, bool isPrologue) {
  auto forward = dyn_cast<fuse::AttentionOp>(op);
  tile::Schedule overrides = tile::scheduleOverrides(op);
  tile::Schedule::Field wish =
      isPrologue ? overrides.prologue : overrides.epilogue;
  if (wish == 0 || (forward && !wish && setsTiles(overrides)))
    return "the function sets a schedule of its own";
  const AxisList &columns = along.back();
  if (group.getNodes().size() > maxNodes)
    return "it has too many ops";
  if (columns.size() > 1 && !(forward && isPrologue))
    return "it splits the head dimension";
  if (columns.size() > 1 && tile::Chip::of(op).isCpu() &&
      countElements(columns.back()) % cpuLanes != 0)
    return "it splits the head dimension into runs that do not fill a vector";

  NeighbourWork work = describeNeighbour(group, along);
  // Eight threads share a row of the preprocessing kernel, so this takes 64
  // registers of each.
  constexpr int64_t maxDeltaBytes = 2048;
  bool spills = work.columns == 0 || work.loadedBytes > maxDeltaBytes;
  if (forward) {
    MainLoopTraits traits = describeAttention(forward);
    (isPrologue ? traits.prologue : traits.epilogue) = work;
    if (!holdsWholeRows(op, traits))
      return "the head dimension does not fill one tile exactly";
    spills = !wish && wouldSpill(op, traits);
  }
  return spills ? "it would spill registers, or slow the main loop down" : "";
}
