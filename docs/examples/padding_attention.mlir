// Attention over a padded batch: entry b has only lengths[b] real keys.

!heads = tensor<?x?x?x64xf16>

func.func @padding_attention(%q: !heads, %k: !heads, %v: !heads, %lengths: tensor<?xi32>)
    -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %length = fuse.read %lengths[%batch] : tensor<?xi32>
      %visible = arith.cmpi slt, %key, %length : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
