// A tile that is loaded only to be staged need not pass through registers. Its
// buffer becomes a pipeline: a ring of stages, guarded by mbarriers, that TMA
// fills.
//
// K and V are not multicast to a cluster. That gains nothing forward and slows
// the backward pass, and under a mask all would have to visit the same blocks.

#include "lowering/KernelPass.h"
#include "lowering/gpu/Boxes.h"
#include "lowering/gpu/Buffers.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace tilefuse;

namespace {

/// The ops that stage into one buffer.
using Stagings = SmallVector<tile::StageOp>;

tile::LoadOp loadOf(tile::StageOp stage) {
  return stage.getSource().getDefiningOp<tile::LoadOp>();
}

bool canBePipelined(tile::StageOp stage) {
  tile::LoadOp load = loadOf(stage);
  if (!load || !load->hasOneUse() || !getBoxRows(load) ||
      stage.getType().getRows() > maxBoxRows)
    return false;
  return !load.getMask() || tile::shapeOf(load.getMask().getType()) ==
                                tile::Index{stage.getType().getRows(), 1};
}

/// Whether the buffer is filled many times for each work tile.
bool streams(tile::StageOp stage, bool persistent) {
  int64_t loops = 0;
  for (Operation *op = stage; op; op = op->getParentOp())
    loops += isa<LoopLikeOpInterface>(op);
  return loops > (persistent ? 1 : 0);
}

bool isAllTrue(Value mask) {
  auto splat = mask.getDefiningOp<tile::SplatOp>();
  return splat && matchPattern(splat.getSource(), m_One());
}

/// A TMA load cannot be masked, so masked rows are zeroed afterwards. If the
/// mask is all true outside a branch, the zeroing runs only in that branch.
void zeroMaskedRows(ImplicitLocOpBuilder &b, Value buffer, Value mask) {
  auto branch = mask.getDefiningOp<scf::IfOp>();
  if (branch && branch.getNumResults() == 1 &&
      isAllTrue(branch.elseYield().getOperand(0))) {
    auto copy = cast<scf::IfOp>(b.clone(*branch));
    b.setInsertionPoint(copy.thenYield());
    mask = copy.thenYield().getOperand(0);
  }
  tile::ZeroRowsOp::create(b, buffer, mask);
}

void makePipeline(tile::KernelOp kernel, const Stagings &stagings,
                  int64_t stages) {
  tile::StageOp any = stagings.front();
  tile::SharedType slot = any.getType();
  Value descriptor =
      describeBox(kernel, loadOf(any).getView(), getBoxRows(loadOf(any)), slot);
  auto b = ImplicitLocOpBuilder::atBlockBegin(any.getLoc(), kernel.getBody());
  Value pipeline = tile::PipelineOp::create(
      b, tile::PipelineType::get(b.getContext(), stages, slot), IntegerAttr(),
      IntegerAttr());
  for (tile::StageOp stage : stagings) {
    tile::LoadOp load = loadOf(stage);
    b.setInsertionPoint(stage);
    tile::TmaLoadOp::create(b, pipeline, descriptor, locateBoxes(b, load));
    Value buffer = tile::ConsumerWaitOp::create(b, slot, pipeline);
    if (load.getMask())
      zeroMaskedRows(b, buffer, load.getMask());
    stage.replaceAllUsesWith(buffer);
    stage.erase();
    b.setInsertionPointAfter(lastReader(buffer));
    tile::ConsumerReleaseOp::create(b, buffer);
  }
}

LogicalResult pipelineLoads(tile::KernelOp kernel) {
  tile::Schedule schedule = kernel.getSchedule().getValue();
  int64_t stages = schedule.stages.value_or(0);
  if (stages == 0 || schedule.fillsOwnBuffers())
    return success();
  llvm::MapVector<uint64_t, Stagings> buffers;
  kernel.walk([&](tile::StageOp stage) {
    buffers[stage.getBuffer()].push_back(stage);
  });

  int64_t room = getRoomForBuffers(kernel);
  kernel.walk([&](tile::TmaStoreOp store) {
    room -= tile::sharedTypeOf(store.getSource().getType()).getBytes();
  });
  bool persistent = schedule.persistent == 1;
  SmallVector<std::pair<Stagings, int64_t>> pipelines;
  for (auto &[buffer, stagings] : buffers) {
    int64_t depth = 1;
    if (llvm::all_of(stagings, canBePipelined)) {
      for (tile::StageOp stage : stagings)
        depth = streams(stage, persistent) ? stages : depth;
      pipelines.emplace_back(stagings, depth);
    }
    room -= depth * stagings.front().getType().getBytes();
  }
  for (auto &[stagings, depth] : pipelines) {
    // With room to spare, a second stage prefetches for the next work tile.
    int64_t bytes = stagings.front().getType().getBytes();
    if (persistent && depth == 1 && bytes <= room) {
      depth = 2;
      room -= bytes;
    }
    makePipeline(kernel, stagings, depth);
  }
  removeDeadCode(kernel.getRegion());
  return success();
}

} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_PIPELINELOADSPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::PipelineLoadsPassBase, ::pipelineLoads>;
} // namespace tilefuse
