// Whole files in and out, with errors that name the file.

#ifndef TILEFUSE_TOOLS_TILEFUSE_FILES_H
#define TILEFUSE_TOOLS_TILEFUSE_FILES_H

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace tilefuse::driver {

/// "cannot read '<path>': <cause>".
llvm::Error cannotRead(llvm::StringRef path, llvm::Error cause);

/// "-" is the standard input.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
readFile(llvm::StringRef path);

/// "-" is the standard output. After a failure, a regular file at `path` is as
/// it was.
llvm::Error
writeFile(llvm::StringRef path,
          llvm::function_ref<llvm::Error(llvm::raw_ostream &)> write);

/// Fails if writing `output` would destroy the file `input`.
llvm::Error checkIsNotInput(llvm::StringRef output, llvm::StringRef input);

} // namespace tilefuse::driver

#endif
