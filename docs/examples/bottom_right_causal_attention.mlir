// Causal attention, aligned at the bottom right: the queries are the last tokens
// of the key sequence, as when earlier keys come from a cache. It also takes the
// scale as an argument, and returns the log-sum-exp of each row.

!heads = tensor<?x?x?x128xbf16>
!rows = tensor<?x?x?xf32>

func.func @bottom_right_causal_attention(%q: !heads, %k: !heads, %v: !heads, %scale: f32)
    -> (!heads, !rows) {
  %out, %lse = fuse.attention %q, %k, %v scale(%scale : f32)
      : !heads, !heads, !heads -> !heads, !rows
    mask(%batch, %head, %query, %key, %query_length, %key_length) {
      %cached = arith.subi %key_length, %query_length : i32
      %position = arith.addi %query, %cached : i32
      %visible = arith.cmpi sle, %key, %position : i32
      fuse.yield %visible : i1
    }
  return %out, %lse : !heads, !rows
}
