// Every op, type and attribute prints as it was written, and parses back from
// both the custom and the generic form.
// RUN: tilefuse-opt %s | tilefuse-opt --mlir-print-local-scope | FileCheck %s
// RUN: tilefuse-opt %s --mlir-print-op-generic | tilefuse-opt --mlir-print-local-scope | FileCheck %s

!rows = !tile.view<?x64xf16, strides [?, 1], align 16>
!ring = !tile.pipeline<2 of <64, 64, f16>>
!buffer = !tile.shared<64, 64, f16>

// CHECK-LABEL: func private @views(
// CHECK-SAME: !tile.view<?x4096xbf16, strides [?, 1], align 16>
// CHECK-SAME: !tile.view<3x?xi1, strides [0, ?], align 1>
// CHECK-SAME: !tile.view<f64, strides [], align 8>
func.func private @views(!tile.view<?x4096xbf16, strides [?, 1], align 16>,
    !tile.view<3x?xi1, strides [0, ?], align 1>, !tile.view<f64, strides [], align 8>)

// CHECK-LABEL: func private @layouts(
// CHECK-SAME: #tile.layout<register [(2, 1, 1), (3, 1, 4)] lane [(2, 1, 2), (16)] warp [(4, 0, 1)] group [(2)]>
// CHECK-SAME: #tile.layout<>
func.func private @layouts(
    tensor<4x12xf32, #tile.layout<register [(2, 1, 1), (3, 1, 4)] lane [(2, 1, 2), (16)]
                                  warp [(4, 0, 1)] group [(2)]>>,
    tensor<1x1xf32, #tile.layout<>>)

// Fields print in a fixed order, and a 0 is not the same as no choice.
// CHECK-LABEL: func private @schedule(
// CHECK-SAME: #tile.schedule<rows = 64, row_threads = 32, stages = 0>
func.func private @schedule()
    attributes {tile.schedule = #tile.schedule<stages = 0, row_threads = 32, rows = 64>}

// CHECK-LABEL: func @plan(
// CHECK: %[[ROWS:.*]] = tile.extent %arg0, 0 : !tile.view
// CHECK: %[[STRIDE:.*]] = tile.stride %arg0, 0 : !tile.view
// CHECK: %[[COUNT:.*]] = tile.processors
// CHECK: tile.view %arg0 offset %arg1 extents[%[[ROWS]]] strides[%[[STRIDE]]] : {{.*}} -> !tile.view<?xf16, strides [?], align 2>
// CHECK: tile.workspace[%[[ROWS]]] : !tile.view<?xf32, strides [1], align 4>
// CHECK: tile.tma_descriptor %arg0 box [16, 64] : !tile.view
// CHECK: tile.kernel "name" work_tiles %[[COUNT]] schedule #tile.schedule<warps = 4> attributes {summary = "what it fuses"}
func.func @plan(%x: !rows, %offset: i64) {
  %rows = tile.extent %x, 0 : !rows
  %stride = tile.stride %x, 0 : !rows
  %count = tile.processors
  %column = tile.view %x offset %offset extents [%rows] strides [%stride]
      : !rows -> !tile.view<?xf16, strides [?], align 2>
  %sums = tile.workspace [%rows] : !tile.view<?xf32, strides [1], align 4>
  %map = tile.tma_descriptor %x box [16, 64] : !rows
  tile.kernel "name" work_tiles %count schedule #tile.schedule<warps = 4>
      attributes {summary = "what it fuses"} {
  ^bb0(%work_tile: i64):
  }
  return
}

// CHECK-LABEL: func @tiles(
// CHECK: %[[IOTA:.*]] = tile.iota 1 : tensor<1x8xi32>
// CHECK: %[[WIDE:.*]] = tile.broadcast %[[IOTA]] : tensor<1x8xi32> -> tensor<4x8xi32>
// CHECK: %[[SPLAT:.*]] = tile.splat %arg0 : tensor<4x8xi1>
// CHECK: tile.any %[[SPLAT]] : tensor<4x8xi1>
// CHECK: tile.reduce sum, max %[[WIDE]], %[[WIDE]] : tensor<4x8xi32>, tensor<4x8xi32> -> tensor<4x1xi32>, tensor<1x2xi32>
func.func @tiles(%flag: i1) {
  %iota = tile.iota 1 : tensor<1x8xi32>
  %wide = tile.broadcast %iota : tensor<1x8xi32> -> tensor<4x8xi32>
  %flags = tile.splat %flag : tensor<4x8xi1>
  %any = tile.any %flags : tensor<4x8xi1>
  %sum, %max = tile.reduce sum, max %wide, %wide
      : tensor<4x8xi32>, tensor<4x8xi32> -> tensor<4x1xi32>, tensor<1x2xi32>
  return
}

// CHECK-LABEL: func @accesses(
// CHECK: %[[TILE:.*]] = tile.load %arg0[%arg2, %arg3 : tensor<4x1xi32>, i64] along [-1, 1] mask(%arg4 : i1) : {{.*}} -> tensor<4x64xf16>
// CHECK: tile.store %[[TILE]], %arg0[%arg3, %arg3 : i64, i64] along [0, 1] mask(%arg4 : i1) : tensor<4x64xf16> -> !tile.view
// CHECK: %[[ONE:.*]] = tile.load %arg1[] along [] : {{.*}} -> f32
// CHECK: tile.store %[[ONE]], %arg1[] along [] : f32 -> !tile.view
func.func @accesses(%x: !rows, %cell: !tile.view<f32, strides [], align 4>,
    %picks: tensor<4x1xi32>, %zero: i64, %mask: i1) {
  %tile = tile.load %x[%picks, %zero : tensor<4x1xi32>, i64] along [-1, 1] mask(%mask : i1)
      : !rows -> tensor<4x64xf16>
  tile.store %tile, %x[%zero, %zero : i64, i64] along [0, 1] mask(%mask : i1)
      : tensor<4x64xf16> -> !rows
  %one = tile.load %cell[] along [] : !tile.view<f32, strides [], align 4> -> f32
  tile.store %one, %cell[] along [] : f32 -> !tile.view<f32, strides [], align 4>
  return
}

// CHECK-LABEL: func @matmuls(
// CHECK: %[[FIRST:.*]] = tile.matmul %arg0, %arg0 transposed : tensor<8x64xf16>, tensor<8x64xf16> -> tensor<8x8xf32>
// CHECK: %[[BUFFER:.*]] = tile.stage %arg0 into 3 : tensor<8x64xf16> -> !tile.shared<8, 64, f16>
// CHECK: %[[STARTED:.*]] = tile.matmul_start %arg0, %[[BUFFER]] transposed plus(%[[FIRST]] : tensor<8x8xf32>)
// CHECK: tile.matmul_wait %[[STARTED]] : tensor<8x8xf32>
func.func @matmuls(%x: tensor<8x64xf16>) {
  %first = tile.matmul %x, %x transposed : tensor<8x64xf16>, tensor<8x64xf16> -> tensor<8x8xf32>
  %buffer = tile.stage %x into 3 : tensor<8x64xf16> -> !tile.shared<8, 64, f16>
  %started = tile.matmul_start %x, %buffer transposed plus(%first : tensor<8x8xf32>)
      : tensor<8x64xf16>, !tile.shared<8, 64, f16> -> tensor<8x8xf32>
  %second = tile.matmul_wait %started : tensor<8x8xf32>
  return
}

// CHECK-LABEL: func @find(
// CHECK: tile.find below %arg0 {
// CHECK: tile.yield %arg1
func.func @find(%limit: i32, %passes: i1) {
  %last = tile.find below %limit {
  ^bb0(%index: i32):
    tile.yield %passes
  }
  return
}

// CHECK-LABEL: func @ballot(
// CHECK: tile.ballot below %arg0 : i32, i32 {
// CHECK: tile.yield %arg1, %arg1
func.func @ballot(%count: i32, %passes: i1) {
  %bits:2 = tile.ballot below %count : i32, i32 {
  ^bb0(%index: i32):
    tile.yield %passes, %passes
  }
  return
}

// CHECK-LABEL: func @warp_specialization(
// CHECK: %[[RING:.*]] = tile.pipeline : !tile.pipeline<2 of <64, 64, f16>>
// CHECK: tile.warp_specialize producer {
// CHECK-NEXT: tile.tma_load %[[RING]] from %arg0[%arg1, %arg1]
// CHECK-NEXT: } consumer {
// CHECK-NEXT: %[[BUFFER:.*]] = tile.consumer_wait %[[RING]]
// CHECK-NEXT: tile.zero_rows %[[BUFFER]] unless %arg2 : !tile.shared<64, 64, f16>, tensor<64x1xi1>
// CHECK-NEXT: tile.ping_pong_wait
// CHECK-NEXT: tile.ping_pong_arrive
// CHECK-NEXT: tile.consumer_release %[[BUFFER]]
// CHECK-NEXT: tile.tma_store %arg3 to %arg0[%arg1, %arg1] : tensor<64x64xf16>
func.func @warp_specialization(%map: !tile.tma_descriptor, %at: i32, %keep: tensor<64x1xi1>,
    %result: tensor<64x64xf16>) {
  %ring = tile.pipeline : !ring
  tile.warp_specialize producer {
    tile.tma_load %ring from %map[%at, %at] : !ring
  } consumer {
    %buffer = tile.consumer_wait %ring : !ring
    tile.zero_rows %buffer unless %keep : !buffer, tensor<64x1xi1>
    tile.ping_pong_wait
    tile.ping_pong_arrive
    tile.consumer_release %buffer : !buffer
    tile.tma_store %result to %map[%at, %at] : tensor<64x64xf16>
  }
  return
}
