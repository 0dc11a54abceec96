// What a mask needs so that its empty blocks are skipped.
// RUN: tilefuse-opt %s --fuse-decompose --fuse-simplify --fuse-to-tile | FileCheck %s --implicit-check-not=tile.workspace --implicit-check-not=tile.kernel

!heads = tensor<?x?x?x64xf16>

module attributes {tile.target = "sm_80"} {

// CHECK-LABEL: func @no_mask_visits_every_block
// CHECK: tile.kernel
// CHECK-NOT: tile.find
func.func @no_mask_visits_every_block(%x: !heads) -> !heads {
  %out = fuse.attention %x, %x, %x : !heads, !heads, !heads -> !heads
  return %out : !heads
}

// Sizes are below 2^30, so a difference of positions cannot wrap.
// CHECK-LABEL: func @positions_are_bounded_in_the_kernel
// CHECK: tile.kernel
// CHECK: tile.find
// CHECK-NOT: {{tensor|extsi}}
// CHECK: tile.yield
func.func @positions_are_bounded_in_the_kernel(%x: !heads, %window: i32) -> !heads {
  %out = fuse.attention %x, %x, %x : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %distance = arith.subi %query, %key : i32
      %visible = arith.cmpi slt, %distance, %window : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}

// CHECK-LABEL: func @bounds_widen_where_the_mask_may_wrap
// CHECK: tile.kernel
// CHECK: tile.find
// CHECK-NOT: tile.yield
// CHECK: arith.muli {{.*}} : i64
func.func @bounds_widen_where_the_mask_may_wrap(%x: !heads, %factor: i32) -> !heads {
  %out = fuse.attention %x, %x, %x : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %product = arith.muli %key, %factor : i32
      %visible = arith.cmpi slt, %product, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}

// CHECK-LABEL: func @read_that_is_constant_in_a_block
// CHECK: tile.kernel
// CHECK: tile.find
// CHECK-NOT: tile.yield
// CHECK: tile.load %arg1{{.*}} -> i32
// CHECK: tile.kernel {{.*}} "the test of the regions' indices
func.func @read_that_is_constant_in_a_block(%x: !heads, %lengths: tensor<?xi32>) -> !heads {
  %out = fuse.attention %x, %x, %x : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %length = fuse.read %lengths[%batch] : tensor<?xi32>
      %visible = arith.cmpi slt, %key, %length : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}

// One summary runs over the query blocks, and one over the key blocks.
// CHECK-LABEL: func @reads_along_one_axis_have_linear_summaries
// CHECK: %[[QUERIES:.*]] = tile.workspace[{{(%c1_i64[_0-9]*, ){2}%[0-9]+}}, %c1_i64
// CHECK: tile.kernel {{.*}} "bounds of the mask in each block"
// CHECK: %[[KEYS:.*]] = tile.workspace[{{(%c1_i64[_0-9]*, ){3}%[0-9]+}},
// CHECK: tile.kernel {{.*}} "bounds of the mask in each block"
// CHECK: tile.kernel {{.*}} "attention, its mask region"
// CHECK: tile.find
// CHECK-DAG: tile.load %[[QUERIES]][
// CHECK-DAG: tile.load %[[KEYS]][
// CHECK: tile.yield
// CHECK: tile.kernel {{.*}} "the test of the regions' indices
func.func @reads_along_one_axis_have_linear_summaries(%x: !heads, %ids: tensor<?xi32>) -> !heads {
  %out = fuse.attention %x, %x, %x : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %mine = fuse.read %ids[%query] : tensor<?xi32>
      %theirs = fuse.read %ids[%key] : tensor<?xi32>
      %visible = arith.cmpi eq, %mine, %theirs : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}

// The comparison is summarised, since a float has no interval.
// CHECK-LABEL: func @read_of_pairs_has_one_summary
// CHECK: tile.workspace[{{(%c1_i64[_0-9]*, ){2}%[0-9]+, %[0-9]+}}, {{.*}}xi1,
// CHECK: tile.kernel {{.*}} "bounds of the mask in each block"
// CHECK: arith.cmpf ogt
// CHECK: tile.kernel {{.*}} "attention, its mask region"
// CHECK: tile.kernel {{.*}} "the test of the regions' indices
func.func @read_of_pairs_has_one_summary(%x: !heads, %gates: tensor<?x?xf32>, %least: f32) -> !heads {
  %out = fuse.attention %x, %x, %x : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %gate = fuse.read %gates[%query, %key] : tensor<?x?xf32>
      %visible = arith.cmpf ogt, %gate, %least : f32
      fuse.yield %visible : i1
    }
  return %out : !heads
}

// CHECK-LABEL: func @scores_need_no_summary
// CHECK: tile.kernel {{.*}} "attention, its score region"
// CHECK-NOT: tile.find
// CHECK: tile.kernel {{.*}} "the test of the regions' indices
func.func @scores_need_no_summary(%x: !heads, %bias: tensor<?x?xf32>) -> !heads {
  %out = fuse.attention %x, %x, %x : !heads, !heads, !heads -> !heads
    score(%score, %batch, %head, %query, %key) {
      %term = fuse.read %bias[%query, %key] : tensor<?x?xf32>
      %biased = arith.addf %score, %term : f32
      fuse.yield %biased : f32
    }
  return %out : !heads
}

}
