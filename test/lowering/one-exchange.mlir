// The threads of a cross-entropy's row exchange once. Its backward pass needs no
// exchange.
// RUN: tilefuse compile %s --target sm_90a --grad --emit tile | FileCheck %s --implicit-check-not=tile.reduce

// CHECK-LABEL: tile.kernel "loss_forward_k0"
// CHECK: tile.reduce {{.*}}max, sumexp
// CHECK-LABEL: tile.kernel "loss_backward_k0"

!logits = tensor<8x32768xf32>
!column = tensor<8xf32>
!indices = tensor<8x32768xi64>
func.func @loss(%x: !logits, %targets: tensor<8xi64>) -> !column {
  %fixed = fuse.detach %x : !logits
  %top = fuse.reduce max %fixed over [1] : !logits -> !column
  %tops = fuse.broadcast %top along [0] : !column -> !logits
  %shifted = arith.subf %x, %tops : !logits
  %powers = math.exp %shifted : !logits
  %sum = fuse.reduce sum %powers over [1] : !logits -> !column
  %log = math.log %sum : !column
  %logs = fuse.broadcast %log along [0] : !column -> !logits
  %scores = arith.subf %shifted, %logs : !logits
  %classes = fuse.iota along 1 : !indices
  %wanted = fuse.broadcast %targets along [0] : tensor<8xi64> -> !indices
  %is_target = arith.cmpi eq, %classes, %wanted : !indices
  %zero = arith.constant 0.0 : f32
  %zeros = fuse.broadcast %zero : f32 -> !logits
  %chosen = arith.select %is_target, %scores, %zeros : tensor<8x32768xi1>, !logits
  %score = fuse.reduce sum %chosen over [1] : !logits -> !column
  %loss = arith.negf %score : !column
  return %loss : !column
}
