// What each variant assumes.
// RUN: tilefuse-opt %s --fuse-decompose --fuse-simplify -o %t
// RUN: tilefuse-opt %t --fuse-to-tile=variant=0 | FileCheck %s --check-prefixes=ALL,FIRST
// RUN: tilefuse-opt %t --fuse-to-tile=variant=1 | FileCheck %s --check-prefixes=ALL,SECOND,LATER
// RUN: tilefuse-opt %t --fuse-to-tile=variant=2 | FileCheck %s --check-prefixes=ALL,THIRD,LATER
// RUN: not tilefuse-opt %s --fuse-to-tile 2>&1 | FileCheck %s --check-prefix=SUGAR

// SUGAR: 'fuse.rms_norm' op must go through fuse-decompose first

module attributes {tile.target = "sm_90a"} {

// A width gives its natural alignment. Nothing is assumed of a tensor with one
// element a row. The schedule, and so the order of the sum, does not change.
// ALL-LABEL: func @natural
// FIRST-SAME: !tile.view<?x4100xf16, strides [?, 1], align 8>
// LATER-SAME: !tile.view<?x4100xf16, strides [?, ?], align 2>
// ALL-SAME: %arg1: f32
// FIRST-SAME: !tile.view<?x4100xf32, strides [?, 1], align 16>
// ALL-SAME: !tile.view<?xf32, strides [?], align 4>
// ALL: #tile.schedule<rows = 1, columns = 4480, vector = 4, warps = 7, row_threads = 224, cluster = 1
func.func @natural(%x: tensor<?x4100xf16>, %epsilon: f32) -> (tensor<?x4100xf32>, tensor<?xf32>) {
  %y = fuse.rms_norm %x epsilon(%epsilon : f32) : tensor<?x4100xf16> -> tensor<?x4100xf32>
  %max = fuse.reduce max %y over [1] : tensor<?x4100xf32> -> tensor<?xf32>
  return %y, %max : tensor<?x4100xf32>, tensor<?xf32>
}

// ALL-LABEL: func @dynamic_width
// FIRST-SAME: !tile.view<?x?xbf16, strides [?, 1], align 16>
// LATER-SAME: !tile.view<?x?xbf16, strides [?, ?], align 2>
func.func @dynamic_width(%x: tensor<?x?xbf16>) -> tensor<?x?xbf16> {
  %y = fuse.softmax %x : tensor<?x?xbf16>
  return %y : tensor<?x?xbf16>
}

// A strided bias does not cost the heads their alignment.
// ALL-LABEL: func @biased
// FIRST-SAME: !tile.view<?x?x?x64xf16, strides [?, ?, ?, 1], align 16>
// SECOND-SAME: !tile.view<?x?x?x64xf16, strides [?, ?, ?, 1], align 16>
// THIRD-SAME: !tile.view<?x?x?x64xf16, strides [?, ?, ?, ?], align 2>
// FIRST-SAME: !tile.view<?x?xf32, strides [?, 1], align 4>
// LATER-SAME: !tile.view<?x?xf32, strides [?, ?], align 4>
// ALL-SAME: !tile.view<?x?x?xf32, strides [?, ?, ?], align 4>
func.func @biased(%x: tensor<?x?x?x64xf16>, %bias: tensor<?x?xf32>)
    -> (tensor<?x?x?x64xf16>, tensor<?x?x?xf32>) {
  %out, %lse = fuse.attention %x, %x, %x
      : tensor<?x?x?x64xf16>, tensor<?x?x?x64xf16>, tensor<?x?x?x64xf16>
      -> tensor<?x?x?x64xf16>, tensor<?x?x?xf32>
    score(%score, %batch, %head, %query, %key) {
      %extra = fuse.read %bias[%query, %key] : tensor<?x?xf32>
      %biased = arith.addf %score, %extra : f32
      fuse.yield %biased : f32
    }
  return %out, %lse : tensor<?x?x?x64xf16>, tensor<?x?x?xf32>
}

}
