// What each fuse op requires of its types and attributes. Requirements on sizes
// that types write as `?` are in Sizes.cpp.

#include "dialect/fuse/Verifiers.h"

#include "dialect/fuse/Dropout.h"
#include "dialect/fuse/Graph.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fuse;

using Shape = SmallVector<int64_t>;

static int64_t getRank(Value value) {
  return static_cast<int64_t>(getShape(value).size());
}

static Shape pickAxes(Value tensor, ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(
      axes, [&](int64_t axis) { return getShape(tensor)[axis]; });
}

bool fuse::mayBeEqual(int64_t lhs, int64_t rhs) {
  return lhs == rhs || ShapedType::isDynamic(lhs) || ShapedType::isDynamic(rhs);
}

/// The size of two axes that must be equal: static if either is.
static int64_t mergeSizes(int64_t lhs, int64_t rhs) {
  return ShapedType::isDynamic(lhs) ? rhs : lhs;
}

static LogicalResult verifyAxis(Operation *op, int64_t axis, Value tensor) {
  if (axis >= 0 && axis < getRank(tensor))
    return success();
  return op->emitOpError("names axis ")
         << axis << ", which " << tensor.getType() << " does not have";
}

LogicalResult fuse::verifyAxes(Operation *op, ArrayRef<int64_t> axes,
                               Value tensor) {
  for (int64_t axis : axes)
    if (failed(verifyAxis(op, axis, tensor)))
      return failure();
  if (llvm::adjacent_find(axes, std::greater_equal<>()) != axes.end())
    return op->emitOpError("needs distinct axes in increasing order, but has [")
           << axes << "]";
  return success();
}

static LogicalResult verifyReducedAxes(Operation *op, ArrayRef<int64_t> axes) {
  if (axes.empty() || getRank(op->getOperand(0)) == 0)
    return op->emitOpError("needs at least one axis to reduce");
  return verifyAxes(op, axes, op->getOperand(0));
}

LogicalResult fuse::verifyType(Operation *op, StringRef role, Value tensor,
                               ArrayRef<int64_t> shape, Type elementType) {
  Type expected = RankedTensorType::get(shape, elementType);
  if (tensor.getType() == expected)
    return success();
  return op->emitOpError("needs the ")
         << role << " type " << expected << ", but has " << tensor.getType();
}

/// For ops that move elements, and so keep the first operand's element type.
static LogicalResult verifyMovedResult(Operation *op, ArrayRef<int64_t> shape) {
  return verifyType(op, "result", op->getResult(0), shape,
                    getElementTypeOrSelf(op->getOperand(0)));
}

/// For ops whose result may have any element type.
static LogicalResult verifyResultShape(Operation *op, ArrayRef<int64_t> shape) {
  Value result = op->getResult(0);
  return verifyType(op, "result", result, shape, getElementTypeOrSelf(result));
}

LogicalResult fuse::verifySizeCount(Operation *op, ValueRange sizes) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  if (sizes.size() == type.getNumDynamicDims())
    return success();
  return op->emitOpError("needs one value in 'sizes' for each '?' of ")
         << type << ", but has " << sizes.size();
}

//===----------------------------------------------------------------------===//
// Norms and reductions
//===----------------------------------------------------------------------===//

static LogicalResult verifyNormParameter(Operation *op, StringRef role,
                                         Value parameter,
                                         ArrayRef<int64_t> shape) {
  if (!parameter || llvm::equal(getShape(parameter), shape, mayBeEqual))
    return success();
  return verifyType(op, role, parameter, shape,
                    getElementTypeOrSelf(parameter));
}

template <typename NormOp>
static LogicalResult verifyNorm(NormOp op) {
  if (failed(verifyReducedAxes(op, op.getAxes())))
    return failure();
  Shape normalised = pickAxes(op.getInput(), op.getAxes());
  if (failed(verifyNormParameter(op, "weight", op.getWeight(), normalised)) ||
      failed(verifyNormParameter(op, "bias", op.getBias(), normalised)))
    return failure();

  std::optional<APFloat> literal = op.getStaticEpsilon();
  if (literal.has_value() == static_cast<bool>(op.getDynamicEpsilon()))
    return op.emitOpError("needs exactly one epsilon");
  if (literal && (literal->isNegative() || !literal->isFinite()))
    return op.emitOpError("needs an epsilon that is finite and not negative");
  return verifyResultShape(op, getShape(op.getInput()));
}

LogicalResult LayerNormOp::verify() { return verifyNorm(*this); }

LogicalResult RmsNormOp::verify() { return verifyNorm(*this); }

LogicalResult SoftmaxOp::verify() {
  if (failed(verifyReducedAxes(*this, getAxes())))
    return failure();
  return verifyResultShape(*this, getShape(getInput()));
}

LogicalResult ReduceOp::verify() {
  if (failed(verifyReducedAxes(*this, getAxes())))
    return failure();
  Shape kept;
  for (auto [axis, size] : llvm::enumerate(getShape(getInput())))
    if (!llvm::is_contained(getAxes(), static_cast<int64_t>(axis)))
      kept.push_back(size);

  bool isFloat = getElementTypeOrSelf(getInput()).isFloat();
  if (!isFloat && getKind() == ReduceKind::Mean)
    return emitOpError("cannot take the mean of integers; convert them with "
                       "arith.sitofp first");
  if (isFloat && getElementTypeOrSelf(getResult()).isFloat())
    return verifyResultShape(*this, kept);
  return verifyMovedResult(*this, kept);
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

LogicalResult DimOp::verify() {
  return verifyAxis(*this, getAxisAttr().getInt(), getSource());
}

LogicalResult fuse::verifyBroadcast(Operation *op, Value source,
                                    ArrayRef<int64_t> axes, Value result) {
  if (getRank(source) > getRank(result))
    return op->emitOpError("cannot drop axes");
  if (axes.size() != getShape(source).size())
    return op->emitOpError("needs one entry in 'along' for each axis of ")
           << source.getType() << ", but has " << axes.size();
  if (failed(verifyAxes(op, axes, result)))
    return failure();
  for (auto [index, size, axis] : llvm::enumerate(getShape(source), axes))
    if (size != 1 && !mayBeEqual(size, getShape(result)[axis]))
      return op->emitOpError("cannot stretch axis ")
             << index << " of " << source.getType() << " to axis " << axis
             << " of " << result.getType();
  return success();
}

LogicalResult BroadcastOp::verify() {
  if (failed(verifyBroadcast(*this, getSource(), getAxes(), getResult())) ||
      failed(verifySizeCount(*this, getSizes())))
    return failure();
  return verifyMovedResult(*this, getShape(getResult()));
}

LogicalResult IotaOp::verify() {
  if (failed(verifyAxis(*this, getAxisAttr().getInt(), getResult())))
    return failure();
  return verifySizeCount(*this, getSizes());
}

/// Saturates, which the analysis of sizes then refuses.
static uint64_t countElements(RankedTensorType type) {
  uint64_t count = 1;
  for (uint64_t size : type.getShape())
    count = llvm::SaturatingMultiply(count, size);
  return count;
}

LogicalResult ReshapeOp::verify() {
  bool infersSize = getSizes().empty() && getType().getNumDynamicDims() == 1;
  if (!infersSize && failed(verifySizeCount(*this, getSizes())))
    return failure();
  if (infersSize && llvm::is_contained(getType().getShape(), 0))
    return emitOpError("cannot infer a '?' beside a size of 0; add 'sizes'");

  RankedTensorType source = getSource().getType();
  if (source.hasStaticShape() && getType().hasStaticShape() &&
      countElements(source) != countElements(getType()))
    return emitOpError("changes the number of elements from that of ")
           << source << " to that of " << getType();
  return verifyMovedResult(*this, getType().getShape());
}

LogicalResult TransposeOp::verify() {
  if (getOrder().size() != getShape(getSource()).size() ||
      !isPermutationVector(getOrder()))
    return emitOpError("needs an order that names each axis of ")
           << getSource().getType() << " once, but has [" << getOrder() << "]";
  return verifyMovedResult(*this, pickAxes(getSource(), getOrder()));
}

/// The length of one range of a slice, or `?` if it is not a constant.
static FailureOr<int64_t> getRangeLength(SliceOp op, size_t axis) {
  int64_t size = getShape(op.getSource())[axis];
  int64_t start = op.getStaticStarts()[axis];
  int64_t stop = op.getStaticStops()[axis];
  int64_t step = op.getSteps()[axis];
  if (step <= 0)
    return op.emitOpError("needs a positive step on axis ") << axis;
  if (ShapedType::isDynamic(start) || ShapedType::isDynamic(stop))
    return ShapedType::kDynamic;

  bool startsFromEnd = start < 0;
  bool stopsFromEnd = stop < 0 || stop == SliceOp::toEnd;
  if (stop == SliceOp::toEnd)
    stop = 0;
  if (ShapedType::isStatic(size)) {
    start += startsFromEnd ? size : 0;
    stop += stopsFromEnd ? size : 0;
    if (start < 0 || start > size || stop < 0 || stop > size)
      return op.emitOpError("has a range that leaves axis ")
             << axis << ", whose size is " << size;
  } else if (startsFromEnd != stopsFromEnd) {
    return ShapedType::kDynamic;
  }
  if (start > stop)
    return op.emitOpError("has a range that stops before it starts on axis ")
           << axis;
  return llvm::divideCeilSigned(stop - start, step);
}

LogicalResult SliceOp::verify() {
  size_t rank = getShape(getSource()).size();
  if (getSteps().size() != rank || getStaticStarts().size() != rank ||
      getStaticStops().size() != rank)
    return emitOpError("needs one range for each axis of ")
           << getSource().getType() << ", but has " << getSteps().size();
  auto matches = [](ArrayRef<int64_t> literals, ValueRange operands) {
    return std::cmp_equal(llvm::count(literals, ShapedType::kDynamic),
                          operands.size());
  };
  if (!matches(getStaticStarts(), getDynamicStarts()) ||
      !matches(getStaticStops(), getDynamicStops()))
    return emitOpError("needs one operand for each bound that is no literal");

  Shape shape;
  for (size_t axis = 0; axis < rank; ++axis) {
    FailureOr<int64_t> length = getRangeLength(*this, axis);
    if (failed(length))
      return failure();
    // Size values can have a constant difference, which Sizes checks.
    bool isGivenByValues = ShapedType::isDynamic(getStaticStarts()[axis]) ||
                           ShapedType::isDynamic(getStaticStops()[axis]);
    bool trustsType = isGivenByValues && getShape(getResult()).size() == rank;
    shape.push_back(trustsType ? getShape(getResult())[axis] : *length);
  }
  return verifyMovedResult(*this, shape);
}

LogicalResult ConcatOp::verify() {
  if (getInputs().empty())
    return emitOpError("needs at least one input");
  Value first = getInputs().front();
  int64_t joined = getAxisAttr().getInt();
  if (failed(verifyAxis(*this, joined, first)))
    return failure();

  Shape shape(getShape(first));
  for (Value input : getInputs().drop_front()) {
    Shape other(getShape(input));
    int64_t length = ShapedType::kDynamic;
    if (other.size() == shape.size())
      std::swap(length, other[joined]);
    if (getElementTypeOrSelf(input) != getElementTypeOrSelf(first) ||
        !llvm::equal(shape, other, mayBeEqual))
      return emitOpError("cannot join ")
             << input.getType() << " to the inputs before it along axis "
             << joined;
    int64_t before = shape[joined];
    llvm::transform(llvm::zip(shape, other), shape.begin(),
                    [](auto sizes) { return std::apply(mergeSizes, sizes); });
    shape[joined] =
        ShapedType::isDynamic(before) || ShapedType::isDynamic(length)
            ? ShapedType::kDynamic
            : llvm::checkedAdd(before, length).value_or(ShapedType::kDynamic);
  }
  return verifyMovedResult(*this, shape);
}

static Shape getGatheredShape(Value table, Value indices, int64_t axis) {
  Shape shape(getShape(table).take_front(axis));
  llvm::append_range(shape, getShape(indices));
  llvm::append_range(shape, getShape(table).drop_front(axis + 1));
  return shape;
}

LogicalResult GatherOp::verify() {
  int64_t axis = getAxisAttr().getInt();
  if (failed(verifyAxis(*this, axis, getSource())))
    return failure();
  return verifyMovedResult(*this,
                           getGatheredShape(getSource(), getIndices(), axis));
}

LogicalResult ScatterAddOp::verify() {
  int64_t axis = getAxisAttr().getInt();
  if (failed(verifyAxis(*this, axis, getResult())) ||
      failed(verifySizeCount(*this, getSizes())))
    return failure();
  return verifyType(*this, "updates", getUpdates(),
                    getGatheredShape(getResult(), getIndices(), axis),
                    getType().getElementType());
}
