// Causal attention whose scores are squashed to 50 * tanh(score / 50), as in
// Gemma 2.

!heads = tensor<?x?x?x128xbf16>

func.func @soft_cap_attention(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    score(%score, %batch, %head, %query, %key) {
      %cap = arith.constant 50.0 : f32
      %inverse = arith.constant 0.02 : f32
      %ratio = arith.mulf %score, %inverse : f32
      %squashed = math.tanh %ratio : f32
      %capped = arith.mulf %cap, %squashed : f32
      fuse.yield %capped : f32
    }
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
