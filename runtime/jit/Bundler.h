// Packs what the compiler makes for the launcher.
#ifndef TILEFUSE_RUNTIME_JIT_BUNDLER_H
#define TILEFUSE_RUNTIME_JIT_BUNDLER_H

#include "runtime/launcher/Device.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace tilefuse {

class Compiler;
struct CompiledVariant;

runtime::Code toCode(CompiledVariant compiled);

/// What the launcher needs of one variant.
llvm::Expected<runtime::Code> compileCode(Compiler &compiler, size_t function,
                                          size_t variant,
                                          llvm::StringRef target);

/// The bytes of a bundle with every variant of every function for each target.
llvm::Expected<std::string> buildBundle(Compiler &compiler,
                                        llvm::ArrayRef<std::string> targets);

} // namespace tilefuse

#endif // TILEFUSE_RUNTIME_JIT_BUNDLER_H
