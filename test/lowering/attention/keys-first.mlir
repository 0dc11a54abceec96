// Key blocks have the longer work tiles. They start first, and those of dQ take
// whichever multiprocessors they leave. The kernel before clears both queues.
// DEFINE: %{kernels} = tilefuse compile - --target sm_90a --grad --emit tile | FileCheck %s --check-prefix
// RUN: sed s/FIELDS// %s | %{kernels} QUEUES
// RUN: sed 's/FIELDS/work_queue = 0/' %s | %{kernels} FIXED

// QUEUES: tile.kernel "f_backward_k0_terms"
// QUEUES-COUNT-2: tile.store {{.*}} -> !tile.view<i32
// QUEUES: tile.kernel "f_backward_k0_keys"
// QUEUES-NOT: dependent_launch
// QUEUES: scf.while
// QUEUES-NEXT: tile.ticket
// QUEUES: tile.kernel "f_backward_k0_queries" {{.*}} work_queue = 1, {{.*}} dependent_launch = 1

// With a fixed share, a workgroup that starts late would end late.
// FIXED: tile.kernel "f_backward_k0_queries" {{.*}} persistent = 1
// FIXED: tile.kernel "f_backward_k0_keys" {{.*}} dependent_launch = 1

!queries = tensor<1x28x1024x128xbf16>
!keys = tensor<1x4x1024x128xbf16>
func.func @f(%q: !queries, %k: !keys, %v: !keys) -> !queries
    attributes {tile.schedule = #tile.schedule<FIELDS>} {
  %out = fuse.attention %q, %k, %v : !queries, !keys, !keys -> !queries
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !queries
}
