#ifndef TILEFUSE_CODEGEN_AMDGPU_MATRIXCORES_H
#define TILEFUSE_CODEGEN_AMDGPU_MATRIXCORES_H

#include "codegen/gpu/Vendor.h"

namespace tilefuse::amdgpu {

/// `Vendor::multiply` by MFMA or WMMA.
Registers multiply(llvm::IRBuilder<> &builder,
                   const tile::MatrixInstruction &matrix, llvm::Type *element,
                   Words left, Words right, Words sums);

} // namespace tilefuse::amdgpu

#endif
