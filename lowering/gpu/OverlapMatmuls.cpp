// Software pipelining within a warpgroup, so that arithmetic such as softmax
// runs while the tensor cores work. Every wait moves down to the first use of
// its matmul. That may leave nothing to do meanwhile, so the schedule can also
// rotate a loop. What depends on its accumulators, and what only that needs, is
// then delayed by one iteration, which peels off a prologue and an epilogue.
// With two matmuls, this is FlashAttention-3's intra-warpgroup pipelining:
//
//   do {                        s = first(0); p = work(s)
//     s = first(i)              while (more) {
//     p = work(s)                 start s = first(i)
//     o = second(i, p, o)         start o = second(i - 1, p, o)
//   } while (more)                wait s; t = work(s); wait o; p = t
//                               }
//                               o = second(last, p, o)

#include "lowering/KernelPass.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace tilefuse;

namespace {

/// A do-while loop, cut into an early and a late stage.
struct Stages {
  scf::WhileOp loop;
  /// The early stage's first matmul. The late stage follows its start.
  tile::MatmulStartOp first;
  /// The matmuls whose results only go on to the next iteration, by their
  /// positions among the carried values.
  llvm::MapVector<unsigned, tile::MatmulStartOp> sums;
  DenseSet<Operation *> late;
  /// What the late stage needs from the early one.
  llvm::SetVector<Value> handed;

  Block &body() { return *loop.getBeforeBody(); }
  bool isSum(Value value) {
    auto carried = dyn_cast<BlockArgument>(value);
    return carried && sums.contains(carried.getArgNumber());
  }
};

Operation *waitOf(tile::MatmulStartOp start) { return *start->user_begin(); }

void forEachOperand(Operation *op, function_ref<void(Value)> visit) {
  op->walk([&](Operation *inner) {
    for (Value operand : inner->getOperands())
      if (operand.getParentBlock() == op->getBlock())
        visit(operand);
  });
}

std::optional<Stages> findStages(scf::WhileOp loop) {
  if (!llvm::hasSingleElement(*loop.getAfterBody()) ||
      !llvm::equal(loop.getAfterArguments(), loop.getYieldOp().getOperands()))
    return std::nullopt;
  Stages stages = {loop};
  Block &body = stages.body();
  scf::ConditionOp end = loop.getConditionOp();
  DenseSet<Value> results;
  // Computing the left operands of the late matmuls is the work to hide.
  DenseSet<Operation *> hidden;
  for (auto start : body.getOps<tile::MatmulStartOp>()) {
    Operation *wait = waitOf(start);
    if (start.getAccumulator() && wait->hasOneUse() &&
        *wait->user_begin() == end) {
      stages.sums[wait->use_begin()->getOperandNumber() - 1] = start;
      results.insert(wait->getResult(0));
      hidden.insert(start.getLhs().getDefiningOp());
    } else if (!stages.first) {
      stages.first = start;
    }
  }

  // Whatever a sum flows through is late.
  for (Operation &op : body.without_terminator())
    forEachOperand(&op, [&](Value operand) {
      if (stages.isSum(operand) ||
          stages.late.contains(operand.getDefiningOp()))
        stages.late.insert(&op);
    });
  auto isLate = [&](Operation *op) { return stages.late.contains(op); };
  if (stages.sums.empty() || !stages.first || isLate(stages.first) ||
      !llvm::all_of(stages.sums.values(), isLate) ||
      llvm::any_of(end.getOperands(), [&](Value value) {
        return !results.contains(value) && isLate(value.getDefiningOp());
      }))
    return std::nullopt;

  // So is what only the late stage uses.
  for (Operation &op : llvm::reverse(body.without_terminator()))
    if (!op.use_empty() && !hidden.contains(&op) &&
        !isa<tile::MatmulWaitOp>(op) &&
        llvm::all_of(op.getUsers(), [&](Operation *user) {
          return stages.late.contains(body.findAncestorOpInBlock(*user));
        }))
      stages.late.insert(&op);

  for (Operation &op : body)
    if (stages.late.contains(&op))
      forEachOperand(&op, [&](Value operand) {
        if (!stages.isSum(operand) &&
            !stages.late.contains(operand.getDefiningOp()))
          stages.handed.insert(operand);
      });
  // A buffer is released in the block that fills it.
  if (llvm::any_of(stages.handed, [](Value value) {
        return isa<tile::SharedType>(value.getType());
      }))
    return std::nullopt;
  return stages;
}

class Rotation {
public:
  explicit Rotation(Stages &stages)
      : stages(stages), b(stages.loop.getLoc(), stages.loop),
        count(stages.body().getNumArguments()) {}

  void run() {
    SmallVector<Value> state = stages.loop.getInits();
    state = iterate(state, /*withLate=*/false);
    auto test = [](OpBuilder &inner, Location loc, ValueRange arguments) {
      scf::ConditionOp::create(inner, loc, arguments.back(), arguments);
    };
    auto body = [&](OpBuilder &inner, Location, ValueRange arguments) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointToEnd(inner.getBlock());
      scf::YieldOp::create(b, iterate(arguments, /*withLate=*/true));
    };
    state =
        scf::WhileOp::create(b, ValueRange(state).getTypes(), state, test, body)
            .getResults();
    for (auto [sum, wait] :
         llvm::zip_equal(stages.sums.keys(), emitLate(state)))
      state[sum] = wait->getResult(0);
    state.truncate(count);
    stages.loop.replaceAllUsesWith(state);
    stages.loop.erase();
  }

private:
  /// A state is the loop's own values, the handed ones, and whether to go on.
  SmallVector<Value> iterate(ValueRange state, bool withLate) {
    IRMapping early;
    early.map(stages.body().getArguments(), state.take_front(count));
    SmallVector<Operation *> lateWaits;
    for (Operation &op : stages.body().without_terminator()) {
      if (stages.late.contains(&op))
        continue;
      b.clone(op, early);
      if (withLate && &op == stages.first)
        lateWaits = emitLate(state);
    }

    scf::ConditionOp end = stages.loop.getConditionOp();
    SmallVector<Value> next;
    for (Value value : llvm::concat<const Value>(llvm::to_vector(end.getArgs()),
                                                 stages.handed.getArrayRef()))
      next.push_back(early.lookupOrDefault(value));
    next.push_back(early.lookupOrDefault(end.getCondition()));
    for (unsigned sum : stages.sums.keys())
      next[sum] = state[sum];
    for (auto [sum, wait] : llvm::zip(stages.sums, lateWaits)) {
      next[sum.first] = wait->getResult(0);
      // The next left operand takes the place of the one that is being read.
      Operation *overwrite =
          early.lookupOrDefault(sum.second.getLhs()).getDefiningOp();
      if (overwrite && overwrite->getBlock() == b.getBlock())
        wait->moveBefore(overwrite);
    }
    return next;
  }

  /// Gives the wait for each sum.
  SmallVector<Operation *> emitLate(ValueRange state) {
    IRMapping late;
    late.map(stages.handed, state.slice(count, stages.handed.size()));
    for (unsigned sum : stages.sums.keys())
      late.map(stages.body().getArgument(sum), state[sum]);
    for (Operation &op : stages.body())
      if (stages.late.contains(&op))
        b.clone(op, late);
    return llvm::map_to_vector(
        stages.sums.values(),
        [&](tile::MatmulStartOp start) { return late.lookup(waitOf(start)); });
  }

  Stages &stages;
  ImplicitLocOpBuilder b;
  unsigned count;
};

/// Matmuls finish in order. So once a later one is waited for, this wait is
/// free, and lets its buffers go.
void followLaterWait(tile::MatmulWaitOp wait) {
  Operation *start = wait.getStarted().getDefiningOp();
  for (Operation *op = start->getNextNode(); op != wait; op = op->getNextNode())
    if (auto other = dyn_cast<tile::MatmulWaitOp>(op);
        other && start->isBeforeInBlock(other.getStarted().getDefiningOp()))
      return wait->moveAfter(other);
}

LogicalResult overlap(tile::KernelOp kernel) {
  tile::Schedule schedule = kernel.getSchedule().getValue();
  if (schedule.overlap != 1)
    return success();
  SmallVector<scf::WhileOp> loops;
  // Rotation keeps two blocks alive, and only a TMA pipeline has the stages for
  // that.
  if (schedule.rotate == 1 && !schedule.fillsOwnBuffers())
    kernel.walk([&](scf::WhileOp loop) { loops.push_back(loop); });
  SmallVector<tile::MatmulWaitOp> waits;
  kernel.walk([&](tile::MatmulWaitOp wait) { waits.push_back(wait); });
  for (tile::MatmulWaitOp wait : waits)
    if (Operation *user = firstUserOf(wait))
      wait->moveBefore(user);
  llvm::for_each(waits, followLaterWait);
  for (scf::WhileOp loop : loops)
    if (std::optional<Stages> stages = findStages(loop))
      Rotation(*stages).run();
  removeDeadCode(kernel.getRegion());
  return success();
}

} // namespace

namespace tilefuse {
#define GEN_PASS_DEF_OVERLAPMATMULSPASS
#include "lowering/Passes.h.inc"
template struct KernelPass<impl::OverlapMatmulsPassBase, ::overlap>;
} // namespace tilefuse
