#include "lowering/emit/rows/RowEmitter.h"

#include "dialect/fuse/Graph.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

static auto getDependencies(const Node *node) {
  return llvm::concat<Node *const>(node->operands, node->tables);
}

static bool isReduction(const Node *node) {
  return node->kind == Node::Kind::Reduce && !node->reduced.empty();
}

static tile::ReduceKind getReduceKind(const Node *node) {
  switch (node->value.getDefiningOp<fuse::ReduceOp>().getKind()) {
  case fuse::ReduceKind::Max:
    return tile::ReduceKind::Max;
  case fuse::ReduceKind::Min:
    return tile::ReduceKind::Min;
  default:
    return tile::ReduceKind::Sum;
  }
}

static arith::AtomicRMWKind getArithKind(const Node *node) {
  using Kind = arith::AtomicRMWKind;
  bool isFloat = getElementTypeOrSelf(node->value).isFloat();
  switch (getReduceKind(node)) {
  case tile::ReduceKind::Max:
    return isFloat ? Kind::maximumf : Kind::maxs;
  case tile::ReduceKind::Min:
    return isFloat ? Kind::minimumf : Kind::mins;
  default:
    return isFloat ? Kind::addf : Kind::addi;
  }
}

RowEmitter::RowEmitter(const Group &group, TileBuilder &builder,
                       KernelPlan &plan, Coordinates coordinates,
                       ArrayRef<Node *> early)
    : group(group), builder(builder), plan(plan),
      coordinates(std::move(coordinates)), early(early) {
  for (const Node *node : collectMissing(group.getNodes())) {
    unsigned level = 0;
    for (const Node *dependency : getDependencies(node))
      level = std::max(level, levels.at(dependency));
    levels[node] = level + isReduction(node);
  }
}

/// What `targets` still need, themselves included; each after its dependencies.
RowEmitter::Nodes RowEmitter::collectMissing(ArrayRef<Node *> targets) const {
  Nodes missing;
  DenseSet<Node *> seen;
  // Graphs can be deeper than the call stack.
  SmallVector<std::pair<Node *, bool>> stack;
  for (Node *target : llvm::reverse(targets))
    stack.push_back({target, false});
  while (!stack.empty()) {
    auto [node, isExpanded] = stack.pop_back_val();
    if (isExpanded) {
      missing.push_back(node);
    } else if (!values.contains(node) && seen.insert(node).second) {
      stack.push_back({node, true});
      for (Node *table : node->tables)
        stack.push_back({table, false});
      for (Node *operand : llvm::reverse(node->operands))
        stack.push_back({operand, false});
    }
  }
  return missing;
}

bool RowEmitter::isPlaced(const Node *node) const {
  return llvm::all_of(
      node->axes, [&](const Atom *axis) { return coordinates.isPlaced(axis); });
}

/// Sorts nodes by the loops, outermost first, that their `axes` need here.
RowEmitter::Batches RowEmitter::groupByLoops(ArrayRef<Node *> nodes,
                                             Atoms Node::*axes) const {
  Batches batches;
  for (Node *node : nodes) {
    AxisList loops;
    for (const AxisList &nest : group.getDomain().getNests())
      for (const Atom *axis : nest)
        if ((node->*axes).contains(axis) && !coordinates.isPlaced(axis))
          loops.push_back(axis);
    auto *batch = llvm::find_if(
        batches, [&](const auto &known) { return known.first == loops; });
    if (batch == batches.end())
      batch = &batches.emplace_back(loops, Nodes());
    batch->second.push_back(node);
  }
  return batches;
}

/// Writes all that `targets` need and that this scope can hold. The reductions
/// among that must be done.
void RowEmitter::emitInOrder(ArrayRef<Node *> targets) {
  for (Node *node : collectMissing(targets)) {
    if (!isPlaced(node))
      continue;
    Value value = emitNode(*node);
    values[node] = value;
  }
}

/// Like emitInOrder, but with the reductions, in as few batches as can be.
/// Arithmetic comes late and stores come early, which frees registers.
void RowEmitter::emitPlaced(ArrayRef<Node *> targets) {
  Nodes missing = collectMissing(targets);
  llvm::erase_if(missing, [&](Node *node) { return !isPlaced(node); });
  emitInOrder(llvm::filter_to_vector(
      early, [&](Node *load) { return llvm::is_contained(missing, load); }));

  std::map<unsigned, Nodes> byLevel;
  for (Node *node : missing)
    byLevel[levels.at(node)].push_back(node);
  for (const Nodes &level : llvm::make_second_range(byLevel)) {
    Nodes reductions = llvm::filter_to_vector(level, [&](Node *node) {
      return isReduction(node) && !takeShortcut(node);
    });
    for (const auto &[loops, batch] : groupByLoops(reductions, &Node::reduced))
      emitReductions(loops, batch);
    emitInOrder(llvm::filter_to_vector(
        level, [](Node *node) { return node->kind == Node::Kind::Store; }));
  }
  emitInOrder(targets);
}

/// Runs `write` for a nested region, and then forgets what it defined.
void RowEmitter::inScope(Block *block, function_ref<void()> write) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(block);
  Coordinates outer = coordinates;
  size_t visible = values.size();
  write();
  coordinates = std::move(outer);
  while (values.size() > visible)
    values.pop_back();
}

ValueRange RowEmitter::repeat(Value begin, Value end, Value step,
                              ValueRange carried,
                              function_ref<Values(Value, ValueRange)> body) {
  auto loop =
      scf::ForOp::create(builder, begin, end, step, carried,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  inScope(loop.getBody(), [&] {
    scf::YieldOp::create(
        builder, body(loop.getInductionVar(), loop.getRegionIterArgs()));
  });
  return loop.getResults();
}

/// Runs `body` inside `loops`, with `targets` written.
Values RowEmitter::loopOver(ArrayRef<const Atom *> loops,
                            ArrayRef<Node *> targets, ValueRange carried,
                            function_ref<Values(ValueRange)> body) {
  emitPlaced(targets);
  if (loops.empty())
    return body(carried);
  const Atom *axis = loops.front();
  Value begin = builder.i64(0);
  Value end = coordinates.getValue(axis->extent);
  Value step = builder.i64(coordinates.getStep(axis));
  return repeat(begin, end, step, carried,
                [&](Value start, ValueRange arguments) {
                  coordinates.place(axis, start);
                  return loopOver(loops.drop_front(), targets, arguments, body);
                });
}

/// Along an axis that no threads share, a sum is one chain of additions, whose
/// roundings would show in f32. The host compensates its sums instead.
Type RowEmitter::getRunningType(ArrayRef<const Atom *> loops,
                                const Node *reduction) {
  constexpr int64_t longestChain = 256;
  Type type = getElementTypeOrSelf(reduction->value);
  bool isChain = llvm::any_of(loops, [&](const Atom *axis) {
    std::optional<int64_t> extent = axis->extent.getConstant();
    return coordinates.getStep(axis) == 1 &&
           (!extent || *extent > longestChain);
  });
  bool widens = isChain && type.isF32() &&
                getReduceKind(reduction) == tile::ReduceKind::Sum &&
                !tile::Chip::of(reduction->value.getDefiningOp()).isCpu();
  return widens ? builder.getF64Type() : type;
}

/// In a loop, each element of a tile keeps its own running result, so threads
/// exchange data only once, after it.
void RowEmitter::emitReductions(ArrayRef<const Atom *> loops,
                                ArrayRef<Node *> batch) {
  Nodes inputs;
  Values initial;
  for (Node *node : batch) {
    inputs.push_back(node->operands.front());
    if (!loops.empty())
      initial.push_back(builder.spread(
          builder.convert(getIdentity(node), getRunningType(loops, node)),
          coordinates.withAxes({}, inputs.back()->axes, /*full=*/true)));
  }

  Values sources = loopOver(loops, inputs, initial, [&](ValueRange running) {
    Values next;
    for (auto [index, node] : llvm::enumerate(batch)) {
      Value input = values.lookup(inputs[index]);
      // Partial sums are zero in the padding already.
      if (Value mask = inputs[index]->kind == Node::Kind::LoadPartials
                           ? Value()
                           : coordinates.getMask(node->reduced))
        input = builder.select(mask, input, getIdentity(node));
      input = builder.spread(
          input, coordinates.withAxes(tile::shapeOf(input.getType()),
                                      node->reduced, /*full=*/true));
      if (!running.empty())
        input = arith::getReductionOp(
            getArithKind(node), builder, builder.getLoc(), running[index],
            builder.spread(builder.convert(input, getRunningType(loops, node)),
                           tile::shapeOf(running[index].getType())));
      next.push_back(input);
    }
    return next;
  });

  SmallVector<Type> types;
  SmallVector<tile::ReduceKind> kinds;
  Values operands;
  SmallVector<Value *> results;
  for (Node *node : batch)
    values[node] = {};
  for (auto [node, source] : llvm::zip_equal(batch, sources)) {
    source = builder.convert(source, getElementTypeOrSelf(node->value));
    auto append = [&](tile::ReduceKind kind, Value &result) {
      types.push_back(RankedTensorType::get(
          coordinates.withAxes(tile::shapeOf(source.getType()), node->reduced,
                               /*full=*/false),
          getElementTypeOrSelf(source)));
      kinds.push_back(kind);
      operands.push_back(source);
      results.push_back(&result);
    };
    append(getReduceKind(node), values[node]);
    for (OnlineSum &online : onlineSums)
      if (online.maximum == node)
        append(tile::ReduceKind::SumExp, online.belowMaximum);
  }
  auto reduce = tile::ReduceOp::create(builder, batch.front()->value.getLoc(),
                                       types, operands, kinds);
  for (auto [place, result] : llvm::zip_equal(results, reduce.getResults()))
    *place = result;
}

Value RowEmitter::getIdentity(const Node *reduction) {
  return arith::getIdentityValue(getArithKind(reduction),
                                 getElementTypeOrSelf(reduction->value),
                                 builder, builder.getLoc());
}

Value RowEmitter::getZero(const Node &node) {
  return arith::ConstantOp::create(
      builder, builder.getZeroAttr(getElementTypeOrSelf(node.value)));
}

Value RowEmitter::emitConcat(const Node &node) {
  if (node.operands.empty())
    return getZero(node);
  Value result = values.lookup(node.operands.back());
  if (node.operands.size() == 1)
    return result;
  Value index = coordinates.getValue(
      node.position[node.value.getDefiningOp<fuse::ConcatOp>().getAxis()]);
  for (size_t input = node.operands.size() - 1; input-- > 0;)
    result = builder.select(
        builder.less(index, coordinates.getValue(node.ends[input])),
        values.lookup(node.operands[input]), result);
  return result;
}

Value RowEmitter::emitGather(const Node &node) {
  if (node.operands.empty())
    return getZero(node);
  const Node *source = node.operands.front();
  Value value = values.lookup(source);
  for (const Atom *lookup : node.indices) {
    // A load is already zero where the lookup is outside its view.
    if (source->kind == Node::Kind::Load && lookup->extent != 1)
      continue;
    Value index = coordinates.getValue(Index::of(lookup));
    Value isInside =
        builder.both(builder.atMost(builder.i64(0), index),
                     builder.less(index, coordinates.getValue(lookup->extent)));
    value = builder.select(isInside, value, getZero(node));
  }
  return value;
}

Value RowEmitter::emitNode(Node &node) {
  for (auto [lookup, table] : llvm::zip_equal(node.lookups, node.tables))
    coordinates.define(lookup, values.lookup(table));
  Operation *op = node.value.getDefiningOp();
  Type element = getElementTypeOrSelf(node.value);
  auto operands = llvm::map_to_vector(
      node.operands, [&](Node *operand) { return values.lookup(operand); });
  switch (node.kind) {
  case Node::Kind::Load:
  case Node::Kind::LoadPartials:
    return coordinates.load(node);
  case Node::Kind::Store:
    coordinates.store(node, operands.front());
    return {};
  case Node::Kind::Copy:
  case Node::Kind::StorePartials:
    return operands.front();
  case Node::Kind::Iota:
    return builder.convert(
        coordinates.getValue(node.position[cast<fuse::IotaOp>(op).getAxis()]),
        element);
  case Node::Kind::Reduce:
    // Only reductions of one element, or of none, come here.
    return operands.empty() ? getIdentity(&node) : operands.front();
  case Node::Kind::Concat:
    return emitConcat(node);
  case Node::Kind::Gather:
    return emitGather(node);
  case Node::Kind::Find:
    return emitFind(node);
  case Node::Kind::Scatter:
    return emitScatter(node);
  case Node::Kind::Compute:
    break;
  }
  if (!op || isa<fuse::SizeOp>(op))
    return plan.getScalar(node.value);
  if (Value isChosen = emitOneHot(node))
    return isChosen;
  Value result = builder.reapply(op, operands);
  // A CPU has no such instructions to gain from; see fuse-approximate.
  if (isa<arith::DivFOp, math::ExpOp>(op) && tile::Chip::of(op).isCpu())
    fuse::setFastMath(result.getDefiningOp(), arith::FastMathFlags::none);
  return result;
}

void RowEmitter::emit(const RowSchedule &schedule) {
  // Only exchanges between warps are slow enough to repay a shortcut.
  const tile::Chip &chip = tile::Chip::of(builder.getBlock()->getParentOp());
  bool spansWarps = schedule.schedule.rowThreads > chip.waveSize;
  if (spansWarps)
    findOnlineSums();
  if (coordinates.getGrid().columns.storesPartials)
    return emitRunningSums(schedule);
  if (spansWarps)
    startPicks();
  emitPlaced(group.getStores());
  Batches batches = groupByLoops(group.getStores(), &Node::axes);
  // A store in place has every loop, and the others may read what it replaces.
  if (llvm::any_of(group.getNodes(), std::mem_fn(&Node::isOverwritten)))
    llvm::sort(batches, [](const auto &lhs, const auto &rhs) {
      return lhs.first.size() < rhs.first.size();
    });
  for (const auto &[loops, stores] : batches)
    loopOver(loops, stores, {}, [](ValueRange) { return Values(); });
}
