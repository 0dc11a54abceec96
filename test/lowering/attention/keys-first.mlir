// With GQA and a mask, a few key blocks have most of the work. They start first,
// and the work tiles of dQ take whichever multiprocessors they leave.
// DEFINE: %{kernels} = tilefuse compile - --target sm_90a --grad --emit tile | FileCheck %s --check-prefix
// RUN: sed s/HEADS/4/ %s | %{kernels} FEW
// RUN: sed s/HEADS/28/ %s | %{kernels} MANY

// FEW: tile.kernel "f_backward_k0_keys"
// FEW-NOT: dependent_launch
// FEW: tile.kernel "f_backward_k0_queries" {{.*}} persistent = 0, {{.*}} dependent_launch = 1
// MANY: tile.kernel "f_backward_k0_queries" {{.*}} persistent = 1
// MANY: tile.kernel "f_backward_k0_keys" {{.*}} dependent_launch = 1

!queries = tensor<1x28x1024x128xbf16>
!keys = tensor<1xHEADSx1024x128xbf16>
func.func @f(%q: !queries, %k: !keys, %v: !keys) -> !queries {
  %out = fuse.attention %q, %k, %v : !queries, !keys, !keys -> !queries
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !queries
}
