// RUN: tilefuse-opt %s | tilefuse-opt | FileCheck %s --check-prefix SYNTAX
// RUN: tilefuse-opt %s --fuse-expand-dropout | FileCheck %s --implicit-check-not fuse.dropout --implicit-check-not 'seed('

// The mask is computed where it is used, and the interpreter draws the same.
// DEFINE: %{rows} = %examples/dropout_add_layer_norm.mlir
// DEFINE: %{heads} = %examples/dropout_attention.mlir
// RUN: tilefuse compile %{rows} --target sm_90a --emit tile | FileCheck %s --check-prefix FUSED
// RUN: tilefuse compile %{heads} --target sm_80 --emit tile | FileCheck %s --check-prefix FUSED
// RUN: tilefuse compile %{rows} --target sm_90a,gfx942,host -o %t.bundle
// RUN: tilefuse compile %{heads} --target sm_90a,host -o %t.bundle
// RUN: tilefuse run %{rows} --device cpu --check -i seed=1 -i step=2
// RUN: tilefuse run %{heads} --device cpu --check -i seed=1 --shape q=2x2x70x64

// FUSED-NOT: tile.workspace
// FUSED: tile.kernel
// FUSED-NOT: tile.kernel

!rows = tensor<?x8xf16>
!heads = tensor<1x2x4x8xf16>

// SYNTAX: fuse.dropout %arg0 probability(0.000000e+00) seed(%arg1 : i64) :
// CHECK-LABEL: @probability_zero
// CHECK-NEXT: return %arg0
func.func @probability_zero(%x: !rows, %seed: i64) -> !rows {
  %y = fuse.dropout %x probability(0.0) seed(%seed : i64) : !rows
  return %y : !rows
}

// CHECK-LABEL: @rounds_once
// CHECK: %[[WIDE:.*]] = arith.extf %arg0
// CHECK: %[[SCALED:.*]] = arith.mulf %[[WIDE]]
// CHECK: %[[KEPT:.*]] = arith.cmpi uge
// CHECK: %[[DROPPED:.*]] = arith.select %[[KEPT]], %[[SCALED]]
// CHECK: arith.truncf %[[DROPPED]]
func.func @rounds_once(%x: !rows, %seed: i64) -> !rows {
  %y = fuse.dropout %x probability(0.5) seed(%seed : i64) : !rows
  return %y : !rows
}

// SYNTAX: dropout(%arg1 : f32) seed(%arg2 : i64) offset(%arg3 : tensor<i64>) :
// CHECK-LABEL: @attention
// CHECK: fuse.attention
// CHECK: weight(
// CHECK: fuse.read %arg3[]
// CHECK: %[[KEPT:.*]] = arith.cmpi uge
// CHECK: %[[FACTOR:.*]] = arith.select %[[KEPT]]
// CHECK: fuse.yield %[[FACTOR]] : f32
func.func @attention(%q: !heads, %p: f32, %seed: i64, %offset: tensor<i64>) -> !heads {
  %y = fuse.attention %q, %q, %q dropout(%p : f32) seed(%seed : i64) offset(%offset : tensor<i64>)
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}
