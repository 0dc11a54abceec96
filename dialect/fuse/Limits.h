// Bounds on a source file, far above real use, that keep reading it quick and
// its recursion shallow. docs/limits.md lists them.

#ifndef TILEFUSE_DIALECT_FUSE_LIMITS_H
#define TILEFUSE_DIALECT_FUSE_LIMITS_H

#include "llvm/Support/Error.h"
#include "llvm/Support/LogicalResult.h"

namespace llvm {
class SourceMgr;
} // namespace llvm

namespace mlir {
class Block;
class MLIRContext;
} // namespace mlir

namespace tilefuse::fuse {

/// Call it before copying the source.
llvm::Error checkSourceSize(llvm::StringRef source, llvm::StringRef fileName);

/// Refuses text on which MLIR's parser or printer, which have no limits of
/// their own, would run out of stack, memory or time.
llvm::LogicalResult checkText(const llvm::SourceMgr &sources,
                              mlir::MLIRContext &context);

/// Counts the ops, arguments and results of what was parsed.
llvm::LogicalResult checkCounts(mlir::Block &parsed);

} // namespace tilefuse::fuse

#endif
