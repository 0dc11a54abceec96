// Every float op compiles for every target, as vectors and as scalars. Linking
// fails if any of them calls a library.

// DEFINE: %{type} =
// DEFINE: %{compile} = sed 's/TYPE/%{type}/' %s > %t.mlir && \
// DEFINE:   env TILEFUSE_HOST_CPU=x86-64-v3 tilefuse compile %t.mlir --target host --emit binary -o %t.v3 && \
// DEFINE:   env TILEFUSE_HOST_CPU=x86-64-v4-bf16 tilefuse compile %t.mlir --target host --emit binary -o %t.v4 && \
// DEFINE:   tilefuse compile %t.mlir --target gfx942 --emit binary -o %t.hsaco && \
// DEFINE:   tilefuse compile %t.mlir --target sm_90a --emit asm | \
// DEFINE:   FileCheck %s --implicit-check-not .func --implicit-check-not call

// REDEFINE: %{type} = 8xf16
// RUN: %{compile}
// REDEFINE: %{type} = 1xf16
// RUN: %{compile}
// REDEFINE: %{type} = 8xbf16
// RUN: %{compile}
// REDEFINE: %{type} = 1xbf16
// RUN: %{compile}
// REDEFINE: %{type} = 1xf64
// RUN: %{compile}

// CHECK: .entry chain

!tensor = tensor<TYPE>

func.func @chain(%x: !tensor, %y: !tensor) -> !tensor {
  %absf = math.absf %x : !tensor
  %addf = arith.addf %absf, %y : !tensor
  %ceil = math.ceil %addf : !tensor
  %subf = arith.subf %ceil, %y : !tensor
  %floor = math.floor %subf : !tensor
  %mulf = arith.mulf %floor, %y : !tensor
  %round = math.round %mulf : !tensor
  %divf = arith.divf %round, %y : !tensor
  %roundeven = math.roundeven %divf : !tensor
  %remf = arith.remf %roundeven, %y : !tensor
  %trunc = math.trunc %remf : !tensor
  %maximumf = arith.maximumf %trunc, %y : !tensor
  %sqrt = math.sqrt %maximumf : !tensor
  %minimumf = arith.minimumf %sqrt, %y : !tensor
  %rsqrt = math.rsqrt %minimumf : !tensor
  %maxnumf = arith.maxnumf %rsqrt, %y : !tensor
  %cbrt = math.cbrt %maxnumf : !tensor
  %minnumf = arith.minnumf %cbrt, %y : !tensor
  %exp = math.exp %minnumf : !tensor
  %powf = math.powf %exp, %y : !tensor
  %exp2 = math.exp2 %powf : !tensor
  %atan2 = math.atan2 %exp2, %y : !tensor
  %expm1 = math.expm1 %atan2 : !tensor
  %copysign = math.copysign %expm1, %y : !tensor
  %log = math.log %copysign : !tensor
  %log2 = math.log2 %log : !tensor
  %log10 = math.log10 %log2 : !tensor
  %log1p = math.log1p %log10 : !tensor
  %sin = math.sin %log1p : !tensor
  %cos = math.cos %sin : !tensor
  %tan = math.tan %cos : !tensor
  %asin = math.asin %tan : !tensor
  %acos = math.acos %asin : !tensor
  %atan = math.atan %acos : !tensor
  %sinh = math.sinh %atan : !tensor
  %cosh = math.cosh %sinh : !tensor
  %tanh = math.tanh %cosh : !tensor
  %asinh = math.asinh %tanh : !tensor
  %acosh = math.acosh %asinh : !tensor
  %atanh = math.atanh %acosh : !tensor
  %erf = math.erf %atanh : !tensor
  %erfc = math.erfc %erf : !tensor
  %negf = arith.negf %erfc : !tensor
  return %negf : !tensor
}
