#include "codegen/Backend.h"

#include "codegen/FatalErrors.h"
#include "codegen/gpu/Distribute.h"
#include "dialect/tile/Ops.h"

#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Pass.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/Cloning.h"

#include <mutex>

using namespace llvm;

namespace tilefuse {
namespace {

/// Collects the errors of LLVM's back ends, which would end the process if
/// nobody listened.
class ErrorCollector {
public:
  explicit ErrorCollector(LLVMContext &context)
      : context(context), previous(context.getDiagnosticHandler()) {
    context.setDiagnosticHandler(std::make_unique<DiagnosticHandler>());
    context.setDiagnosticHandlerCallBack(record, &messages);
  }
  ~ErrorCollector() { context.setDiagnosticHandler(std::move(previous)); }

  Error take() {
    return messages.empty() ? Error::success() : createStringError(messages);
  }

private:
  static void record(const DiagnosticInfo *info, void *messages) {
    if (info->getSeverity() != DS_Error)
      return;
    raw_string_ostream stream(*static_cast<std::string *>(messages));
    DiagnosticPrinterRawOStream printer(stream);
    info->print(printer);
  }

  LLVMContext &context;
  std::unique_ptr<DiagnosticHandler> previous;
  std::string messages;
};

/// CodeGenPrepare only gains a little speed, and numbers a whole block again
/// for each operand that it may sink. So very long blocks go without it.
class BackendPasses final : public legacy::PassManager {
public:
  explicit BackendPasses(const Module &module) {
    constexpr size_t longBlock = 6000;
    for (const Function &function : module)
      for (const BasicBlock &block : function)
        hasLongBlock |= block.size() > longBlock;
  }

  void add(Pass *pass) override {
    if (hasLongBlock && pass->getPassName() == "CodeGen Prepare")
      delete pass;
    else
      PassManager::add(pass);
  }

private:
  bool hasLongBlock = false;
};

} // namespace

/// Kernels arrive vectorised and unrolled as they should be, so this only
/// tidies up.
static constexpr StringLiteral cleanUpPasses =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse<memssa>,"
    "instcombine<no-verify-fixpoint>,simplifycfg,adce),strip-dead-prototypes";

static void registerTargets() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  LLVMInitializeAMDGPUTargetInfo();
  LLVMInitializeAMDGPUTarget();
  LLVMInitializeAMDGPUTargetMC();
  LLVMInitializeAMDGPUAsmPrinter();
}

/// Whether a back end would need a library for `callee`, or abort on it.
static bool isUnavailable(const Function &callee, const Triple &triple) {
  if (callee.isTargetIntrinsic())
    return !callee.getName().starts_with(
        ("llvm." + Triple::getArchTypePrefix(triple.getArch()) + ".").str());
  Type *type = callee.getReturnType();
  switch (callee.getIntrinsicID()) {
  case Intrinsic::exp2:
    return !triple.isGPU() || !type->isFloatTy();
  case Intrinsic::tanh:
    return !triple.isNVPTX() || !type->isFloatTy() ||
           !all_of(callee.users(), [](const User *call) {
             return cast<Instruction>(call)->hasApproxFunc();
           });
  case Intrinsic::not_intrinsic:
  case Intrinsic::exp:
  case Intrinsic::exp10:
  case Intrinsic::log:
  case Intrinsic::log2:
  case Intrinsic::log10:
  case Intrinsic::pow:
  case Intrinsic::powi:
  case Intrinsic::sin:
  case Intrinsic::cos:
  case Intrinsic::tan:
    return true;
  default:
    return false;
  }
}

static Error checkCompilable(const Module &module) {
  std::string problems;
  raw_string_ostream stream(problems);
  if (verifyModule(module, &stream))
    return createStringError("the generated LLVM IR is invalid: " + problems);
  for (const Function &function : module)
    if (function.isDeclaration() && !function.use_empty() &&
        isUnavailable(function, module.getTargetTriple()))
      return createStringError("the generated code calls " +
                               function.getName() + ", which the target lacks");
  return Error::success();
}

BackendOptions BackendOptions::fromEnvironment() {
  return {.hostCpu = sys::Process::GetEnv("TILEFUSE_HOST_CPU").value_or(""),
          .ptxas = sys::Process::GetEnv("TILEFUSE_PTXAS").value_or("")};
}

Expected<std::unique_ptr<Backend>>
Backend::create(const tile::Chip &chip, const BackendOptions &options) {
  switch (chip.backend) {
  case tile::Chip::Backend::Host:
    return createHostBackend(options);
  case tile::Chip::Backend::Nvptx:
    return createNvptxBackend(chip, options);
  case tile::Chip::Backend::Amdgpu:
    return createAmdgpuBackend(chip);
  }
  llvm_unreachable("unknown back end");
}

std::shared_mutex &Backend::optionsMutex() {
  static std::shared_mutex mutex;
  return mutex;
}

Expected<std::unique_ptr<TargetMachine>> Backend::createMachine() const {
  static std::once_flag registered;
  std::call_once(registered, registerTargets);
  Triple triple(machine.triple);
  std::string problem;
  const Target *target = TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return createStringError(problem);
  TargetOptions options;
  options.MCOptions.AsmVerbose = true;
  return std::unique_ptr<TargetMachine>(target->createTargetMachine(
      triple, machine.cpu, machine.features, options, Reloc::PIC_));
}

LogicalResult Backend::emitKernel(tile::KernelOp kernel, Module &module) const {
  return emitGpuKernel(kernel, module);
}

Error Backend::optimize(Module &module, TargetMachine &target) const {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  PassBuilder builder(&target);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);

  ModulePassManager passes;
  for (StringRef text :
       {StringRef(cleanUpPasses), StringRef(machine.extraPasses)})
    if (!text.empty())
      if (Error error = builder.parsePassPipeline(passes, text))
        return error;
  passes.run(module, modules);
  return Error::success();
}

std::unique_ptr<Module> Backend::translate(mlir::Operation *root,
                                           LLVMContext &context) const {
  auto refuse = [&](Error error) {
    mlir::emitError(root->getLoc(), toString(std::move(error)));
    return nullptr;
  };
  std::shared_lock lock(optionsMutex());
  const OnFatalError unlock([] { optionsMutex().unlock_shared(); });
  auto target = createMachine();
  if (!target)
    return refuse(target.takeError());
  auto module = std::make_unique<Module>("tilefuse", context);
  module->setTargetTriple((*target)->getTargetTriple());
  module->setDataLayout((*target)->createDataLayout());

  mlir::WalkResult walk = root->walk([&](tile::KernelOp kernel) {
    return mlir::WalkResult(emitKernel(kernel, *module));
  });
  if (walk.wasInterrupted())
    return nullptr;
  if (Error error = checkCompilable(*module))
    return refuse(std::move(error));
  if (Error error = optimize(*module, **target))
    return refuse(std::move(error));
  finish(*module);
  return module;
}

Expected<std::string> Backend::emitFile(const Module &module,
                                        CodeGenFileType type) const {
  if (Error error = checkCompilable(module))
    return error;
  std::shared_lock lock(optionsMutex());
  const OnFatalError unlock([] { optionsMutex().unlock_shared(); });
  auto target = createMachine();
  if (!target)
    return target.takeError();

  std::unique_ptr<Module> copy = CloneModule(module);
  ErrorCollector errors(module.getContext());
  SmallString<0> bytes;
  raw_svector_ostream stream(bytes);
  BackendPasses passes(module);
  if ((*target)->addPassesToEmitFile(passes, stream, nullptr, type))
    return createStringError("LLVM cannot write this file for " + machine.cpu);
  passes.run(*copy);
  if (Error error = errors.take())
    return error;
  return std::string(bytes);
}

Expected<std::string> Backend::emitAssembly(const Module &module) const {
  return emitFile(module, CodeGenFileType::AssemblyFile);
}

Expected<std::string> Backend::emitObject(const Module &module) const {
  return emitFile(module, CodeGenFileType::ObjectFile);
}

} // namespace tilefuse
