// DEFINE: %{compile} = tilefuse compile - --target sm_90a --grad

// The warpgroups take turns at S and dP, at dV, and at dK and dQ. Only dQ waits
// for the other's dS.
// RUN: sed 's/DIMENSION/128/; s/FIELDS//' %s | %{compile} --emit tile | FileCheck %s
// CHECK: tile.kernel "f_backward_k0_clear"
// CHECK: tile.kernel "f_backward_k0_all"
// CHECK: } consumer {
// CHECK: tile.ticket
// CHECK: tile.split_arrive 0
// CHECK: tile.shared_load
// CHECK: tile.ping_pong_wait
// CHECK-NEXT: %[[S:.*]] = tile.matmul_start %[[K:[0-9]+]], %[[Q:[0-9]+]] transposed
// CHECK-NEXT: %[[DP:.*]] = tile.matmul_start %{{[0-9]+}}, %[[DO:[0-9]+]] transposed
// CHECK-NEXT: tile.ping_pong_arrive
// CHECK: tile.matmul_wait %[[S]]
// CHECK: math.exp2
// CHECK: tile.ping_pong_wait
// CHECK-NEXT: %[[DV:.*]] = tile.matmul_start %{{[0-9]+}}, %[[DO]] plus
// CHECK-NEXT: tile.ping_pong_arrive
// CHECK: tile.matmul_wait %[[DP]]
// CHECK: tile.split_wait 0
// CHECK-NEXT: %[[STAGED:.*]] = tile.stage %[[DS:[0-9]+]] {{.*}}is_split
// CHECK-NEXT: tile.split_arrive 1
// CHECK-NEXT: tile.ping_pong_wait
// CHECK-NEXT: %[[DK:.*]] = tile.matmul_start %[[DS]], %[[Q]] plus
// CHECK-NEXT: tile.split_wait 1
// CHECK-NEXT: %[[DQ:.*]] = tile.matmul_start %[[STAGED]] transposed, %[[K]]
// CHECK-NEXT: tile.ping_pong_arrive
// CHECK: tile.matmul_wait %[[DQ]]
// CHECK: tile.send
// CHECK-NOT: tile.matmul_start
// CHECK: } sender {
// CHECK: tile.bulk_reduce
// CHECK: tile.kernel "f_backward_k0_round"
// CHECK-NOT: tile.matmul

// ptxas keeps the matmuls asynchronous.
// RUN: %if ptxas %{ sed 's/DIMENSION/128/; s/FIELDS//' %s | %{compile} --emit asm --report -o %t 2>&1 | FileCheck %s --check-prefix=REPORT --implicit-check-not=notice: --implicit-check-not='spills: {{ *[1-9]}}' %}
// REPORT: attention's gradient for queries, keys and values

// RUN: sed 's/DIMENSION/64/; s/FIELDS/, columns = 96/' %s | not %{compile} --emit tile 2>&1 | FileCheck %s --check-prefix=COLUMNS
// COLUMNS: the schedule needs 64 or 128 columns for five matmuls

// With no schedule, the sizes decide: here, if they are known and any chip would agree, and else at launch.
// DEFINE: %{kernels} = sed 's/attributes.*{$/{/' | %{compile} --emit tile | grep 'tile.kernel' | FileCheck %s --check-prefixes
// RUN: sed 's/DIMENSION/128/' %s | %{kernels} ANY,SMALL,SEVEN,FIVE,ZEROS,MERGE
// RUN: sed 's/?x?x?xDIMENSION/8x32x2048x128/' %s | %{kernels} ANY,FIVE
// RUN: sed 's/?x?x?xDIMENSION/8x32x1024x128/' %s | %{kernels} ANY,SEVEN
// RUN: sed 's/?x?x?xDIMENSION/?x?x128x128/' %s | %{kernels} ANY,SEVEN,MERGE
// RUN: sed 's/?x?x?xDIMENSION/1x8x2048x128/' %s | %{kernels} ANY,SEVEN,FIVE
// RUN: sed 's/DIMENSION/96/' %s | %{kernels} ANY,SMALL,SEVEN,FIVE,ZEROS,MERGE
// RUN: sed 's/?x?x?xDIMENSION/8x32x512x96/' %s | %{kernels} ANY,SEVEN
// RUN: sed 's/?x?x?xDIMENSION/8x32x4096x80/' %s | %{kernels} ANY,SEVEN
// ANY: _terms"
// ZEROS-NEXT: _zeros"
// SMALL-NEXT: _small_keys"
// SMALL-NEXT: _small_queries"
// SEVEN-NEXT: _keys"
// SEVEN-NEXT: _queries"
// FIVE-NEXT: _clear"
// FIVE-NEXT: _all"
// FIVE-NEXT: _round"
// MERGE-NEXT: _merge"
// ANY-NOT: tile.kernel

!heads = tensor<?x?x?xDIMENSIONxbf16>
func.func @f(%q: !heads, %k: !heads, %v: !heads) -> !heads
    attributes {tile.schedule = #tile.schedule<five_matmuls = 1 FIELDS>} {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
