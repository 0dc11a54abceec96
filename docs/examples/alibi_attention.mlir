// Causal attention with ALiBi: each head subtracts its slope times the distance
// from the query to the key.

!heads = tensor<?x?x?x128xbf16>

func.func @alibi_attention(%q: !heads, %k: !heads, %v: !heads, %slopes: tensor<?xf32>) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    score(%score, %batch, %head, %query, %key) {
      %slope = fuse.read %slopes[%head] : tensor<?xf32>
      %offset = arith.subi %key, %query : i32
      %distance = arith.sitofp %offset : i32 to f32
      %biased = math.fma %slope, %distance, %score : f32
      fuse.yield %biased : f32
    }
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
