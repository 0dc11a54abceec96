// RUN: tilefuse-opt %s --tile-ping-pong | FileCheck %s --implicit-check-not=tile.ping_pong
// RUN: sed 's/ping_pong = 1/ping_pong = 0/' %s | tilefuse-opt --tile-ping-pong | FileCheck %s --check-prefix=NONE
// One warpgroup has no partner for ping-pong.
// RUN: sed 's/warps = 8/warps = 4/' %s | tilefuse-opt --tile-ping-pong | FileCheck %s --check-prefix=NONE
// Without a pipeline there is no producer, and no one gives the first turn.
// RUN: sed '/%%ring/d' %s | tilefuse-opt --tile-ping-pong | FileCheck %s --check-prefix=NONE

// NONE-NOT: tile.ping_pong

!sums = tensor<128x64xf32>
!lhs = !tile.shared<128, 64, f16>
!rhs = !tile.shared<64, 64, f16>

module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: func @only_the_starts_are_guarded
// CHECK: tile.ping_pong_wait
// CHECK-NEXT: tile.matmul_start
// CHECK-NEXT: tile.matmul_start
// CHECK-NEXT: tile.ping_pong_arrive
// CHECK-NEXT: tile.matmul_wait
func.func @only_the_starts_are_guarded(%n: i64, %a: !lhs, %b: !rhs, %more: i1) {
  tile.kernel "k" work_tiles %n schedule #tile.schedule<warps = 8, ping_pong = 1> {
  ^bb0(%work_tile: i64):
    %ring = tile.pipeline : !tile.pipeline<2 of <64, 64, f16>>
    scf.while : () -> () {
      scf.condition(%more)
    } do {
      %first = tile.matmul_start %a, %b : !lhs, !rhs -> !sums
      %second = tile.matmul_start %a, %b : !lhs, !rhs -> !sums
      %0 = tile.matmul_wait %first : !sums
      %1 = tile.matmul_wait %second : !sums
      scf.yield
    }
  }
  return
}

// Zeroing rows synchronises all warpgroups, so ping-pong would deadlock.
// CHECK-LABEL: func @warpgroups_that_synchronize
func.func @warpgroups_that_synchronize(%n: i64, %a: !lhs, %b: !rhs, %keep: tensor<64x1xi1>, %more: i1) {
  tile.kernel "k" work_tiles %n schedule #tile.schedule<warps = 8, ping_pong = 1> {
  ^bb0(%work_tile: i64):
    %ring = tile.pipeline : !tile.pipeline<2 of <64, 64, f16>>
    scf.while : () -> () {
      scf.condition(%more)
    } do {
      tile.zero_rows %b unless %keep : !rhs, tensor<64x1xi1>
      %started = tile.matmul_start %a, %b : !lhs, !rhs -> !sums
      %0 = tile.matmul_wait %started : !sums
      scf.yield
    }
  }
  return
}

}
