// Single PTX instructions that LLVM's intrinsics do not cover well enough.

#ifndef TILEFUSE_CODEGEN_NVPTX_INLINEPTX_H
#define TILEFUSE_CODEGEN_NVPTX_INLINEPTX_H

#include "codegen/gpu/Vendor.h"

namespace tilefuse::nvptx {

/// Inline PTX that keeps its place among other instructions and memory
/// accesses. Each method that adds operands gives their names in the text.
/// Add all results before the first input.
class InlinePtx {
public:
  explicit InlinePtx(llvm::IRBuilder<> &builder) : b(builder) {}

  /// Fresh results, as a list with commas.
  std::string results(llvm::Type *type, size_t count);
  /// Results that start out as these values.
  std::string updates(llvm::ArrayRef<llvm::Value *> values);
  std::string inputs(llvm::ArrayRef<llvm::Value *> values);

  Registers emit(const llvm::Twine &text);

private:
  llvm::IRBuilder<> &b;
  llvm::SmallVector<llvm::Type *> resultTypes;
  Registers arguments, initial;
  llvm::SmallVector<std::string> constraints, ties;
};

/// An instruction with no results; `$0` is its first input.
void emitPtx(llvm::IRBuilder<> &builder, const llvm::Twine &text,
             llvm::ArrayRef<llvm::Value *> inputs = {});

/// Text that runs one instruction in one lane of a converged warp.
std::string inOneLane(const llvm::Twine &instruction);

/// Waits for the phase of an mbarrier with this parity to complete.
void awaitPhase(llvm::IRBuilder<> &builder, llvm::Value *barrier,
                llvm::Value *parity, llvm::StringRef semantics = "");

} // namespace tilefuse::nvptx

#endif
