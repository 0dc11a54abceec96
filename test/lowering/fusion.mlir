// What becomes one kernel.
// RUN: tilefuse-opt %s --fuse-decompose --fuse-simplify --fuse-to-tile \
// RUN:   | FileCheck %s --implicit-check-not=tile.kernel --implicit-check-not=tile.workspace \
// RUN:       --implicit-check-not=tile.load --implicit-check-not=tile.reduce \
// RUN:       --implicit-check-not=tile.store
// DEFINE: %{check} = tilefuse run %s --check --function

module attributes {tile.target = "sm_90a"} {

// The row is read once, and the sum is stored before the reduction.
// RUN: %{check} residual
// CHECK-LABEL: func @residual
// CHECK: tile.kernel "residual_k0"
// CHECK-SAME: summary = "arith.addf (line [[#@LINE+7]]), fuse.rms_norm (line [[#@LINE+8]])"
// CHECK-COUNT-3: tile.load
// CHECK: tile.store {{.*}} %arg4[
// CHECK: tile.reduce sum
// CHECK: tile.store {{.*}} %arg3[
func.func @residual(%x: tensor<?x4096xbf16>, %r: tensor<?x4096xbf16>, %w: tensor<4096xf32>)
    -> (tensor<?x4096xbf16>, tensor<?x4096xbf16>) {
  %sum = arith.addf %x, %r : tensor<?x4096xbf16>
  %y = fuse.rms_norm %sum weight(%w : tensor<4096xf32>) epsilon(1.0e-6) : tensor<?x4096xbf16>
  return %y, %sum : tensor<?x4096xbf16>, tensor<?x4096xbf16>
}

// Independent reductions share an exchange, and row statistics are outputs
// like any other, even where they come last.
// RUN: %{check} statistics
// CHECK-LABEL: func @statistics
// CHECK: tile.kernel
// CHECK: tile.load
// CHECK: tile.reduce {{sum, max|max, sum}}
// CHECK-COUNT-3: tile.store
func.func @statistics(%x: tensor<?x512xf32>) -> (tensor<?x512xf32>, tensor<?xf32>, tensor<?x1xf32>) {
  %rows = fuse.dim %x[0] : tensor<?x512xf32>
  %mean = fuse.reduce mean %x over [1] : tensor<?x512xf32> -> tensor<?xf32>
  %means = fuse.broadcast %mean along [0] sizes(%rows) : tensor<?xf32> -> tensor<?x512xf32>
  %y = arith.subf %x, %means : tensor<?x512xf32>
  %max = fuse.reduce max %x over [1] : tensor<?x512xf32> -> tensor<?xf32>
  %column = fuse.reshape %max : tensor<?xf32> -> tensor<?x1xf32>
  return %y, %mean, %column : tensor<?x512xf32>, tensor<?xf32>, tensor<?x1xf32>
}

// The batch is a quotient of the row, and the width stays a vector axis.
// RUN: %{check} per_batch_scale
// CHECK-LABEL: func @per_batch_scale
// CHECK: tile.kernel
// CHECK: tile.prefetch
// CHECK: %[[BATCH:.*]] = arith.divui
// CHECK: tile.load %arg0[%[[BATCH]], {{.*}} along [-1, -1, 1]
// CHECK: tile.load %arg1[%[[BATCH]], {{.*}} along [-1, 1]
// CHECK-COUNT-2: tile.reduce sum
// CHECK: tile.store
func.func @per_batch_scale(%x: tensor<?x?x2048xf16>, %scale: tensor<?x2048xf16>) -> tensor<?x?x2048xf16> {
  %batch = fuse.dim %x[0] : tensor<?x?x2048xf16>
  %length = fuse.dim %x[1] : tensor<?x?x2048xf16>
  %n = fuse.layer_norm %x epsilon(1.0e-5) : tensor<?x?x2048xf16>
  %scales = fuse.broadcast %scale along [0, 2] sizes(%batch, %length)
      : tensor<?x2048xf16> -> tensor<?x?x2048xf16>
  %y = arith.mulf %n, %scales : tensor<?x?x2048xf16>
  return %y : tensor<?x?x2048xf16>
}

// The flat output is split into heads. Each half is read again through an
// aligned view, whose extent hides the other half.
// RUN: %{check} rotated_heads
// CHECK-LABEL: func @rotated_heads
// CHECK-DAG: offset %c4096_i64 {{.*}} -> !tile.view<?x32x128xbf16, strides [?, 128, 1], align 16>
// CHECK-DAG: offset %c4096_i64 {{.*}} -> !tile.view<?x32x64xbf16, strides [?, 128, 1], align 16>
// CHECK-DAG: offset %c4160_i64 {{.*}} -> !tile.view<?x32x64xbf16, strides [?, 128, 1], align 16>
// CHECK: tile.kernel {{.*}} columns = 128, vector = 8
// CHECK-COUNT-3: tile.load
// CHECK: tile.reduce sum
// CHECK: tile.store
func.func @rotated_heads(%qkv: tensor<?x12288xbf16>) -> tensor<?x4096xbf16> {
  %k = fuse.slice %qkv[:, 4096:8192] : tensor<?x12288xbf16> -> tensor<?x4096xbf16>
  %heads = fuse.reshape %k : tensor<?x4096xbf16> -> tensor<?x32x128xbf16>
  %n = fuse.rms_norm %heads epsilon(1.0e-6) : tensor<?x32x128xbf16>
  %low = fuse.slice %n[:, :, :64] : tensor<?x32x128xbf16> -> tensor<?x32x64xbf16>
  %high = fuse.slice %n[:, :, 64:] : tensor<?x32x128xbf16> -> tensor<?x32x64xbf16>
  %swapped = fuse.concat %high, %low along 2
      : tensor<?x32x64xbf16>, tensor<?x32x64xbf16> -> tensor<?x32x128xbf16>
  %y = arith.addf %n, %swapped : tensor<?x32x128xbf16>
  %flat = fuse.reshape %y : tensor<?x32x128xbf16> -> tensor<?x4096xbf16>
  return %flat : tensor<?x4096xbf16>
}

// Queries and keys have different numbers of heads, but the same rows.
// RUN: %{check} queries_and_keys
// CHECK-LABEL: func @queries_and_keys
// CHECK: tile.kernel
// CHECK-COUNT-2: tile.load
// CHECK: tile.reduce sum, sum
// CHECK-COUNT-2: tile.store
func.func @queries_and_keys(%qkv: tensor<?x48x128xbf16>) -> (tensor<?x32x128xbf16>, tensor<?x8x128xbf16>) {
  %q = fuse.slice %qkv[:, :32, :] : tensor<?x48x128xbf16> -> tensor<?x32x128xbf16>
  %k = fuse.slice %qkv[:, 32:40, :] : tensor<?x48x128xbf16> -> tensor<?x8x128xbf16>
  %nq = fuse.rms_norm %q epsilon(1.0e-6) : tensor<?x32x128xbf16>
  %nk = fuse.rms_norm %k epsilon(1.0e-6) : tensor<?x8x128xbf16>
  return %nq, %nk : tensor<?x32x128xbf16>, tensor<?x8x128xbf16>
}

// One reduction runs over the whole row, and the next over a part of it.
// RUN: %{check} group_maxima
// CHECK-LABEL: func @group_maxima
// CHECK: tile.kernel
// CHECK: tile.load
// CHECK: tile.reduce sum {{.*}} tensor<1x32x128xf32> -> tensor<1x1x1xf32>
// CHECK: tile.store
// CHECK: tile.reduce max {{.*}} tensor<1x32x128xf32> -> tensor<1x32x1xf32>
// CHECK: tile.store
func.func @group_maxima(%x: tensor<?x4096xf32>) -> (tensor<?x4096xf32>, tensor<?x32xf32>) {
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x4096xf32>
  %groups = fuse.reshape %y : tensor<?x4096xf32> -> tensor<?x32x128xf32>
  %max = fuse.reduce max %groups over [2] : tensor<?x32x128xf32> -> tensor<?x32xf32>
  return %y, %max : tensor<?x4096xf32>, tensor<?x32xf32>
}

// The output is narrower than the row that is reduced.
// RUN: %{check} gated_halves
// CHECK-LABEL: func @gated_halves
// CHECK: tile.kernel {{.*}} columns = 4096
// CHECK-COUNT-3: tile.load
// CHECK: tile.reduce sum
// CHECK: tile.store
func.func @gated_halves(%x: tensor<?x4096xf16>) -> tensor<?x2048xf16> {
  %n = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x4096xf16>
  %value = fuse.slice %n[:, :2048] : tensor<?x4096xf16> -> tensor<?x2048xf16>
  %gate = fuse.slice %n[:, 2048:] : tensor<?x4096xf16> -> tensor<?x2048xf16>
  %y = arith.mulf %value, %gate : tensor<?x2048xf16>
  return %y : tensor<?x2048xf16>
}

// A gathered row is a coordinate, and the table's own bounds give the zeros.
// RUN: %{check} embedding
// CHECK-LABEL: func @embedding
// CHECK: tile.kernel
// CHECK: %[[ID:.*]] = tile.load %arg1[{{.*}} -> i64
// CHECK: tile.load %arg0[%[[ID]], {{.*}} along [-1, 1]
// CHECK-NOT: arith.select
// CHECK: tile.reduce sum
// CHECK: tile.store
func.func @embedding(%table: tensor<1000x2048xf16>, %ids: tensor<?xi64>) -> tensor<?x2048xf16> {
  %x = fuse.gather %table[%ids] along 0 : tensor<1000x2048xf16>, tensor<?xi64> -> tensor<?x2048xf16>
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x2048xf16>
  return %y : tensor<?x2048xf16>
}

// The reshape after the concatenation splits the axis of both inputs.
// RUN: %{check} repacked
// CHECK-LABEL: func @repacked
// CHECK: tile.kernel {{.*}} columns = 64
// CHECK-COUNT-2: tile.load {{.*}} align 16>
// CHECK: tile.reduce sum
// CHECK: tile.store
func.func @repacked(%q: tensor<?x8x64xf32>, %v: tensor<?x128xf32>) -> tensor<?x640xf32> {
  %n = fuse.rms_norm %q epsilon(1.0e-6) : tensor<?x8x64xf32>
  %flat = fuse.reshape %n : tensor<?x8x64xf32> -> tensor<?x512xf32>
  %y = fuse.concat %v, %flat along 1 : tensor<?x128xf32>, tensor<?x512xf32> -> tensor<?x640xf32>
  return %y : tensor<?x640xf32>
}

// No split of the axes makes this reshape linear.
// RUN: %{check} tangled
// CHECK-LABEL: func @tangled
// CHECK: tile.kernel
// CHECK-DAG: arith.divui {{.*}} tensor<{{.*}}xi64>
// CHECK-DAG: arith.remui {{.*}} tensor<{{.*}}xi64>
// CHECK: tile.load
// CHECK: tile.store
func.func @tangled(%x: tensor<?x3x5xf32>) -> tensor<?x5x3xf32> {
  %y = fuse.reshape %x : tensor<?x3x5xf32> -> tensor<?x5x3xf32>
  return %y : tensor<?x5x3xf32>
}

// The contiguous axis stays last in the tile, in blocks.
// RUN: %{check} leading_axis
// CHECK-LABEL: func @leading_axis
// CHECK: tile.kernel
// CHECK: scf.for
// CHECK: tile.load {{.*}} along [1, 2]
// CHECK: tile.reduce max {{.*}} -> tensor<1x1x32xf32>
// CHECK: tile.store
func.func @leading_axis(%x: tensor<?x512xf32>) -> tensor<512xf32> {
  %y = fuse.reduce max %x over [0] : tensor<?x512xf32> -> tensor<512xf32>
  return %y : tensor<512xf32>
}

// RUN: %{check} argument_twice
// CHECK-LABEL: func @argument_twice
// CHECK: tile.kernel {{.*}}summary = "copy"
// CHECK: tile.load
// CHECK: tile.store {{.*}} %arg1[
// CHECK: tile.store {{.*}} %arg2[
func.func @argument_twice(%x: tensor<?xi1>) -> (tensor<?xi1>, tensor<?xi1>) {
  return %x, %x : tensor<?xi1>, tensor<?xi1>
}

// RUN: %{check} empty
// CHECK-LABEL: func @empty
// CHECK-NEXT: return
func.func @empty(%x: tensor<3x0x2520xf32>) -> tensor<3x0x2520xf32> {
  %y = fuse.layer_norm %x epsilon(1.0e-5) : tensor<3x0x2520xf32>
  return %y : tensor<3x0x2520xf32>
}

}
