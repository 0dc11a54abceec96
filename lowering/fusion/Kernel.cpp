#include "lowering/fusion/Kernel.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

LogicalResult Kernel::readGroup() {
  for (const Size &extent : op.getAxes()->getSizes())
    axes.push_back(maps.space.makeAxis(extent));
  auto pick = [&](Attribute numbers) {
    AxisList picked;
    if (auto list = dyn_cast_if_present<ArrayAttr>(numbers))
      for (auto number : list.getAsRange<IntegerAttr>())
        picked.push_back(axes[number.getInt()]);
    return picked;
  };

  if (std::optional<ArrayAttr> lists = op.getAlong())
    llvm::transform(*lists, along.begin(), pick);
  std::vector<Output> outputs;
  for (auto [value, at] :
       llvm::zip_equal(op.getOutputs(), op.getAt()->getAsRange<ArrayAttr>())) {
    Output &output = outputs.emplace_back(dataflow.getPlace(value));
    for (Attribute digits : at) {
      Index &index = output.position.emplace_back();
      for (const Atom *axis : pick(digits))
        index = index * axis->extent + Index::of(axis);
    }
    if (!llvm::equal(output.position,
                     sizes.getShape(dataflow.getSource(output.place)),
                     enumerates))
      return op.emitOpError("does not reach each element of an output at ")
             << at;
  }
  std::vector<AxisList> nests;
  llvm::append_range(nests, llvm::map_range(*op.getNests(), pick));
  Domain::ReductionAxes claimed;
  for (Operation &inner : *op.getBody())
    if (auto own =
            inner.getAttrOfType<ArrayAttr>(fuse::KernelOp::reductionAxesName))
      for (Attribute entry : own) {
        auto pair = dyn_cast<ArrayAttr>(entry);
        if (!pair || pair.size() != 2)
          return inner.emitOpError("needs pairs of kept and reduced axes");
        claimed[&inner].push_back({Atoms(llvm::from_range, pick(pair[0])),
                                   Atoms(llvm::from_range, pick(pair[1]))});
      }

  group = Group::restore(
      Domain(maps.space, std::move(nests),
             Atoms(llvm::from_range, pick(op.getInnerAttr())), claimed),
      std::move(outputs), maps, dataflow,
      static_cast<int64_t>(op.getLongestRow().value_or(INT64_MAX)));
  if (!group)
    return op.emitOpError("has reductions that its axes have no place for");
  ArrayRef<int64_t> overwritten =
      op.getOverwritten().value_or(ArrayRef<int64_t>());
  for (Node *load : group->getNodes(Node::Kind::Load))
    load->isOverwritten = llvm::is_contained(
        overwritten, cast<BlockArgument>(load->value).getArgNumber());
  return success();
}

const Node *Kernel::findOnlyLoad(Value argument) const {
  auto loads = llvm::filter_to_vector(
      group->getNodes(Node::Kind::Load),
      [&](const Node *load) { return load->value == argument; });
  return loads.size() == 1 ? loads.front() : nullptr;
}

AttentionLaunch::AttentionLaunch(const Launch &launch) {
  for (const Kernel *kernel : launch) {
    if (!kernel->group)
      attention = kernel;
    else if (kernel->op.getPrologue())
      prologue = kernel;
    else if (kernel->op.getEpilogue())
      epilogue = kernel;
  }
}

FailureOr<std::deque<Kernel>> Kernel::readAll(Block &block) {
  std::deque<Kernel> kernels;
  for (auto op : block.getOps<fuse::KernelOp>()) {
    FailureOr<fuse::Sizes> sizes = fuse::Sizes::analyze(op);
    if (failed(sizes))
      return failure();
    Kernel &kernel = kernels.emplace_back(op, std::move(*sizes));
    if (!op.getAttention() && failed(kernel.readGroup()))
      return failure();
  }
  return std::move(kernels);
}

FailureOr<std::vector<Launch>>
fusion::getNamedLaunches(const std::deque<Kernel> &kernels) {
  std::vector<Launch> launches;
  for (const Kernel &kernel : kernels) {
    if (!kernel.op.getLaunch())
      return kernel.op.emitOpError("must go through fuse-assign-buffers first");
    if (launches.empty() ||
        launches.back().front()->op.getLaunch() != kernel.op.getLaunch())
      launches.emplace_back();
    launches.back().push_back(&kernel);
  }
  for (const Launch &launch : launches) {
    auto [prologue, attention, epilogue] = AttentionLaunch(launch);
    size_t known = !!prologue + !!attention + !!epilogue;
    if (known && (!attention || known != launch.size()))
      return launch.front()->op.emitOpError(
          "needs a launch of row kernels, or of one attention with at most a "
          "prologue and an epilogue");
  }
  return launches;
}

SmallVector<const Group *> fusion::getGroups(ArrayRef<const Kernel *> launch) {
  SmallVector<const Group *> groups;
  for (const Kernel *kernel : launch) {
    if (!kernel->group)
      return {};
    groups.push_back(&*kernel->group);
  }
  return groups;
}
