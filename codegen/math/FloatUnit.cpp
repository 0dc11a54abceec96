#include "codegen/math/FloatUnit.h"

#include "dialect/tile/Chip.h"

#include "llvm/IR/IntrinsicsAMDGPU.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

using namespace llvm;

namespace tilefuse {

static FloatUnit withFloat8(FloatUnit unit, FloatUnit::Float8 float8) {
  unit.float8 = float8;
  return unit;
}

const FloatUnit &FloatUnit::of(const tile::Chip &chip) {
  static const FloatUnit host;
  static const FloatUnit nvptx = {
      .hasHalfArithmetic = true,
      .hasBFloatArithmetic = true,
      .hasBFloatValues = true,
      .hasStrictMaximum = true,
      .exp2 = Intrinsic::nvvm_ex2_approx,
      .rsqrt = Intrinsic::nvvm_rsqrt_approx_f,
      .roundToInteger = Intrinsic::nvvm_f2i_rn,
      .quickExp2 = Intrinsic::nvvm_ex2_approx_ftz,
      .quickLog2 = Intrinsic::nvvm_lg2_approx_ftz_f,
      .quickReciprocal = Intrinsic::nvvm_rcp_approx_ftz_f,
      .quickRsqrt = Intrinsic::nvvm_rsqrt_approx_ftz_f,
      .quickTanh = Intrinsic::tanh};
  static const FloatUnit amdgpu = {.hasHalfArithmetic = true,
                                   .hasBFloatValues = true,
                                   .exp2 = Intrinsic::exp2,
                                   .quickExp2 = Intrinsic::amdgcn_exp2,
                                   .quickLog2 = Intrinsic::amdgcn_log,
                                   .quickReciprocal = Intrinsic::amdgcn_rcp,
                                   .quickRsqrt = Intrinsic::amdgcn_rsq};
  static const FloatUnit ada = withFloat8(nvptx, Float8::Nvptx);
  static const FloatUnit cdna3 = withFloat8(amdgpu, Float8::AmdgpuFnuz);
  static const FloatUnit cdna4 = withFloat8(amdgpu, Float8::Amdgpu);
  switch (chip.backend) {
  case tile::Chip::Backend::Host:
    return host;
  case tile::Chip::Backend::Nvptx:
    return chip.name.compare_numeric("sm_89") >= 0 ? ada : nvptx;
  case tile::Chip::Backend::Amdgpu:
    if (chip.name == "gfx950" || chip.name.starts_with("gfx12"))
      return cdna4;
    return chip.name == "gfx942" ? cdna3 : amdgpu;
  }
  llvm_unreachable("unknown back end");
}

} // namespace tilefuse
