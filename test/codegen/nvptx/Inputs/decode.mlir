!queries = tensor<?x32x1x128xbf16>
!cache = tensor<?x8xPAGEx128xELEMENT>
!lengths = tensor<?xi32>
!table = tensor<?x?xi32>

func.func @decode(%q: !queries, %keys: !cache, %values: !cache, %lengths: !lengths, %table: !table)
    -> !queries {
  %out = fuse.attention %q, %keys, %values lengths(%lengths : !lengths) table(%table : !table)
      : !queries, !cache, !cache -> !queries
  return %out : !queries
}
