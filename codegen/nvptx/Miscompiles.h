#ifndef TILEFUSE_CODEGEN_NVPTX_MISCOMPILES_H
#define TILEFUSE_CODEGEN_NVPTX_MISCOMPILES_H

#include "llvm/IR/Module.h"

namespace tilefuse::nvptx {

/// Rewrites the patterns that LLVM's back end or ptxas is known to get wrong.
/// Run it after the optimiser, which would bring them back.
void avoidMiscompiles(llvm::Module &module);

} // namespace tilefuse::nvptx

#endif
