// RUN: tilefuse-opt %s --tile-take-turns | FileCheck %s --implicit-check-not=_turn
// RUN: sed 's/turns = 1/turns = 0/' %s | tilefuse-opt --tile-take-turns | FileCheck %s --check-prefix=NONE
// One team has nobody to take turns with.
// RUN: sed 's/warps = 8/warps = 4/' %s | tilefuse-opt --tile-take-turns | FileCheck %s --check-prefix=NONE

// NONE-NOT: _turn

!sums = tensor<128x64xf32>
!lhs = !tile.shared<128, 64, f16>
!rhs = !tile.shared<64, 64, f16>

module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: func @only_the_starts_are_guarded
// CHECK: tile.take_turn
// CHECK-NEXT: tile.matmul_start
// CHECK-NEXT: tile.matmul_start
// CHECK-NEXT: tile.pass_turn
// CHECK-NEXT: tile.matmul_wait
func.func @only_the_starts_are_guarded(%n: i64, %a: !lhs, %b: !rhs, %more: i1) {
  tile.kernel "k" items %n schedule #tile.schedule<warps = 8, turns = 1> {
  ^bb0(%item: i64):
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

// An erase waits for all teams, so one that held the turn would hang.
// CHECK-LABEL: func @teams_that_meet
func.func @teams_that_meet(%n: i64, %a: !lhs, %b: !rhs, %keep: tensor<64x1xi1>, %more: i1) {
  tile.kernel "k" items %n schedule #tile.schedule<warps = 8, turns = 1> {
  ^bb0(%item: i64):
    scf.while : () -> () {
      scf.condition(%more)
    } do {
      tile.erase %b unless %keep : !rhs, tensor<64x1xi1>
      %started = tile.matmul_start %a, %b : !lhs, !rhs -> !sums
      %0 = tile.matmul_wait %started : !sums
      scf.yield
    }
  }
  return
}

}
