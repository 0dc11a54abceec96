// Graphs, through the parser and the verifiers, and on to LLVM IR. A graph may
// be refused at any step, but nothing may end the process.
#include "codegen/Compiler.h"

using namespace tilefuse;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  auto compiler =
      Compiler::create({reinterpret_cast<const char *>(data), size}, "input");
  if (!compiler) {
    llvm::consumeError(compiler.takeError());
    return 0;
  }
  // The input picks one target and one variant, which keeps a run short.
  const std::vector<std::string> targets = Compiler::getTargets();
  const size_t variants = (*compiler)->getFunctions().front().variants.size();
  llvm::consumeError((*compiler)
                         ->emit(0, size % variants,
                                targets[size / variants % targets.size()],
                                Stage::Llvm)
                         .takeError());
  return 0;
}
