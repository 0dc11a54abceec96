// A mask that reads data is tested for 32 blocks at once, so the main loop loads
// only for a new window or a partial block.
// RUN: tilefuse compile %s --target sm_90a --emit tile | FileCheck %s --implicit-check-not=tile.find

// CHECK: } consumer {
// CHECK: tile.ballot
// CHECK: tile.ping_pong_arrive
// CHECK-NOT: tile.load
// CHECK: scf.if
// CHECK-NOT: tile.load
// CHECK: tile.ballot
// CHECK: tile.matmul_wait
// CHECK-NOT: tile.load
// CHECK: scf.if
// CHECK: tile.load

!heads = tensor<1x8x4096x128xbf16>
func.func @f(%x: !heads, %ids: tensor<4096xi32>) -> !heads {
  %out = fuse.attention %x, %x, %x : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %mine = fuse.read %ids[%query] : tensor<4096xi32>
      %theirs = fuse.read %ids[%key] : tensor<4096xi32>
      %visible = arith.cmpi eq, %mine, %theirs : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
