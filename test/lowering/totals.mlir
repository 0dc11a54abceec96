// Sums across rows: running sums in the kernel that goes over the rows, and one
// small kernel that adds up the parts.
// RUN: tilefuse-opt %s --fuse-decompose --fuse-simplify --fuse-to-tile \
// RUN:   | FileCheck %s --implicit-check-not=tile.kernel --implicit-check-not=combine
// RUN: tilefuse compile %s --target sm_90a --emit asm -o %t.ptx
// RUN: tilefuse compile %s --target gfx942 --emit asm -o %t.s
// DEFINE: %{check} = tilefuse run %s --check --function

module attributes {tile.target = "sm_90a"} {

// Both sums join the norm's kernel, though one stands before it in the graph.
// The next rows are loaded before this tile's reduction.
// RUN: %{check} weight_and_bias --shape x=0x200
// RUN: %{check} weight_and_bias --shape x=3x200
// RUN: %{check} weight_and_bias --shape x=777x200
// CHECK-LABEL: func @weight_and_bias
// CHECK: tile.processors
// CHECK: tile.kernel
// CHECK-COUNT-2: tile.load
// CHECK: scf.for
// CHECK-COUNT-2: tile.load
// CHECK: tile.reduce sum {{.*}}x1xf32>
// CHECK: tile.store
// CHECK: scf.yield
// CHECK-COUNT-2: tile.store
// CHECK: tile.kernel
// CHECK-COUNT-2: scf.if
func.func @weight_and_bias(%x: tensor<?x200xf32>, %g: tensor<?x200xf32>)
    -> (tensor<200xf16>, tensor<?x200xf32>, tensor<200xf32>) {
  %sum = fuse.reduce sum %g over [0] : tensor<?x200xf32> -> tensor<200xf16>
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x200xf32>
  %product = arith.mulf %y, %g : tensor<?x200xf32>
  %weighted = fuse.reduce sum %product over [0] : tensor<?x200xf32> -> tensor<200xf32>
  return %sum, %y, %weighted : tensor<200xf16>, tensor<?x200xf32>, tensor<200xf32>
}

// One number for each long row is stored, so that the rows need no running sums.
// RUN: %{check} mean_loss --shape x=5x32000
// CHECK-LABEL: func @mean_loss
// CHECK: tile.kernel {{.*}} cluster = 4, prefetch = 2>
// CHECK-COUNT-2: tile.kernel
func.func @mean_loss(%x: tensor<?x32000xbf16>) -> tensor<f32> {
  %y = fuse.softmax %x : tensor<?x32000xbf16>
  %top = fuse.reduce max %y over [1] : tensor<?x32000xbf16> -> tensor<?xf32>
  %mean = fuse.reduce mean %top over [0] : tensor<?xf32> -> tensor<f32>
  return %mean : tensor<f32>
}

// Totals of three shapes share both kernels. Padding is not zero after exp.
// RUN: %{check} three_shapes --shape x=3x301x50
// RUN: %{check} three_shapes --shape x=70x2x50
// CHECK-LABEL: func @three_shapes
// CHECK-COUNT-2: tile.kernel
func.func @three_shapes(%x: tensor<?x?x50xf32>) -> (tensor<?x50xf32>, tensor<50xf32>, tensor<f32>) {
  %n = fuse.layer_norm %x epsilon(1.0e-5) : tensor<?x?x50xf32>
  %e = math.exp %n : tensor<?x?x50xf32>
  %each = fuse.reduce sum %e over [1] : tensor<?x?x50xf32> -> tensor<?x50xf32>
  %all = fuse.reduce sum %e over [0, 1] : tensor<?x?x50xf32> -> tensor<50xf32>
  %one = fuse.reduce mean %e over [0, 1, 2] : tensor<?x?x50xf32> -> tensor<f32>
  return %each, %all, %one : tensor<?x50xf32>, tensor<50xf32>, tensor<f32>
}

// No tile holds a row of unknown length, so the total reads it again, side by
// side with the softmax.
// RUN: %{check} dynamic_width --shape x=90x700
// RUN: %{check} dynamic_width --shape x=128x700 --target sm_90a --simulate
// RUN: %{check} dynamic_width --shape x=129x700 --target sm_90a --simulate
// CHECK-LABEL: func @dynamic_width
// CHECK: tile.kernel
// CHECK-COUNT-2: scf.if
// CHECK: tile.kernel
// CHECK: tile.kernel "dynamic_width_few_k0"
func.func @dynamic_width(%x: tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?xf32>) {
  %y = fuse.softmax %x : tensor<?x?xf32>
  %sum = fuse.reduce sum %x over [0] : tensor<?x?xf32> -> tensor<?xf32>
  return %y, %sum : tensor<?x?xf32>, tensor<?xf32>
}

// Without parts there is nothing to add up, and one launch does all.
// RUN: %{check} no_parts --shape x=33x200
// CHECK-LABEL: func @no_parts
// CHECK: tile.kernel
func.func @no_parts(%x: tensor<?x200xf32>) -> (tensor<?x200xf32>, tensor<200xf32>)
    attributes {tile.schedule = #tile.schedule<parts = 0>} {
  %y = fuse.softmax %x : tensor<?x200xf32>
  %sum = fuse.reduce sum %x over [0] : tensor<?x200xf32> -> tensor<200xf32>
  return %y, %sum : tensor<?x200xf32>, tensor<200xf32>
}

// RUN: %{check} three_parts --shape x=333x200
// RUN: %{check} three_parts --shape x=333x200 --target sm_90a --simulate
// CHECK-LABEL: func @three_parts
// CHECK: %[[THREE:.*]] = arith.constant 3 : i64
// CHECK: arith.minsi {{.*}}%[[THREE]]
// CHECK-COUNT-2: tile.kernel
// CHECK: tile.load {{.*}}tensor<1x16x64xf32>
func.func @three_parts(%x: tensor<?x200xf32>) -> tensor<200xf32>
    attributes {tile.schedule = #tile.schedule<depth = 16, parts = 3>} {
  %sum = fuse.reduce sum %x over [0] : tensor<?x200xf32> -> tensor<200xf32>
  return %sum : tensor<200xf32>
}

// Each block of a long vector is a part.
// RUN: %{check} vector --shape x=10001
// CHECK-LABEL: func @vector
// CHECK-COUNT-2: tile.kernel
// CHECK: tile.kernel "vector_few_k0"
func.func @vector(%x: tensor<?xi32>) -> tensor<i32> {
  %sum = fuse.reduce sum %x over [0] : tensor<?xi32> -> tensor<i32>
  return %sum : tensor<i32>
}

}
