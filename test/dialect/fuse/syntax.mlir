// Each form of each op prints as it is written, and survives the generic form.
// RUN: tilefuse-opt %s | tilefuse-opt | FileCheck %s
// RUN: tilefuse-opt %s --mlir-print-op-generic | tilefuse-opt | FileCheck %s

// CHECK-LABEL: @norms
func.func @norms(%x: tensor<?x4x8xf16>, %w: tensor<4x8xf32>, %epsilon: f32) {
  // CHECK: fuse.layer_norm %arg0 over [1, 2] weight(%arg1 : tensor<4x8xf32>) bias(%arg1 : tensor<4x8xf32>) epsilon(1.000000e-05) : tensor<?x4x8xf16>{{$}}
  %a = fuse.layer_norm %x over [1, 2] weight(%w : tensor<4x8xf32>) bias(%w : tensor<4x8xf32>)
      epsilon(1.0e-5) : tensor<?x4x8xf16>
  // CHECK: fuse.rms_norm %arg0 epsilon(%arg2 : f32) : tensor<?x4x8xf16> -> tensor<?x4x8xf32>
  %b = fuse.rms_norm %x epsilon(%epsilon : f32) : tensor<?x4x8xf16> -> tensor<?x4x8xf32>
  // CHECK: fuse.rms_norm %arg0 epsilon(1.1920928955078125E-7)
  %c = fuse.rms_norm %x epsilon(1.1920928955078125e-7) : tensor<?x4x8xf16>
  // CHECK: fuse.softmax %arg0 over [0] : tensor<?x4x8xf16>
  %d = fuse.softmax %x over [0] : tensor<?x4x8xf16>
  // CHECK: fuse.reduce mean %arg0 over [0, 2] : tensor<?x4x8xf16> -> tensor<4xf32>
  %e = fuse.reduce mean %x over [0, 2] : tensor<?x4x8xf16> -> tensor<4xf32>
  return
}

// CHECK-LABEL: @shapes
func.func @shapes(%x: tensor<?x8xf32>, %ids: tensor<3xi64>) {
  // CHECK: %[[N:.*]] = fuse.dim %arg0[0] : tensor<?x8xf32>
  %n = fuse.dim %x[0] : tensor<?x8xf32>
  // CHECK: fuse.broadcast %arg1 along [0] sizes(%[[N]]) : tensor<3xi64> -> tensor<3x?xi64>
  %a = fuse.broadcast %ids along [0] sizes(%n) : tensor<3xi64> -> tensor<3x?xi64>
  // CHECK: fuse.iota along 0 sizes(%[[N]]) : tensor<?xi32>
  %b = fuse.iota along 0 sizes(%n) : tensor<?xi32>
  // CHECK: fuse.reshape %arg0 : tensor<?x8xf32> -> tensor<?xf32>
  %c = fuse.reshape %x : tensor<?x8xf32> -> tensor<?xf32>
  // CHECK: fuse.transpose %arg0 order [1, 0] : tensor<?x8xf32> -> tensor<8x?xf32>
  %d = fuse.transpose %x order [1, 0] : tensor<?x8xf32> -> tensor<8x?xf32>
  // CHECK: fuse.slice %arg0[-2:, 1::3] : tensor<?x8xf32> -> tensor<2x3xf32>
  %e = fuse.slice %x[-2:, 1::3] : tensor<?x8xf32> -> tensor<2x3xf32>
  // CHECK: fuse.slice %arg0[1:-1, %[[N]]:%[[N]]] : tensor<?x8xf32> -> tensor<?x?xf32>
  %f = fuse.slice %x[1:-1, %n:%n] : tensor<?x8xf32> -> tensor<?x?xf32>
  // CHECK: fuse.concat %arg0, %arg0 along 1 : tensor<?x8xf32>, tensor<?x8xf32> -> tensor<?x16xf32>
  %g = fuse.concat %x, %x along 1 : tensor<?x8xf32>, tensor<?x8xf32> -> tensor<?x16xf32>
  // CHECK: fuse.gather %arg0[%arg1] along 0 : tensor<?x8xf32>, tensor<3xi64> -> tensor<3x8xf32>
  %h = fuse.gather %x[%ids] along 0 : tensor<?x8xf32>, tensor<3xi64> -> tensor<3x8xf32>
  return
}

!t = tensor<?x?x?x8xf64>

// CHECK-LABEL: @attention
func.func @attention(%q: !t, %scale: f64, %table: tensor<?x?xf64>, %column: i64) {
  // CHECK:      fuse.attention %arg0, %arg0, %arg0 scale(%arg1 : f64) : {{.*}}, tensor<?x?x?xf64>
  // CHECK-NEXT:   score(%score, %batch, %head, %query, %key) {
  // CHECK-NEXT:     fuse.read %arg2[%head, %arg3 : i64] : tensor<?x?xf64>
  // CHECK:        mask(%batch, %head, %query, %key, %query_length, %key_length) {
  // CHECK-NEXT:     arith.cmpi slt, %query, %key_length
  %out, %lse = fuse.attention %q, %q, %q scale(%scale : f64) : !t, !t, !t -> !t, tensor<?x?x?xf64>
    mask(%b, %h, %i, %j, %queries, %keys) {
      %visible = arith.cmpi slt, %i, %keys : i32
      fuse.yield %visible : i1
    }
    score(%s, %b, %h, %i, %j) {
      %entry = fuse.read %table[%h, %column : i64] : tensor<?x?xf64>
      fuse.yield %entry : f64
    }
  return
}
