// RUN: tilefuse-opt %s --tile-pipeline-reductions | FileCheck %s
// RUN: tilefuse-opt %s --tile-pipeline-reductions --tile-specialize-warps | FileCheck %s --check-prefix=ROLES

!sums = !tile.view<?x12x64x8xf32, strides [6144, 512, 8, 1], align 16>
!semaphores = !tile.view<?xi32, strides [1], align 4>
!counter = !tile.view<i32, strides [], align 4>

module attributes {tile.target = "sm_90a"} {

// CHECK: %[[PIPELINE:.*]] = tile.pipeline {outbound} : !tile.pipeline<2 of <64, 128, f32, sliced>>
// CHECK: tile.send %arg1 to %[[PIPELINE]]
// CHECK-NEXT: tile.bulk_reduce %[[PIPELINE]] to %arg2, %arg3

// Each role waits for the ticket, and only the sender works out the order.
// ROLES: tile.warp_specialize producer {
// ROLES-NEXT: tile.ticket
// ROLES-NEXT: } consumer {
// ROLES-NEXT: tile.ticket
// ROLES-NEXT: tile.send
// ROLES-NEXT: } sender {
// ROLES-NEXT: tile.ticket
// ROLES-NEXT: arith.trunci
// ROLES-NEXT: arith.addi
// ROLES-NEXT: tile.bulk_reduce
func.func @f(%n: i64, %tile: tensor<64x128xf32>, %sums: !sums, %semaphores: !semaphores,
    %counter: !counter, %one: i32) {
  tile.kernel "k" work_tiles %n schedule #tile.schedule<warps = 8> {
  ^bb0(%work_tile: i64):
    %ticket = tile.ticket %counter : !counter
    %previous = arith.trunci %ticket : i64 to i32
    %rank = arith.addi %previous, %one : i32
    tile.reduce_add %tile to %sums, %semaphores[%n] after %previous as %rank
        : tensor<64x128xf32> -> !sums, !semaphores
  }
  return
}

}
