// What the ops of UpdateOps.td require of their types and attributes.

#include "dialect/fuse/Verifiers.h"

using namespace mlir;
using namespace tilefuse::fuse;

using Shape = SmallVector<int64_t>;

LogicalResult tilefuse::fuse::verifyShape(Operation *op, StringRef role,
                                          Value tensor, ArrayRef<int64_t> shape,
                                          StringRef axes) {
  if (!tensor || llvm::equal(getShape(tensor), shape, mayBeEqual))
    return success();
  return op->emitOpError("needs ")
         << role << " with " << axes << ", but has " << tensor.getType();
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
