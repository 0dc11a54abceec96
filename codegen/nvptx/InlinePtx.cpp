#include "codegen/nvptx/InlinePtx.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/InlineAsm.h"

using namespace llvm;
using namespace tilefuse;
using namespace tilefuse::nvptx;

static std::string constraintFor(Type *type) {
  if (type->isFloatTy())
    return "f";
  if (type->isIntegerTy(1))
    return "b";
  return type->isIntegerTy(32) ? "r" : "l";
}

static std::string names(size_t first, size_t end) {
  SmallVector<std::string> all;
  for (size_t number = first; number < end; ++number)
    all.push_back("$" + utostr(number));
  return join(all, ", ");
}

std::string InlinePtx::results(Type *type, size_t count) {
  resultTypes.append(count, type);
  constraints.append(count, "=" + constraintFor(type));
  return names(constraints.size() - count, constraints.size());
}

std::string InlinePtx::updates(ArrayRef<Value *> values) {
  size_t first = constraints.size();
  for (Value *value : values) {
    ties.push_back(utostr(constraints.size()));
    initial.push_back(value);
    results(value->getType(), 1);
  }
  return names(first, constraints.size());
}

std::string InlinePtx::inputs(ArrayRef<Value *> values) {
  for (Value *value : values) {
    arguments.push_back(value);
    constraints.push_back(constraintFor(value->getType()));
  }
  return names(constraints.size() - values.size(), constraints.size());
}

Registers InlinePtx::emit(const Twine &text) {
  std::string code = text.str();
  arguments.append(initial);
  constraints.append(ties);
  constraints.push_back("~{memory}");
  Type *type = StructType::get(b.getContext(), resultTypes);
  if (resultTypes.size() < 2)
    type = resultTypes.empty() ? b.getVoidTy() : resultTypes.front();
  auto types = map_to_vector(arguments, std::mem_fn(&Value::getType));
  CallInst *call = b.CreateCall(
      InlineAsm::get(FunctionType::get(type, types, /*isVarArg=*/false), code,
                     join(constraints, ","), /*hasSideEffects=*/true),
      arguments);
  call->setConvergent();
  call->setDoesNotThrow();
  Registers values;
  for (unsigned index = 0; index < resultTypes.size(); ++index)
    values.push_back(type->isStructTy() ? b.CreateExtractValue(call, index)
                                        : call);
  return values;
}

void nvptx::emitPtx(IRBuilder<> &builder, const Twine &text,
                    ArrayRef<Value *> inputs) {
  InlinePtx instruction(builder);
  instruction.inputs(inputs);
  instruction.emit(text);
}

std::string nvptx::inOneLane(const Twine &instruction) {
  return ("{ .reg .pred p; elect.sync _|p, -1; @p " + instruction + " }").str();
}

void nvptx::awaitPhase(IRBuilder<> &builder, Value *barrier, Value *parity,
                       StringRef semantics) {
  emitPtx(builder,
          "{ .reg .pred p; W: mbarrier.try_wait.parity" + semantics +
              ".shared::cta.b64 p, [$0], $1; @!p bra W; }",
          {barrier, parity});
}
