// Causal attention with a learned bias for each head and distance. Distances
// past the end of the table read as zero.

!heads = tensor<?x?x?x128xbf16>

func.func @relative_position_attention(%q: !heads, %k: !heads, %v: !heads, %table: tensor<?x?xf32>)
    -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    score(%score, %batch, %head, %query, %key) {
      %offset = arith.subi %query, %key : i32
      %distance = math.absi %offset : i32
      %term = fuse.read %table[%head, %distance] : tensor<?x?xf32>
      %biased = arith.addf %score, %term : f32
      fuse.yield %biased : f32
    }
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
