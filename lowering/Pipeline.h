// The one definition of the way from a graph to kernels ready for codegen.

#ifndef TILEFUSE_LOWERING_PIPELINE_H
#define TILEFUSE_LOWERING_PIPELINE_H

#include "mlir/Pass/PassManager.h"

#include <array>

namespace tilefuse {

/// Limits on the ops and accesses of a row kernel. The first keeps the time of
/// LLVM and assemblers about linear. What a kernel needs of its chip only shows
/// at the end of the pipeline, so a function that fails there is lowered again
/// with the next. The last fuses nothing but rearrangements.
constexpr std::array<size_t, 5> kernelSizes = {1024, 256, 64, 16, 1};
/// The module attribute that chooses one. Without it, the first holds.
constexpr llvm::StringLiteral kernelSizeAttributeName = "tilefuse.kernel_size";

void registerDialects(mlir::DialectRegistry &registry);

/// Makes the passes and pipelines known to tilefuse-opt.
void registerPasses();

/// Turns graphs as written into simple graphs without sugar.
void buildGraphPipeline(mlir::OpPassManager &module);

/// Turns simple graphs into launch plans with scheduled kernels, for one of
/// their variants and for the target that the module names.
void buildTilePipeline(mlir::OpPassManager &module, unsigned variant);

} // namespace tilefuse

#endif
