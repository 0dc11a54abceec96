// Causal attention in which a query sees only the last `window` keys, its own
// included. The window is chosen for each call.

!heads = tensor<?x?x?x128xbf16>

func.func @sliding_window_attention(%q: !heads, %k: !heads, %v: !heads, %window: i32) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %past = arith.cmpi sle, %key, %query : i32
      %distance = arith.subi %query, %key : i32
      %near = arith.cmpi slt, %distance, %window : i32
      %visible = arith.andi %past, %near : i1
      fuse.yield %visible : i1
    }
  return %out : !heads
}
