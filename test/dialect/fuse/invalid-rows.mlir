// RUN: tilefuse-opt %s --split-input-file --verify-diagnostics

func.func @axis_out_of_range(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{names axis 2, which 'tensor<4x8xf32>' does not have}}
  %y = fuse.softmax %x over [2] : tensor<4x8xf32>
  return
}

// -----

func.func @negative_axis(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{names axis -1}}
  %y = fuse.softmax %x over [-1] : tensor<4x8xf32>
  return
}

// -----

func.func @axes_out_of_order(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs distinct axes in increasing order, but has [1, 0]}}
  %y = fuse.softmax %x over [1, 0] : tensor<4x8xf32>
  return
}

// -----

func.func @no_axes(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs at least one axis to reduce}}
  %y = fuse.reduce sum %x over [] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @norm_of_rank_zero(%x: tensor<f32>) {
  // expected-error @+1 {{needs at least one axis to reduce}}
  %y = fuse.rms_norm %x epsilon(1.0) : tensor<f32>
  return
}

// -----

func.func @weight_shape(%x: tensor<4x8xf32>, %w: tensor<4xf16>) {
  // expected-error @+1 {{needs the weight type 'tensor<8xf16>', but has 'tensor<4xf16>'}}
  %y = fuse.rms_norm %x weight(%w : tensor<4xf16>) epsilon(1.0) : tensor<4x8xf32>
  return
}

// -----

func.func @bias_rank(%x: tensor<4x8xf32>, %b: tensor<8xf32>) {
  // expected-error @+1 {{needs the bias type 'tensor<4x8xf32>', but has 'tensor<8xf32>'}}
  %y = fuse.layer_norm %x over [0, 1] bias(%b : tensor<8xf32>) epsilon(1.0) : tensor<4x8xf32>
  return
}

// -----

func.func @negative_epsilon(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs an epsilon that is finite and not negative}}
  %y = fuse.layer_norm %x epsilon(-1.0) : tensor<4x8xf32>
  return
}

// -----

func.func @epsilon_without_point(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs an epsilon with a decimal point, such as 1.0e-5}}
  %y = fuse.layer_norm %x epsilon(1e-5) : tensor<4x8xf32>
  return
}

// -----

func.func @no_epsilon(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs exactly one epsilon}}
  %y = "fuse.rms_norm"(%x) <{operandSegmentSizes = array<i32: 1, 0, 0, 0>}> : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @norm_result_shape(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs the result type 'tensor<4x8xf16>', but has 'tensor<8x4xf16>'}}
  %y = fuse.rms_norm %x epsilon(1.0) : tensor<4x8xf32> -> tensor<8x4xf16>
  return
}

// -----

func.func @reduce_keeps_axis(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs the result type 'tensor<4xf32>', but has 'tensor<4x1xf32>'}}
  %y = fuse.reduce max %x over [1] : tensor<4x8xf32> -> tensor<4x1xf32>
  return
}

// -----

func.func @reduce_changes_integer_type(%x: tensor<4xi8>) {
  // expected-error @+1 {{needs the result type 'tensor<i8>', but has 'tensor<i32>'}}
  %y = fuse.reduce sum %x over [0] : tensor<4xi8> -> tensor<i32>
  return
}

// -----

func.func @mean_of_integers(%x: tensor<4xi32>) {
  // expected-error @+1 {{cannot take the mean of integers}}
  %y = fuse.reduce mean %x over [0] : tensor<4xi32> -> tensor<i32>
  return
}

// -----

func.func @dim_axis(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{names axis 2}}
  %n = fuse.dim %x[2] : tensor<4x8xf32>
  return
}

// -----

func.func @broadcast_drops_axes(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{cannot drop axes}}
  %y = fuse.broadcast %x : tensor<4x8xf32> -> tensor<8xf32>
  return
}

// -----

func.func @broadcast_along_count(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs one entry in 'along' for each axis of 'tensor<4x8xf32>', but has 1}}
  %y = fuse.broadcast %x along [0] : tensor<4x8xf32> -> tensor<4x8x2xf32>
  return
}

// -----

func.func @broadcast_stretches(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{cannot stretch axis 0 of 'tensor<4x8xf32>' to axis 1 of 'tensor<4x8x2xf32>'}}
  %y = fuse.broadcast %x : tensor<4x8xf32> -> tensor<4x8x2xf32>
  return
}

// -----

func.func @broadcast_without_sizes(%x: f32) {
  // expected-error @+1 {{needs one value in 'sizes' for each '?' of 'tensor<?xf32>', but has 0}}
  %y = fuse.broadcast %x : f32 -> tensor<?xf32>
  return
}

// -----

func.func @broadcast_converts(%x: f32) {
  // expected-error @+1 {{needs the result type 'tensor<4xf32>', but has 'tensor<4xf16>'}}
  %y = fuse.broadcast %x : f32 -> tensor<4xf16>
  return
}

// -----

func.func @iota_axis() {
  // expected-error @+1 {{names axis 1}}
  %y = fuse.iota along 1 : tensor<4xi32>
  return
}

// -----

func.func @reshape_count(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{changes the number of elements}}
  %y = fuse.reshape %x : tensor<4x8xf32> -> tensor<31xf32>
  return
}

// -----

func.func @reshape_two_unknowns(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs one value in 'sizes' for each '?'}}
  %y = fuse.reshape %x : tensor<4x8xf32> -> tensor<?x?xf32>
  return
}

// -----

func.func @reshape_beside_zero(%x: tensor<?xf32>) {
  // expected-error @+1 {{cannot infer a '?' beside a size of 0}}
  %y = fuse.reshape %x : tensor<?xf32> -> tensor<?x0xf32>
  return
}

// -----

func.func @transpose_repeats_axis(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs an order that names each axis of 'tensor<4x8xf32>' once, but has [0, 0]}}
  %y = fuse.transpose %x order [0, 0] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @transpose_out_of_range(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs an order that names each axis}}
  %y = fuse.transpose %x order [-1, 2] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @slice_range_count(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs one range for each axis of 'tensor<4x8xf32>', but has 1}}
  %y = fuse.slice %x[:2] : tensor<4x8xf32> -> tensor<2x8xf32>
  return
}

// -----

func.func @slice_step(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs a positive step on axis 1}}
  %y = fuse.slice %x[:, ::-1] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @slice_outside(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{has a range that leaves axis 1, whose size is 8}}
  %y = fuse.slice %x[:, :9] : tensor<4x8xf32> -> tensor<4x9xf32>
  return
}

// -----

func.func @slice_backwards(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{has a range that stops before it starts on axis 0}}
  %y = fuse.slice %x[3:2, :] : tensor<4x8xf32> -> tensor<0x8xf32>
  return
}

// -----

func.func @slice_result(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs the result type 'tensor<4x3xf32>'}}
  %y = fuse.slice %x[:, ::3] : tensor<4x8xf32> -> tensor<4x2xf32>
  return
}

// -----

func.func @slice_missing_operand(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs one operand for each bound that is no literal}}
  %y = fuse.slice %x[-9223372036854775808:, :] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @concat_of_nothing() {
  // expected-error @+1 {{needs at least one input}}
  %y = "fuse.concat"() <{axis = 0}> : () -> tensor<4x8xf32>
  return
}

// -----

func.func @concat_other_axis(%x: tensor<4x8xf32>, %z: tensor<5x8xf32>) {
  // expected-error @+1 {{cannot join 'tensor<5x8xf32>' to the inputs before it along axis 1}}
  %y = fuse.concat %x, %z along 1 : tensor<4x8xf32>, tensor<5x8xf32> -> tensor<4x16xf32>
  return
}

// -----

func.func @concat_rank(%x: tensor<4x8xf32>, %z: tensor<4xf32>) {
  // expected-error @+1 {{cannot join 'tensor<4xf32>'}}
  %y = fuse.concat %x, %z along 1 : tensor<4x8xf32>, tensor<4xf32> -> tensor<4x9xf32>
  return
}

// -----

func.func @gather_result(%x: tensor<4x8xf32>, %i: tensor<2x3xi32>) {
  // expected-error @+1 {{needs the result type 'tensor<4x2x3xf32>'}}
  %y = fuse.gather %x[%i] along 1 : tensor<4x8xf32>, tensor<2x3xi32> -> tensor<4x6xf32>
  return
}

// -----

func.func @scatter_add_shape(%rows: tensor<4x8xf32>, %ids: tensor<5xi64>) {
  // expected-error @+1 {{needs the updates type 'tensor<5x8xf32>'}}
  %y = fuse.scatter_add %rows[%ids] along 0 : tensor<4x8xf32>, tensor<5xi64> -> tensor<9x8xf32>
  return
}
