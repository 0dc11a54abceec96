#ifndef TILEFUSE_CODEGEN_SUBPROCESS_H
#define TILEFUSE_CODEGEN_SUBPROCESS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <chrono>

namespace tilefuse {

/// Runs a program and returns all that it printed. It is killed once it has
/// taken `limit`. Unlike LLVM's own time limit, this one needs no signal.
llvm::Expected<std::string> runProgram(llvm::ArrayRef<llvm::StringRef> command,
                                       std::chrono::seconds limit);

} // namespace tilefuse

#endif
