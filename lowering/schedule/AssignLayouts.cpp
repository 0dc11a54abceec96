// Gives every tile a layout, once.
//
// Tiles that meet in an op must agree on which thread holds which element, so
// they form one family with one arrangement of threads, which each member
// repeats or copies to fit its shape. A family with a product in it takes the
// product's arrangement, and any other a coalesced one. Data only passes
// between families through memory, so no layout is ever converted.

#include "lowering/KernelPass.h"
#include "lowering/Passes.h"

#include "llvm/ADT/EquivalenceClasses.h"

#include <numeric>

using namespace mlir;
using namespace tilefuse;
using tile::Layout;

namespace {

bool isTile(Value value) { return isa<RankedTensorType>(value.getType()); }

class Families {
public:
  explicit Families(tile::KernelOp kernel) {
    kernel.walk([&](Operation *op) { connect(op); });
  }

  SmallVector<SmallVector<Value>> list() const {
    SmallVector<SmallVector<Value>> families;
    for (const auto *node : classes)
      if (node->isLeader())
        families.push_back(llvm::to_vector(classes.members(*node)));
    return families;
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
    if (isa<tile::ReduceOp>(op))
      return joinPairs(op->getOperands(), op->getResults());
    if (op->hasTrait<OpTrait::IsTerminator>())
      return joinPairs(op->getOperands(), op->getParentOp()->getResults());
    if (op->getNumRegions() == 0) {
      SmallVector<Value> all = op->getOperands();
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

FailureOr<Layout> matrixLayout(Operation *product, int64_t warps) {
  const tile::MatrixInstruction &matrix = *tile::Chip::of(product).teamMatrix;
  if (warps % matrix.warps != 0)
    return product->emitError("the schedule's warps must be a multiple of ")
           << matrix.warps;
  Layout layout = matrix.accumulator;
  if (warps > matrix.warps)
    layout.warps.push_back({warps / matrix.warps, 0, matrix.rows});
  return layout;
}

/// Each warp holds whole rows, so that their reductions need only shuffles.
Layout multiplyAddLayout(int64_t lanes, int64_t warps) {
  constexpr int64_t across = 8;
  return {.registers = {{2, 1, 1}},
          .lanes = {{across, 1, 2}, {lanes / across, 0, 1}},
          .warps = {{warps, 0, lanes / across}}};
}

FailureOr<Layout> arrange(tile::KernelOp kernel, ArrayRef<Value> family) {
  const tile::Chip &chip = tile::Chip::of(kernel);
  tile::Schedule schedule = kernel.getSchedule().getValue();
  int64_t warps = schedule.warps.value_or(1);
  tile::Index common(tile::shapeOf(family.front().getType()).size(), 0);
  for (Value member : family) {
    Operation *op = member.getDefiningOp();
    if (isa_and_nonnull<tile::MatmulStartOp>(op) ||
        llvm::any_of(member.getUsers(), llvm::IsaPred<tile::SendOp>))
      return matrixLayout(kernel, warps);
    if (isa_and_nonnull<tile::MatmulOp>(op))
      return multiplyAddLayout(chip.waveSize, warps);
    for (auto [divisor, size] :
         llvm::zip(common, tile::shapeOf(member.getType())))
      divisor = size > 1 ? std::gcd(divisor, size) : divisor;
  }
  std::replace(common.begin(), common.end(), 0, 1);
  return Layout::coalesced(common, schedule.vector.value_or(1),
                           schedule.rowThreads.value_or(warps * chip.waveSize),
                           {chip.waveSize, warps, kernel.getCluster()});
}

LogicalResult assign(Value tile, const Layout &arrangement) {
  auto type = cast<RankedTensorType>(tile.getType());
  Layout layout = arrangement.fit(type.getShape());
  // A matrix instruction cannot compute copies of a single row.
  bool mayCopy = !tile.getDefiningOp<tile::MatmulStartOp>();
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
  for (const SmallVector<Value> &family : Families(kernel).list()) {
    FailureOr<Layout> arrangement = arrange(kernel, family);
    if (failed(arrangement))
      return failure();
    for (Value member : family)
      if (failed(assign(member, *arrangement)))
        return failure();
  }
  return success();
}

} // namespace

std::unique_ptr<Pass> tilefuse::createAssignLayoutsPass() {
  return createKernelPass(
      {"tile-assign-layouts", "Give every tile a layout", assignLayouts});
}
