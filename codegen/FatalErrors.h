// Keeps LLVM from ending the process that it runs in.
#ifndef TILEFUSE_CODEGEN_FATALERRORS_H
#define TILEFUSE_CODEGEN_FATALERRORS_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

namespace tilefuse {

/// Runs `work`, and gives an error if LLVM meets a fatal one or memory runs
/// out. The latter has the code std::errc::not_enough_memory. LLVM's frames and
/// the compiler's are then abandoned without their destructors, so whatever
/// `work` was changing must be leaked, and never used again.
///
/// `work` gets a thread with a large stack, which has ended on return.
llvm::Error catchFatalErrors(llvm::function_ref<void()> work);

/// While it lives, names what must still be done if its frame is abandoned,
/// such as releasing a lock.
class OnFatalError {
public:
  explicit OnFatalError(void (*action)());
  OnFatalError(const OnFatalError &) = delete;
  ~OnFatalError();
};

} // namespace tilefuse

#endif // TILEFUSE_CODEGEN_FATALERRORS_H
