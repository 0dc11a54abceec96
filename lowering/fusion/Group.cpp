#include "lowering/fusion/Group.h"

#include "dialect/fuse/Ops.h"
#include "lowering/fusion/SplitReductions.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

// These limits keep the size of the code about linear in that of the graph.

/// Positions at which one kernel computes an op.
static constexpr size_t maxPositions = 8;
/// The longest chain of ops that is computed again by each kernel needing it.
static constexpr unsigned maxSharedDepth = 32;
/// Reductions in a chain. In a loop, each computes the ones before it again.
static constexpr unsigned maxHeight = 16;
/// Atoms within atoms, which are evaluated by recursion.
static constexpr unsigned maxAtomDepth = 64;

static bool isTooIntricate(const Node *node) {
  return llvm::any_of(node->position, [](const Index &index) {
    return llvm::any_of(index.terms, [](const Index::Term &term) {
      return term.atom->depth > maxAtomDepth;
    });
  });
}

Group Group::create(unsigned output, IndexMaps &maps, const Dataflow &dataflow,
                    GroupLimits limits) {
  Position position =
      maps.space.makePosition(maps.getShape(dataflow.getSource(output)));
  Group group(Domain(maps.space, position), maps, dataflow, limits);
  group.outputs.push_back({output, position});
  group.mostPartials = Size::ofDevice(fuse::DeviceSize::MostPartials, output);
  group.build();
  return group;
}

std::optional<Group> Group::restore(Domain domain, std::vector<Output> outputs,
                                    IndexMaps &maps, const Dataflow &dataflow,
                                    int64_t longestRow) {
  Group group(std::move(domain), maps, dataflow, {longestRow});
  group.outputs = std::move(outputs);
  group.mayCut = false;
  group.mostPartials = Size::ofDevice(fuse::DeviceSize::MostPartials, 0);
  for (const Atom *axis : group.domain.getAdded())
    if (axis->extent.is(fuse::DeviceSize::MostPartials))
      group.mostPartials = axis->extent;
  if (!group.build())
    return std::nullopt;
  return group;
}

std::optional<Group> Group::withOutput(unsigned output,
                                       PartialPosition partial) const {
  Group group(domain, *maps, *dataflow, limits);
  group.outputs = outputs;
  group.mostPartials = mostPartials;
  ArrayRef<Size> shape = maps->getShape(dataflow->getSource(output));
  std::optional<Position> position;
  while (true) {
    std::optional<Split> wish;
    position = group.domain.complete(partial, shape, wish);
    if (!wish)
      break;
    std::optional<Index> replacement = group.split(*wish);
    if (!replacement)
      return std::nullopt;
    for (std::optional<Index> &index : partial)
      if (index)
        index = index->substitute(wish->axis, *replacement);
  }
  // A store must reach each element, and only once.
  if (!position || !llvm::equal(*position, shape, enumerates))
    return std::nullopt;
  size_t terms = 0;
  for (const Index &index : *position)
    terms += index.terms.size();
  // The axis that a scatter searches is in no nest, and no store runs over
  // it.
  Atoms axes = getAxes(*position);
  size_t covered = 0;
  for (const AxisList &nest : group.domain.getNests())
    covered += llvm::count_if(
        nest, [&](const Atom *axis) { return axes.contains(axis); });
  if (terms != axes.size() || covered != axes.size())
    return std::nullopt;

  group.outputs.push_back({output, *position});
  if (!group.build())
    return std::nullopt;
  return group;
}

bool Group::isOutput(Value value) const {
  return llvm::is_contained(
      llvm::map_range(outputs, std::mem_fn(&Output::place)),
      dataflow->getPlace(value));
}

SmallVector<Node *> Group::getNodes(Node::Kind kind) const {
  return llvm::filter_to_vector(
      ordered, [&](const Node *node) { return node->kind == kind; });
}

std::optional<Index> Group::split(const Split &wish) {
  std::optional<Index> replacement = domain.split(wish);
  if (!replacement)
    return std::nullopt;
  for (Output &output : outputs)
    for (Index &index : output.position)
      index = index.substitute(wish.axis, *replacement);
  return replacement;
}

bool Group::build() {
  Outcome outcome = Outcome::Restart;
  while (outcome == Outcome::Restart)
    outcome = walk();
  if (outcome == Outcome::Failed)
    return false;
  for (Node *node : ordered)
    linkTables(*node);

  AxisList parallel = domain.getParallelAxes();
  for (auto [output, store] : llvm::zip_equal(outputs, getStores()))
    if ((!isGiven(store->value) && isNeededEarlier(output.place)) ||
        !store->variesOver(parallel))
      return false;
  // Partial sums in one kernel need rows in common to loop over.
  SmallVector<Node *> partials = getNodes(Node::Kind::StorePartials);
  for (const Node *partial : partials)
    llvm::erase_if(parallel, [&](const Atom *axis) {
      return !partial->reduced.contains(axis);
    });
  return domain.fitsTile() && (partials.size() < 2 || !parallel.empty());
}

Node *Group::makeNode(Value value, Position position) {
  Atoms axes = getAxes(position);
  storage.push_back(std::make_unique<Node>(
      Node{value, std::move(position), std::move(axes)}));
  return storage.back().get();
}

Node *Group::makeStore(const Output &output) {
  Node *store = makeNode(dataflow->getValue(output.place), output.position);
  store->kind = Node::Kind::Store;
  store->operands = {
      require(dataflow->getSource(output.place), output.position, 0)};
  if (auto scatter = store->value.getDefiningOp<fuse::ScatterOp>()) {
    store->position = lookUp(*store, scatter, scatter.getIndices(),
                             scatter.getAxes(), /*first=*/0);
    neededEarlier.set(dataflow->getPlace(scatter.getTarget()));
    dataflow->markAncestors(dataflow->getPlace(scatter.getTarget()),
                            neededEarlier);
  }
  if (!dataflow->holdsPartials(output.place))
    return store;
  store->kind = Node::Kind::StorePartials;
  for (int64_t axis : llvm::reverse(
           store->value.getDefiningOp<fuse::PartialSumOp>().getAxes())) {
    store->reduced.insert_range(getAxes(store->position[axis]));
    store->position.erase(store->position.begin() + axis);
  }
  return store;
}

Node *Group::require(Value value, Position position, unsigned height) {
  Node *&node = nodes[value][position];
  if (!node) {
    node = makeNode(value, std::move(position));
    frontier.insert(dataflow->getPlace(value));
  }
  node->height = std::max(node->height, height);
  return node;
}

void Group::markNeededEarlier() {
  neededEarlier = llvm::BitVector(dataflow->size());
  llvm::BitVector isOwn(dataflow->size());
  for (const Output &output : outputs)
    isOwn.set(output.place);
  for (unsigned place : dataflow->pending)
    if (!isOwn[place])
      dataflow->markAncestors(place, neededEarlier);
  for (unsigned place : dataflow->awaited)
    dataflow->markAncestors(place, neededEarlier);
}

/// Null if it stores no partial sums. Those of one number for each row, as of a
/// mean loss, are not worth a cluster that holds each long row whole.
std::optional<int64_t> Group::findLongestRow() const {
  constexpr int64_t longestForStatistics = 8192;
  std::optional<int64_t> longest;
  for (const Output &output : outputs) {
    if (!dataflow->holdsPartials(output.place))
      continue;
    ArrayRef<Size> shape = maps->getShape(dataflow->getSource(output.place));
    if (std::ssize(shape) - llvm::count(shape, 1) > 1)
      return limits.longestRow;
    longest = std::min(limits.longestRow, longestForStatistics);
  }
  return longest;
}

Group::Outcome Group::walk() {
  domain.restart(findLongestRow());
  storage.clear();
  ordered.clear();
  nodes.clear();
  frontier.clear();
  misfits = 0;
  searched.clear();
  entries.clear();
  markNeededEarlier();

  for (const Output &output : outputs)
    if (!domain.admit(ordered.emplace_back(makeStore(output))->axes))
      return Outcome::Failed;

  // Going backward, all the positions of a value are known when it is reached.
  while (!frontier.empty()) {
    unsigned place = frontier.extract(std::prev(frontier.end())).value();
    Value value = dataflow->getValue(place);
    auto uses = llvm::to_vector(llvm::make_second_range(nodes[value]));
    llvm::append_range(ordered, uses);

    std::optional<Split> wish;
    bool isInMemory =
        isGiven(value) || (!isOutput(value) && dataflow->isPending(value));
    bool isCut = !isInMemory && mayCut && shouldCut(value, uses);
    if (!isInMemory && !isCut) {
      if (value.getDefiningOp<fuse::ReduceOp>())
        isCut = !expandReductions(uses, wish);
      else
        for (Node *node : uses)
          expand(*node, wish);
      misfits += isCut;
    }
    if (wish && split(*wish))
      return Outcome::Restart;
    if (isCut && (isOutput(value) || !mayCut))
      return Outcome::Failed;
    if (isCut || isInMemory) {
      dataflow->markAncestors(place, neededEarlier);
      for (Node *node : uses)
        node->kind = Node::Kind::Load;
    }
  }
  return Outcome::Done;
}

bool Group::shouldCut(Value value, ArrayRef<Node *> uses) const {
  if (isStored(value) || searched.contains(value) ||
      llvm::any_of(uses, isTooIntricate))
    return true;
  Operation *op = value.getDefiningOp();
  // Each thread may be at another flag, so a flag can take no loop or exchange.
  if (isa_and_nonnull<fuse::ReduceOp, fuse::ScatterAddOp, fuse::FindOp>(op) &&
      llvm::any_of(uses, [&](const Node *node) {
        return llvm::any_of(entries, [&](const Atom *entry) {
          return node->axes.contains(entry);
        });
      }))
    return true;
  // A search is too slow to repeat.
  if (isa_and_nonnull<fuse::ScatterAddOp>(op) &&
      (uses.size() > 1 || uses.front()->height > 0 ||
       !isLinear(uses.front()->position) ||
       !uses.front()->variesOver(domain.getNests().front())))
    return true;
  if (!isa<TensorType>(value.getType()) || isRearrangement(op) ||
      isa<fuse::IotaOp>(op))
    return false;
  if (storage.size() > limits.nodes && !isOutput(value))
    return true;
  if (isa<fuse::ReduceOp>(op) &&
      llvm::any_of(uses, [](Node *node) { return node->height >= maxHeight; }))
    return true;
  bool isShared =
      !isOutput(value) && isNeededEarlier(dataflow->getPlace(value));
  // A second copy of a sum may add in another order. Then no element would
  // equal the maximum, as its gradient and many graphs expect one to.
  if (dataflow->isSumBeforeExtremum(value))
    return uses.size() > 1 || isShared;
  return uses.size() > maxPositions ||
         (isShared && dataflow->getDepth(value) > maxSharedDepth);
}

/// Expands all the nodes of one reduction, or none.
bool Group::expandReductions(ArrayRef<Node *> uses,
                             std::optional<Split> &wish) {
  auto reduce = uses.front()->value.getDefiningOp<fuse::ReduceOp>();
  for (Node *node : uses)
    node->kind = Node::Kind::Reduce;
  if (maps->isEmpty(reduce.getInput()))
    return true;
  std::vector<Size> extents;
  for (int64_t axis : reduce.getAxes())
    extents.push_back(maps->getShape(reduce.getInput())[axis]);
  ArrayRef<Size> shape = maps->getShape(reduce.getInput());
  bool isSplit = countsPartials(shape);
  if (isSplit)
    extents = {mostPartials};

  Domain claimed = domain;
  std::optional<Split> ownWish;
  std::vector<Position> indices;
  for (Node *node : uses) {
    std::optional<Position> found =
        claimed.claim(reduce, node->position, extents, ownWish);
    if (!found)
      return false;
    indices.push_back(*found);
  }
  domain = std::move(claimed);
  wish = ownWish;

  for (auto [node, reduced] : llvm::zip_equal(uses, indices)) {
    Position position = node->position;
    node->reduced = getAxes(reduced);
    if (isSplit) {
      // Beyond a reduction's own partial sums, their view gives zeros.
      position.insert(position.begin(),
                      maps->space.restrict(reduced.front(), shape.front()));
      Node *load = ordered.emplace_back(makeNode(reduce.getInput(), position));
      load->kind = Node::Kind::LoadPartials;
      node->operands = {load};
      dataflow->markAncestors(dataflow->getPlace(reduce), neededEarlier);
      continue;
    }
    for (auto [axis, index] : llvm::zip_equal(reduce.getAxes(), reduced))
      position.insert(position.begin() + axis, index);
    node->operands = {require(reduce.getInput(), position, node->height + 1)};
  }
  return true;
}

void Group::expand(Node &node, std::optional<Split> &wish) {
  Operation *op = node.value.getDefiningOp();
  if (!op || isa<fuse::DimOp>(op))
    return;
  if (isa<fuse::IotaOp>(op)) {
    node.kind = Node::Kind::Iota;
  } else if (isa<fuse::ConcatOp>(op)) {
    expandConcat(node, wish);
  } else if (isa<fuse::GatherOp, fuse::PickOp>(op)) {
    expandGather(node);
  } else if (isa<fuse::FindOp>(op)) {
    expandFind(node);
  } else if (isa<fuse::ScatterAddOp>(op)) {
    expandScatter(node);
  } else if (isa<fuse::ReportOp>(op)) {
    node.kind = Node::Kind::Copy;
    node.operands = {require(op->getOperand(0), node.position, node.height)};
  } else if (isRearrangement(op) && maps->isEmpty(op->getOperand(0))) {
    // Its own sizes may not show that it is empty.
    node.kind = Node::Kind::Gather;
  } else if (isRearrangement(op)) {
    node.kind = Node::Kind::Copy;
    node.operands = {require(op->getOperand(0),
                             maps->pullBack(op, node.position, wish),
                             node.height)};
  } else {
    for (Value operand : op->getOperands())
      node.operands.push_back(require(operand, node.position, node.height));
  }
}

/// The index within a half, if one term of `index` says which half it is in.
static std::optional<Index> dropHalf(Index index, const Size &half) {
  llvm::erase_if(index.terms, [&](const Index::Term &term) {
    return term.coefficient == half;
  });
  return enumerates(index, half) ? std::optional(index) : std::nullopt;
}

void Group::expandConcat(Node &node, std::optional<Split> &wish) {
  auto concat = node.value.getDefiningOp<fuse::ConcatOp>();
  const Index &index = node.position[concat.getAxis()];
  node.kind = Node::Kind::Concat;
  ArrayRef<Size> shape = maps->getShape(concat);
  const Size &half =
      maps->getShape(concat.getInputs().front())[concat.getAxis()];
  std::optional<Index> inHalf;
  if (concat.getInputs().size() == 2 && concat.getAxis() + 1 == shape.size() &&
      isAtMost(2, half) && half.getConstant() && enumerates(index, half * 2) &&
      shape.back() == half * 2) {
    inHalf = dropHalf(index, half);
    if (limits.splitsHalves && index.terms.size() == 1)
      wish = Split{index.terms.front().atom, half};
  }
  Size end = 0, highest = index.getHighest();
  for (Value input : concat.getInputs()) {
    const Size &length = maps->getShape(input)[concat.getAxis()];
    Size start = std::exchange(end, end + length);
    if (length == 0 || isAtMost(end, index.offset) ||
        isAtMost(highest + 1, start))
      continue;
    Position position = node.position;
    position[concat.getAxis()] =
        inHalf
            ? *inHalf
            : maps->space.restrict(index + Index::at(Size(0) - start), length);
    node.operands.push_back(require(input, position, node.height));
    node.ends.push_back(end);
  }
}

/// The position in `tensor` of an element of its slices. The axes of `indices`
/// start at `first` in the node's position.
Position Group::lookUp(Node &node, Value tensor, ValueRange indices,
                       ArrayRef<int64_t> axes, size_t first) {
  Position position = node.position;
  auto begin = position.begin() + static_cast<int64_t>(first);
  auto end = begin + std::ssize(fuse::getShape(indices.front()));
  Position entry(begin, end);
  position.erase(begin, end);
  for (auto [table, axis] : llvm::zip_equal(indices, axes)) {
    require(table, entry, node.height);
    const Size &extent = maps->getShape(tensor)[axis];
    node.indices.push_back(maps->space.makeLookup(table, entry, extent));
    bool isFixed = extent == 1 && node.kind == Node::Kind::Gather;
    position.insert(position.begin() + axis,
                    isFixed ? Index() : Index::of(node.indices.back()));
  }
  return position;
}

void Group::expandGather(Node &node) {
  Operation *op = node.value.getDefiningOp();
  Value source = op->getOperand(0);
  node.kind = Node::Kind::Gather;
  if (maps->isEmpty(source))
    return;
  ValueRange indices = op->getOperands().drop_front();
  auto gather = dyn_cast<fuse::GatherOp>(op);
  Position position =
      gather
          ? lookUp(node, source, indices, gather.getAxisAttr().getInt(),
                   gather.getAxis())
          : lookUp(node, source, indices, cast<fuse::PickOp>(op).getAxes(), 0);
  node.operands = {require(source, position, node.height)};
}

void Group::expandFind(Node &node) {
  auto find = node.value.getDefiningOp<fuse::FindOp>();
  node.kind = Node::Kind::Find;
  if (maps->isEmpty(find.getFlags()))
    return;
  node.entry = maps->space.makeAxis(maps->getShape(find.getFlags()).back());
  entries.insert(node.entry);
  Position position = node.position;
  position.push_back(Index::of(node.entry));
  node.operands = {require(find.getBegin(), node.position, node.height),
                   require(find.getEnd(), node.position, node.height),
                   require(find.getFlags(), position, node.height)};
}

void Group::expandScatter(Node &node) {
  auto scatter = node.value.getDefiningOp<fuse::ScatterAddOp>();
  node.kind = Node::Kind::Scatter;
  if (maps->isEmpty(scatter.getIndices()))
    return;
  ArrayRef<Size> shape = maps->getShape(scatter.getIndices());
  node.entry = maps->space.makeAxis(Size::product(shape));
  std::optional<Split> unused;
  Position entry = maps->space.reshape(Index::of(node.entry),
                                       node.entry->extent, shape, unused);
  Position position = node.position;
  auto axis = position.begin() + static_cast<int64_t>(scatter.getAxis());
  position.insert(position.erase(axis), entry.begin(), entry.end());
  node.operands = {require(scatter.getIndices(), entry, node.height),
                   require(scatter.getUpdates(), position, node.height)};
  searched.insert_range(getInputs(scatter));
}

void Group::linkTables(Node &node) const {
  Atoms &lookups = node.lookups;
  lookups.insert_range(node.indices);
  if (node.isAccess() || node.kind == Node::Kind::Iota ||
      node.kind == Node::Kind::Concat)
    for (const Index &index : node.position)
      for (const Index::Term &term : index.terms)
        lookups.insert_range(term.atom->lookups);
  for (const Atom *lookup : lookups)
    node.tables.push_back(nodes.at(lookup->table).at(lookup->entry));
}
