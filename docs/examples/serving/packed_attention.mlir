// Causal attention within sequences that lie one after another. The axes are
// 1, tokens, heads and head dimension; attention reads through the transposes.

!tokens = tensor<1x?x?x128xbf16>
!offsets = tensor<?xi32>

func.func @packed_attention(%q: !tokens, %k: !tokens, %v: !tokens, %offsets: !offsets) -> !tokens {
  %q_heads = fuse.transpose %q order [0, 2, 1, 3] : !tokens -> !tokens
  %k_heads = fuse.transpose %k order [0, 2, 1, 3] : !tokens -> !tokens
  %v_heads = fuse.transpose %v order [0, 2, 1, 3] : !tokens -> !tokens
  %heads = fuse.attention %q_heads, %k_heads, %v_heads
      query_offsets(%offsets : !offsets) key_offsets(%offsets : !offsets)
      : !tokens, !tokens, !tokens -> !tokens
    mask(%sequence, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  %out = fuse.transpose %heads order [0, 2, 1, 3] : !tokens -> !tokens
  return %out : !tokens
}
