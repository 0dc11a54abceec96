// Causal attention, aligned at the top left: query i sees keys 0 to i. The axes
// are batch, heads, length and head dimension. K and V may have fewer heads
// than Q, and another length.

!heads = tensor<?x?x?x128xbf16>

func.func @causal_attention(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
