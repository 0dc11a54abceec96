#include "dialect/fuse/Sizes.h"

#include "dialect/fuse/Graph.h"
#include "dialect/fuse/Sequences.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>
#include <set>

using namespace mlir;
using namespace tilefuse::fuse;

using Relation = SizeCondition::Kind;
using SizeList = std::vector<Size>;

StringRef SizeCondition::getRelation() const {
  switch (kind) {
  case Kind::Equal:
    return "be";
  case Kind::MultipleOf:
    return "be a multiple of";
  case Kind::AtMost:
    return "be at most";
  case Kind::AtLeast:
    return "be at least";
  }
  llvm_unreachable("unknown kind of condition");
}

bool SizeCondition::holds(int64_t actualValue, int64_t expectedValue) const {
  switch (kind) {
  case Kind::Equal:
    return actualValue == expectedValue;
  case Kind::MultipleOf:
    return expectedValue > 0 ? actualValue % expectedValue == 0
                             : actualValue == 0;
  case Kind::AtMost:
    return actualValue <= expectedValue;
  case Kind::AtLeast:
    return actualValue >= expectedValue;
  }
  llvm_unreachable("unknown kind of condition");
}

static bool alwaysHolds(Relation kind, const Size &actual,
                        const Size &expected) {
  switch (kind) {
  case Relation::Equal:
    return actual == expected;
  case Relation::MultipleOf:
    return actual == expected || actual.divideExactly(expected).has_value();
  case Relation::AtMost:
    return (expected - actual).isNeverNegative();
  case Relation::AtLeast:
    return (actual - expected).isNeverNegative();
  }
  llvm_unreachable("unknown kind of condition");
}

/// Whether `size` is an argument's dimension that `other` can stand in for.
static bool isReplaceableBy(const Size &size, const Size &other) {
  if (size.getKind() != Size::Kind::Dimension)
    return false;
  // Dimensions sort by argument, and the earlier argument should be the one
  // that others are measured against.
  if (other.getKind() == Size::Kind::Dimension)
    return other < size;
  bool occurs = false;
  other.substitute([&](unsigned argument, unsigned axis) {
    occurs |= Size::dimension(argument, axis) == size;
    return Size(0);
  });
  return !occurs;
}

namespace tilefuse::fuse {

/// Visits the ops in order. After an error it goes on to the end of the current
/// op with stand-in sizes, which keeps the rules free of error handling.
class SizeInference {
public:
  explicit SizeInference(func::FuncOp graph) : graph(graph), current(graph) {}

  FailureOr<Sizes> run();

private:
  void fail(const Twine &message);
  Size resolve(const Size &size) const;
  std::string describe(const Size &size) const;
  void require(Relation kind, const Size &actual, const Size &expected,
               StringRef purpose);
  void requireEqual(Size actual, Size expected);

  SizeList shapeOf(Value tensor) const;
  Size sizeOf(Value scalar);
  void define(Value tensor, SizeList shape);
  SizeList buildShape(Value tensor, ValueRange dynamicSizes);

  void visit(Operation *op);
  std::optional<Size> evaluateScalar(Operation *op) const;
  void visitElementwise(Operation *op);
  template <typename NormOp>
  void visitNorm(NormOp op);
  void visitReduce(ReduceOp op);
  void visitBroadcast(BroadcastOp op);
  void visitReshape(ReshapeOp op);
  void visitTranspose(TransposeOp op);
  void visitSlice(SliceOp op);
  void visitConcat(ConcatOp op);
  SizeList getGatheredShape(Value table, Value indices, int64_t axis) const;
  void visitGather(GatherOp op);
  void visitScatterAdd(ScatterAddOp op);
  void requireShape(Value tensor, const SizeList &shape);
  void requireRepeatable(Value source, ArrayRef<int64_t> axes,
                         const SizeList &shape);
  SizeList getSlicesShape(Value tensor, ValueRange indices,
                          ArrayRef<int64_t> axes);
  void visitQuantize(QuantizeOp op);
  void visitRotary(RotaryOp op);
  void visitSequences(Value lengths, Value offsets, const Size &batch,
                      const Size &tokens);
  void visitAppend(AppendOp op);
  /// Gives the number of sequences.
  template <typename Op>
  Size visitHeads(Op op);
  void visitAttention(AttentionOp op);
  void visitAttentionGradient(AttentionGradientOp op);

  func::FuncOp graph;
  Operation *current;
  bool hasFailed = false;
  std::vector<std::string> names;
  /// What a dimension has been found equal to, in dimensions that are not keys.
  std::map<Size, Size> replacements;
  std::set<std::tuple<Relation, Size, Size>> required;
  Sizes result;
};

} // namespace tilefuse::fuse

void SizeInference::fail(const Twine &message) {
  if (!std::exchange(hasFailed, true))
    current->emitOpError(message);
}

Size SizeInference::resolve(const Size &size) const {
  return size.substitute([&](unsigned argument, unsigned axis) {
    Size dimension = Size::dimension(argument, axis);
    auto found = replacements.find(dimension);
    return found == replacements.end() ? dimension : found->second;
  });
}

std::string SizeInference::describe(const Size &size) const {
  if (size.getKind() != Size::Kind::Dimension)
    return size.getConstant() ? "a size" : size.str(names);
  return llvm::formatv("axis {0} of '{1}'", size.getAxis(),
                       names[size.getArgument()]);
}

void SizeInference::require(Relation kind, const Size &actual,
                            const Size &expected, StringRef purpose) {
  if (actual.isTooLarge() || expected.isTooLarge())
    return fail("has a size that is too large to compute");
  if (alwaysHolds(kind, actual, expected) ||
      !required.emplace(kind, actual, expected).second)
    return;

  SizeCondition condition{kind, actual, expected, describe(actual),
                          purpose.str()};
  std::optional<int64_t> actualValue = actual.getConstant();
  std::optional<int64_t> expectedValue = expected.getConstant();
  if (actualValue && expectedValue) {
    if (!condition.holds(*actualValue, *expectedValue))
      fail(llvm::formatv("has a size that is {0}, but must {1} {2} {3}",
                         *actualValue, condition.getRelation(), *expectedValue,
                         purpose));
    return;
  }
  if (!expectedValue && kind != Relation::Equal)
    condition.reason.insert(0, "(" + describe(expected) + ") ");
  condition.reason += (" in " + current->getName().getStringRef()).str();
  if (auto location = current->getLoc()->findInstanceOf<FileLineColLoc>())
    condition.reason += " at line " + std::to_string(location.getLine());
  result.conditions.push_back(std::move(condition));
}

void SizeInference::requireEqual(Size actual, Size expected) {
  actual = resolve(actual);
  expected = resolve(expected);
  if (actual.getConstant() || isReplaceableBy(expected, actual))
    std::swap(actual, expected);
  require(Relation::Equal, actual, expected,
          expected.getConstant() ? "for the shapes to match"
                                 : "to match " + describe(expected));
  if (!isReplaceableBy(actual, expected))
    return;
  replacements.emplace(actual, expected);
  for (Size &replacement : llvm::make_second_range(replacements))
    replacement = resolve(replacement);
}

SizeList SizeInference::shapeOf(Value tensor) const {
  SizeList shape = result.getShape(tensor);
  for (Size &size : shape)
    size = resolve(size);
  return shape;
}

Size SizeInference::sizeOf(Value scalar) {
  if (std::optional<Size> size = result.getValue(scalar))
    return resolve(*size);
  fail("needs sizes computed from fuse.dim and constants with addi, subi, "
       "muli, minsi, maxsi, or floordivsi or ceildivsi by a positive constant");
  return 0;
}

void SizeInference::define(Value tensor, SizeList shape) {
  for (auto [size, declared] : llvm::zip(shape, getShape(tensor))) {
    if (ShapedType::isDynamic(declared))
      continue;
    requireEqual(size, declared);
    size = declared;
  }
  if (Size::product(shape).isTooLarge())
    fail("has a size that is too large to compute");
  result.sizes[tensor] = std::move(shape);
}

SizeList SizeInference::buildShape(Value tensor, ValueRange dynamicSizes) {
  SizeList shape;
  auto next = dynamicSizes.begin();
  for (int64_t size : getShape(tensor)) {
    shape.push_back(ShapedType::isDynamic(size) ? sizeOf(*next++) : size);
    require(Relation::AtLeast, shape.back(), 0, "to size an axis");
  }
  return shape;
}

std::optional<Size> SizeInference::evaluateScalar(Operation *op) const {
  if (APInt constant; matchPattern(op, m_ConstantInt(&constant)))
    return constant.getSExtValue();
  if (auto dim = dyn_cast<DimOp>(op))
    return shapeOf(dim.getSource())[dim.getAxis()];
  if (op->getNumOperands() != 2)
    return std::nullopt;
  std::optional<Size> lhs = result.getValue(op->getOperand(0));
  std::optional<Size> rhs = result.getValue(op->getOperand(1));
  if (!lhs || !rhs)
    return std::nullopt;

  int64_t divisor = rhs->getConstant().value_or(0);
  if (divisor > 0 && isa<arith::FloorDivSIOp>(op))
    return lhs->floorDiv(divisor);
  if (divisor > 0 && isa<arith::CeilDivSIOp>(op))
    return lhs->ceilDiv(divisor);
  return llvm::TypeSwitch<Operation *, std::optional<Size>>(op)
      .Case([&](arith::AddIOp) { return *lhs + *rhs; })
      .Case([&](arith::SubIOp) { return *lhs - *rhs; })
      .Case([&](arith::MulIOp) { return *lhs * *rhs; })
      .Case([&](arith::MinSIOp) { return Size::min(*lhs, *rhs); })
      .Case([&](arith::MaxSIOp) { return Size::max(*lhs, *rhs); })
      .Default(std::nullopt);
}

void SizeInference::visitElementwise(Operation *op) {
  SizeList shape;
  for (Value operand : op->getOperands()) {
    SizeList other = shapeOf(operand);
    for (auto [size, expected] : llvm::zip(other, shape))
      requireEqual(size, expected);
    if (shape.empty())
      shape = std::move(other);
  }
  define(op->getResult(0), std::move(shape));
}

template <typename NormOp>
void SizeInference::visitNorm(NormOp op) {
  SizeList shape = shapeOf(op.getInput());
  for (Value parameter : {Value(op.getWeight()), Value(op.getBias())})
    if (parameter)
      for (auto [size, axis] : llvm::zip(shapeOf(parameter), op.getAxes()))
        requireEqual(size, shape[axis]);
  define(op, std::move(shape));
}

void SizeInference::visitReduce(ReduceOp op) {
  SizeList shape = shapeOf(op.getInput());
  for (int64_t axis : llvm::reverse(op.getAxes()))
    shape.erase(shape.begin() + axis);
  define(op, std::move(shape));
}

void SizeInference::requireRepeatable(Value source, ArrayRef<int64_t> axes,
                                      const SizeList &shape) {
  for (auto [size, declared, axis] :
       llvm::zip(shapeOf(source), getShape(source), axes))
    if (declared != 1)
      requireEqual(size, shape[axis]);
}

void SizeInference::visitBroadcast(BroadcastOp op) {
  SizeList shape = buildShape(op, op.getSizes());
  requireRepeatable(op.getSource(), op.getAxes(), shape);
  define(op, std::move(shape));
}

void SizeInference::visitReshape(ReshapeOp op) {
  Size count = Size::product(shapeOf(op.getSource()));
  if (!op.getSizes().empty() || op.getType().hasStaticShape()) {
    SizeList shape = buildShape(op, op.getSizes());
    // Without a common constant factor, an equality can name one dimension.
    Size wanted = Size::product(shape);
    if (count.getKind() == Size::Kind::Multiply) {
      Size factor = count.getRhs();
      std::optional<Size> quotient = wanted.divideExactly(factor);
      if (quotient && factor.getConstant()) {
        wanted = *quotient;
        count = count.getLhs();
      }
    }
    requireEqual(count, wanted);
    return define(op, std::move(shape));
  }

  ArrayRef<int64_t> declared = op.getType().getShape();
  SizeList shape(declared.begin(), declared.end());
  Size &inferred = *llvm::find(shape, Size(ShapedType::kDynamic));
  inferred = 1;
  Size known = Size::product(shape);
  require(Relation::MultipleOf, count, known, "to fill the new shape");
  inferred = count.floorDiv(known.getConstant().value_or(1));
  define(op, std::move(shape));
}

void SizeInference::visitTranspose(TransposeOp op) {
  SizeList source = shapeOf(op.getSource());
  SizeList shape;
  for (int64_t axis : op.getOrder())
    shape.push_back(source[axis]);
  define(op, std::move(shape));
}

void SizeInference::visitSlice(SliceOp op) {
  auto nextStart = op.getDynamicStarts().begin();
  auto nextStop = op.getDynamicStops().begin();
  SizeList shape = shapeOf(op.getSource());
  SizeList starts;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    auto getBound = [&](int64_t literal, auto &nextOperand) -> Size {
      if (ShapedType::isDynamic(literal))
        return sizeOf(*nextOperand++);
      if (literal < 0)
        require(Relation::AtLeast, size, -literal, "to hold the range");
      return literal < 0 ? size + literal : literal;
    };
    Size start = getBound(op.getStaticStarts()[axis], nextStart);
    int64_t literalStop = op.getStaticStops()[axis];
    Size stop =
        literalStop == SliceOp::toEnd ? size : getBound(literalStop, nextStop);

    if (ShapedType::isDynamic(op.getStaticStarts()[axis]))
      require(Relation::AtLeast, start, 0, "to start a range");
    if (size.getConstant())
      require(Relation::AtMost, stop, size, "to keep the range in its axis");
    else
      require(Relation::AtLeast, size, stop, "to hold the range");
    require(Relation::AtLeast, stop, start, "to reach the start of the range");
    starts.push_back(start);
    size = (stop - start).ceilDiv(op.getSteps()[axis]);
  }
  result.sliceStarts[op] = std::move(starts);
  define(op, std::move(shape));
}

void SizeInference::visitConcat(ConcatOp op) {
  SizeList shape = shapeOf(op.getInputs().front());
  for (Value input : op.getInputs().drop_front()) {
    for (auto [axis, size] : llvm::enumerate(shapeOf(input))) {
      if (axis == op.getAxis())
        shape[axis] = shape[axis] + size;
      else
        requireEqual(size, shape[axis]);
    }
  }
  define(op, std::move(shape));
}

SizeList SizeInference::getGatheredShape(Value table, Value indices,
                                         int64_t axis) const {
  SizeList shape = shapeOf(table);
  SizeList picked = shapeOf(indices);
  shape.insert(shape.erase(shape.begin() + axis), picked.begin(), picked.end());
  return shape;
}

void SizeInference::visitGather(GatherOp op) {
  define(op, getGatheredShape(op.getSource(), op.getIndices(),
                              op.getAxisAttr().getInt()));
}

void SizeInference::visitScatterAdd(ScatterAddOp op) {
  define(op, buildShape(op, op.getSizes()));
  for (auto [size, expected] : llvm::zip(
           shapeOf(op.getUpdates()),
           getGatheredShape(op, op.getIndices(), op.getAxisAttr().getInt())))
    requireEqual(size, expected);
}

void SizeInference::requireShape(Value tensor, const SizeList &shape) {
  for (auto [size, expected] : llvm::zip_equal(shapeOf(tensor), shape))
    requireEqual(size, expected);
}

SizeList SizeInference::getSlicesShape(Value tensor, ValueRange indices,
                                       ArrayRef<int64_t> axes) {
  SizeList shape = shapeOf(indices.front());
  for (Value other : indices)
    requireShape(other, shape);
  for (auto [axis, size] : llvm::enumerate(shapeOf(tensor)))
    if (!llvm::is_contained(axes, static_cast<int64_t>(axis)))
      shape.push_back(size);
  return shape;
}

void SizeInference::visitQuantize(QuantizeOp op) {
  SizeList shape = shapeOf(op.getInput());
  define(op.getOutput(), shape);
  if (op.getScale())
    return requireRepeatable(op.getScale(), op.getAxes(), shape);
  if (IntegerAttr group = op.getGroupAttr()) {
    require(Relation::MultipleOf, shape.back(), group.getInt(),
            "to fill its groups");
    shape.back() = shape.back().floorDiv(group.getInt());
  } else {
    shape.pop_back();
  }
  define(op.getScales(), std::move(shape));
}

void SizeInference::visitRotary(RotaryOp op) {
  SizeList shape = shapeOf(op.getInput());
  requireShape(op.getSin(), shapeOf(op.getCos()));
  if (op.getPositions())
    requireShape(op.getPositions(), {shape[0], shape[2]});
  else
    require(Relation::AtLeast, shapeOf(op.getCos())[0], resolve(shape[2]),
            "to have a row for each token");
  define(op, std::move(shape));
}

void SizeInference::visitSequences(Value lengths, Value offsets,
                                   const Size &batch, const Size &tokens) {
  if (offsets) {
    requireEqual(batch, 1);
    require(Relation::AtLeast, shapeOf(offsets)[0], 1,
            "to hold the end of the last sequence");
  }
  if (lengths && offsets)
    requireShape(offsets, {shapeOf(lengths)[0] + 1});
  else if (lengths)
    requireShape(lengths, {batch});
  for (const Size &size : {offsets ? shapeOf(offsets)[0] : batch, tokens})
    require(Relation::AtMost, resolve(size), AttentionOp::maxSize,
            "for positions to fit 32 bits");
}

void SizeInference::visitAppend(AppendOp op) {
  SizeList first = shapeOf(op.getTokens().front());
  SizeList pages = shapeOf(op.getCaches().front());
  for (auto [tokens, cache, result] :
       llvm::zip_equal(op.getTokens(), op.getCaches(), op.getNewCaches())) {
    SizeList own = shapeOf(cache);
    requireShape(cache, {pages[0], own[1], pages[2], own[3]});
    requireShape(tokens, {first[0], own[1], first[2], own[3]});
    define(result, std::move(own));
  }
  visitSequences(op.getLengths(), op.getOffsets(), first[0], first[2]);
  SizeList sequences = shapeOf(op.getLengths());
  Size capacity = resolve(pages[2]);
  if (op.getTable())
    capacity = capacity * shapeOf(op.getTable())[1];
  requireEqual(op.getTable() ? shapeOf(op.getTable())[0] : pages[0],
               sequences[0]);
  for (const Size &size : {pages[0], pages[2], capacity})
    require(Relation::AtMost, resolve(size), AttentionOp::maxSize,
            "for positions to fit 32 bits");
  if (!op.getOffsets())
    require(Relation::AtMost, resolve(first[2]), resolve(capacity),
            "for the new tokens to fit the cache");
  define(op.getNewLengths(), sequences);
  define(op.getStatus(), sequences);
}

template <typename Op>
Size SizeInference::visitHeads(Op op) {
  Value queries = op.getQuery(), keys = op.getKey();
  SequenceOperands sequences(op);
  auto count = [&](Value tensor, Value offsets) {
    SizeList shape = shapeOf(tensor);
    if (!offsets)
      return shape[0];
    visitSequences({}, offsets, shape[0], shape[2]);
    return shapeOf(offsets)[0] - 1;
  };
  Size batch = count(queries, sequences.queryOffsets);
  // Like that, one side of the equation stays a plain dimension.
  if (sequences.keyOffsets) {
    count(keys, sequences.keyOffsets);
    requireEqual(shapeOf(sequences.keyOffsets)[0], batch + 1);
  } else {
    requireEqual(shapeOf(sequences.table ? sequences.table : keys)[0], batch);
  }
  if (sequences.lengths)
    requireEqual(shapeOf(sequences.lengths)[0], batch);
  for (unsigned axis = 0; axis < 3; ++axis)
    requireEqual(shapeOf(op.getValue())[axis], shapeOf(keys)[axis]);

  SizeList query = shapeOf(queries);
  SizeList key = shapeOf(keys);
  require(Relation::MultipleOf, query[1], key[1],
          "for query heads to share key heads");
  SmallVector<Size> positions = {query[0], query[1], query[2], key[1], key[2]};
  if (sequences.table)
    positions.append({key[0], key[2] * shapeOf(sequences.table)[1]});
  for (const Size &size : positions)
    require(Relation::AtMost, size, AttentionOp::maxSize,
            "for positions to fit 32 bits");
  return resolve(batch);
}

void SizeInference::visitAttention(AttentionOp op) {
  Size sequences = visitHeads(op);
  if (op.getStatus())
    define(op.getStatus(), {sequences});
  for (Value scale : {op.getKeyScale(), op.getValueScale()})
    if (scale && !getShape(scale).empty())
      requireEqual(shapeOf(scale)[0], shapeOf(op.getKey())[1]);
  SizeList shape = shapeOf(op.getQuery());
  shape.pop_back();
  if (op.getSinks())
    requireEqual(shapeOf(op.getSinks())[0], shape[1]);
  if (op.getLse())
    define(op.getLse(), shape);
  shape.emplace_back(2);
  if (op.getStatistics())
    define(op.getStatistics(), shape);
  shape.back() = shapeOf(op.getValue()).back();
  define(op.getOutput(), std::move(shape));
}

void SizeInference::visitAttentionGradient(AttentionGradientOp op) {
  visitHeads(op);
  for (Value tensor : std::initializer_list<Value>{
           op.getOutput(), op.getStatistics(), op.getOutputGradient(),
           op.getLseGradient()})
    for (unsigned axis = 0; tensor && axis < 3; ++axis)
      requireEqual(shapeOf(tensor)[axis], shapeOf(op.getQuery())[axis]);
  for (auto [gradient, primal] :
       {std::pair<Value, Value>{op.getQueryGradient(), op.getQuery()},
        {op.getKeyGradient(), op.getKey()},
        {op.getValueGradient(), op.getValue()}})
    if (gradient)
      define(gradient, shapeOf(primal));
  for (auto [sum, like] : llvm::zip(op.getAccumulated(), op.getLike()))
    define(sum, isa<TensorType>(like.getType()) ? SizeList(shapeOf(like))
                                                : SizeList());
}

void SizeInference::visit(Operation *op) {
  if (op->getNumResults() == 0)
    return;
  Value value = op->getResult(0);
  if (!isa<RankedTensorType>(value.getType())) {
    if (!value.getType().isInteger(64))
      return;
    // Other integer arithmetic may wrap, and is then just not a size value.
    if (std::optional<Size> size = evaluateScalar(op);
        size && !size->isTooLarge())
      result.sizes[value] = {*size};
    return;
  }
  llvm::TypeSwitch<Operation *>(op)
      .Case<LayerNormOp, RmsNormOp>([&](auto norm) { visitNorm(norm); })
      .Case([&](ReduceOp reduce) { visitReduce(reduce); })
      .Case([&](BroadcastOp broadcast) { visitBroadcast(broadcast); })
      .Case([&](ReshapeOp reshape) { visitReshape(reshape); })
      .Case([&](TransposeOp transpose) { visitTranspose(transpose); })
      .Case([&](SliceOp slice) { visitSlice(slice); })
      .Case([&](ConcatOp concat) { visitConcat(concat); })
      .Case([&](GatherOp gather) { visitGather(gather); })
      .Case([&](ScatterAddOp scatter) { visitScatterAdd(scatter); })
      .Case([&](QuantizeOp quantize) { visitQuantize(quantize); })
      .Case([&](RotaryOp rotary) { visitRotary(rotary); })
      .Case([&](AppendOp append) { visitAppend(append); })
      .Case([&](PositionsOp positions) {
        SizeList shape = buildShape(value, positions.getSizes());
        visitSequences(positions.getLengths(), positions.getOffsets(), shape[0],
                       shape[1]);
        define(value, std::move(shape));
      })
      .Case([&](ScatterOp scatter) {
        requireShape(scatter.getUpdates(),
                     getSlicesShape(scatter.getTarget(), scatter.getIndices(),
                                    scatter.getAxes()));
        define(value, shapeOf(scatter.getTarget()));
      })
      .Case([&](PickOp pick) {
        define(value, getSlicesShape(pick.getSource(), pick.getIndices(),
                                     pick.getAxes()));
      })
      .Case([&](FindOp find) { define(value, shapeOf(find.getBegin())); })
      .Case([&](AttentionOp attention) { visitAttention(attention); })
      .Case([&](AttentionGradientOp gradient) {
        visitAttentionGradient(gradient);
      })
      .Case<IotaOp, arith::ConstantOp>([&](Operation *) {
        define(value, buildShape(value, op->getOperands()));
      })
      .Default([&](Operation *) { visitElementwise(op); });
}

FailureOr<Sizes> SizeInference::run() {
  for (BlockArgument argument : graph.getArguments()) {
    names.push_back(getArgumentName(graph, argument.getArgNumber()));
    if (!isa<RankedTensorType>(argument.getType()))
      continue;
    SizeList shape;
    for (auto [axis, size] : llvm::enumerate(getShape(argument)))
      shape.push_back(ShapedType::isDynamic(size)
                          ? Size::dimension(argument.getArgNumber(), axis)
                          : size);
    define(argument, std::move(shape));
  }
  graph.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    current = op;
    if (!hasFailed)
      visit(op);
  });
  current = graph.front().getTerminator();
  for (auto [index, value] : llvm::enumerate(current->getOperands()))
    if (std::optional<unsigned> argument = getUpdatedArgument(graph, index);
        argument && !hasFailed)
      requireShape(value, shapeOf(graph.getArgument(*argument)));

  current = graph;
  auto resolveAll = [&](auto &map) {
    for (SizeList &sizes : llvm::make_second_range(map)) {
      for (Size &size : sizes)
        size = resolve(size);
      if (llvm::any_of(sizes, std::mem_fn(&Size::isTooLarge)))
        fail("has a size that is too large to compute");
    }
  };
  resolveAll(result.sizes);
  resolveAll(result.sliceStarts);
  if (hasFailed)
    return failure();
  return std::move(result);
}

FailureOr<Sizes> Sizes::analyze(func::FuncOp graph) {
  return SizeInference(graph).run();
}

ArrayRef<Size> Sizes::getShape(Value tensor) const {
  if (!isa<RankedTensorType>(tensor.getType()))
    return {};
  return sizes.at(tensor);
}

std::optional<Size> Sizes::getValue(Value scalar) const {
  auto found = sizes.find(scalar);
  if (found == sizes.end() || isa<RankedTensorType>(scalar.getType()))
    return std::nullopt;
  return found->second.front();
}

Size Sizes::getSliceStart(SliceOp slice, unsigned axis) const {
  return sliceStarts.at(slice)[axis];
}
