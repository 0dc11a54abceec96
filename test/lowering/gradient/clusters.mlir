// A row that needs a cluster takes the size that keeps the most under way.
// DEFINE: %{report} = tilefuse compile %t.mlir --grad --target sm_90a --report -o %t.out 2>&1
// RUN: sed s/WIDTH/10240/ %s > %t.mlir && %{report} | FileCheck %s --check-prefixes=CHECK,THREE
// RUN: sed s/WIDTH/8192/ %s > %t.mlir && %{report} | FileCheck %s --check-prefixes=CHECK,TWO

// CHECK: kernel norm_backward_k0
// One workgroup of 320 threads would leave over a third of the registers unused.
// THREE: row_threads = 128, cluster = 4, resident = 3>
// One of 512 would leave memory idle at each barrier.
// TWO: row_threads = 256, cluster = 2, resident = 2>
// CHECK: spills: 0 bytes

!row = tensor<WIDTHxbf16>
!rows = tensor<?xWIDTHxbf16>
func.func @norm(%x: !rows, %weight: !row) -> !rows {
  %y = fuse.rms_norm %x weight(%weight : !row) epsilon(1.0e-5) : !rows
  return %y : !rows
}
