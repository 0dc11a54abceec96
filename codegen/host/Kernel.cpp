// A host kernel's parameters, scalars and control flow.

#include "codegen/host/Kernel.h"

#include "codegen/host/CarriedSums.h"
#include "codegen/host/Elements.h"
#include "codegen/host/Matmul.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/Module.h"

using namespace llvm;
namespace scf = mlir::scf;

namespace tilefuse::host {
namespace {

/// Where a value that crosses the edge of a region lives: a stack slot for a
/// scalar, or else a buffer.
struct Variable {
  AllocaInst *slot = nullptr;
  Buffer buffer;
};
using Variables = SmallVector<Variable>;

class KernelEmitter {
public:
  KernelEmitter(tile::KernelOp kernel, Function &function, CpuLevel level)
      : kernel(kernel), function(function),
        frame(function, function.getArg(3), tile::Chip::of(kernel), level),
        builder(frame.builder), fuser(frame), matmuls(frame, fuser),
        sums(frame, fuser) {}

  LogicalResult emitKernel();

private:
  void readParameters();
  Value *scalar(mlir::Value value) const { return frame.scalars.at(value); }

  Variables declare(mlir::TypeRange types);
  Variables declareResults(scf::IfOp op);
  void assign(const Variables &variables,
              MutableArrayRef<mlir::OpOperand> uses);
  void bind(mlir::ValueRange values, const Variables &variables);

  /// Emits all but the terminator, whose operands are best left in `yielded`.
  void emitOps(mlir::Block &block, const Variables &yielded = {});
  void emitBody(mlir::Block &block, const Variables &yielded);
  void emitTrip(mlir::Block &block, const Variables &carried);
  void emitOp(mlir::Operation *op, const Variables &yielded);
  void prepareRegions(mlir::Operation *op);

  void emit(scf::ForOp op);
  void emit(scf::IfOp op);
  void emit(scf::WhileOp op);
  void emit(tile::FindOp op);
  void emit(tile::BallotOp op);
  void emit(tile::AnyOp op);
  void emit(tile::CollapseOp op);
  void emit(tile::ReduceOp op);
  void emit(tile::StoreOp op);

  tile::KernelOp kernel;
  Function &function;
  Frame frame;
  IRBuilder<> &builder;
  Fuser fuser;
  MatmulEmitter matmuls;
  CarriedSums sums;
};

} // namespace

static bool isTile(mlir::Type type) {
  return isa<mlir::RankedTensorType>(type);
}

void KernelEmitter::readParameters() {
  uint64_t slot = 0;
  auto next = [&](Type *type) -> Value * {
    return builder.CreateLoad(
        type, builder.CreateConstInBoundsGEP1_64(builder.getInt64Ty(),
                                                 function.getArg(0), slot++));
  };
  auto sizes = [&](ArrayRef<int64_t> known) {
    return Values(map_to_vector(known, [&](int64_t size) -> Value * {
      return mlir::ShapedType::isDynamic(size) ? next(builder.getInt64Ty())
                                               : builder.getInt64(size);
    }));
  };
  for (mlir::Value capture : kernel.getCaptures()) {
    mlir::Type type = capture.getType();
    if (auto view = dyn_cast<tile::ViewType>(type))
      frame.views[capture] = {next(builder.getPtrTy()), sizes(view.getShape()),
                              sizes(view.getStrides())};
    else
      frame.scalars[capture] =
          frame.fromMemory(next(frame.memoryType(type)), type);
  }
}

Variables KernelEmitter::declare(mlir::TypeRange types) {
  Variables variables;
  for (mlir::Type type : types)
    variables.push_back(isTile(type) ? Variable{.buffer = frame.allocate(type)}
                                     : Variable{.slot = frame.createSlot(
                                                    frame.registerType(type))});
  return variables;
}

void KernelEmitter::assign(const Variables &variables,
                           MutableArrayRef<mlir::OpOperand> uses) {
  SmallVector<std::pair<mlir::OpOperand *, Buffer>> copies;
  for (auto [variable, use] : zip_equal(variables, uses)) {
    if (variable.slot)
      builder.CreateStore(scalar(use.get()), variable.slot);
    else
      copies.emplace_back(&use, variable.buffer);
  }
  fuser.copyAtOnce(std::move(copies));
}

void KernelEmitter::bind(mlir::ValueRange values, const Variables &variables) {
  for (auto [value, variable] : zip_equal(values, variables)) {
    if (variable.slot)
      frame.scalars[value] =
          builder.CreateLoad(variable.slot->getAllocatedType(), variable.slot);
    else
      frame.buffers[value] = variable.buffer;
  }
}

void KernelEmitter::emitOps(mlir::Block &block, const Variables &yielded) {
  for (mlir::Operation &op : block)
    if (!op.hasTrait<mlir::OpTrait::IsTerminator>())
      emitOp(&op, yielded);
}

void KernelEmitter::emitBody(mlir::Block &block, const Variables &yielded) {
  frame.scoped([&] {
    emitOps(block, yielded);
    assign(yielded, block.getTerminator()->getOpOperands());
  });
}

/// Emits the block that ends a trip of its loop.
void KernelEmitter::emitTrip(mlir::Block &block, const Variables &carried) {
  emitBody(block, carried);
  for (auto [result, next] : zip(block.getParentOp()->getResults(), carried))
    sums.endTrip(result, next.buffer);
}

/// Does out here what the regions of `op` would otherwise repeat, or would
/// leave in buffers that the code after them cannot rely on.
void KernelEmitter::prepareRegions(mlir::Operation *op) {
  op->walk([&](mlir::Operation *nested) {
    if (nested == op)
      return;
    for (mlir::OpOperand &use : nested->getOpOperands()) {
      if (!isTile(use.get().getType()) ||
          use.get().getParentBlock() != op->getBlock())
        continue;
      if (isa<tile::MatmulOp>(nested) && use.getOperandNumber() < 2)
        matmuls.pack(use);
      else
        fuser.settle(use.get());
    }
  });
  fuser.flush();
}

void KernelEmitter::emit(scf::ForOp op) {
  Variables carried = declare(op.getResultTypes());
  assign(carried, op.getInitArgsMutable());
  sums.enter(op);
  frame.loop(scalar(op.getLowerBound()), scalar(op.getUpperBound()),
             scalar(op.getStep()), {}, [&](Value *counter, const Values &) {
               frame.scalars[op.getInductionVar()] = counter;
               bind(op.getRegionIterArgs(), carried);
               emitTrip(*op.getBody(), carried);
               return Values();
             });
  bind(op.getResults(), carried);
  sums.leave(op);
}

/// A branch that only passes a tile on costs nothing if the result takes over
/// that tile's buffer.
Variables KernelEmitter::declareResults(scf::IfOp op) {
  Variables results;
  for (mlir::OpResult result : op.getResults()) {
    auto canTakeOver = [&](mlir::Value tile) {
      auto home = frame.buffers.find(tile);
      return home != frame.buffers.end() &&
             none_of(results,
                     [&](const Variable &other) {
                       return other.buffer.offset == home->second.offset;
                     }) &&
             fuser.mayOverwrite(op, home->second);
    };
    mlir::Value yielded[] = {
        op.thenYield().getOperand(result.getResultNumber()),
        op.elseYield().getOperand(result.getResultNumber())};
    const mlir::Value *donor = find_if(yielded, canTakeOver);
    results.push_back(donor != std::end(yielded)
                          ? Variable{.buffer = frame.buffers.at(*donor)}
                          : declare(result.getType()).front());
  }
  return results;
}

void KernelEmitter::emit(scf::IfOp op) {
  Variables results = declareResults(op);
  BasicBlock *starts[] = {frame.createBlock("then"), frame.createBlock("else")};
  BasicBlock *join = frame.createBlock("join");
  builder.CreateCondBr(scalar(op.getCondition()), starts[0], starts[1]);
  // `else` tends to pass tiles on. With those uses behind it, `then` is free to
  // work in place.
  for (unsigned branch : {1, 0}) {
    mlir::Region &region = op->getRegion(branch);
    builder.SetInsertPoint(starts[branch]);
    if (!region.empty())
      emitBody(region.front(), results);
    builder.CreateBr(join);
  }
  builder.SetInsertPoint(join);
  bind(op.getResults(), results);
}

void KernelEmitter::emit(scf::WhileOp op) {
  Variables carried = declare(op.getOperandTypes());
  assign(carried, op->getOpOperands());
  sums.enter(op);
  BasicBlock *test = frame.createBlock("while");
  builder.CreateBr(test);
  builder.SetInsertPoint(test);
  bind(op.getBeforeArguments(), carried);
  // A loop that works in its test passes each tile on in the place it came
  // from.
  Variables hints{Variable()};
  if (equal(op.getOperandTypes(), op.getResultTypes()))
    append_range(hints, carried);
  emitOps(*op.getBeforeBody(), hints);

  // A tile that the test only passes on stays where it is.
  scf::ConditionOp condition = op.getConditionOp();
  Variables passed;
  for (mlir::Value value : condition.getArgs())
    passed.push_back(frame.buffers.contains(value)
                         ? Variable{.buffer = frame.buffers.at(value)}
                         : declare(value.getType()).front());
  assign(passed, condition->getOpOperands().drop_front());
  BasicBlock *body = frame.createBlock("do"), *exit = frame.createBlock("done");
  builder.CreateCondBr(scalar(condition.getCondition()), body, exit);

  builder.SetInsertPoint(body);
  bind(op.getAfterArguments(), passed);
  emitTrip(*op.getAfterBody(), carried);
  builder.CreateBr(test);
  builder.SetInsertPoint(exit);
  bind(op.getResults(), passed);
  sums.leave(op);
}

void KernelEmitter::emit(tile::FindOp op) {
  Value *limit = builder.CreateBinaryIntrinsic(
      Intrinsic::smax, scalar(op.getLimit()), builder.getInt32(0));
  BasicBlock *entry = builder.GetInsertBlock();
  BasicBlock *head = frame.createBlock("find"),
             *test = frame.createBlock("test");
  BasicBlock *exit = frame.createBlock("found");
  builder.CreateBr(head);
  builder.SetInsertPoint(head);
  PHINode *above = builder.CreatePHI(limit->getType(), 2);
  Value *candidate = builder.CreateSub(above, builder.getInt32(1));
  builder.CreateCondBr(builder.CreateIsNeg(candidate), exit, test);

  builder.SetInsertPoint(test);
  frame.scalars[op.getBody()->getArgument(0)] = candidate;
  emitOps(*op.getBody());
  builder.CreateCondBr(scalar(op.getBody()->getTerminator()->getOperand(0)),
                       exit, head);
  above->addIncoming(limit, entry);
  above->addIncoming(candidate, builder.GetInsertBlock());
  builder.SetInsertPoint(exit);
  frame.scalars[op] = candidate;
}

void KernelEmitter::emit(tile::BallotOp op) {
  Value *zero = builder.getInt32(0);
  Values all = frame.loop(
      zero, scalar(op.getCount()), builder.getInt32(1),
      Values(op.getNumResults(), zero),
      [&](Value *index, const Values &earlier) {
        frame.scalars[op.getBody()->getArgument(0)] = index;
        emitOps(*op.getBody());
        Values next = earlier;
        for (auto [bits, answer] :
             zip_equal(next, op.getBody()->back().getOperands()))
          bits = builder.CreateOr(
              bits,
              builder.CreateShl(
                  builder.CreateZExt(scalar(answer), zero->getType()), index));
        return next;
      });
  for (auto [result, bits] : zip_equal(op.getResults(), all))
    frame.scalars[result] = bits;
}

void KernelEmitter::emit(tile::AnyOp op) {
  size_t rank = op.getSource().getType().getRank();
  Buffer answer = frame.allocate(tile::Index(rank, 1), op.getType());
  // As a signed integer, true is -1.
  fuser.reduce(op.getSourceMutable(), tile::ReduceKind::Min, answer, nullptr);
  fuser.flush();
  frame.scalars[op] = frame.read(answer, Values(rank, builder.getInt64(0)), 1);
}

void KernelEmitter::emit(tile::CollapseOp op) {
  Buffer merged = frame.allocate(op.getType()), split = merged;
  split.shape = tile::shapeOf(op.getSource().getType());
  split.strides.resize(1);
  for (size_t dim = 1; dim < split.shape.size(); ++dim)
    split.strides.push_back(
        product_of(ArrayRef(split.shape).drop_front(dim + 1)));
  fuser.copy(op.getSourceMutable(), split);
  fuser.flush();
  frame.buffers[op] = merged;
}

void KernelEmitter::emit(tile::ReduceOp op) {
  for (auto [index, source, result] :
       enumerate(op->getOpOperands(), op.getResults()))
    fuser.reduce(source, op.getKind(index), frame.allocate(result.getType()),
                 result);
}

void KernelEmitter::emit(tile::StoreOp op) {
  if (isTile(op.getValue().getType()))
    fuser.store(op);
  else
    Row(frame, {}, -1).store(op);
}

void KernelEmitter::emitOp(mlir::Operation *op, const Variables &yielded) {
  if (op->getNumRegions() > 0)
    prepareRegions(op);
  TypeSwitch<mlir::Operation *>(op)
      .Case<scf::ForOp, scf::IfOp, scf::WhileOp, tile::FindOp, tile::BallotOp,
            tile::AnyOp, tile::CollapseOp, tile::ReduceOp, tile::StoreOp>(
          [&](auto known) { emit(known); })
      .Case([&](tile::MatmulOp matmul) {
        const Buffer *wanted = nullptr;
        for (mlir::OpOperand &use : matmul->getUses())
          if (use.getOwner() == &op->getBlock()->back() &&
              use.getOperandNumber() < yielded.size())
            wanted = &yielded[use.getOperandNumber()].buffer;
        matmuls.emit(matmul, wanted);
      })
      .Case([&](tile::ExtentOp query) {
        frame.scalars[query] =
            frame.views.at(query.getView()).extents[query.getAxis()];
      })
      .Case([&](tile::StrideOp query) {
        frame.scalars[query] =
            frame.views.at(query.getView()).strides[query.getAxis()];
      })
      .Default([&](mlir::Operation *) {
        mlir::Value result = op->getResult(0);
        if (isTile(result.getType()))
          return sums.visit(op);
        Value *value = Row(frame, {}, -1).evaluate(result);
        frame.scalars[result] = value;
      });
}

LogicalResult KernelEmitter::emitKernel() {
  readParameters();
  frame.loop(function.getArg(1), function.getArg(2), builder.getInt64(1), {},
             [&](Value *workTile, const Values &) {
               frame.scalars[kernel.getWorkTile()] = workTile;
               emitOps(*kernel.getBody());
               fuser.flush();
               return Values();
             });
  if (frame.hasStreamed)
    builder.CreateIntrinsic(Intrinsic::x86_sse_sfence, {});
  builder.CreateRetVoid();
  kernel.setSharedBytes(frame.scratchBytes());
  return failure(frame.failed);
}

/// Refuses all that the emitter has no code for, but for single arith and math
/// ops, which report themselves.
static LogicalResult checkOp(mlir::Operation *op, LLVMContext &context) {
  bool isArithmetic = isa<mlir::arith::ArithDialect, mlir::math::MathDialect>(
                          op->getDialect()) &&
                      op->getNumResults() == 1;
  if (!isArithmetic &&
      !isa<scf::ForOp, scf::IfOp, scf::WhileOp, scf::YieldOp, scf::ConditionOp,
           tile::IotaOp, tile::SplatOp, tile::BroadcastOp, tile::CollapseOp,
           tile::ReduceOp, tile::LoadOp, tile::StoreOp, tile::MatmulOp,
           tile::FindOp, tile::BallotOp, tile::YieldOp, tile::AnyOp,
           tile::ExtentOp, tile::StrideOp>(op))
    return op->emitOpError("cannot run in a host kernel");

  auto isSupported = [&](mlir::Type type) {
    tile::Index shape = tile::shapeOf(type);
    return convertScalarType(type, context) &&
           (!isTile(type) || (!shape.empty() && *min_element(shape) > 0));
  };
  bool readsView =
      isa<tile::LoadOp, tile::StoreOp, tile::ExtentOp, tile::StrideOp>(op);
  if (!all_of(op->getResultTypes(), isSupported) ||
      !all_of(op->getOperandTypes(), [&](mlir::Type type) {
        return isSupported(type) || (readsView && isa<tile::ViewType>(type));
      }))
    return op->emitOpError("has a type that a host kernel cannot hold");

  // The padding of a vector would overwrite the next run, or the next row.
  constexpr int64_t mostLanes = 16;
  if (auto collapse = dyn_cast<tile::CollapseOp>(op))
    if (tile::Index from = tile::shapeOf(collapse.getSource().getType());
        from.size() > 2 && from.back() % mostLanes != 0)
      return op->emitOpError("must merge whole vectors on the host");
  if (auto reduction = dyn_cast<tile::ReduceOp>(op))
    for (auto [from, to] : zip(op->getOperandTypes(), op->getResultTypes()))
      for (auto [before, after] : zip(tile::shapeOf(from), tile::shapeOf(to)))
        if (after != 1 && after != before)
          return op->emitOpError("must reduce whole dimensions on the host");
  return success();
}

LogicalResult emitHostKernel(tile::KernelOp kernel, Module &module,
                             CpuLevel level) {
  LLVMContext &context = module.getContext();
  mlir::WalkResult walk = kernel.getBody()->walk<mlir::WalkOrder::PreOrder>(
      [&](mlir::Operation *op) {
        return mlir::WalkResult(checkOp(op, context));
      });
  if (walk.wasInterrupted())
    return failure();

  Type *pointer = PointerType::getUnqual(context);
  Type *i64 = Type::getInt64Ty(context);
  Function *function = Function::Create(
      FunctionType::get(Type::getVoidTy(context), {pointer, i64, i64, pointer},
                        /*isVarArg=*/false),
      GlobalValue::ExternalLinkage, kernel.getName(), module);
  function->setDoesNotThrow();
  function->addParamAttr(0, Attribute::NoAlias);
  function->addParamAttr(3, Attribute::NoAlias);
  function->addFnAttr("prefer-vector-width", "512");
  return KernelEmitter(kernel, *function, level).emitKernel();
}

} // namespace tilefuse::host
