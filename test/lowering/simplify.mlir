// RUN: tilefuse-opt %s --fuse-simplify | FileCheck %s

!t = tensor<?x8xf32>

// CHECK-LABEL: @dim_measures_arguments
// CHECK-NEXT: %[[ROWS:.*]] = fuse.dim %arg0[0]
// CHECK-NEXT: %[[EIGHT:.*]] = arith.constant 8
// CHECK-NEXT: %[[COUNT:.*]] = arith.muli %[[ROWS]], %[[EIGHT]]
// CHECK-NEXT: fuse.iota along 0 sizes(%[[COUNT]])
// CHECK-NEXT: return
func.func @dim_measures_arguments(%x: !t) -> tensor<?xi32> {
  %e = math.exp %x : !t
  %flat = fuse.reshape %e : !t -> tensor<?xf32>
  %n = fuse.dim %flat[0] : tensor<?xf32>
  %y = fuse.iota along 0 sizes(%n) : tensor<?xi32>
  return %y : tensor<?xi32>
}

// CHECK-LABEL: @shape_ops_that_move_nothing
// CHECK-NEXT: return %arg0
func.func @shape_ops_that_move_nothing(%x: !t) -> !t {
  %a = fuse.transpose %x order [1, 0] : !t -> tensor<8x?xf32>
  %b = fuse.transpose %a order [1, 0] : tensor<8x?xf32> -> !t
  %c = fuse.reshape %b : !t -> tensor<?xf32>
  %d = fuse.reshape %c : tensor<?xf32> -> !t
  %e = fuse.slice %d[:, 0:8] : !t -> !t
  %f = fuse.concat %e along 0 : !t -> !t
  return %f : !t
}

// CHECK-LABEL: @same_type_but_not_the_same_elements
// CHECK-NEXT: fuse.slice
// CHECK-NEXT: fuse.transpose
func.func @same_type_but_not_the_same_elements(%x: !t, %square: tensor<4x4xf32>)
    -> (!t, tensor<4x4xf32>) {
  %a = fuse.slice %x[1:, :] : !t -> !t
  %b = fuse.transpose %square order [1, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
  return %a, %b : !t, tensor<4x4xf32>
}

// CHECK-LABEL: @transposes_compose
// CHECK-NEXT: fuse.transpose %arg0 order [2, 1, 0]
// CHECK-NEXT: return
func.func @transposes_compose(%x: tensor<2x3x4xf32>) -> tensor<4x3x2xf32> {
  %a = fuse.transpose %x order [1, 2, 0] : tensor<2x3x4xf32> -> tensor<3x4x2xf32>
  %b = fuse.transpose %a order [1, 0, 2] : tensor<3x4x2xf32> -> tensor<4x3x2xf32>
  return %b : tensor<4x3x2xf32>
}

// CHECK-LABEL: @broadcasts_compose
// CHECK-NEXT: fuse.broadcast %arg0 along [1] : tensor<3xf32> -> tensor<2x3x4xf32>
// CHECK-NEXT: return
func.func @broadcasts_compose(%x: tensor<3xf32>) -> tensor<2x3x4xf32> {
  %a = fuse.broadcast %x along [0] : tensor<3xf32> -> tensor<3x4xf32>
  %b = fuse.broadcast %a : tensor<3x4xf32> -> tensor<2x3x4xf32>
  return %b : tensor<2x3x4xf32>
}

// CHECK-LABEL: @only_a_static_one_stretches
// CHECK-NEXT: fuse.broadcast %arg0 : tensor<?xf32> -> tensor<1xf32>
// CHECK-NEXT: fuse.broadcast
func.func @only_a_static_one_stretches(%x: tensor<?xf32>) -> tensor<4xf32> {
  %a = fuse.broadcast %x : tensor<?xf32> -> tensor<1xf32>
  %b = fuse.broadcast %a : tensor<1xf32> -> tensor<4xf32>
  return %b : tensor<4xf32>
}

// CHECK-LABEL: @roundings_stay
// CHECK-NEXT: %[[NARROW:.*]] = arith.truncf %arg0
// CHECK-NEXT: %[[WIDE:.*]] = arith.extf %[[NARROW]]
// CHECK-NEXT: return %[[WIDE]], %[[NARROW]]
func.func @roundings_stay(%x: !t) -> (!t, tensor<?x8xf16>) {
  %narrow = arith.truncf %x : !t to tensor<?x8xf16>
  %wide = arith.extf %narrow : tensor<?x8xf16> to !t
  %again = arith.truncf %wide : !t to tensor<?x8xf16>
  return %wide, %again : !t, tensor<?x8xf16>
}

// Upstream would fold the difference to a constant of a dynamic type.
// CHECK-LABEL: @repeats_merge_and_tensors_do_not_fold
// CHECK-NEXT: %[[A:.*]] = math.absi %arg0
// CHECK-NEXT: arith.subi %[[A]], %[[A]]
func.func @repeats_merge_and_tensors_do_not_fold(%x: tensor<?xi32>) -> tensor<?xi32> {
  %a = math.absi %x : tensor<?xi32>
  %b = math.absi %x : tensor<?xi32>
  %y = arith.subi %a, %b : tensor<?xi32>
  return %y : tensor<?xi32>
}
