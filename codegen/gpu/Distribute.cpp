// A kernel's entry point, and the choice of a translation for each op.

#include "codegen/gpu/Distribute.h"

#include "codegen/gpu/Thread.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tilefuse;

namespace {

/// A view's extents and then its strides, as its type knows them.
auto sizesOf(tile::ViewType view) {
  return llvm::concat<const int64_t>(view.getShape(), view.getStrides());
}

llvm::Function *declare(tile::KernelOp kernel, llvm::Module &module) {
  llvm::LLVMContext &context = module.getContext();
  SmallVector<llvm::Type *> parameters;
  for (Value capture : kernel.getCaptures()) {
    Type type = capture.getType();
    if (auto view = dyn_cast<tile::ViewType>(type)) {
      parameters.push_back(llvm::PointerType::get(context, globalAddressSpace));
      parameters.append(llvm::count(sizesOf(view), ShapedType::kDynamic),
                        llvm::Type::getInt64Ty(context));
    } else if (isa<tile::DescriptorType>(type)) {
      parameters.push_back(llvm::PointerType::get(context, 0));
    } else {
      parameters.push_back(type.isInteger(1)
                               ? llvm::Type::getInt8Ty(context)
                               : convertScalarType(type, context));
    }
  }
  auto *function = llvm::Function::Create(
      llvm::FunctionType::get(llvm::Type::getVoidTy(context), parameters,
                              /*isVarArg=*/false),
      llvm::Function::ExternalLinkage, kernel.getName(), module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  function->addFnAttr(llvm::Attribute::Convergent);
  return function;
}

void bindParameters(Thread &t, llvm::Function &function) {
  llvm::Argument *next = function.arg_begin();
  for (Value capture : t.kernel.getCaptures()) {
    Registers registers = {next++};
    if (auto view = dyn_cast<tile::ViewType>(capture.getType())) {
      for (int64_t size : sizesOf(view))
        registers.push_back(ShapedType::isDynamic(size)
                                ? static_cast<llvm::Value *>(next++)
                                : t.b.getInt64(size));
    } else if (capture.getType().isInteger(1)) {
      registers[0] = t.b.CreateIsNotNull(registers[0]);
    }
    t.set(capture, registers);
  }
  llvm::Value *workTile =
      t.b.CreateUDiv(t.vendor.groupIndex(), t.i32(t.kernel.getCluster()));
  t.set(t.kernel.getWorkTile(), {t.b.CreateZExt(workTile, t.b.getInt64Ty())});
}

void emitExtent(Thread &t, tile::ExtentOp op) {
  t.set(op, {t.get(op.getView())[1 + op.getAxis()]});
}

void emitStride(Thread &t, tile::StrideOp op) {
  int64_t rank = op.getView().getType().getRank();
  t.set(op, {t.get(op.getView())[1 + rank + op.getAxis()]});
}

void emitCollapse(Thread &t, tile::CollapseOp op) {
  t.set(op, Registers(t.get(op.getSource())));
}

void emitMatmul(Thread &t, tile::MatmulOp op) {
  if (tile::mmaOf(op, tile::elementOf(op.getRhs().getType())))
    emitWarpMma(t, op);
  else
    emitMultiplyAdds(t, op);
}

LogicalResult emitOp(Thread &t, Operation *op) {
  if (std::optional<LogicalResult> result = t.vendor.emit(op, t))
    return *result;
  auto with = [&](auto emit) {
    return [&t, emit](auto typed) {
      if constexpr (std::is_void_v<decltype(emit(t, typed))>) {
        emit(t, typed);
        return success();
      } else {
        return emit(t, typed);
      }
    };
  };
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<tile::ExtentOp>(with(emitExtent))
      .Case<tile::StrideOp>(with(emitStride))
      .Case<tile::IotaOp>(with(emitIota))
      .Case<tile::SplatOp, tile::BroadcastOp>(with(emitSpread))
      .Case<tile::CollapseOp>(with(emitCollapse))
      .Case<scf::IfOp>(with(emitIf))
      .Case<scf::ForOp>(with(emitFor))
      .Case<scf::WhileOp>(with(emitWhile))
      .Case<tile::FindOp>(with(emitFind))
      .Case<tile::BallotOp>(with(emitBallot))
      .Case<tile::LoadOp>(with(emitLoad))
      .Case<tile::StoreOp>(with(emitStore))
      .Case<tile::ReduceOp>(with(emitReduce))
      .Case<tile::AnyOp>(with(emitAny))
      .Case<tile::StageOp>(with(emitStage))
      .Case<tile::SharedLoadOp>(with(emitSharedLoad))
      .Case<tile::ZeroRowsOp>(with(emitZeroRows))
      .Case<tile::SlotOp>(with(emitSlot))
      .Case<tile::SharedStoreOp>(with(emitSharedStore))
      .Case<tile::AsyncCopyOp>(with(emitAsyncCopy))
      .Case<tile::BarrierOp>(with(emitBarrier))
      .Case<tile::MatmulOp>(with(emitMatmul))
      .Default(with(emitElementwise));
}

} // namespace

LogicalResult Thread::emit(Block &block) {
  Operation *firstExchange =
      &block == kernel.getBody() ? prepareCluster(*this) : nullptr;
  for (Operation &op : block) {
    if (&op == firstExchange)
      vendor.waitForCluster();
    if (!op.hasTrait<OpTrait::IsTerminator>() && failed(emitOp(*this, &op)))
      return failure();
  }
  return success();
}

LogicalResult tilefuse::emitGpuKernel(tile::KernelOp kernel,
                                      llvm::Module &module) {
  llvm::Function *function = declare(kernel, module);
  llvm::IRBuilder<> builder(
      llvm::BasicBlock::Create(module.getContext(), "entry", function));
  std::unique_ptr<Vendor> vendor =
      tile::Chip::of(kernel).backend == tile::Chip::Backend::Nvptx
          ? createNvptxVendor(builder)
          : createAmdgpuVendor(builder);
  vendor->markKernel(*function, kernel);

  Thread thread(kernel, builder, *vendor);
  bindParameters(thread, *function);
  vendor->begin(thread);
  if (tile::contains<tile::SlotOp>(kernel))
    thread.warp = vendor->uniform(thread.warp);
  if (failed(thread.emit(*kernel.getBody())))
    return failure();
  vendor->end(thread);
  builder.CreateRetVoid();
  return success();
}
