// RUN: tilefuse-opt %s --fuse-decompose --fuse-simplify | FileCheck %s

// The variance is taken of centred values, the mean comes from a true division,
// and the only rounding is the last op.
// CHECK-LABEL: @layer_norm
// CHECK:      %[[X:.*]] = arith.extf %arg0 : tensor<?x768xf16> to tensor<?x768xf32>
// CHECK:      %[[SUM:.*]] = fuse.reduce sum %[[X]] over [1]
// CHECK:      arith.constant 7.680000e+02 : f32
// CHECK:      %[[MEAN:.*]] = arith.divf %[[SUM]]
// CHECK:      %[[MEANS:.*]] = fuse.broadcast %[[MEAN]] along [0]
// CHECK:      %[[CENTRED:.*]] = arith.subf %[[X]], %[[MEANS]]
// CHECK:      %[[SQUARES:.*]] = arith.mulf %[[CENTRED]], %[[CENTRED]]
// CHECK:      fuse.reduce sum %[[SQUARES]] over [1]
// CHECK:      arith.constant 9.99999996E-13 : f32
// CHECK:      math.rsqrt
// CHECK-NOT:  arith.truncf
// CHECK:      %[[Y:.*]] = math.fma
// CHECK-NEXT: arith.truncf %[[Y]] : tensor<?x768xf32> to tensor<?x768xf16>
// CHECK-NEXT: return
func.func @layer_norm(%x: tensor<?x768xf16>, %w: tensor<768xbf16>) -> tensor<?x768xf16> {
  %y = fuse.layer_norm %x weight(%w : tensor<768xbf16>) bias(%w : tensor<768xbf16>)
      epsilon(1.0e-12) : tensor<?x768xf16>
  return %y : tensor<?x768xf16>
}

// CHECK-LABEL: @one_f64_tensor_widens_everything
// CHECK:      arith.extf %arg0 : tensor<4x8xf32> to tensor<4x8xf64>
// CHECK-NOT:  arith.subf
// CHECK:      arith.extf %arg2 : f32 to f64
// CHECK:      arith.truncf {{.*}} : tensor<4x8xf64> to tensor<4x8xf32>
func.func @one_f64_tensor_widens_everything(%x: tensor<4x8xf32>, %w: tensor<8xf64>, %epsilon: f32)
    -> tensor<4x8xf32> {
  %y = fuse.rms_norm %x weight(%w : tensor<8xf64>) epsilon(%epsilon : f32) : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// CHECK-LABEL: @softmax_subtracts_the_maximum
// CHECK:      %[[MAX:.*]] = fuse.reduce max %arg0 over [0]
// CHECK-NEXT: %[[MAXES:.*]] = fuse.broadcast %[[MAX]] along [1]
// CHECK-NEXT: %[[SHIFTED:.*]] = arith.subf %arg0, %[[MAXES]]
// CHECK-NEXT: %[[WEIGHTS:.*]] = math.exp %[[SHIFTED]]
// CHECK-NEXT: fuse.reduce sum %[[WEIGHTS]] over [0]
func.func @softmax_subtracts_the_maximum(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %y = fuse.softmax %x over [0] : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// CHECK-LABEL: @mean_of_dynamic_axes
// CHECK:      fuse.reduce sum {{.*}} -> tensor<f32>
// CHECK:      %[[ROWS:.*]] = fuse.dim %arg0[0]
// CHECK:      %[[COUNT:.*]] = arith.muli %[[ROWS]], %c8_i64
// CHECK:      arith.sitofp %[[COUNT]] : i64 to f32
// CHECK:      arith.divf
// CHECK-NEXT: arith.truncf
func.func @mean_of_dynamic_axes(%x: tensor<?x8xbf16>) -> tensor<bf16> {
  %y = fuse.reduce mean %x over [0, 1] : tensor<?x8xbf16> -> tensor<bf16>
  return %y : tensor<bf16>
}

// CHECK-LABEL: @narrow_integer_maximum
// CHECK:      fuse.reduce max {{.*}} : tensor<?xi32> -> tensor<i32>
// CHECK-NEXT: arith.constant -128 : i32
// CHECK:      arith.maxsi
// CHECK-NEXT: arith.trunci
func.func @narrow_integer_maximum(%x: tensor<?xi8>) -> tensor<i8> {
  %y = fuse.reduce max %x over [0] : tensor<?xi8> -> tensor<i8>
  return %y : tensor<i8>
}

// CHECK-LABEL: @splat_and_scalar_condition
// CHECK:      %[[TWO:.*]] = arith.constant 2.000000e+00 : f32
// CHECK-NEXT: %[[TWOS:.*]] = fuse.broadcast %[[TWO]] : f32 -> tensor<4xf32>
// CHECK-NEXT: %[[FLAGS:.*]] = fuse.broadcast %arg1 : i1 -> tensor<4xi1>
// CHECK-NEXT: arith.select %[[FLAGS]], %arg0, %[[TWOS]]
func.func @splat_and_scalar_condition(%x: tensor<4xf32>, %flag: i1) -> tensor<4xf32> {
  %two = arith.constant dense<2.0> : tensor<4xf32>
  %y = arith.select %flag, %x, %two : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @flags_are_dropped
// CHECK-NEXT: arith.truncf %arg0 fastmath<none> : tensor<4xf32> to tensor<4xf16>
// CHECK-NEXT: arith.addi %arg1, %arg1 : tensor<4xi32>
// CHECK-NEXT: arith.divsi %arg1, %arg1 : tensor<4xi32>
func.func @flags_are_dropped(%x: tensor<4xf32>, %i: tensor<4xi32>)
    -> (tensor<4xf16>, tensor<4xi32>, tensor<4xi32>) {
  %a = arith.truncf %x fastmath<fast> : tensor<4xf32> to tensor<4xf16>
  %b = arith.addi %i, %i overflow<nsw> : tensor<4xi32>
  %c = arith.divsi %i, %i exact : tensor<4xi32>
  return %a, %b, %c : tensor<4xf16>, tensor<4xi32>, tensor<4xi32>
}
