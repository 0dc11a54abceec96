#include "lowering/select/RowLaunch.h"

#include "lowering/fusion/Columns.h"
#include "lowering/select/RowThreads.h"
#include "lowering/select/Sharing.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

static bool onlyAddsPartials(const Group &group) {
  SmallVector<Node *> reductions = group.getNodes(Node::Kind::Reduce);
  return !reductions.empty() && group.getDomain().getNests().size() == 1 &&
         llvm::all_of(reductions, [](const Node *node) {
           return !node->operands.empty() &&
                  node->operands.front()->kind == Node::Kind::LoadPartials;
         });
}

static bool hasOwnReductions(const Group &group) {
  return !group.getNodes(Node::Kind::Reduce).empty() &&
         !onlyAddsPartials(group);
}

static bool hasMaximum(const Group &group) {
  return llvm::any_of(group.getNodes(Node::Kind::Reduce), [](const Node *node) {
    return node->value.getDefiningOp<fuse::ReduceOp>().getKind() ==
           fuse::ReduceKind::Max;
  });
}

static bool isLongOp(const Node &node) {
  Operation *op = node.value.getDefiningOp();
  return node.getElementBytes() > 4 ||
         (op && (isa<math::MathDialect>(op->getDialect()) ||
                 isa<arith::DivFOp, arith::RemFOp>(op)));
}

static RowWork describeWork(const Group &group, const Columns &columns) {
  RowWork work;
  work.rows = Size::product(getExtents(columns.rows)).getConstant();
  work.isBlocked = columns.blocked;
  work.addsPartials = onlyAddsPartials(group);
  if (columns.storesPartials)
    work.rows = Size::product(getExtents(columns.summed)).getConstant();
  // Only along one axis are a tile's rows a range that a scatter can search
  // for.
  work.searches = !group.getNodes(Node::Kind::Scatter).empty();
  if (work.searches && columns.rows.size() > 1)
    work.rows = 1;
  work.elementsSearch =
      columns.blocked &&
      llvm::any_of(group.getNodes(Node::Kind::Find), [&](const Node *find) {
        return find->axes.contains(columns.blocked);
      });
  for (const Node *partial : group.getNodes(Node::Kind::StorePartials))
    work.summedBytes += partial->getElementBytes();

  // The tile fits the largest nest. The others loop if they exceed it.
  auto countElements = [](const AxisList &nest) {
    return Size::product(getExtents(nest)).getConstant().value_or(INT64_MAX);
  };
  const AxisList *largest = &columns.nests.front();
  size_t rank = 1;
  for (const AxisList &nest : columns.nests) {
    rank = std::max(rank, nest.size());
    if (countElements(nest) > countElements(*largest))
      largest = &nest;
  }
  work.columns.assign(rank - largest->size(), 1);
  for (const Atom *axis : *largest)
    work.columns.push_back(axis->extent.getConstant());
  // Running sums cannot be kept through a loop over columns, so there the tile
  // fits all. Only a blocked axis, which has no sibling nests, can be dynamic.
  for (const AxisList &nest : columns.nests)
    for (auto [size, axis] :
         llvm::zip(llvm::reverse(work.columns), llvm::reverse(nest)))
      if (columns.storesPartials)
        size = std::max(size, axis->extent.getConstant());

  bool hasAccess = false;
  for (const Node *node : group.getNodes()) {
    work.reductions = std::max(work.reductions, node->height);
    if (node->kind == Node::Kind::Compute && columns.variesByColumn(*node)) {
      ++work.ops;
      work.hasLongOps |= isLongOp(*node);
    }
    if (!node->isAccess() || !columns.variesByColumn(*node) ||
        !node->variesOver(columns.rows))
      continue;
    hasAccess = true;
    work.stores += node->kind == Node::Kind::Store;
    work.widestBytes = std::max(work.widestBytes, node->getElementBytes());
    if (node->kind == Node::Kind::Load)
      work.loadedBytes += node->getElementBytes();
    if (node->kind == Node::Kind::Store)
      work.storedBytes += node->getElementBytes();
  }
  if (!hasAccess)
    work.widestBytes = sizeof(float);
  return work;
}

std::optional<SumOrder> fusion::getSumOrder(const Group &group,
                                            const RowSchedule &chosen) {
  if (!hasOwnReductions(group))
    return std::nullopt;
  SumOrder order = {Columns(group).blocked != nullptr, chosen.schedule.vector,
                    chosen.schedule.rowThreads, chosen.schedule.cluster,
                    tile::Index(llvm::drop_begin(chosen.shape))};
  // Sums are added pairwise, so one workgroup gives the same bits as a cluster
  // of as many warps. Online softmax rescales at each level, and does not.
  int64_t threads = order.rowThreads.value_or(1) * order.cluster.value_or(1);
  if (order.cluster > 1 && order.columns.size() == 1 &&
      order.rowThreads >= usualThreads / 2 && threads <= 2 * usualThreads &&
      !hasMaximum(group)) {
    order.rowThreads = threads;
    order.cluster = 1;
  }
  return order;
}

std::optional<std::vector<RowSchedule>> fusion::chooseRowSchedules(
    ArrayRef<const Group *> groups, const tile::Chip &chip,
    const tile::Schedule &overrides, const std::optional<SumOrder> &order) {
  auto works = llvm::map_to_vector<2>(groups, [&](const Group *group) {
    RowWork work = describeWork(*group, Columns(*group));
    work.sharesKernel = groups.size() > 1;
    if (!work.isBlocked && hasOwnReductions(*group))
      work.order = order;
    return work;
  });
  auto schedules = chooseSharedSchedules(works, chip, overrides);
  if (!schedules)
    return std::nullopt;
  for (auto [group, work, chosen] :
       llvm::zip_equal(groups, works, *schedules)) {
    if (work.order && work.order != getSumOrder(*group, chosen))
      return std::nullopt;
    if (work.summedBytes)
      chosen.schedule.parts = overrides.parts;
  }
  return schedules;
}
