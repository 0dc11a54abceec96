// Branches and loops. Their conditions are the same throughout a warp.

#include "codegen/gpu/Thread.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace tilefuse;

namespace {

/// How many elements cross blocks in one register. Narrow ones stay packed, as
/// instructions use them.
int64_t countPacked(Type type) {
  Type element = tile::elementOf(type);
  int64_t packed = element.isFloat() || element.isInteger(16)
                       ? std::max<int64_t>(4 / tile::storageBytes(element), 1)
                       : 1;
  return tile::layoutOf(type).registerCount() % packed == 0 ? packed : 1;
}

Registers flatten(Thread &t, ValueRange values) {
  Registers flat;
  for (Value value : values)
    flat.append(
        countPacked(value.getType()) > 1
            ? t.toWords(Thread::reorderForWords(value.getType(), t.get(value)))
            : t.get(value));
  return flat;
}

void unflatten(Thread &t, ValueRange values, ArrayRef<llvm::Value *> flat) {
  for (Value value : values) {
    Type type = value.getType();
    int64_t count = tile::layoutOf(type).registerCount();
    ArrayRef<llvm::Value *> own = flat.take_front(count / countPacked(type));
    flat = flat.drop_front(own.size());
    t.set(value, countPacked(type) > 1
                     ? Thread::reorderForWords(
                           type, t.fromWords(own, t.typeOf(type), count))
                     : Registers(own));
  }
}

/// A block that several jumps reach, each with its own values.
class Junction {
public:
  Junction(Thread &thread, StringRef name)
      : t(thread), block(thread.newBlock(name)) {}

  /// Notes the values of a jump that will end the current block.
  llvm::BasicBlock *from(const Registers &values) {
    for (llvm::Value *value : llvm::drop_begin(values, phis.size()))
      phis.push_back(llvm::PHINode::Create(value->getType(), 2, "", block));
    for (auto [phi, value] : llvm::zip_equal(phis, values))
      cast<llvm::PHINode>(phi)->addIncoming(value, t.b.GetInsertBlock());
    return block;
  }

  const Registers &enter() {
    block->moveAfter(&block->getParent()->back());
    t.b.SetInsertPoint(block);
    return phis;
  }

private:
  Thread &t;
  llvm::BasicBlock *block;
  Registers phis;
};

Registers yielded(Thread &t, Block &block) {
  return flatten(t, block.getTerminator()->getOperands());
}

bool onlyStores(Block &block) {
  return !block.getOps<tile::StoreOp>().empty() &&
         llvm::all_of(block, [](Operation &op) {
           return isa<tile::StoreOp>(op) ||
                  (op.getNumRegions() == 0 && isMemoryEffectFree(&op));
         });
}

} // namespace

LogicalResult tilefuse::emitIf(Thread &t, scf::IfOp op) {
  // Hoisted out of the loop over work tiles, the addresses of a prologue or an
  // epilogue would hold registers all through the main loop.
  bool pins = llvm::any_of(op->getUsers(), llvm::IsaPred<tile::CollapseOp>) ||
              onlyStores(*op.thenBlock());
  llvm::SaveAndRestore lane(t.lane, pins ? t.vendor.pin(t.lane) : t.lane);
  Junction then(t, "then"), otherwise(t, "else"), join(t, "join");
  t.b.CreateCondBr(t.scalar(op.getCondition()), then.from({}),
                   otherwise.from({}));
  for (auto [start, region] : {std::pair{&then, &op.getThenRegion()},
                               {&otherwise, &op.getElseRegion()}}) {
    start->enter();
    if (!region->empty() && failed(t.emit(region->front())))
      return failure();
    t.b.CreateBr(
        join.from(region->empty() ? Registers() : yielded(t, region->front())));
  }
  unflatten(t, op.getResults(), join.enter());
  return success();
}

LogicalResult tilefuse::emitFor(Thread &t, scf::ForOp op) {
  Junction body(t, "for"), done(t, "done");
  auto advance = [&](llvm::Value *index, Registers carried) {
    llvm::BasicBlock *exit = done.from(carried);
    carried.insert(carried.begin(), index);
    t.b.CreateCondBr(t.b.CreateICmpSLT(index, t.scalar(op.getUpperBound())),
                     body.from(carried), exit);
  };
  advance(t.scalar(op.getLowerBound()), flatten(t, op.getInitArgs()));
  unflatten(t, op.getBody()->getArguments(), body.enter());
  if (failed(t.emit(*op.getBody())))
    return failure();
  advance(t.b.CreateAdd(t.scalar(op.getInductionVar()), t.scalar(op.getStep())),
          yielded(t, *op.getBody()));
  unflatten(t, op.getResults(), done.enter());
  return success();
}

LogicalResult tilefuse::emitWhile(Thread &t, scf::WhileOp op) {
  Junction before(t, "while"), after(t, "do"), done(t, "done");
  t.b.CreateBr(before.from(flatten(t, op.getInits())));
  unflatten(t, op.getBeforeArguments(), before.enter());
  if (failed(t.emit(*op.getBeforeBody())))
    return failure();
  scf::ConditionOp test = op.getConditionOp();
  Registers passed = flatten(t, test.getArgs());
  t.b.CreateCondBr(t.scalar(test.getCondition()), after.from(passed),
                   done.from(passed));
  unflatten(t, op.getAfterArguments(), after.enter());
  if (failed(t.emit(*op.getAfterBody())))
    return failure();
  t.b.CreateBr(before.from(yielded(t, *op.getAfterBody())));
  unflatten(t, op.getResults(), done.enter());
  return success();
}

/// Each lane tests one index, so a warp passes a whole run of misses at once.
LogicalResult tilefuse::emitFind(Thread &t, tile::FindOp op) {
  llvm::IRBuilder<> &b = t.b;
  LogicalResult status = success();
  llvm::Value *highest = nullptr, *votes = nullptr;
  t.repeat({t.scalar(op.getLimit())}, [&](Registers &limit) -> llvm::Value * {
    highest = b.CreateSub(limit[0], t.i32(1));
    llvm::Value *candidate = b.CreateSub(highest, t.lane);
    llvm::Value *exists = b.CreateIsNotNeg(candidate);
    t.set(op.getBody()->getArgument(0),
          {b.CreateSelect(exists, candidate, t.i32(0))});
    status = t.emit(*op.getBody());
    if (failed(status))
      return b.getFalse();
    votes = t.vendor.ballot(b.CreateAnd(exists, yielded(t, *op.getBody())[0]));
    limit[0] = b.CreateSub(limit[0], t.i32(t.chip.waveSize));
    return b.CreateAnd(b.CreateIsNull(votes),
                       b.CreateICmpSGT(limit[0], t.i32(0)));
  });
  if (failed(status))
    return failure();
  llvm::Value *misses = b.CreateTrunc(
      b.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, votes, b.getTrue()),
      b.getInt32Ty());
  t.set(op, {b.CreateSelect(b.CreateIsNull(votes), t.i32(-1),
                            b.CreateSub(highest, misses))});
  return success();
}

LogicalResult tilefuse::emitBallot(Thread &t, tile::BallotOp op) {
  llvm::IRBuilder<> &b = t.b;
  llvm::Value *exists = b.CreateICmpSLT(t.lane, t.scalar(op.getCount()));
  t.set(op.getBody()->getArgument(0),
        {b.CreateSelect(exists, t.lane, t.i32(0))});
  if (failed(t.emit(*op.getBody())))
    return failure();
  for (auto [bits, answer] :
       llvm::zip_equal(op.getResults(), yielded(t, *op.getBody())))
    if (!bits.use_empty())
      t.set(bits, {b.CreateTrunc(t.vendor.ballot(b.CreateAnd(exists, answer)),
                                 b.getInt32Ty())});
  return success();
}
