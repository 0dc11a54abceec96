// Causal attention over documents that are packed into one sequence. A token
// sees only tokens with its own id. The ids have the shape [batch, length].

!heads = tensor<?x?x?x128xbf16>

func.func @document_attention(%q: !heads, %k: !heads, %v: !heads, %ids: tensor<?x?xi32>)
    -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %mine = fuse.read %ids[%batch, %query] : tensor<?x?xi32>
      %theirs = fuse.read %ids[%batch, %key] : tensor<?x?xi32>
      %same = arith.cmpi eq, %mine, %theirs : i32
      %past = arith.cmpi sle, %key, %query : i32
      %visible = arith.andi %same, %past : i1
      fuse.yield %visible : i1
    }
  return %out : !heads
}
