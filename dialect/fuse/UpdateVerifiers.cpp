// What the ops of UpdateOps.td require of their types and attributes.

#include "dialect/fuse/Verifiers.h"

using namespace mlir;
using namespace tilefuse::fuse;

using Shape = SmallVector<int64_t>;

static constexpr int64_t dynamic = ShapedType::kDynamic;

/// An absent tensor passes. `axes` says in words what `shape` is.
static LogicalResult verifyShape(Operation *op, StringRef role, Value tensor,
                                 ArrayRef<int64_t> shape, StringRef axes) {
  if (!tensor || llvm::equal(getShape(tensor), shape, mayBeEqual))
    return success();
  return op->emitOpError("needs ")
         << role << " with " << axes << ", but has " << tensor.getType();
}

LogicalResult QuantizeOp::verify() {
  Shape shape(getShape(getInput()));
  if (failed(verifyType(*this, "result", getOutput(), shape,
                        getElementTypeOrSelf(getOutput()))))
    return failure();
  if (static_cast<bool>(getScale()) == static_cast<bool>(getScales()))
    return emitOpError("needs either a 'scale', or a second result for the "
                       "scales it computes");
  if (getScale() ? getGroup().has_value() : getAlong().has_value())
    return emitOpError("takes 'along' only with a 'scale', and 'group' only "
                       "without one");
  if (getScale())
    return verifyBroadcast(*this, getScale(), getAxes(), getInput());

  if (shape.empty())
    return emitOpError("needs an axis to compute a scale over");
  int64_t width = shape.pop_back_val();
  if (getGroup()) {
    int64_t group = getGroupAttr().getInt();
    if (group <= 0 || (width != dynamic && width % group != 0))
      return emitOpError(
                 "needs a positive group that divides the last axis of ")
             << getInput().getType() << ", but has " << group;
    shape.push_back(width == dynamic ? dynamic : width / group);
  }
  return verifyType(*this, "scales", getScales(), shape,
                    getElementTypeOrSelf(getScales()));
}

LogicalResult RotaryOp::verify() {
  ArrayRef<int64_t> shape = getShape(getInput());
  if (shape.size() != 4 || shape.back() == dynamic)
    return emitOpError("needs an input with the axes [batch, heads, tokens, "
                       "dimension] and a static dimension, but has ")
           << getInput().getType();
  ArrayRef<int64_t> table = getShape(getCos());
  if (table.size() != 2 || table[1] < 1 || table[1] > shape.back() / 2)
    return emitOpError("needs tables with the axes [positions, pairs] and a "
                       "static number of pairs from 1 to ")
           << shape.back() / 2 << ", but has " << getCos().getType();
  return failure(failed(verifyType(*this, "sine", getSin(), table,
                                   getElementTypeOrSelf(getCos()))) ||
                 failed(verifyShape(*this, "positions", getPositions(),
                                    {shape[0], shape[2]},
                                    "the input's [batch, tokens]")) ||
                 failed(verifyType(*this, "result", getResult(), shape,
                                   getElementTypeOrSelf(getResult()))));
}

/// `batch` is the first axis of `tokens`, which is 1 if they are packed.
static LogicalResult verifySequences(Operation *op, Value lengths,
                                     Value offsets, Value tokens) {
  int64_t batch = getShape(tokens).front();
  if (offsets && !mayBeEqual(batch, 1))
    return op->emitOpError(
               "needs a first axis of 1 for packed tokens, but has ")
           << tokens.getType();
  if (failed(verifyShape(op, "lengths", lengths, offsets ? dynamic : batch,
                         "one entry for each sequence")))
    return failure();
  int64_t sequences = lengths ? getShape(lengths).front() : dynamic;
  return verifyShape(op, "offsets", offsets,
                     sequences == dynamic ? dynamic : sequences + 1,
                     "one more entry than there are sequences");
}

LogicalResult PositionsOp::verify() {
  return failure(
      failed(verifyShape(*this, "a result", getResult(), {dynamic, dynamic},
                         "the axes [sequences, tokens]")) ||
      failed(verifySizeCount(*this, getSizes())) ||
      failed(verifySequences(*this, getLengths(), getOffsets(), getResult())));
}

/// `slices` are those of `tensor` that `indices` name.
static LogicalResult verifySlices(Operation *op, StringRef role, Value slices,
                                  Value tensor, ValueRange indices,
                                  ArrayRef<int64_t> axes) {
  if (indices.empty() || indices.size() != axes.size())
    return op->emitOpError("needs at least one tensor of indices, and an entry "
                           "in 'along' for each");
  if (failed(verifyAxes(op, axes, tensor)))
    return failure();
  Shape shape(getShape(indices.front()));
  for (Value other : indices.drop_front())
    if (failed(verifyShape(op, "indices", other, shape, "one shape")))
      return failure();
  for (auto [axis, size] : llvm::enumerate(getShape(tensor)))
    if (!llvm::is_contained(axes, static_cast<int64_t>(axis)))
      shape.push_back(size);
  if (llvm::equal(getShape(slices), shape, mayBeEqual))
    shape.assign(getShape(slices));
  return verifyType(op, role, slices, shape, getElementTypeOrSelf(tensor));
}

LogicalResult ScatterOp::verify() {
  return verifySlices(*this, "updates", getUpdates(), getTarget(), getIndices(),
                      getAxes());
}

LogicalResult PickOp::verify() {
  return verifySlices(*this, "result", getResult(), getSource(), getIndices(),
                      getAxes());
}

static LogicalResult verifyCache(AppendOp op, Value tokens, Value cache) {
  for (auto [role, tensor, first] :
       {std::tuple<StringRef, Value, Value>{"new tokens", tokens,
                                            op.getTokens().front()},
        {"caches", cache, op.getCaches().front()}})
    if (failed(verifyShape(op, role, tensor, Shape(4, dynamic), "four axes")) ||
        failed(verifyShape(
            op, role, tensor,
            {getShape(first)[0], dynamic, getShape(first)[2], dynamic},
            "the same axes 0 and 2")))
      return failure();
  if (getElementTypeOrSelf(tokens) == getElementTypeOrSelf(cache) &&
      mayBeEqual(getShape(tokens)[1], getShape(cache)[1]) &&
      mayBeEqual(getShape(tokens)[3], getShape(cache)[3]))
    return success();
  return op.emitOpError("needs the same heads, dimension and element type in "
                        "the new tokens ")
         << tokens.getType() << " and their cache " << cache.getType();
}

LogicalResult AppendOp::verify() {
  if (getCaches().empty() || getTokens().size() != getCaches().size() ||
      !llvm::equal(getCaches().getTypes(), getNewCaches().getTypes()))
    return emitOpError("needs at least one cache, and new tokens and a result "
                       "for each");
  for (auto [tokens, cache] : llvm::zip_equal(getTokens(), getCaches()))
    if (failed(verifyCache(*this, tokens, cache)))
      return failure();
  if (failed(verifySequences(*this, getLengths(), getOffsets(),
                             getTokens().front())))
    return failure();
  int64_t sequences = getShape(getLengths()).front();
  if (getTable())
    return verifyShape(*this, "a table", getTable(), {sequences, dynamic},
                       "the axes [sequences, most pages]");
  return verifyShape(*this, "a table, or caches", getCaches().front(),
                     {sequences, dynamic, dynamic, dynamic},
                     "one entry of axis 0 for each sequence");
}

LogicalResult FindOp::verify() {
  Shape shape(getShape(getResult()));
  shape.push_back(dynamic);
  return verifyShape(*this, "flags", getFlags(), shape,
                     "the result's axes and one more");
}
