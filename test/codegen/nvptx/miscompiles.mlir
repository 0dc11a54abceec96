// Patterns that LLVM or ptxas would compile wrongly never reach them.
// RUN: tilefuse compile %s --target sm_90a --emit asm | FileCheck %s

!words = tensor<?x4xi32>
!longs = tensor<?x2xi64>

// CHECK-LABEL: .entry nested_maxima
// CHECK-DAG: max.s32
// CHECK-DAG: max.u32
func.func @nested_maxima(%a: !words, %b: !words, %c: !words) -> !words {
  %zero = arith.constant 0 : i32
  %rows = fuse.dim %a[0] : !words
  %zeros = fuse.broadcast %zero sizes(%rows) : i32 -> !words
  %negated = arith.subi %zeros, %b : !words
  %inner = arith.maxsi %a, %negated : !words
  %outer = arith.maxsi %inner, %c : !words
  return %outer : !words
}

// CHECK-LABEL: .entry long_shift
// CHECK: setp.{{lt|gt}}.u64 {{.*}}, {{63|64}};
func.func @long_shift(%a: !longs, %b: !longs) -> !longs {
  %shifted = arith.shli %a, %b : !longs
  return %shifted : !longs
}
