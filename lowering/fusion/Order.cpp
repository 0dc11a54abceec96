#include "lowering/fusion/Order.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

Order::Order(const Partition &partition)
    : steps(partition.getSteps()), awaited(steps.size()) {
  // Steps come in an order in which each tensor is written before it is read.
  DenseMap<Value, size_t> writers, partWriters;
  for (size_t index = 0; index < steps.size(); ++index) {
    auto await = [&](const DenseMap<Value, size_t> &known, Value tensor) {
      if (auto writer = known.find(tensor); writer != known.end())
        awaited[index].push_back(writer->second);
    };
    auto read = [&](Value tensor) {
      await(writers, tensor);
      readers[tensor].insert(index);
    };
    if (const auto *attention = std::get_if<AttentionStep>(&steps[index])) {
      for (const Alias &alias : llvm::make_second_range(attention->inputs))
        read(alias.buffer);
      for (Value result : attention->results)
        writers[result] = index;
      continue;
    }
    const auto &group = std::get<Group>(steps[index]);
    for (const Node *load : group.getNodes(Node::Kind::Load))
      read(load->value);
    for (const Node *load : group.getNodes(Node::Kind::LoadParts))
      await(partWriters, load->value);
    for (const Node *store : group.getStores()) {
      if (auto scatter = store->value.getDefiningOp<fuse::ScatterOp>())
        await(writers, scatter.getTarget());
      if (store->kind == Node::Kind::StoreParts)
        partWriters[store->value] = index;
      else if (!isGiven(store->value))
        writers[store->value] = index;
    }
  }

  for (auto [index, step] : llvm::enumerate(steps))
    if (const auto *group = std::get_if<Group>(&step))
      for (const Node *store : group->getNodes(Node::Kind::Store))
        for (Value tensor : partition.getOverwritten(store->value))
          addOverwrite(tensor, index, *store);
}

static bool isComputedFrom(const Node &result, const Node *source) {
  SetVector<const Node *> reached;
  reached.insert(&result);
  for (size_t next = 0; next < reached.size(); ++next)
    reached.insert_range(reached[next]->operands);
  return reached.contains(source);
}

/// Whether the one thread that stores an element is the only one to load it,
/// and is done with that. A store that lacks an axis has its element loaded all
/// along that axis.
static bool canOverwrite(const Group &group, const Node &store,
                         const Node &load) {
  return load.position == store.position && isLinear(store.position) &&
         isComputedFrom(store, &load) &&
         llvm::all_of(group.getNodes(), [&](const Node *node) {
           return store.variesOver(node->axes.getArrayRef());
         });
}

void Order::addOverwrite(Value tensor, size_t writer, const Node &store) {
  for (size_t reader : readers.lookup(tensor)) {
    if (reader == writer)
      continue;
    awaited[writer].push_back(reader);
    overwrites.push_back({tensor, reader, writer});
  }
  const auto &group = std::get<Group>(steps[writer]);
  for (Node *load : group.getNodes(Node::Kind::Load)) {
    if (load->value != tensor)
      continue;
    load->isOverwritten = true;
    if (!canOverwrite(group, store, *load))
      inOneKernel = {tensor, store.value.getDefiningOp<fuse::ScatterOp>()};
  }
}

bool Order::waitsFor(size_t later, size_t earlier) const {
  SetVector<size_t> reached;
  reached.insert(later);
  for (size_t next = 0; next < reached.size(); ++next)
    reached.insert_range(awaited[reached[next]]);
  return reached.contains(earlier);
}

std::optional<Conflict>
Order::findConflict(const DenseSet<Value> &settled) const {
  if (inOneKernel)
    return inOneKernel;
  for (const Overwrite &overwrite : overwrites)
    if (!settled.contains(overwrite.tensor) &&
        waitsFor(overwrite.reader, overwrite.writer))
      return Conflict{overwrite.tensor};
  return std::nullopt;
}

std::vector<Order::Launch> Order::getLaunches(
    function_ref<bool(const Launch &, const Step &)> canJoin) const {
  std::vector<Launch> launches;
  llvm::BitVector isDone(steps.size());
  while (!isDone.all()) {
    Launch &launch = launches.emplace_back();
    llvm::BitVector isDoneAfter = isDone;
    for (size_t index = 0; index < steps.size(); ++index) {
      if (isDone[index] ||
          !llvm::all_of(awaited[index],
                        [&](size_t earlier) { return isDone[earlier]; }) ||
          (!launch.empty() && !canJoin(launch, steps[index])))
        continue;
      launch.push_back(&steps[index]);
      isDoneAfter.set(index);
    }
    if (launch.empty())
      llvm::report_fatal_error("the steps of a graph wait for each other");
    isDone = std::move(isDoneAfter);
  }
  return launches;
}
