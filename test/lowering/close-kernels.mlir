// RUN: tilefuse-opt %s --tile-close-kernels | FileCheck %s

!floats = !tile.view<?xf32, strides [?], align 4>
!integers = !tile.view<?xi64, strides [?], align 8>

// CHECK-LABEL: func @sizes_stay_in_the_plan
// CHECK: %[[SIZE:.*]] = arith.ceildivsi
// CHECK-NEXT: tile.kernel
// CHECK-NEXT: ^bb0
// CHECK-NEXT: tile.store %[[SIZE]]
func.func @sizes_stay_in_the_plan(%y: !integers) {
  %n = tile.extent %y, 0 : !integers
  %four = arith.constant 4 : i64
  %blocks = arith.ceildivsi %n, %four : i64
  tile.kernel "k" work_tiles %n schedule #tile.schedule<> {
  ^bb0(%item: i64):
    tile.store %blocks, %y[%item : i64] along [-1] : i64 -> !integers
  }
  return
}

// CHECK-LABEL: func @so_do_choices_between_sizes
// CHECK: arith.andi
// CHECK: %[[SIZE:.*]] = arith.select
// CHECK-NEXT: tile.kernel
// CHECK-NEXT: ^bb0
// CHECK-NEXT: tile.store %[[SIZE]]
func.func @so_do_choices_between_sizes(%y: !integers) {
  %n = tile.extent %y, 0 : !integers
  %four = arith.constant 4 : i64
  %nine = arith.constant 9 : i64
  %above = arith.cmpi slt, %four, %n : i64
  %below = arith.cmpi slt, %n, %nine : i64
  %between = arith.andi %above, %below : i1
  %size = arith.select %between, %n, %four : i64
  tile.kernel "k" work_tiles %n schedule #tile.schedule<> {
  ^bb0(%item: i64):
    tile.store %size, %y[%item : i64] along [-1] : i64 -> !integers
  }
  return
}

// CHECK-LABEL: func @what_is_unsigned_or_wraps_moves_in
// CHECK: tile.kernel
// CHECK-DAG: arith.muli
// CHECK-DAG: arith.cmpi ult
// CHECK-DAG: arith.addi {{.*}} : i1
func.func @what_is_unsigned_or_wraps_moves_in(%y: !integers) {
  %n = tile.extent %y, 0 : !integers
  %minus = arith.constant -4 : i64
  %large = arith.constant 6364136223846793005 : i64
  %hash = arith.muli %n, %large : i64
  %below = arith.cmpi ult, %n, %minus : i64
  %first = arith.select %below, %n, %minus : i64
  %above = arith.cmpi sgt, %n, %minus : i64
  %never = arith.addi %above, %above : i1
  %second = arith.select %never, %n, %minus : i64
  tile.kernel "k" work_tiles %n schedule #tile.schedule<> {
  ^bb0(%item: i64):
    tile.store %hash, %y[%first : i64] along [-1] : i64 -> !integers
    tile.store %second, %y[%item : i64] along [-1] : i64 -> !integers
  }
  return
}

// CHECK-LABEL: func @arithmetic_on_arguments_moves_in
// CHECK-NEXT: %[[N:.*]] = tile.extent
// CHECK-NEXT: tile.kernel
// CHECK-DAG: %[[ROOT:.*]] = math.sqrt %arg1
// CHECK-DAG: %[[PLACE:.*]] = arith.addi %[[N]], %arg2
// CHECK: tile.store %[[ROOT]], %arg0[%[[PLACE]] : i64]
func.func @arithmetic_on_arguments_moves_in(%y: !floats, %value: f32, %offset: i64) {
  %n = tile.extent %y, 0 : !floats
  %root = math.sqrt %value : f32
  %place = arith.addi %n, %offset : i64
  tile.kernel "k" work_tiles %n schedule #tile.schedule<> {
  ^bb0(%item: i64):
    tile.store %root, %y[%place : i64] along [-1] : f32 -> !floats
  }
  return
}

// CHECK-LABEL: func @each_kernel_gets_its_constants
// CHECK-NEXT: tile.extent
// CHECK-NEXT: tile.kernel "first"
// CHECK: arith.constant 7
// CHECK: tile.kernel "second"
// CHECK: arith.constant 7
func.func @each_kernel_gets_its_constants(%y: !integers) {
  %n = tile.extent %y, 0 : !integers
  %seven = arith.constant 7 : i64
  tile.kernel "first" work_tiles %n schedule #tile.schedule<> {
  ^bb0(%item: i64):
    tile.store %seven, %y[%item : i64] along [-1] : i64 -> !integers
  }
  tile.kernel "second" work_tiles %n schedule #tile.schedule<> {
  ^bb0(%item: i64):
    tile.store %item, %y[%seven : i64] along [-1] : i64 -> !integers
  }
  return
}
