// A scatter is a search by each tile of its result.
// RUN: tilefuse-opt %s --fuse-decompose --fuse-simplify --fuse-to-tile \
// RUN:   | FileCheck %s --implicit-check-not=tile.kernel --implicit-check-not=combine
// RUN: tilefuse compile %s --target sm_90a --emit asm -o %t.ptx
// RUN: tilefuse compile %s --target gfx942 --emit asm -o %t.s
// DEFINE: %{check} = tilefuse run %s --check --function

// The cast after it fuses. Indices repeat, and some are outside the table.
// RUN: %{check} table -i ids=3,3,-1,36,37,0,3,20 --shape rows=8x70
// RUN: %{check} table --shape ids=0 --shape rows=0x70
// CHECK-LABEL: func @table
// CHECK: tile.kernel
// CHECK: tile.find
// CHECK: arith.truncf
func.func @table(%rows: tensor<?x70xf32>, %ids: tensor<?xi64>) -> tensor<37x70xbf16> {
  %sums = fuse.scatter_add %rows[%ids] along 0 : tensor<?x70xf32>, tensor<?xi64> -> tensor<37x70xf32>
  %y = arith.truncf %sums : tensor<37x70xf32> to tensor<37x70xbf16>
  return %y : tensor<37x70xbf16>
}

// Computed updates are stored first, and a norm of the result comes after.
// RUN: %{check} columns --shape x=5x3x7
// CHECK-LABEL: func @columns
// CHECK-COUNT-3: tile.kernel
func.func @columns(%x: tensor<?x3x7xf64>, %ids: tensor<3x7xi8>) -> tensor<?x12xf64> {
  %rows = fuse.dim %x[0] : tensor<?x3x7xf64>
  %e = math.exp %x : tensor<?x3x7xf64>
  %sums = fuse.scatter_add %e[%ids] along 1 sizes(%rows)
      : tensor<?x3x7xf64>, tensor<3x7xi8> -> tensor<?x12xf64>
  %y = fuse.rms_norm %sums epsilon(1.0) : tensor<?x12xf64>
  return %y : tensor<?x12xf64>
}

// RUN: %{check} middle -i ids=1,1,4,0,9
// CHECK-LABEL: func @middle
// CHECK: tile.kernel
func.func @middle(%x: tensor<3x5x8xf32>, %ids: tensor<5xi32>) -> tensor<3x6x8xf32> {
  %y = fuse.scatter_add %x[%ids] along 1 : tensor<3x5x8xf32>, tensor<5xi32> -> tensor<3x6x8xf32>
  return %y : tensor<3x6x8xf32>
}

// A result that runs along the searched axis needs a group of its own.
// RUN: %{check} beside_a_result
// CHECK-LABEL: func @beside_a_result
// CHECK: tile.kernel
// CHECK: arith.mulf
// CHECK: scf.for
// CHECK: tile.find
func.func @beside_a_result(%a: tensor<12x32xf64>, %b: tensor<12x32x4xf64>, %ids: tensor<32xi32>)
    -> (tensor<12x32x4xf64>, tensor<12x4xf64>) {
  %repeated = fuse.broadcast %a along [0, 1] : tensor<12x32xf64> -> tensor<12x32x4xf64>
  %product = arith.mulf %repeated, %b : tensor<12x32x4xf64>
  %sums = fuse.scatter_add %a[%ids] along 1 : tensor<12x32xf64>, tensor<32xi32> -> tensor<12x4xf64>
  return %product, %sums : tensor<12x32x4xf64>, tensor<12x4xf64>
}
