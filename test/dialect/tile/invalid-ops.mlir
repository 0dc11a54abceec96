// One case for each message of the ops' parsers and verifiers.
// RUN: tilefuse-opt %s --split-input-file --verify-diagnostics

!row = !tile.view<?xf32, strides [1], align 4>
func.func @extent_of_missing_axis(%x: !row) {
  // expected-error @+1 {{asks for an axis that the view lacks}}
  %n = tile.extent %x, 1 : !row
  return
}

// -----

!row = !tile.view<?xf32, strides [1], align 4>
func.func @stride_of_missing_axis(%x: !row) {
  // expected-error @+1 {{asks for an axis that the view lacks}}
  %n = tile.stride %x, -1 : !row
  return
}

// -----

!row = !tile.view<?xf32, strides [1], align 4>
func.func @view_without_strides(%x: !row, %n: i64) {
  // expected-error @+1 {{needs an extent and a stride for each axis}}
  %y = tile.view %x offset %n extents [%n] strides [] : !row -> !row
  return
}

// -----

!row = !tile.view<?xf32, strides [1], align 4>
func.func @view_of_another_type(%x: !row, %n: i64) {
  // expected-error @+1 {{cannot change the element type}}
  %y = tile.view %x offset %n extents [] strides [] : !row -> !tile.view<i32, strides [], align 4>
  return
}

// -----

!row = !tile.view<?xf32, strides [1], align 4>
func.func @workspace_without_extents() {
  // expected-error @+1 {{needs an extent for each axis}}
  %buffer = tile.workspace [] : !row
  return
}

// -----

func.func @narrow_work_tile(%n: i64) {
  // expected-error @+1 {{takes the work tile as one i64}}
  tile.kernel "k" work_tiles %n schedule #tile.schedule<> {
  ^bb0(%work_tile: i32):
  }
  return
}

// -----

module attributes {tile.target = "gfx942"} {
func.func @too_many_threads(%n: i64) {
  // expected-error @+1 {{the schedule needs 2048 threads, but gfx942 allows 1024}}
  tile.kernel "k" work_tiles %n schedule #tile.schedule<warps = 32> {
  ^bb0(%work_tile: i64):
  }
  return
}
}

// -----

module attributes {tile.target = "gfx942"} {
func.func @cluster_on_a_chip_without(%n: i64) {
  // expected-error @+1 {{the schedule needs a cluster of 2, but gfx942 allows 1}}
  tile.kernel "k" work_tiles %n schedule #tile.schedule<cluster = 2> {
  ^bb0(%work_tile: i64):
  }
  return
}
}

// -----

func.func @iota_of_missing_dimension() {
  // expected-error @+1 {{counts along a dimension that the tile lacks}}
  %i = tile.iota 2 : tensor<4x8xi32>
  return
}

// -----

func.func @broadcast_of_two(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{can only repeat dimensions of size 1}}
  %y = tile.broadcast %x : tensor<2x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @broadcast_to_another_rank(%x: tensor<1xf32>) {
  // expected-error @+1 {{can only repeat dimensions of size 1}}
  %y = tile.broadcast %x : tensor<1xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @unknown_reduction(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{unknown reduction median}}
  %y = tile.reduce median %x : tensor<4x8xf32> -> tensor<4x1xf32>
  return
}

// -----

func.func @spare_kind(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs a kind and a result for each source}}
  %y = tile.reduce sum, max %x : tensor<4x8xf32> -> tensor<4x1xf32>
  return
}

// -----

func.func @reduce_to_no_divisor(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{can only shrink dimensions to a divisor}}
  %y = tile.reduce sum %x : tensor<4x8xf32> -> tensor<4x3xf32>
  return
}

// -----

!row = !tile.view<?xf32, strides [1], align 4>
func.func @missing_coordinate(%x: !row) {
  // expected-error @+1 {{needs a coordinate and a direction for each axis}}
  %y = tile.load %x[] along [] : !row -> f32
  return
}

// -----

!row = !tile.view<?xf32, strides [1], align 4>
func.func @converting_store(%x: !row, %i: i64) {
  // expected-error @+1 {{must keep the view's element type}}
  tile.store %i, %x[%i : i64] along [-1] : i64 -> !row
  return
}

// -----

!row = !tile.view<?xf32, strides [1], align 4>
func.func @along_missing_dimension(%x: !row, %i: i64) {
  // expected-error @+1 {{runs along a dimension that the tile lacks}}
  %y = tile.load %x[%i : i64] along [1] : !row -> tensor<8xf32>
  return
}

// -----

!row = !tile.view<?xf32, strides [1], align 4>
func.func @short_coordinates(%x: !row, %i: tensor<4xi64>) {
  // expected-error @+1 {{needs coordinates and a mask that broadcast}}
  %y = tile.load %x[%i : tensor<4xi64>] along [-1] : !row -> tensor<8xf32>
  return
}

// -----

!row = !tile.view<?xf32, strides [1], align 4>
func.func @short_mask(%x: !row, %i: i64, %mask: tensor<4xi1>) {
  // expected-error @+1 {{needs coordinates and a mask that broadcast}}
  %y = tile.load %x[%i : i64] along [0] mask(%mask : tensor<4xi1>) : !row -> tensor<8xf32>
  return
}

// -----

func.func @unequal_depths(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs M x K, K x N and M x N matrices}}
  %y = tile.matmul %x, %x : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @mixed_operands(%x: tensor<4x8xf32>, %w: tensor<8x8xf16>) {
  // expected-error @+1 {{needs operands of one element type}}
  %y = tile.matmul_start %x, %w : tensor<4x8xf32>, tensor<8x8xf16> -> tensor<4x8xf32>
  return
}

// -----

func.func @narrow_accumulator(%x: tensor<8x8xf16>) {
  // expected-error @+1 {{needs an accumulator of the result's type}}
  %y = tile.matmul %x, %x plus(%x : tensor<8x8xf16>)
      : tensor<8x8xf16>, tensor<8x8xf16> -> tensor<8x8xf32>
  return
}

// -----

func.func @wait_without_start(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{must be the one user of a start in the same block}}
  %y = tile.matmul_wait %x : tensor<4x8xf32>
  return
}

// -----

func.func @find_with_wide_index(%n: i32, %passes: i1) {
  // expected-error @+1 {{takes the index as one i32}}
  %i = tile.find below %n {
  ^bb0(%index: i64):
    tile.yield %passes
  }
  return
}

// -----

func.func @find_without_answer(%n: i32) {
  // expected-error @+1 {{must end in a tile.yield}}
  %i = tile.find below %n {
  ^bb0(%index: i32):
    %next = arith.addi %index, %n : i32
  }
  return
}

// -----

func.func @ballot_without_all_answers(%n: i32, %passes: i1) {
  // expected-error @+1 {{an answer for each result}}
  %bits:2 = tile.ballot below %n : i32, i32 {
  ^bb0(%index: i32):
    tile.yield %passes
  }
  return
}

// -----

func.func @wide_counter(%counter: !tile.view<i64, strides [], align 8>) {
  // expected-error @+1 {{needs one i32 for a counter}}
  %ticket = tile.ticket %counter : !tile.view<i64, strides [], align 8>
  return
}

// -----

func.func @ticket_in_the_plan(%counter: !tile.view<i32, strides [], align 4>) {
  // expected-error @+1 {{must stand in a kernel}}
  %ticket = tile.ticket %counter : !tile.view<i32, strides [], align 4>
  return
}

// -----

!sums = !tile.view<?x2x64x8xf32, strides [1024, 512, 8, 1], align 16>
!semaphores = !tile.view<?xi32, strides [1], align 4>
func.func @sums_wider_than_the_tile(%x: tensor<64x8xf32>, %sums: !sums, %semaphores: !semaphores,
    %block: i64, %rank: i32) {
  // expected-error @+1 {{needs f32 sums in slices of the matrix}}
  tile.reduce_add %x to %sums, %semaphores[%block] after %rank as %rank
      : tensor<64x8xf32> -> !sums, !semaphores
  return
}

// -----

!sums = !tile.view<?x1x64x8xf32, strides [512, 512, 8, 1], align 16>
func.func @no_semaphores(%x: tensor<64x8xf32>, %sums: !sums, %block: i64, %rank: i32) {
  // expected-error @+1 {{needs an i32 semaphore for each block}}
  tile.reduce_add %x to %sums, %sums[%block] after %rank as %rank : tensor<64x8xf32> -> !sums, !sums
  return
}
