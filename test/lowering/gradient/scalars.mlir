// Scalars get gradients too, which PyTorch cannot ask for.

// DEFINE: %{check} = tilefuse run %s --device cpu --grad --check
// RUN: %{check} --function epsilon --wrt x,root -i root=0.7
// RUN: %{check} --function scale --wrt q,scale,cap -i scale=0.4 -i cap=2
// RUN: %{check} --function scale --wrt scale -i scale=0 -i cap=2 --deterministic

func.func @epsilon(%x: tensor<3x8xf64>, %root: f64) -> tensor<3x8xf64> {
  %epsilon = arith.mulf %root, %root : f64
  %y = fuse.layer_norm %x epsilon(%epsilon : f64) : tensor<3x8xf64>
  return %y : tensor<3x8xf64>
}

!heads = tensor<1x2x5x4xf64>
func.func @scale(%q: !heads, %k: !heads, %v: !heads, %scale: f64, %cap: f64) -> !heads {
  %width = math.sqrt %cap : f64
  %out = fuse.attention %q, %k, %v scale(%scale : f64) : !heads, !heads, !heads -> !heads
    score(%score, %batch, %head, %query, %key) {
      %ratio = arith.divf %score, %width : f64
      %squashed = math.tanh %ratio : f64
      %new = arith.mulf %squashed, %cap : f64
      fuse.yield %new : f64
    }
  return %out : !heads
}
