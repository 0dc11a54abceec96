// A file's graphs as written, for the driver's own questions about them.

#ifndef TILEFUSE_TOOLS_TILEFUSE_GRAPHFILE_H
#define TILEFUSE_TOOLS_TILEFUSE_GRAPHFILE_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace tilefuse::driver {

struct GraphFile {
  static llvm::Expected<GraphFile> parse(const llvm::MemoryBuffer &source);

  std::unique_ptr<mlir::MLIRContext> context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

} // namespace tilefuse::driver

#endif
