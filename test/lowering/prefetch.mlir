// Where registers hold too few rows to keep memory busy, TMA brings later ones
// into the L2 cache.
// DEFINE: %{tile} = tilefuse compile - --grad --emit tile --target
// RUN: sed s/WIDTH/19136/ %s | %{tile} sm_90a | FileCheck %s --check-prefixes=WIDE,SUMS --implicit-check-not=tile.prefetch
// RUN: sed s/WIDTH/1088/ %s | %{tile} sm_90a | FileCheck %s --check-prefix=SUMS --implicit-check-not=tile.prefetch
// RUN: sed s/WIDTH/1087/ %s | %{tile} sm_90a | FileCheck %s --check-prefix=NONE
// RUN: sed s/WIDTH/1088/ %s | %{tile} sm_80 | FileCheck %s --check-prefix=NONE

// WIDE: tile.kernel "f_forward_k0"
// WIDE: tile.prefetch
// The input and the gradient, but not the weight.
// SUMS: tile.kernel "f_backward_k0"
// SUMS: scf.for
// SUMS-COUNT-2: tile.prefetch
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
