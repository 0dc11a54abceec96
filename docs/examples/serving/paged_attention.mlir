// Attention over a cache with pages of 16 tokens, for a batch in which each
// sequence has any number of new queries. The query's position counts the
// cached tokens, so this is the ordinary causal mask.

!queries = tensor<1x32x?x128xbf16>
!cache = tensor<?x8x16x128xbf16>
!counts = tensor<?xi32>
!table = tensor<?x?xi32>

func.func @paged_attention(%q: !queries, %keys: !cache, %values: !cache, %offsets: !counts,
                           %lengths: !counts, %table: !table) -> !queries {
  %out = fuse.attention %q, %keys, %values
      query_offsets(%offsets : !counts) lengths(%lengths : !counts) table(%table : !table)
      : !queries, !cache, !cache -> !queries
    mask(%sequence, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !queries
}
