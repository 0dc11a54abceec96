// Attention with an additive bias of shape [batch, heads, queries, keys]. To
// share it over an axis, pass a tensor whose stride there is 0.

!heads = tensor<?x?x?x64xf16>
!bias = tensor<?x?x?x?xf16>

func.func @bias_attention(%q: !heads, %k: !heads, %v: !heads, %bias: !bias) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    score(%score, %batch, %head, %query, %key) {
      %term = fuse.read %bias[%batch, %head, %query, %key] : !bias
      %wide = arith.extf %term : f16 to f32
      %biased = arith.addf %score, %wide : f32
      fuse.yield %biased : f32
    }
  return %out : !heads
}
