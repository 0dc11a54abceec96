// Causal attention with dropout on its probabilities. The step is a tensor, so
// that a replayed CUDA graph sees it change.

!heads = tensor<?x?x?x64xbf16>

func.func @dropout_attention(%q: !heads, %k: !heads, %v: !heads, %seed: i64, %step: tensor<i64>)
    -> !heads {
  %out = fuse.attention %q, %k, %v dropout(0.2) seed(%seed : i64) offset(%step : tensor<i64>)
      : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
