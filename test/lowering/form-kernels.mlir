// DEFINE: %{form} = tilefuse-opt %s --fuse-decompose --fuse-simplify --fuse-form-kernels
// RUN: %{form} | tilefuse-opt | FileCheck %s

!rows = tensor<?x256xf32>
!heads = tensor<?x4x?x64xbf16>

module attributes {tile.target = "sm_90a"} {

// Sizes that must be equal have one formula.
// CHECK-LABEL: func @add_norm
// CHECK-NEXT: %[[K:.*]]:2 = fuse.kernel ins(%arg0, %arg1 : {{.*}}) shapes [#fuse.shape<arg0[0], 256>, #fuse.shape<arg0[0], 256>]
// CHECK-SAME{LITERAL}: axes #fuse.shape<arg0[0], 256> nests [[0, 1]] at [[[0], [1]], [[0], [1]]]
// CHECK: %[[SUM:.*]] = arith.addf
// CHECK: fuse.reduce sum
// CHECK: fuse.output %{{.*}}, %[[SUM]] :
// CHECK-NEXT: }
// CHECK-NEXT: return %[[K]]#0, %[[K]]#1
func.func @add_norm(%x: !rows, %r: !rows) -> (!rows, !rows) {
  %sum = arith.addf %x, %r : !rows
  %y = fuse.rms_norm %sum epsilon(1.0e-6) : !rows
  return %y, %sum : !rows, !rows
}

// CHECK-LABEL: func @reshape_splits_an_axis
// CHECK{LITERAL}: axes #fuse.shape<arg0[0], 8, 32> nests [[0, 1, 2]] at [[[0], [1, 2]]]
func.func @reshape_splits_an_axis(%x: !rows) -> !rows {
  %groups = fuse.reshape %x : !rows -> tensor<?x8x32xf32>
  %normed = fuse.softmax %groups : tensor<?x8x32xf32>
  %y = fuse.reshape %normed : tensor<?x8x32xf32> -> !rows
  return %y : !rows
}

// CHECK-LABEL: func @reduction_adds_an_axis
// CHECK{LITERAL}: axes #fuse.shape<floordiv(arg0[0] + 1, 2), 256> nests [[0, 1]] inner [1] at [[[0]]]
// CHECK: fuse.reduce max {{.*}} {fuse.axes = {{\[\[\[}}0], [1]]]}
func.func @reduction_adds_an_axis(%x: !rows) -> tensor<?xf32> {
  %even = fuse.slice %x[::2, :] : !rows -> !rows
  %y = fuse.reduce max %even over [1] : !rows -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK-LABEL: func @sum_across_rows
// CHECK: %[[PARTIALS:.*]] = fuse.kernel ins(%arg0 {{.*}} longest_row 65536
// CHECK: fuse.partial_sum 0 of
// CHECK: %[[SUM:.*]] = fuse.kernel ins(%[[PARTIALS]] : {{.*}} shapes [#fuse.shape<partials[0], 256>] axes #fuse.shape<256, most_partials[{{[0-9]+}}]>
// CHECK: fuse.few_rows <arg0[0]> {
// CHECK-NEXT: fuse.kernel ins(%arg0
// CHECK-NOT: fuse.partial_sum
// CHECK: return %[[SUM]]
func.func @sum_across_rows(%x: !rows) -> tensor<256xf32> {
  %y = fuse.reduce sum %x over [0] : !rows -> tensor<256xf32>
  return %y : tensor<256xf32>
}

// CHECK-LABEL: func @attention_reads_and_writes_through_views
// CHECK-NEXT: %[[Q:.*]] = fuse.transpose %arg0
// CHECK-NEXT: %[[OUT:.*]] = fuse.kernel ins(%[[Q]], %arg1 :
// CHECK-NEXT: ^bb0
// CHECK-NEXT: fuse.attention
// CHECK-NEXT: fuse.output
// CHECK-NEXT: }
// CHECK-NEXT: fuse.transpose %[[OUT]]
func.func @attention_reads_and_writes_through_views(%x: tensor<?x?x4x64xbf16>, %kv: !heads)
    -> tensor<?x?x4x64xbf16> {
  %q = fuse.transpose %x order [0, 2, 1, 3] : tensor<?x?x4x64xbf16> -> !heads
  %out = fuse.attention %q, %kv, %kv : !heads, !heads, !heads -> !heads
  %y = fuse.transpose %out order [0, 2, 1, 3] : !heads -> tensor<?x?x4x64xbf16>
  return %y : tensor<?x?x4x64xbf16>
}

// In place, a transposition would read what it has overwritten.
// CHECK-LABEL: func @update_needs_a_copy
// CHECK: %[[COPY:.*]] = fuse.kernel ins(%arg0
// CHECK: fuse.copy
// CHECK: fuse.kernel ins(%[[COPY]]
// CHECK: fuse.transpose
func.func @update_needs_a_copy(%x: tensor<8x8xf32> {fuse.name = "x"})
    -> (tensor<8x8xf32> {fuse.updates = "x"}) {
  %y = fuse.transpose %x order [1, 0] : tensor<8x8xf32> -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// Later passes must give the minimum the same axis, though the one that was added for the maximum
// has its extent too.
// CHECK-LABEL: func @reduction_of_reductions
// CHECK: axes #fuse.shape<32, 4, 4>
// CHECK: fuse.reduce max {{.*}} {fuse.axes = {{\[\[\[}}0, 1], [2]]]}
// CHECK: fuse.reduce min {{.*}} {fuse.axes = {{\[\[\[}}0], [1]]]}
func.func @reduction_of_reductions(%x: tensor<128x4xf32>) -> tensor<32x4xf32> {
  %largest = fuse.reduce max %x over [1] : tensor<128x4xf32> -> tensor<128xf32>
  %groups = fuse.reshape %largest : tensor<128xf32> -> tensor<32x4xf32>
  %least = fuse.reduce min %groups over [1] : tensor<32x4xf32> -> tensor<32xf32>
  %spread = fuse.broadcast %least along [0] : tensor<32xf32> -> tensor<32x4xf32>
  %y = arith.subf %groups, %spread : tensor<32x4xf32>
  return %y : tensor<32x4xf32>
}

}
