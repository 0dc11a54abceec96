// Where registers hold too few rows to keep memory busy, TMA brings later ones
// into the L2 cache.
// DEFINE: %{tile} = tilefuse compile - --grad --emit tile --target
// RUN: sed s/WIDTH/19136/ %s | %{tile} sm_90a | FileCheck %s --implicit-check-not=tile.prefetch
// RUN: sed s/WIDTH/768/ %s | %{tile} sm_90a | FileCheck %s --check-prefix=WARP
// RUN: sed s/WIDTH/1087/ %s | %{tile} sm_90a | FileCheck %s --check-prefix=NONE
// RUN: sed s/WIDTH/1088/ %s | %{tile} sm_80 | FileCheck %s --check-prefix=NONE

// CHECK: tile.kernel "f_forward_k0"
// CHECK: tile.prefetch
// The input and the gradient, but not the weight.
// CHECK: tile.kernel "f_backward_k0"
// CHECK: scf.for
// CHECK-COUNT-2: tile.prefetch
// Rows of one warp have no barrier to stop their loads.
// WARP: tile.kernel "f_backward_k0"
// WARP-NOT: tile.prefetch
// NONE-NOT: tile.prefetch

// The simulator refuses a prefetch that leaves its tensor.
// DEFINE: %{check} = tilefuse run - --simulate --target sm_90a --grad --check
// RUN: sed s/WIDTH/19136/ %s | %{check} --shape x=41x19136
// RUN: sed s/WIDTH/1088/ %s | %{check} --shape x=301x1088
// RUN: sed s/WIDTH/64/ %s | %{check} --shape x=3001x64

!row = tensor<WIDTHxbf16>
!rows = tensor<?xWIDTHxbf16>
func.func @f(%x: !rows, %weight: !row, %bias: !row) -> !rows {
  %y = fuse.layer_norm %x weight(%weight : !row) bias(%bias : !row) epsilon(1.0e-5) : !rows
  return %y : !rows
}
