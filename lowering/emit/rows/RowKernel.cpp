// Wraps the code of a launch's groups in a kernel.

#include "lowering/emit/rows/RowKernel.h"

#include "lowering/emit/rows/RowEmitter.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

/// The bytes that a GPU thread may ask for before its first reduction. Those
/// that other rows share are likely cached, and come early only if few.
static constexpr int64_t earlyBytes = 320, earlySharedBytes = 128;

/// Work tiles of a CPU's kernel that has several groups.
static constexpr int64_t cpuSlices = 4096;

/// The loads that a GPU thread starts at once, so that their latencies overlap.
static SmallVector<Node *> chooseEarlyLoads(const Group &group,
                                            const Columns &columns,
                                            int64_t threadElements) {
  SmallVector<Node *> early;
  int64_t total = 0;
  for (bool byRow : {true, false}) {
    for (Node *node : llvm::reverse(group.getNodes())) {
      if (node->kind != Node::Kind::Load ||
          columns.variesByRow(*node) != byRow ||
          llvm::any_of(node->tables, [](Node *table) {
            return table->kind != Node::Kind::Load;
          }))
        continue;
      int64_t bytes = node->getElementBytes() *
                      (columns.variesByColumn(*node) ? threadElements : 1);
      if (total + bytes > (byRow ? earlyBytes : earlySharedBytes))
        continue;
      total += bytes;
      early.push_back(node);
    }
  }
  return early;
}

std::string fusion::summarize(ArrayRef<const Group *> groups) {
  llvm::SetVector<std::string, std::vector<std::string>, std::set<std::string>>
      parts;
  SmallVector<const Node *> nodes;
  for (const Group *group : groups)
    llvm::append_range(nodes, llvm::reverse(group->getNodes()));
  for (const Node *node : nodes) {
    Operation *op = node->value.getDefiningOp();
    if (node->isAccess() || !isa<TensorType>(node->value.getType()) ||
        isa<fuse::BroadcastOp>(op))
      continue;
    auto origin = dyn_cast<NameLoc>(op->getLoc());
    std::string part =
        (origin ? origin.getName() : op->getName().getIdentifier()).str();
    if (auto place = op->getLoc()->findInstanceOf<FileLineColLoc>())
      part += llvm::formatv(" (line {0})", place.getLine());
    parts.insert(part);
  }
  return parts.empty() ? "copy" : llvm::join(parts, ", ");
}

static void defineMostPartials(const Group &group, KernelPlan &plan) {
  std::optional<Size> most;
  for (const Node *load : group.getNodes(Node::Kind::LoadPartials)) {
    Size parts = group.getShape(load->value).front();
    most = most ? Size::max(*most, parts) : parts;
  }
  if (most)
    plan.defineSize(group.getMostPartials(), plan.getSize(*most));
}

/// Runs `emit` for the part of a group's `count` work tiles that falls to
/// `slice`. A CPU's threads take runs of work tiles, so each work tile has some
/// of every group.
static void emitSlice(TileBuilder &builder, Value slice, Value slices,
                      Value count, function_ref<void(Value)> emit) {
  auto getStart = [&](Value number) {
    return builder.apply<arith::DivUIOp>(builder.mul(number, count), slices);
  };
  Value one = builder.i64(1), begin = getStart(slice);
  auto loop = scf::ForOp::create(builder, begin,
                                 getStart(builder.add(slice, one)), one);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  emit(loop.getInductionVar());
}

/// Runs `emit` if `workTile` is among the first `count`, and then counts them
/// off.
static void emitRange(TileBuilder &builder, Value &workTile, Value count,
                      const tile::Schedule &schedule,
                      function_ref<void(Value)> emit) {
  Value isOwn = builder.both(builder.atMost(builder.i64(0), workTile),
                             builder.less(workTile, count));
  auto branch = scf::IfOp::create(builder, isOwn, /*withElseRegion=*/false);
  branch->setAttr(tile::scheduleAttributeName,
                  tile::ScheduleAttr::get(builder.getContext(), schedule));
  builder.setInsertionPointToStart(branch.thenBlock());
  emit(workTile);
  builder.setInsertionPointAfter(branch);
  workTile = builder.sub(workTile, count);
}

/// Work tiles start in order. So each fetches the rows of one that starts about
/// when it ends, and memory stays busy while all reduce.
static void prefetchLaterRows(TileBuilder &builder, KernelPlan &plan,
                              const Group &group, const Grid &grid,
                              const tile::Schedule &schedule, Value workTile) {
  if (schedule.prefetch.value_or(0) == 0)
    return;
  Size distance = (plan.defineSize(tile::ProcessorsOp::create(plan.builder)) *
                   *schedule.prefetch)
                      .ceilDiv(*schedule.cluster);
  Coordinates(builder, plan, grid,
              builder.add(workTile, plan.getSize(distance)))
      .prefetch(group.getNodes(Node::Kind::Load));
}

LogicalResult fusion::emitRowKernel(const Launch &launch, KernelPlan &plan) {
  std::vector<RowSchedule> schedules;
  for (const Kernel *kernel : launch) {
    auto chosen = dyn_cast_if_present<tile::RowScheduleAttr>(
        kernel->op.getScheduleAttr());
    if (!chosen)
      return kernel->op.emitOpError(
          "must go through fuse-select-schedules first");
    schedules.push_back({chosen.getSchedule().getValue(),
                         tile::Index(chosen.getTile()),
                         chosen.getThreadElements(), chosen.getPrefetches(),
                         chosen.getReloads()});
  }
  SmallVector<const Group *> groups = getGroups(launch);
  StringRef name = *launch.front()->op.getLaunch();
  const tile::Chip &chip = tile::Chip::of(launch.front()->op);
  tile::Schedule common = schedules.front().schedule;
  std::vector<Grid> grids;
  Size workTiles = 0;
  for (auto [group, chosen] : llvm::zip_equal(groups, schedules)) {
    if (chosen.schedule.resident != common.resident)
      common.resident.reset();
    defineMostPartials(*group, plan);
    workTiles =
        workTiles + grids.emplace_back(*group, chosen, plan).countWorkTiles();
  }
  if (chip.isCpu() && groups.size() > 1)
    workTiles = Size::min(workTiles, cpuSlices);

  Location loc = groups.front()->getStores().front()->value.getLoc();
  auto kernel =
      tile::KernelOp::create(plan.builder, loc, name, plan.getSize(workTiles),
                             common, summarize(groups));
  SetVector<StringRef> reasons;
  for (const Kernel *member : launch)
    if (std::optional<StringRef> reason = member->op.getApart())
      reasons.insert(*reason);
  if (!reasons.empty())
    kernel.setApart(llvm::join(reasons, "; "));
  OpBuilder::InsertionGuard guard(plan.builder);
  plan.builder.setInsertionPoint(kernel);
  TileBuilder builder(loc, kernel.getContext());
  builder.setInsertionPointToStart(kernel.getBody());

  Value workTile = kernel.getWorkTile();
  for (size_t index = 0; index < groups.size(); ++index) {
    auto emit = [&](Value own) {
      const Group &group = *groups[index];
      SmallVector<Node *> early;
      if (!chip.isCpu())
        early = chooseEarlyLoads(group, grids[index].columns,
                                 schedules[index].threadElements);
      if (!grids[index].columns.storesPartials)
        prefetchLaterRows(builder, plan, group, grids[index],
                          schedules[index].schedule, own);
      RowEmitter(group, builder, plan,
                 Coordinates(builder, plan, grids[index], own), early)
          .emit(schedules[index]);
    };
    if (groups.size() == 1) {
      emit(workTile);
      break;
    }
    Value count = plan.getSize(grids[index].countWorkTiles());
    if (chip.isCpu())
      emitSlice(builder, workTile, kernel.getWorkTiles(), count, emit);
    else
      emitRange(builder, workTile, count, schedules[index].schedule, emit);
  }
  return success();
}
