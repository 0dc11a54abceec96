// Gives every tile a layout, once.
//
// Tiles that meet in an op must agree on which thread holds which element, so
// they form a layout class with one arrangement of threads, which each member
// repeats or copies to fit its shape. A class with a matmul in it takes the
// MMA's arrangement, and any other a coalesced one. Data only passes between
// classes through memory, so no layout is ever converted.

#include "lowering/KernelPass.h"
#include "lowering/gpu/Buffers.h"

#include "llvm/ADT/EquivalenceClasses.h"

#include <numeric>

using namespace mlir;
using namespace tilefuse;
using tile::Layout;

namespace {

/// Of a 16-bit operand. Warpgroups can divide columns in such steps.
constexpr int64_t panelColumns = tile::SharedType::swizzle / 2;

bool isTile(Value value) { return isa<RankedTensorType>(value.getType()); }

class LayoutClasses {
public:
  explicit LayoutClasses(tile::KernelOp kernel) {
    kernel.walk([&](Operation *op) { connect(op); });
  }

  SmallVector<SmallVector<Value>> list() const {
    SmallVector<SmallVector<Value>> all;
    for (const auto *node : classes)
      if (node->isLeader())
        all.push_back(llvm::to_vector(classes.members(*node)));
    return all;
  }

private:
  void join(ValueRange values) {
    Value first;
    for (Value value : llvm::make_filter_range(values, isTile)) {
      first = first ? first : value;
      classes.unionSets(first, value);
    }
  }

  void joinPairs(ValueRange lhs, ValueRange rhs) {
    size_t count = std::min(lhs.size(), rhs.size());
    for (auto [one, other] :
         llvm::zip(lhs.take_back(count), rhs.take_back(count)))
      join({one, other});
  }

  void connect(Operation *op) {
    // Its result's layout follows from its source's.
    if (auto collapse = dyn_cast<tile::CollapseOp>(op))
      return join(collapse.getSource());
    if (isa<tile::ReduceOp, tile::ShareOp>(op))
      return joinPairs(op->getOperands(), op->getResults());
    // A single warp's MMA takes its left operand in a layout of its own.
    if (auto matmul = dyn_cast<tile::MatmulOp>(op))
      return matmul.getAccumulator() ? join({matmul.getAccumulator(), matmul})
                                     : join(matmul.getResult());
    if (op->hasTrait<OpTrait::IsTerminator>())
      return joinPairs(op->getOperands(), op->getParentOp()->getResults());
    if (op->getNumRegions() == 0) {
      SmallVector<Value> all = op->getOperands();
      llvm::erase_if(all, [](Value value) {
        return value.getDefiningOp<tile::CollapseOp>();
      });
      llvm::append_range(all, op->getResults());
      return join(all);
    }
    // The values that a loop carries come last in each of these lists.
    joinPairs(op->getOperands(), op->getResults());
    for (Region &region : op->getRegions())
      if (!region.empty())
        joinPairs(region.getArguments(), op->getResults());
  }

  llvm::EquivalenceClasses<Value> classes;
};

/// Warpgroups go down the rows, or hold copies if they share them.
FailureOr<Layout> warpgroupLayout(tile::KernelOp kernel, int64_t warps,
                                  bool sharesRows) {
  const tile::MmaInstruction &mma = *tile::Chip::of(kernel).warpgroupMma;
  if (warps % mma.warps != 0)
    return kernel.emitError("the schedule's warps must be a multiple of ")
           << mma.warps;
  Layout layout = mma.accumulator;
  if (sharesRows || mma.sharesRows(kernel.getSchedule().getValue()))
    layout.warps.push_back({warps / mma.warps});
  else if (warps > mma.warps)
    layout.warps.push_back({warps / mma.warps, 0, mma.rows});
  return layout;
}

/// Whether a matmul over the keys of all warpgroups has only one MMA's rows.
bool isShortProduct(Value tile) {
  auto start = tile.getDefiningOp<tile::MatmulStartOp>();
  return start && start.getTransposedLhs() &&
         start.getType().getDimSize(0) ==
             tile::Chip::of(start).warpgroupMma->rows;
}

/// Warpgroups that share their rows divide a tile that is wider than `most`.
Layout divideColumns(tile::KernelOp kernel, Layout layout, Value tile,
                     int64_t most) {
  const tile::MmaInstruction *mma = tile::Chip::of(kernel).warpgroupMma;
  tile::Index shape = tile::shapeOf(tile.getType());
  if (layout.lanes != mma->accumulator.lanes || layout.warps.empty() ||
      !layout.warps.back().isReplicated() || shape.back() <= most)
    return layout;
  shape.back() /= layout.warps.back().size;
  layout = layout.fit(shape);
  layout.warps.back().dim = 1;
  layout.warps.back().stride = shape.back();
  return layout;
}

/// One warp's layout, repeated down the rows. Spare warps hold copies.
FailureOr<Layout> warpLayout(Layout layout, tile::MatmulOp matmul,
                             int64_t warps) {
  if (!llvm::isPowerOf2_64(warps))
    return matmul.emitError("the schedule's warps must be a power of two");
  int64_t rows = layout.extent(0);
  int64_t down =
      std::clamp<int64_t>(matmul.getType().getDimSize(0) / rows, 1, warps);
  down = llvm::bit_floor<uint64_t>(down);
  layout.warps = {{down, 0, rows}};
  if (down < warps)
    layout.warps.push_back({warps / down});
  return layout;
}

/// For a matrix on its way to shared memory. Neighbouring lanes take the chunks
/// of a row that cover all banks, and warps go down the rows, so that a thread
/// needs few addresses. To transpose, a thread needs neighbouring rows instead.
Layout fillLayout(const tile::Index &shape, int64_t vector, bool transposes,
                  tile::ThreadGrid grid) {
  Layout layout;
  tile::Index covered = {1, 1};
  auto spread = [&](tile::Digits &digits, int64_t dim, int64_t count) {
    int64_t size = std::gcd(shape[dim] / covered[dim], count);
    if (size > 1)
      digits.push_back({size, dim, covered[dim]});
    covered[dim] *= size;
    return size;
  };
  spread(layout.registers, 1, vector);
  grid.lanes /= spread(layout.lanes, 1, vector > 1 ? 8 : grid.lanes);
  if (transposes) {
    grid.warps /= spread(layout.warps, 1, grid.warps);
    // A thread's addresses differ in single bits, so its rows are a power of
    // two.
    int64_t rows =
        llvm::bit_floor<uint64_t>(shape[0] / (grid.lanes * grid.warps));
    spread(layout.registers, 0, std::clamp<int64_t>(rows, 2, 8));
  }
  for (int64_t dim : {0, 1}) {
    grid.lanes /= spread(layout.lanes, dim, grid.lanes);
    grid.warps /= spread(layout.warps, dim, grid.warps);
  }
  if (grid.lanes > 1)
    layout.lanes.push_back({grid.lanes});
  if (grid.warps > 1)
    layout.warps.push_back({grid.warps});
  return layout;
}

/// The buffer that a tile fills, or null.
tile::SharedType slotOf(Value tile) {
  if (auto copy = tile.getDefiningOp<tile::AsyncCopyOp>())
    return copy.getSlot().getType();
  tile::SharedType slot;
  for (Operation *user : tile.getUsers())
    if (auto write = dyn_cast<tile::SharedStoreOp>(user))
      if (!slot || slot.getOrder() != tile::Order::Transposed)
        slot = write.getSlot().getType();
  return slot;
}

/// Each warp holds whole rows, so that their reductions need only shuffles.
Layout multiplyAddLayout(int64_t lanes, int64_t warps) {
  constexpr int64_t across = 8;
  return {.registers = {{2, 1, 1}},
          .lanes = {{across, 1, 2}, {lanes / across, 0, 1}},
          .warps = {{warps, 0, lanes / across}}};
}

/// Fusion groups that share a kernel each have a branch with their own
/// schedule.
std::optional<tile::Schedule> findSchedule(Value tile) {
  for (Operation *op = tile.getParentBlock()->getParentOp();
       !isa<tile::KernelOp>(op); op = op->getParentOp())
    if (auto own =
            op->getAttrOfType<tile::ScheduleAttr>(tile::scheduleAttributeName))
      return own.getValue();
  return std::nullopt;
}

/// Whether the tile becomes an operand that each warpgroup stages for itself.
bool isStagedByWarpgroup(Value tile) {
  return llvm::any_of(tile.getUsers(), [](Operation *user) {
    return isa<tile::CollapseOp>(user) &&
           llvm::any_of(user->getUsers(), [](Operation *next) {
             auto stage = dyn_cast<tile::StageOp>(next);
             return stage && stage.getByWarpgroup();
           });
  });
}

/// Coalesced within each warp, which has the rows that it has in a matmul.
Layout bandLayout(tile::Index shape, const tile::Schedule &schedule,
                  const tile::Chip &chip) {
  shape.front() = chip.warpgroupMma->rows / chip.warpgroupMma->warps;
  Layout layout = Layout::coalesced(shape, *schedule.vector,
                                    *schedule.rowThreads, {chip.waveSize, 1});
  layout.warps = {{*schedule.warps, 0, shape.front()}};
  return layout;
}

FailureOr<Layout> arrange(tile::KernelOp kernel, ArrayRef<Value> layoutClass,
                          bool hasShortProduct) {
  const tile::Chip &chip = tile::Chip::of(kernel);
  // The results of a branch with a schedule lie outside it, so ask each tile.
  tile::Schedule schedule = kernel.getSchedule().getValue();
  for (Value member : layoutClass)
    schedule = findSchedule(member).value_or(schedule);
  int64_t warps = schedule.warps.value_or(1);
  tile::Index common(tile::shapeOf(layoutClass.front().getType()).size(), 0);
  tile::MatmulOp reader;
  tile::SharedType slot;
  for (Value member : layoutClass) {
    Operation *op = member.getDefiningOp();
    if (isa_and_nonnull<tile::MatmulStartOp>(op) ||
        llvm::any_of(member.getUsers(),
                     llvm::IsaPred<tile::TmaStoreOp, tile::MatmulStartOp>))
      return warpgroupLayout(kernel, warps, hasShortProduct);
    if (auto matmul = dyn_cast_or_null<tile::MatmulOp>(op)) {
      if (tile::mmaOf(kernel, tile::elementOf(matmul.getRhs().getType())))
        return warpLayout(chip.warpMma->accumulator, matmul, warps);
      return multiplyAddLayout(chip.waveSize, warps);
    }
    for (Operation *user : member.getUsers())
      if (auto matmul = dyn_cast<tile::MatmulOp>(user);
          matmul && matmul.getLhs() == member)
        reader = matmul;
    if (!slot || slot.getOrder() != tile::Order::Transposed)
      slot = slotOf(member) ? slotOf(member) : slot;
    for (auto [divisor, size] :
         llvm::zip(common, tile::shapeOf(member.getType())))
      divisor = size > 1 ? std::gcd(divisor, size) : divisor;
  }
  std::replace(common.begin(), common.end(), 0, 1);
  if (llvm::any_of(layoutClass, isStagedByWarpgroup))
    return bandLayout(common, schedule, chip);
  if (reader)
    return warpLayout(chip.warpMma->left, reader, warps);
  if (slot) {
    int64_t chunk = chunkBytes / tile::storageBytes(slot.getElementType());
    return fillLayout(common, schedule.vector == 1 ? 1 : chunk,
                      slot.getOrder() == tile::Order::Transposed,
                      {chip.waveSize, warps});
  }
  return Layout::coalesced(common, schedule.vector.value_or(1),
                           schedule.rowThreads.value_or(warps * chip.waveSize),
                           {chip.waveSize, warps, kernel.getCluster()});
}

LogicalResult assign(Value tile, const Layout &arrangement) {
  auto type = cast<RankedTensorType>(tile.getType());
  Layout layout = arrangement.fit(type.getShape());
  // An MMA cannot compute copies of a single row.
  auto matmul = tile.getDefiningOp<tile::MatmulOp>();
  bool mayCopy =
      !tile.getDefiningOp<tile::MatmulStartOp>() &&
      !(matmul &&
        tile::mmaOf(matmul, tile::elementOf(matmul.getRhs().getType())));
  for (auto [dim, size] : llvm::enumerate(type.getShape()))
    if (size % arrangement.extent(dim) != 0 && (size > 1 || !mayCopy))
      return emitError(tile.getLoc(), "the schedule spreads its threads over ")
             << arrangement.extent(dim) << " elements, which do not divide the "
             << size << " of a tile";
  type =
      type.cloneWithEncoding(tile::LayoutAttr::get(type.getContext(), layout));
  tile.setType(type);
  if (auto constant = tile.getDefiningOp<arith::ConstantOp>())
    constant.setValueAttr(
        cast<DenseElementsAttr>(constant.getValue()).reshape(type));
  return success();
}

LogicalResult assignLayouts(tile::KernelOp kernel) {
  for (const SmallVector<Value> &layoutClass : LayoutClasses(kernel).list()) {
    bool hasShortProduct = llvm::any_of(layoutClass, isShortProduct);
    FailureOr<Layout> arrangement =
        arrange(kernel, layoutClass, hasShortProduct);
    if (failed(arrangement))
      return failure();
    const tile::MmaInstruction *mma = tile::Chip::of(kernel).warpgroupMma;
    std::optional<int64_t> mostColumns;
    if (hasShortProduct)
      mostColumns = panelColumns;
    else if (mma && mma->sharesRows(kernel.getSchedule().getValue()))
      mostColumns = mma->maxColumns;
    for (Value member : layoutClass)
      if (failed(assign(member, mostColumns
                                    ? divideColumns(kernel, *arrangement,
                                                    member, *mostColumns)
                                    : *arrangement)))
        return failure();
  }
  kernel.walk([](tile::CollapseOp collapse) {
    RankedTensorType source = collapse.getSource().getType();
    collapse.getResult().setType(
        collapse.getType().cloneWithEncoding(tile::LayoutAttr::get(
            collapse.getContext(),
            tile::layoutOf(source).collapse(source.getShape()))));
  });
  return success();
}

} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_ASSIGNLAYOUTSPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::AssignLayoutsPassBase, ::assignLayouts>;
} // namespace tilefuse
