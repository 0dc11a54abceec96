// A prologue has a coalesced layout of its own, since its result goes through
// shared memory anyway. An epilogue takes the accumulator's layout, and so
// cannot split the head dimension.

#include "lowering/emit/attention/Neighbours.h"

#include "lowering/emit/attention/Relax.h"
#include "lowering/emit/rows/RowKernel.h"
#include "lowering/select/Neighbours.h"

#include <numeric>

using namespace mlir;
using namespace tilefuse;
using fusion::Node;

Neighbours::Neighbours(const fusion::AttentionLaunch &launch,
                       fusion::KernelPlan &plan)
    : prologue(launch.prologue), attention(launch.attention),
      epilogue(launch.epilogue), plan(&plan) {}

std::string Neighbours::summarize(bool withPrologue) const {
  std::string text;
  if (prologue && withPrologue)
    text += "; as its prologue, " + fusion::summarize(&*prologue->group);
  if (epilogue)
    text += "; as its epilogue, " + fusion::summarize(&*epilogue->group);
  return text;
}

static tile::Index getShape(const fusion::Kernel &kernel, int64_t rows) {
  tile::Index shape = {rows};
  for (const fusion::Atom *axis : kernel.along.back())
    shape.push_back(*axis->extent.getConstant());
  return shape;
}

/// Nothing else hides the latency of a neighbour's loads, so all those that
/// differ from row to row start before any arithmetic.
static SmallVector<Node *> chooseEarlyLoads(const fusion::Kernel &kernel) {
  return llvm::filter_to_vector(
      llvm::reverse(kernel.group->getNodes()), [&](const Node *node) {
        return node->kind == Node::Kind::Load &&
               llvm::any_of(node->axes, [&](const fusion::Atom *axis) {
                 return !llvm::is_contained(kernel.along.back(), axis);
               });
      });
}

/// A slice is a sum in which all other terms are -0. Where a thread holds the
/// whole axis, that folds to nothing.
static void takeSlices(TileBuilder &b, const fusion::Kernel &kernel,
                       fusion::RowEmitter &emitter) {
  for (const Node *node : llvm::reverse(kernel.group->getNodes())) {
    auto slice = findSlice(*kernel.group, kernel.along, *node);
    if (!slice)
      continue;
    Value whole = b.convert(emitter.emitValue(slice->whole), b.getF32Type());
    const fusion::AxisList &columns = kernel.along.back();
    int64_t dim = llvm::find(columns, slice->axis) - columns.begin() + 1;
    tile::Index shape = tile::shapeOf(whole.getType()), line(shape.size(), 1);
    line[dim] = std::exchange(shape[dim], 1);
    Value place = tile::IotaOp::create(
        b, RankedTensorType::get(line, b.getI64Type()), dim);
    Value terms = b.select(b.equal(place, b.i64(slice->index)), whole,
                           b.real(-0.0, b.getF32Type()));
    emitter.define(node,
                   b.convert(b.reduce(tile::ReduceKind::Sum, terms, shape),
                             getElementTypeOrSelf(node->value)));
  }
}

namespace {
/// A row emitter for a tile of attention. While it lives, the plan grows in
/// front of the tile.kernel that `b` is in.
struct TileEmitter {
  TileEmitter(const fusion::Kernel &kernel, TileBuilder &b,
              fusion::KernelPlan &plan, const TileRows &rows, tile::Index shape)
      : guard(plan.builder), early(chooseEarlyLoads(kernel)),
        emitter(*kernel.group, b, plan,
                {b, plan, kernel.along, std::move(shape),
                 rows.address.coordinates, rows.address.along.back() == 0,
                 rows.mask},
                early) {
    plan.builder.setInsertionPoint(
        b.getBlock()->getParent()->getParentOfType<tile::KernelOp>());
  }

  OpBuilder::InsertionGuard guard;
  SmallVector<Node *> early;
  fusion::RowEmitter emitter;
};
} // namespace

/// Gives the tiles of one column in `block` more dimensions of size 1.
static void raiseRank(Block &block, size_t rank) {
  block.walk([&](Operation *op) {
    for (Value result : op->getResults()) {
      auto type = dyn_cast<RankedTensorType>(result.getType());
      if (!type)
        continue;
      tile::Index shape(type.getShape());
      shape.resize(rank, 1);
      result.setType(type.clone(shape));
      if (auto constant = dyn_cast<arith::ConstantOp>(op))
        constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                  .reshape(type.clone(shape)));
    }
  });
}

/// Each thread loads vectors of the query's type. The lanes of a row cover its
/// last dimension if two can share that, so that picking from the others is
/// free.
static tile::Schedule scheduleRows(const tile::Index &shape, Type element,
                                   const tile::Chip &chip, int64_t warps) {
  int64_t vector =
      std::gcd(shape.back(), chip.vectorBytes / tile::storageBytes(element));
  int64_t vectors = shape.back() / vector;
  if (vectors % 2 != 0)
    vectors = llvm::product_of(ArrayRef(shape).drop_front()) / vector;
  return {.vector = vector,
          .warps = warps,
          .rowThreads = std::gcd(vectors, chip.waveSize)};
}

Value Neighbours::emitPrologue(TileBuilder &b, const tile::Schedule &schedule,
                               function_ref<TileRows()> locate,
                               function_ref<Value()> exists) const {
  const Node *query = prologue->group->getStores()[*prologue->op.getPrologue()];
  Type element = getElementTypeOrSelf(query->value);
  tile::Index shape = getShape(*prologue, *schedule.rows);
  // A branch that is always taken holds the schedule of what is in it.
  auto scope = scf::IfOp::create(b, RankedTensorType::get(shape, element),
                                 b.boolean(true), /*withElseRegion=*/true);
  if (const tile::Chip &chip = tile::Chip::of(scope); !chip.isCpu())
    scope->setAttr(tile::scheduleAttributeName,
                   tile::ScheduleAttr::get(
                       b.getContext(),
                       scheduleRows(shape, element, chip, *schedule.warps)));
  b.setInsertionPointToStart(scope.elseBlock());
  scf::YieldOp::create(b, b.spread(b.real(0, element), shape));

  b.setInsertionPointToStart(scope.thenBlock());
  TileRows rows = locate();
  Value isRow = exists();
  raiseRank(*scope.thenBlock(), shape.size());
  TileEmitter writer(*prologue, b, *plan, rows, shape);
  fusion::RowEmitter &emitter = writer.emitter;
  // A CPU's sums start from +0, and its loads are cheap.
  if (!tile::Chip::of(scope).isCpu())
    takeSlices(b, *prologue, emitter);
  emitter.emitStores();
  relax(*prologue, *attention, emitter);
  Value tile = emitter.lookup(query->operands.front());
  if (isRow)
    tile = b.select(isRow, tile, b.real(0, element));
  scf::YieldOp::create(b, b.spread(tile, shape));

  b.setInsertionPointAfter(scope);
  int64_t columns = llvm::product_of(ArrayRef(shape).drop_front());
  return tile::CollapseOp::create(
      b, RankedTensorType::get({shape.front(), columns}, element),
      scope.getResult(0));
}

int64_t Neighbours::getDeltaColumns() const {
  return getShape(*prologue, 1).back();
}

Value Neighbours::emitDelta(TileBuilder &b, const TileRows &rows,
                            int64_t columns) const {
  TileEmitter writer(*prologue, b, *plan, rows, {rows.count, columns});
  writer.emitter.emitStores();
  const Node *delta = prologue->group->getStores()[*prologue->op.getPrologue()];
  return b.spread(writer.emitter.lookup(delta->operands.front()),
                  {rows.count, 1});
}

void Neighbours::emitEpilogue(TileBuilder &b, const TileRows &rows,
                              Value output, Value logSumExp) const {
  TileEmitter writer(*epilogue, b, *plan, rows,
                     getShape(*epilogue, rows.count));
  fusion::RowEmitter &emitter = writer.emitter;
  for (auto [input, tile] :
       llvm::zip_equal(*epilogue->op.getEpilogue(), Values{output, logSumExp}))
    if (input >= 0)
      emitter.define(
          epilogue->findOnlyLoad(epilogue->op.getBody()->getArgument(input)),
          tile);
  emitter.emitStores();
  relax(*epilogue, *attention, emitter);
  for (const Node *node : epilogue->group->getNodes(Node::Kind::Load))
    if (auto load = emitter.lookup(node).getDefiningOp<tile::LoadOp>();
        load &&
        tile::shapeOf(load.getType()) == tile::shapeOf(output.getType()))
      load->setAttr(tile::epilogueAttributeName, b.getUnitAttr());
}
