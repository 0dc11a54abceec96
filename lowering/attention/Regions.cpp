#include "lowering/attention/Regions.h"

#include "dialect/fuse/Ops.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;

std::optional<Position> tilefuse::positionOf(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || !isa<fuse::AttentionOp>(argument.getOwner()->getParentOp()))
    return std::nullopt;
  unsigned first = argument.getOwner()->getNumArguments() -
                   fuse::AttentionOp::numPositionArguments;
  if (argument.getArgNumber() < first)
    return std::nullopt;
  return static_cast<Position>(argument.getArgNumber() - first);
}

Operation *tilefuse::definitionInRegion(Value value) {
  Operation *op = value.getDefiningOp();
  return op && isa<fuse::AttentionOp>(op->getParentOp()) ? op : nullptr;
}

static bool isTile(Value value) {
  return isa<RankedTensorType>(value.getType());
}

Value tilefuse::enumerate(TileBuilder &builder, Run run) {
  if (run.dim < 0)
    return run.first;
  tile::Index shape(2, 1);
  shape[run.dim] = run.size;
  auto type = RankedTensorType::get(shape, builder.getI32Type());
  return builder.add(tile::IotaOp::create(builder, type, run.dim), run.first);
}

Value RegionEvaluator::evaluate(Value value) {
  Scaled scaled = evaluateScaled(value);
  if (!scaled.factor)
    return scaled.tile;
  Value product = b.mul(scaled.tile, scaled.factor);
  relax(product);
  known[value] = {product, {}};
  return product;
}

Scaled RegionEvaluator::evaluateScore(Region &region, Scaled score,
                                      bool mayApproximate) {
  if (region.empty())
    return score;
  approximate = mayApproximate;
  known[region.getArgument(0)] = score;
  Scaled result = evaluateScaled(region.front().getTerminator()->getOperand(0));
  result.tile = b.spread(result.tile, tile::shapeOf(score.tile.getType()));
  return result;
}

Scaled RegionEvaluator::evaluateScaled(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Scaled result = compute(value);
  return known[value] = result;
}

Scaled RegionEvaluator::compute(Value value) {
  if (std::optional<Position> position = positionOf(value))
    return {enumerate(b, runs[*position]), {}};
  Operation *op = definitionInRegion(value);
  if (!op)
    return {lowered.lookup(value), {}};
  if (auto dim = dyn_cast<fuse::DimOp>(op))
    return {b.extent(lowered.lookup(dim.getSource()), dim.getAxis()), {}};
  if (isa<fuse::ReadOp>(op))
    return {read(op), {}};
  if (std::optional<Scaled> merged = mergeFactor(op))
    return *merged;
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(evaluate(operand));
  Value result = b.reapply(op, operands);
  relax(result);
  return {result, {}};
}

std::optional<Scaled> RegionEvaluator::mergeFactor(Operation *op) {
  if (!approximate || !isa<arith::MulFOp, arith::DivFOp>(op) ||
      !op->getResult(0).getType().isF32())
    return std::nullopt;
  Scaled lhs = evaluateScaled(op->getOperand(0));
  Scaled rhs = evaluateScaled(op->getOperand(1));
  if (isa<arith::MulFOp>(op) && !isTile(lhs.tile))
    std::swap(lhs, rhs);
  if (!isTile(lhs.tile) || isTile(rhs.tile))
    return std::nullopt;
  Value factor = lhs.factor ? lhs.factor : b.real(1, rhs.tile.getType());
  return Scaled{lhs.tile, isa<arith::MulFOp>(op)
                              ? b.mul(factor, rhs.tile)
                              : b.apply<arith::DivFOp>(factor, rhs.tile)};
}

void RegionEvaluator::relax(Value value) {
  auto op = value.getDefiningOp<arith::ArithFastMathInterface>();
  if (!approximate || !op || !isTile(value) ||
      !tile::elementOf(value.getType()).isF32() ||
      isa<arith::ExtFOp, arith::TruncFOp>(op))
    return;
  op->setAttr(op.getFastMathAttrName(),
              arith::FastMathFlagsAttr::get(b.getContext(),
                                            arith::FastMathFlags::contract |
                                                arith::FastMathFlags::afn));
}

Value RegionEvaluator::read(Operation *op) {
  auto read = cast<fuse::ReadOp>(op);
  Values coordinates;
  SmallVector<int64_t> along;
  tile::Index shape = {1, 1};
  bool varies = false;
  for (Value index : read.getIndices()) {
    // A position used as it is keeps the access contiguous.
    if (std::optional<Position> position = positionOf(index)) {
      Run run = runs[*position];
      coordinates.push_back(run.first);
      along.push_back(run.dim);
      if (run.dim >= 0)
        shape[run.dim] = run.size;
      varies |= run.dim >= 0;
      continue;
    }
    Value coordinate = evaluate(index);
    if (index.getType().getIntOrFloatBitWidth() < 32)
      coordinate = b.convert(coordinate, b.getI32Type());
    coordinates.push_back(coordinate);
    along.push_back(-1);
    for (auto [size, own] : llvm::zip(shape, tile::shapeOf(coordinate.getType())))
      size = std::max(size, own);
    varies |= isTile(coordinate);
  }
  Type type = read.getType();
  if (varies)
    type = RankedTensorType::get(shape, type);
  return tile::LoadOp::create(b, type, lowered.lookup(read.getSource()),
                              coordinates, along, Value());
}
