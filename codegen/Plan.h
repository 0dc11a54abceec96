// Writes what the launcher reads, as JSON. docs/bundles.md has the schema.
#ifndef TILEFUSE_CODEGEN_PLAN_H
#define TILEFUSE_CODEGEN_PLAN_H

#include "lowering/Variants.h"

#include "llvm/Support/JSON.h"

namespace tilefuse {

/// A graph's name, arguments, results and size checks. Takes the graph as it
/// was parsed, since simplifying it can drop the ops that imply a check.
mlir::FailureOr<llvm::json::Object> writeSignature(mlir::func::FuncOp graph);

/// A variant's name, and a guard for each tensor of which it assumes more than
/// the graph's type says.
llvm::json::Object writeVariant(const Variant &variant,
                                mlir::FunctionType graphType);

/// The body of a lowered function, with its buffers placed in the workspace.
mlir::FailureOr<llvm::json::Object> writePlan(mlir::func::FuncOp lowered);

/// Indents only what does not fit on a line.
std::string formatJson(const llvm::json::Value &value);

} // namespace tilefuse

#endif // TILEFUSE_CODEGEN_PLAN_H
