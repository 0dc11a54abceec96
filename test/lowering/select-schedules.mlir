// DEFINE: %{select} = tilefuse-opt %s --fuse-decompose --fuse-simplify --fuse-choose-variant \
// DEFINE:   --fuse-form-kernels --fuse-assign-buffers | tilefuse-opt --fuse-select-schedules
// RUN: %{select} | FileCheck %s

// The printed IR holds every decision, and the next pass obeys an edited one.
// RUN: %{select} | tilefuse-opt --fuse-emit-tiles > %t.stepwise
// RUN: tilefuse-opt %s --fuse-decompose --fuse-simplify --fuse-to-tile > %t.whole
// RUN: sed 's/ attributes {summary.*//' %t.stepwise > %t.1 && sed 's/ attributes {summary.*//' %t.whole | diff - %t.1
// RUN: %{select} | sed 's/tile\[1, 4096\]/tile[1, 1024]/; s/rows = 128, columns = 128/rows = 128, columns = 48/' \
// RUN:   | tilefuse-opt --fuse-emit-tiles | FileCheck %s --check-prefix=EDITED

!heads = tensor<?x?x?x128xbf16>

module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: func @norm
// CHECK: schedule #tile.row_schedule<tile[1, 4096], thread_elements = 16,
// CHECK-SAME: <rows = 1, columns = 4096, vector = 8, warps = 8, row_threads = 256, cluster = 1,
// EDITED-LABEL: func @norm
// EDITED: scf.for
// EDITED: tile.load {{.*}} -> tensor<1x1024xbf16>
func.func @norm(%x: tensor<?x4096xbf16>) -> tensor<?x4096xbf16> {
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x4096xbf16>
  return %y : tensor<?x4096xbf16>
}

// CHECK-LABEL: func @attention
// CHECK: schedule {forward = #tile.main_loop<max_output = 256, <rows = 128, columns = 128,
// CHECK-SAME: stages = 2, overlap = 1, rotate = 1, ping_pong = 1
// CHECK-SAME: cycles = {{[0-9]+}} + {{[0-9]+}}>, small = #tile.main_loop<
// EDITED-LABEL: func @attention
// EDITED: tile.matmul {{.*}} -> tensor<128x48xf32>
func.func @attention(%q: !heads) -> !heads {
  %y = fuse.attention %q, %q, %q : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// CHECK-LABEL: func @cached
// CHECK: schedule {decode = #tile.main_loop<{{.*}}, forward = #tile.main_loop<
func.func @cached(%q: !heads, %kv: !heads, %lengths: tensor<?xi32>) -> !heads {
  %y = fuse.attention %q, %kv, %kv lengths(%lengths : tensor<?xi32>) : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// CHECK-LABEL: func @few_rows
// CHECK: fuse.few_rows
// CHECK: fuse.kernel "few_rows_few_k0" {{.*}} schedule #tile.row_schedule
func.func @few_rows(%x: tensor<?x256xf32>) -> tensor<256xf32> {
  %y = fuse.reduce sum %x over [0] : tensor<?x256xf32> -> tensor<256xf32>
  return %y : tensor<256xf32>
}

}
