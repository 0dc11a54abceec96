// RUN: tilefuse compile %s --target sm_90a --emit asm --function quick | FileCheck %s --check-prefix QUICK
// RUN: tilefuse compile %s --target sm_90a --emit asm --function as_written | FileCheck %s --check-prefix WRITTEN --implicit-check-not fma.
// RUN: tilefuse compile %s --target sm_90a --emit asm --function contracted | FileCheck %s --check-prefix CONTRACTED

!wide = tensor<4096xf32>
!narrow = tensor<4096xbf16>

// QUICK-DAG: ex2.approx.ftz.f32
// QUICK-DAG: lg2.approx.ftz.f32
// QUICK-DAG: tanh.approx.f32
// QUICK-DAG: rcp.approx.ftz.f32
func.func @quick(%x: !wide) -> !wide {
  %a = math.exp2 %x fastmath<afn> : !wide
  %b = math.tanh %a fastmath<afn> : !wide
  %c = math.log2 %b fastmath<afn> : !wide
  %d = arith.divf %x, %c fastmath<afn> : !wide
  return %d : !wide
}

// The explicit rounding mode keeps ptxas from fusing them too.
// WRITTEN: mul.rn.bf16
// WRITTEN: add.rn.bf16
func.func @as_written(%x: !narrow, %y: !narrow) -> !narrow {
  %product = arith.mulf %x, %y : !narrow
  %sum = arith.addf %product, %y : !narrow
  return %sum : !narrow
}

// CONTRACTED: fma.rn.f32
func.func @contracted(%x: !wide, %y: !wide) -> !wide {
  %product = arith.mulf %x, %y fastmath<contract> : !wide
  %sum = arith.addf %product, %y fastmath<contract> : !wide
  return %sum : !wide
}
