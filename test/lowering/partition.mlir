// What becomes several kernels, and what passes between them.
// RUN: tilefuse-opt %s --fuse-decompose --fuse-simplify --fuse-to-tile \
// RUN:   | FileCheck %s --implicit-check-not=tile.kernel --implicit-check-not=tile.workspace
// DEFINE: %{check} = tilefuse run %s --check --function

module attributes {tile.target = "sm_90a"} {

// Rows and columns cannot both be swept. Only statistics are stored.
// RUN: %{check} rows_and_columns
// CHECK-LABEL: func @rows_and_columns
// CHECK: tile.workspace{{.*}} !tile.view<256xf32
// CHECK: tile.kernel "rows_and_columns_k0"
// CHECK: tile.kernel "rows_and_columns_k1"
func.func @rows_and_columns(%x: tensor<?x256xf32>) -> tensor<?x256xf32> {
  %columns = fuse.rms_norm %x over [0] epsilon(1.0e-6) : tensor<?x256xf32>
  %y = fuse.rms_norm %columns epsilon(1.0e-6) : tensor<?x256xf32>
  return %y : tensor<?x256xf32>
}

// Fusing these would leave all the work to one workgroup.
// RUN: %{check} least_row_maximum
// CHECK-LABEL: func @least_row_maximum
// CHECK: tile.workspace{{.*}} !tile.view<?xf32
// CHECK: tile.kernel {{.*}}summary = "fuse.reduce (line [[#@LINE+3]])"
// CHECK: tile.kernel {{.*}}summary = "fuse.reduce (line [[#@LINE+3]])"
func.func @least_row_maximum(%x: tensor<?x256xf32>) -> tensor<f32> {
  %max = fuse.reduce max %x over [1] : tensor<?x256xf32> -> tensor<?xf32>
  %least = fuse.reduce min %max over [0] : tensor<?xf32> -> tensor<f32>
  return %least : tensor<f32>
}

// Packed operands and a [batch, length, heads * dim] result need no copy.
// RUN: %{check} packed
// CHECK-LABEL: func @packed
// CHECK-COUNT-3: tile.view %arg0 {{.*}} -> !tile.view<2x8x?x64xf16, strides [?, 64, ?, 1], align 16>
// CHECK: tile.view %arg1 {{.*}} -> !tile.view<2x8x?x64xf16, strides [?, 64, ?, 1], align 16>
// CHECK: tile.kernel "packed_k0"
// CHECK: tile.kernel "packed_k0_small"
func.func @packed(%qkv: tensor<2x?x1536xf16>) -> tensor<2x?x512xf16> {
  %heads = fuse.reshape %qkv : tensor<2x?x1536xf16> -> tensor<2x?x24x64xf16>
  %all = fuse.transpose %heads order [0, 2, 1, 3] : tensor<2x?x24x64xf16> -> tensor<2x24x?x64xf16>
  %q = fuse.slice %all[:, :8, :, :] : tensor<2x24x?x64xf16> -> tensor<2x8x?x64xf16>
  %k = fuse.slice %all[:, 8:16, :, :] : tensor<2x24x?x64xf16> -> tensor<2x8x?x64xf16>
  %v = fuse.slice %all[:, 16:, :, :] : tensor<2x24x?x64xf16> -> tensor<2x8x?x64xf16>
  %out = fuse.attention %q, %k, %v
      : tensor<2x8x?x64xf16>, tensor<2x8x?x64xf16>, tensor<2x8x?x64xf16> -> tensor<2x8x?x64xf16>
  %back = fuse.transpose %out order [0, 2, 1, 3] : tensor<2x8x?x64xf16> -> tensor<2x?x8x64xf16>
  %y = fuse.reshape %back : tensor<2x?x8x64xf16> -> tensor<2x?x512xf16>
  return %y : tensor<2x?x512xf16>
}

// A view promises only the alignment that its offset allows.
// RUN: %{check} shifted
// CHECK-LABEL: func @shifted
// CHECK: tile.view %arg0 {{.*}} -> !tile.view<2x8x?x64xf16, strides [?, ?, ?, 1], align 4>
// CHECK: tile.kernel
func.func @shifted(%x: tensor<2x8x?x128xf16>) -> tensor<2x8x?x64xf16> {
  %q = fuse.slice %x[:, :, :, 2:66] : tensor<2x8x?x128xf16> -> tensor<2x8x?x64xf16>
  %out = fuse.attention %q, %q, %q
      : tensor<2x8x?x64xf16>, tensor<2x8x?x64xf16>, tensor<2x8x?x64xf16> -> tensor<2x8x?x64xf16>
  return %out : tensor<2x8x?x64xf16>
}

// The first norm is a result, so attention and its epilogue read it there.
// RUN: %{check} block
// CHECK-LABEL: func @block
// CHECK: tile.kernel "block_k0" {{.*}}summary = "fuse.rms_norm
// CHECK: tile.store {{.*}} %arg2[
// CHECK: tile.workspace{{.*}} !tile.view<1xf16
// CHECK: tile.kernel "block_k1" {{.*}}as its epilogue, arith.addf (line {{[0-9]+}}), fuse.layer_norm
// CHECK: tile.load %arg2[
// CHECK-NOT: tile.kernel
func.func @block(%x: tensor<2x8x?x64xf16>) -> (tensor<2x8x?x64xf16>, tensor<2x8x?x64xf16>) {
  %n = fuse.rms_norm %x epsilon(1.0e-6) : tensor<2x8x?x64xf16>
  %out = fuse.attention %n, %n, %x
      : tensor<2x8x?x64xf16>, tensor<2x8x?x64xf16>, tensor<2x8x?x64xf16> -> tensor<2x8x?x64xf16>
  %sum = arith.addf %out, %n : tensor<2x8x?x64xf16>
  %y = fuse.layer_norm %sum epsilon(1.0e-5) : tensor<2x8x?x64xf16>
  return %y, %n : tensor<2x8x?x64xf16>, tensor<2x8x?x64xf16>
}

// A computed bias is stored before its broadcast, which becomes zero strides.
// RUN: %{check} computed_bias
// CHECK-LABEL: func @computed_bias
// CHECK: %[[BIAS:.*]] = tile.workspace{{.*}} !tile.view<128xf32
// CHECK: tile.kernel {{.*}}summary = "math.log
// CHECK: tile.view %[[BIAS]] {{.*}} -> !tile.view<128x128xf32, strides [0, 1], align 16>
// CHECK: tile.kernel
func.func @computed_bias(%x: tensor<2x8x128x64xf16>, %weights: tensor<128xf32>) -> tensor<2x8x128x64xf16> {
  %logs = math.log %weights : tensor<128xf32>
  %bias = fuse.broadcast %logs : tensor<128xf32> -> tensor<128x128xf32>
  %out = fuse.attention %x, %x, %x
      : tensor<2x8x128x64xf16>, tensor<2x8x128x64xf16>, tensor<2x8x128x64xf16> -> tensor<2x8x128x64xf16>
    score(%score, %batch, %head, %query, %key) {
      %extra = fuse.read %bias[%query, %key] : tensor<128x128xf32>
      %biased = arith.addf %score, %extra : f32
      fuse.yield %biased : f32
    }
  return %out : tensor<2x8x128x64xf16>
}

}
