// What attention and the ops of its regions require of their types.

#include "dialect/fuse/Dropout.h"
#include "dialect/fuse/Graph.h"
#include "dialect/fuse/Sequences.h"
#include "dialect/fuse/Verifiers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fuse;

static LogicalResult verifyAttentionInput(AttentionOp op, StringRef role,
                                          Value tensor) {
  ArrayRef<int64_t> shape = getShape(tensor);
  if (shape.size() != 4)
    return op.emitOpError("needs a ")
           << role << " with the axes [batch, heads, length, dimension], but "
           << "has " << tensor.getType();
  Type element = getElementTypeOrSelf(op.getKey());
  if (role == "query" || !isFloat8(element))
    element = getElementTypeOrSelf(op.getQuery());
  if (!element.isFloat())
    return op.emitOpError("needs a query of floats, but has ")
           << tensor.getType();
  if (role == "key" && isFloat8(element) &&
      !isFloat8(getElementTypeOrSelf(tensor)))
    return op.emitOpError("needs fp8 keys for its fp8 queries, but has ")
           << tensor.getType();
  // A pass may widen the values alone.
  bool isWidened =
      role == "value" && isFloat8(op.getQuery().getType()) &&
      getElementTypeOrSelf(tensor) == getElementTypeOrSelf(op.getOutput());
  if (getElementTypeOrSelf(tensor) != element && !isWidened)
    return op.emitOpError("needs a ")
           << role << " with the " << (isFloat8(element) ? "key" : "query")
           << "'s element type, but has " << tensor.getType();
  if (shape.back() < 1 || shape.back() > AttentionOp::maxHeadDimension)
    return op.emitOpError("needs a ")
           << role << " with a static head dimension from 1 to "
           << AttentionOp::maxHeadDimension << ", but has " << tensor.getType();
  if (*llvm::max_element(shape) > AttentionOp::maxSize)
    return op.emitOpError("needs a ")
           << role << " with sizes below 2^30, but has " << tensor.getType();
  return success();
}

/// Gives the number of sequences, which may be dynamic.
static FailureOr<int64_t> verifySequences(AttentionOp op) {
  SequenceOperands sequences(op);
  if (sequences.table && !sequences.lengths)
    return op.emitOpError("needs 'lengths' along with 'table'");
  if (sequences.keyOffsets && sequences.lengths)
    return op.emitOpError("takes either packed keys, with 'key_offsets', or a "
                          "cache, with 'lengths'");
  int64_t count = dynamic;
  auto agree = [&](StringRef role, Value tensor, size_t rank,
                   int64_t extra = 0) -> LogicalResult {
    ArrayRef<int64_t> shape = getShape(tensor);
    if (shape.size() != rank)
      return op.emitOpError("needs ")
             << role << " of rank " << rank << ", but has " << tensor.getType();
    if (shape[0] == dynamic)
      return success();
    if (shape[0] < extra)
      return op.emitOpError("needs at least one entry in ") << role;
    if (!mayBeEqual(count, shape[0] - extra))
      return op.emitOpError("needs ")
             << role << " for " << count << " sequences, but has "
             << tensor.getType();
    count = shape[0] - extra;
    return success();
  };
  auto side = [&](StringRef name, Value tensor,
                  Value offsets) -> LogicalResult {
    if (!offsets)
      return agree(("a " + name).str(), tensor, 4);
    if (!mayBeEqual(getShape(tensor)[0], 1))
      return op.emitOpError("needs a batch of 1 in a packed ")
             << name << ", but has " << tensor.getType();
    return agree((name + " offsets").str(), offsets, 1, /*extra=*/1);
  };
  if (failed(side("query", op.getQuery(), sequences.queryOffsets)) ||
      failed(sequences.table
                 ? agree("a table", sequences.table, 2)
                 : side("key", op.getKey(), sequences.keyOffsets)) ||
      (sequences.lengths && failed(agree("lengths", sequences.lengths, 1))))
    return failure();
  return count;
}

static LogicalResult verifyHeadScale(AttentionOp op, StringRef role,
                                     Value scale) {
  if (!scale)
    return success();
  bool isQuery = role == "query";
  ArrayRef<int64_t> shape = getShape(scale),
                    heads = getShape(op->getOperand(isQuery ? 0 : 1));
  if (getElementTypeOrSelf(scale) == op.getScoreType() &&
      (shape.empty() || llvm::equal(shape, heads.slice(1, 1), mayBeEqual)))
    return success();
  return op.emitOpError("needs a ")
         << role << " scale of " << op.getScoreType()
         << " with no axes or one entry for each "
         << (isQuery ? "query" : "key") << " head, but has " << scale.getType();
}

static LogicalResult verifyBlockLists(AttentionOp op, int64_t sequences) {
  SmallVector<std::pair<Value, Value>> lists = op.getBlockLists();
  std::optional<ArrayRef<int64_t>> size = op.getBlockSize();
  if (!size && lists.empty() && !op.getBadLists())
    return success();
  Value first = op.getBadLists() ? op.getBadLists() : op.getBlockCounts();
  if (!size || !first || llvm::any_of(lists, [](auto list) {
        return !list.first || !list.second;
      }))
    return op.emitOpError("needs 'block_size', 'block_counts' and "
                          "'block_indices' together, and both or neither of "
                          "the full blocks' clauses");
  if (size->size() != 2 || *llvm::min_element(*size) < 1 ||
      *llvm::max_element(*size) > AttentionOp::maxSize + 1)
    return op.emitOpError("needs a block size of two numbers from 1 to 2^30");
  ArrayRef<int64_t> rows = getShape(first);
  auto fits = [](int64_t own, int64_t all) {
    return own == 1 || mayBeEqual(own, all);
  };
  if (rows.size() != 3 || !fits(rows[0], sequences) ||
      !fits(rows[1], getShape(op.getQuery())[1]))
    return op.emitOpError("needs block counts with the axes [batch or 1, heads "
                          "or 1, query blocks], but has ")
           << first.getType();
  for (auto [counts, indices] : lists)
    if (getShape(counts) != rows || getShape(indices).size() != 4 ||
        getShape(indices).drop_back() != rows)
      return op.emitOpError("needs block counts of the type ")
             << first.getType() << " and indices with one more axis, but has "
             << counts.getType() << " and " << indices.getType();
  return success();
}

LogicalResult AttentionOp::verify() {
  if (failed(verifyAttentionInput(*this, "query", getQuery())) ||
      failed(verifyAttentionInput(*this, "key", getKey())) ||
      failed(verifyAttentionInput(*this, "value", getValue())))
    return failure();
  ArrayRef<int64_t> query = getShape(getQuery());
  ArrayRef<int64_t> key = getShape(getKey());
  ArrayRef<int64_t> value = getShape(getValue());
  if (query[3] != key[3] ||
      (!SequenceOperands(*this).isRagged() && !mayBeEqual(query[0], key[0])))
    return emitOpError("needs one batch size and head dimension in the query ")
           << getQuery().getType() << " and the key " << getKey().getType();
  if (!llvm::equal(key.drop_back(), value.drop_back(), mayBeEqual))
    return emitOpError(
               "needs the same batch size, heads and length in the key ")
           << getKey().getType() << " and the value " << getValue().getType();
  if (query[1] > 0 && ShapedType::isStatic(key[1]) &&
      (key[1] == 0 || query[1] % key[1] != 0))
    return emitOpError("needs query heads that are a multiple of the key "
                       "heads, but has ")
           << query[1] << " and " << key[1];
  if (getScale() && getScale().getType() != getScoreType())
    return emitOpError("needs a scale of type ")
           << getScoreType() << ", but has " << getScale().getType();
  if (getSinks() &&
      !llvm::equal(getShape(getSinks()), query.slice(1, 1), mayBeEqual))
    return emitOpError("needs one sink for each query head, but has ")
           << getSinks().getType();
  if (auto dropout = Dropout::of(*this);
      dropout && failed(dropout->verify(*this)))
    return failure();

  FailureOr<int64_t> sequences = verifySequences(*this);
  if (failed(sequences) || failed(verifyBlockLists(*this, *sequences)) ||
      failed(verifyHeadScale(*this, "query", getQueryScale())) ||
      failed(verifyHeadScale(*this, "key", getKeyScale())) ||
      failed(verifyHeadScale(*this, "value", getValueScale())))
    return failure();

  if (getStatus() &&
      !llvm::equal(getShape(getStatus()), ArrayRef(*sequences), mayBeEqual))
    return emitOpError("needs a status with one entry for each sequence, but "
                       "has ")
           << getStatus().getType();
  if (getLse() && failed(verifyType(*this, "log-sum-exp", getLse(),
                                    query.drop_back(), getScoreType())))
    return failure();
  if (getStatistics() &&
      failed(verifyType(*this, "statistics", getStatistics(),
                        {query[0], query[1], query[2], 2}, getScoreType())))
    return failure();
  Type element = getElementTypeOrSelf(getQuery());
  if (isFloat8(element))
    element = getElementTypeOrSelf(getOutput());
  else if (getQueryScale())
    return emitOpError("takes a 'query_scale' only with fp8 queries");
  if (element.isF64() && !getScoreType().isF64())
    return emitOpError("gives no f64 for fp8 queries");
  return verifyType(*this, "output", getOutput(),
                    {query[0], query[1], query[2], value[3]}, element);
}

static bool isScalarOp(Operation &op) {
  if (isa<ReadOp, DimOp, YieldOp, AccumulateOp>(op))
    return true;
  return (isElementwise(&op) || isa<arith::ConstantOp, DetachOp>(op)) &&
         op.getResult(0).getType().isIntOrFloat();
}

static LogicalResult verifyScalarRegion(Operation *op, StringRef name,
                                        Region &region, TypeRange leading,
                                        Type yielded) {
  if (region.empty())
    return success();
  SmallVector<Type> arguments(leading);
  arguments.append(AttentionOp::numPositionArguments,
                   IntegerType::get(op->getContext(), 32));
  if (!llvm::equal(region.getArgumentTypes(), arguments))
    return op->emitOpError("needs a ")
           << name << " region with the arguments " << arguments;

  for (Operation &inner : region.front())
    if (!isScalarOp(inner))
      return inner.emitOpError("cannot be used in a ")
             << name
             << " region, which holds only supported arith and math ops on "
                "scalars, fuse.dim and fuse.read";
  // The ops above include no other terminator, and a block must have one.
  auto yield = cast<YieldOp>(region.front().back());
  if (yield.getValue().getType() != yielded)
    return yield.emitOpError("needs a value of type ")
           << yielded << " in a " << name << " region, but has "
           << yield.getValue().getType();
  return success();
}

template <typename Op>
static LogicalResult verifyForwardRegions(Op op) {
  Type score = getWorkingType(Type(op.getQuery().getType()));
  return success(
      succeeded(verifyScalarRegion(op, "score", op.getScore(), score, score)) &&
      succeeded(verifyScalarRegion(op, "mask", op.getMask(), {},
                                   IntegerType::get(op.getContext(), 1))) &&
      succeeded(verifyScalarRegion(op, "weight", op.getWeight(), {}, score)));
}

LogicalResult AttentionOp::verifyRegions() {
  return verifyForwardRegions(*this);
}

LogicalResult AttentionGradientOp::verify() {
  if (getNumResults() == 0 ||
      getInitial().getTypes() != getAccumulated().getTypes())
    return emitOpError(
        "needs a result, and an 'initial' of the type of each accumulated one");
  if (!getSteps().empty() && getAccumulated().size() != 2 * getSteps().size())
    return emitOpError("needs two accumulated results for each of its 'steps'");
  for (Value sum : getAccumulated())
    if (getElementTypeOrSelf(sum).isInteger(64) == getSteps().empty())
      return emitOpError("accumulates in i64 with, and only with, 'steps'");
  for (auto [gradient, primal] :
       {std::pair<Value, Value>{getQueryGradient(), getQuery()},
        {getKeyGradient(), getKey()},
        {getValueGradient(), getValue()}})
    if (gradient &&
        failed(verifyType(*this, "gradient", gradient, getShape(primal),
                          getElementTypeOrSelf(primal))))
      return failure();
  return verifyType(*this, "delta", getDelta(),
                    getShape(getQuery()).drop_back(),
                    getWorkingType(Type(getQuery().getType())));
}

LogicalResult AttentionGradientOp::verifyRegions() {
  if (failed(verifyForwardRegions(*this)))
    return failure();
  Type score = getWorkingType(Type(getQuery().getType()));
  return verifyScalarRegion(*this, "adjoint", getAdjoint(), {score, score},
                            score);
}

LogicalResult AccumulateOp::verify() {
  auto parent = (*this)->getParentOfType<AttentionGradientOp>();
  ValueRange sums = parent.getSums();
  if (getTarget() >= sums.size() ||
      getIndices().size() != getShape(sums[getTarget()]).size() ||
      getValue().getType() != getElementTypeOrSelf(parent.getDelta()))
    return emitOpError("does not fit an accumulated result");
  return success();
}

LogicalResult ReadOp::verify() {
  if (getIndices().size() == getShape(getSource()).size())
    return success();
  return emitOpError("needs one index for each axis of ")
         << getSource().getType() << ", but has " << getIndices().size();
}
