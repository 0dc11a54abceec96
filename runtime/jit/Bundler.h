// Ahead-of-time compilation.
#ifndef TILEFUSE_RUNTIME_JIT_BUNDLER_H
#define TILEFUSE_RUNTIME_JIT_BUNDLER_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace tilefuse {

class Compiler;

/// The bytes of a bundle with every variant of every function for each target.
llvm::Expected<std::string> buildBundle(Compiler &compiler,
                                        llvm::ArrayRef<std::string> targets);

} // namespace tilefuse

#endif // TILEFUSE_RUNTIME_JIT_BUNDLER_H
