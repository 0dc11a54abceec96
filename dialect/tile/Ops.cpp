// Builders, verifiers and queries of the tile ops.

#include "dialect/tile/Ops.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/xxhash.h"

#include <numeric>

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::tile;

Schedule tile::scheduleOverrides(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto schedule = op->getAttrOfType<ScheduleAttr>(scheduleAttributeName))
      return schedule.getValue();
  return {};
}

const MmaInstruction *tile::mmaOf(Operation *op, Type element) {
  auto kernel =
      isa<KernelOp>(op) ? cast<KernelOp>(op) : op->getParentOfType<KernelOp>();
  const Chip &chip = Chip::of(op);
  if (chip.multipliesFloat8 && isa<Float8E4M3FNType>(element))
    return chip.warpgroupMma;
  return chip.mmaFor(element) ? chip.mmaOf(kernel.getSchedule().getValue())
                              : nullptr;
}

Index tile::shapeOf(Type type) {
  if (auto shared = dyn_cast<SharedType>(type))
    return {shared.getRows(), shared.getColumns()};
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    return Index(tensor.getShape());
  return {};
}

Type tile::elementOf(Type type) {
  if (auto shared = dyn_cast<SharedType>(type))
    return shared.getElementType();
  return getElementTypeOrSelf(type);
}

Layout tile::layoutOf(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    if (auto layout = dyn_cast_or_null<LayoutAttr>(tensor.getEncoding()))
      return layout.getValue();
  return {};
}

SharedType tile::sharedTypeOf(Type tile, Order order) {
  Index shape = shapeOf(tile);
  return SharedType::get(tile.getContext(), shape[0], shape[1], elementOf(tile),
                         order);
}

static int64_t divisorWithin(Value value, int depth) {
  // Only powers of two survive wrapping, and only small ones are of use.
  constexpr int64_t cap = 1 << 16;
  APInt constant;
  if (matchPattern(value, m_ConstantInt(&constant)))
    return constant.isZero() ? 0 : 1 << std::min(constant.countr_zero(), 16U);
  if (depth == 0)
    return 1;
  auto of = [&](Value operand) { return divisorWithin(operand, depth - 1); };
  // Despite its name, this also finds the loop of a carried value.
  if (auto loop = scf::getForInductionVarOwner(value);
      loop && value == loop.getInductionVar())
    return std::gcd(of(loop.getLowerBound()), of(loop.getStep()));
  Operation *op = value.getDefiningOp();
  if (!op)
    return 1;
  if (isa<SplatOp, BroadcastOp, arith::ExtSIOp, arith::ExtUIOp,
          arith::TruncIOp>(op))
    return of(op->getOperand(0));
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return std::gcd(of(op->getOperand(0)), of(op->getOperand(1)));
  if (isa<arith::MulIOp>(op))
    return std::min(of(op->getOperand(0)) * of(op->getOperand(1)), cap);
  return 1;
}

int64_t tile::knownDivisor(Value value) { return divisorWithin(value, 12); }

static bool broadcastsTo(Type from, Type to) {
  if (!isa<RankedTensorType>(from))
    return true;
  return llvm::equal(
      shapeOf(from), shapeOf(to),
      [](int64_t have, int64_t want) { return have == 1 || have == want; });
}

static LogicalResult verifyAxis(Operation *op, ViewType view, uint64_t axis) {
  if (axis >= view.getShape().size())
    return op->emitOpError("asks for an axis that the view lacks");
  return success();
}

LogicalResult ExtentOp::verify() {
  return verifyAxis(*this, getView().getType(), getAxis());
}

LogicalResult StrideOp::verify() {
  return verifyAxis(*this, getView().getType(), getAxis());
}

LogicalResult ViewOp::verify() {
  size_t rank = getType().getRank();
  if (getExtents().size() != rank || getStrides().size() != rank)
    return emitOpError("needs an extent and a stride for each axis");
  if (getType().getElementType() != getSource().getType().getElementType())
    return emitOpError("cannot change the element type");
  return success();
}

LogicalResult WorkspaceOp::verify() {
  if (getExtents().size() != getType().getShape().size())
    return emitOpError("needs an extent for each axis");
  return success();
}

void KernelOp::build(OpBuilder &builder, OperationState &state, StringRef name,
                     Value items, const Schedule &schedule, StringRef summary) {
  state.addOperands(items);
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.name = builder.getStringAttr(name);
  properties.schedule = ScheduleAttr::get(builder.getContext(), schedule);
  properties.summary = builder.getStringAttr(summary);
  state.addRegion()->emplaceBlock().addArgument(builder.getI64Type(),
                                                state.location);
}

LogicalResult KernelOp::verify() {
  if (getBody()->getNumArguments() != 1 ||
      !getWorkTile().getType().isInteger(64))
    return emitOpError("takes the work tile as one i64");
  const Chip &chip = Chip::of(*this);
  if (chip.isCpu())
    return success();
  if (getThreads() > chip.maxThreads)
    return emitError("the schedule needs ")
           << getThreads() << " threads, but " << chip.name << " allows "
           << chip.maxThreads;
  if (getCluster() > chip.maxCluster)
    return emitError("the schedule needs a cluster of ")
           << getCluster() << ", but " << chip.name << " allows "
           << chip.maxCluster;
  return success();
}

SmallVector<Value> KernelOp::getCaptures() {
  llvm::SetVector<Value> captures;
  getRegion().walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (!getRegion().isAncestor(operand.getParentRegion()))
        captures.insert(operand);
  });
  return {captures.begin(), captures.end()};
}

int64_t KernelOp::getThreads() {
  const Chip &chip = Chip::of(*this);
  int64_t warps = getSchedule().getValue().warps.value_or(1);
  // Registers move between whole warpgroups, so a producer takes one.
  if (chip.warpgroupMma && !getBody()->getOps<WarpSpecializeOp>().empty())
    warps += chip.warpgroupMma->warps;
  return chip.isCpu() ? 1 : warps * chip.waveSize;
}

int64_t KernelOp::getCluster() {
  return getSchedule().getValue().cluster.value_or(1);
}

LogicalResult IotaOp::verify() {
  if (getDim() >= getType().getShape().size())
    return emitOpError("counts along a dimension that the tile lacks");
  return success();
}

LogicalResult BroadcastOp::verify() {
  if (!broadcastsTo(getSource().getType(), getType()))
    return emitOpError("can only repeat dimensions of size 1");
  return success();
}

void ReduceOp::build(OpBuilder &builder, OperationState &state, TypeRange types,
                     ValueRange sources, ArrayRef<ReduceKind> kinds) {
  auto values = llvm::map_to_vector(
      kinds, [](ReduceKind kind) { return static_cast<int32_t>(kind); });
  build(builder, state, types, sources, builder.getDenseI32ArrayAttr(values),
        IntegerAttr());
}

LogicalResult ReduceOp::verify() {
  if (getSources().size() != getNumResults() ||
      getKinds().size() != getNumResults())
    return emitOpError("needs a kind and a result for each source");
  auto divides = [](int64_t part, int64_t whole) {
    return part > 0 && whole % part == 0;
  };
  for (auto [source, result] : llvm::zip(getOperandTypes(), getResultTypes()))
    if (!llvm::equal(shapeOf(result), shapeOf(source), divides) ||
        elementOf(result) != elementOf(source))
      return emitOpError("can only shrink dimensions to a divisor");
  for (unsigned index = 0; index < getNumResults(); ++index)
    if (getKind(index) == ReduceKind::SumExp &&
        (index == 0 || getKind(index - 1) != ReduceKind::Max ||
         getOperand(index - 1) != getOperand(index) ||
         getType(index - 1) != getType(index) ||
         !elementOf(getType(index)).isF32()))
      return emitOpError(
          "needs the max of the same f32 source before a sumexp");
  return success();
}

template <typename Access>
static LogicalResult verifyAccess(Access op, Type tile) {
  ViewType view = op.getView().getType();
  size_t rank = view.getRank();
  if (op.getCoordinates().size() != rank || op.getAlong().size() != rank)
    return op.emitOpError("needs a coordinate and a direction for each axis");
  if (elementOf(tile) != view.getElementType())
    return op.emitOpError("must keep the view's element type");
  for (int64_t dim : op.getAlong())
    if (dim < -1 || dim >= std::ssize(shapeOf(tile)))
      return op.emitOpError("runs along a dimension that the tile lacks");
  auto fits = [&](Type type) { return broadcastsTo(type, tile); };
  if (!llvm::all_of(op.getCoordinates().getTypes(), fits) ||
      (op.getMask() && !fits(op.getMask().getType())))
    return op.emitOpError("needs coordinates and a mask that broadcast");
  return success();
}

LogicalResult LoadOp::verify() { return verifyAccess(*this, getType()); }

LogicalResult AsyncCopyOp::verify() {
  if (!use_empty() || shapeOf(getSlot().getType()) != shapeOf(getType()))
    return emitOpError("needs an unused result of the slot's shape");
  return verifyAccess(*this, getType());
}

LogicalResult StoreOp::verify() {
  if (std::optional<ReduceKind> kind = getCombine()) {
    Type element = elementOf(getValue().getType());
    bool known = *kind == ReduceKind::Sum ||
                 (*kind == ReduceKind::Max && isa<IntegerType>(element));
    if (!known || storageBytes(element) < 4)
      return emitOpError("has no atomic form for this kind and type");
  }
  return verifyAccess(*this, getValue().getType());
}

LogicalResult PrefetchOp::verify() {
  ViewType view = getView().getType();
  size_t rank = view.getRank();
  if (getCoordinates().size() != rank || getAlong().size() != rank)
    return emitOpError("needs a coordinate and a direction for each axis");
  if (!view.hasAlignedRows() || getAlong().back() != 1)
    return emitOpError("needs aligned rows along the view's last axis");
  return success();
}

LogicalResult TicketOp::verify() {
  ViewType counter = getCounter().getType();
  if (counter.getRank() != 0 || !counter.getElementType().isInteger(32))
    return emitOpError("needs one i32 for a counter");
  if (!(*this)->getParentOfType<KernelOp>())
    return emitOpError("must stand in a kernel");
  return success();
}

template <typename Add>
static LogicalResult verifyOrderedAdd(Add op, Type matrix) {
  ViewType sums = op.getSums().getType();
  ViewType semaphores = op.getSemaphores().getType();
  Index shape = shapeOf(matrix);
  constexpr int64_t slice = SharedType::sliceColumns;
  if (shape.size() != 2 || !elementOf(matrix).isF32() ||
      !sums.getElementType().isF32() || sums.getRank() != 4 ||
      sums.getShape().take_back(2) != ArrayRef<int64_t>{shape[0], slice} ||
      sums.getShape()[1] < 1 || sums.getShape()[1] * slice > shape[1])
    return op.emitOpError("needs f32 sums in slices of the matrix");
  if (semaphores.getRank() != 1 || !semaphores.getElementType().isInteger(32))
    return op.emitOpError("needs an i32 semaphore for each block");
  return success();
}

LogicalResult ReduceAddOp::verify() {
  return verifyOrderedAdd(*this, getSource().getType());
}

LogicalResult BulkReduceOp::verify() {
  return verifyOrderedAdd(*this, getSource().getType().getSlot());
}

template <typename Product>
static LogicalResult verifyMatmul(Product op) {
  Index lhs = shapeOf(op.getLhs().getType());
  Index rhs = shapeOf(op.getRhs().getType());
  if (op.getTransposedLhs())
    std::reverse(lhs.begin(), lhs.end());
  if (op.getTransposed()) {
    std::reverse(rhs.begin(), rhs.end());
  } else if (Index result = shapeOf(op.getType());
             rhs.size() == 2 && result.size() == 2) {
    SharedType staged = sharedTypeOf(op.getRhs().getType());
    rhs[1] = std::min(staged.getPanels() * staged.getPanelColumns(), result[1]);
  }
  if (lhs.size() != 2 || rhs.size() != 2 || lhs[1] != rhs[0] ||
      shapeOf(op.getType()) != Index{lhs[0], rhs[1]})
    return op.emitOpError("needs M x K, K x N and M x N matrices");
  if (elementOf(op.getLhs().getType()) != elementOf(op.getRhs().getType()))
    return op.emitOpError("needs operands of one element type");
  if (op.getAccumulator() && op.getAccumulator().getType() != op.getType())
    return op.emitOpError("needs an accumulator of the result's type");
  return success();
}

LogicalResult MatmulOp::verify() { return verifyMatmul(*this); }

LogicalResult MatmulStartOp::verify() { return verifyMatmul(*this); }

LogicalResult MatmulWaitOp::verify() {
  auto start = getStarted().getDefiningOp<MatmulStartOp>();
  if (!start || !start->hasOneUse() || start->getBlock() != (*this)->getBlock())
    return emitOpError("must be the one user of a start in the same block");
  return success();
}

static LogicalResult verifyTest(Operation *op) {
  Block &test = op->getRegion(0).front();
  if (test.getNumArguments() != 1 ||
      !test.getArgument(0).getType().isInteger(32))
    return op->emitOpError("takes the index as one i32");
  if (test.empty() || !isa<YieldOp>(test.back()) ||
      test.back().getNumOperands() != op->getNumResults())
    return op->emitOpError(
        "must end in a tile.yield, with an answer for each result");
  return success();
}

LogicalResult FindOp::verify() { return verifyTest(*this); }

LogicalResult BallotOp::verify() { return verifyTest(*this); }

int64_t tile::getFaultCode(StringRef message) {
  return static_cast<int64_t>(llvm::xxh3_64bits(message) % INT32_MAX) + 1;
}

LogicalResult CollapseOp::verify() {
  ArrayRef<int64_t> from = getSource().getType().getShape();
  if (from.size() < 2 ||
      shapeOf(getType()) != Index{from[0], llvm::product_of(from.drop_front())})
    return emitOpError("must keep the rows, and merge the other dimensions");
  return success();
}
