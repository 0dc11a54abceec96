// Attention writes the gradient of packed Q, K and V in place.
// RUN: tilefuse compile %s --grad --target sm_90a --report \
// RUN:   | FileCheck %s --implicit-check-not=fuse.concat
// RUN: tilefuse run %s --grad --check --shape qkv=2x70x512

// The terms of each row, two main loops for seven matmuls, their twins, three kernels for five, and
// the merge of split groups.
// CHECK: packed_backward for sm_90a: 9 kernels
!all = tensor<2x8x?x64xf16>
!queries = tensor<2x4x?x64xf16>
!keys = tensor<2x2x?x64xf16>
func.func @packed(%qkv: tensor<2x?x512xf16>) -> !queries {
  %heads = fuse.reshape %qkv : tensor<2x?x512xf16> -> tensor<2x?x8x64xf16>
  %all = fuse.transpose %heads order [0, 2, 1, 3] : tensor<2x?x8x64xf16> -> !all
  %v = fuse.slice %all[:, :2, :, :] : !all -> !keys
  %q = fuse.slice %all[:, 2:6, :, :] : !all -> !queries
  %k = fuse.slice %all[:, 6:, :, :] : !all -> !keys
  %out = fuse.attention %q, %k, %v : !queries, !keys, !keys -> !queries
  return %out : !queries
}
