// One step of decoding: append each sequence's new key and value to a paged
// cache, then attend over all of it. The lengths advance on the device.

!queries = tensor<?x8x1x64xbf16>
!new = tensor<?x2x1x64xbf16>
!cache = tensor<?x2x16x64xbf16>
!counts = tensor<?xi32>
!table = tensor<?x?xi32>

func.func @step(%q: !queries, %k: !new, %v: !new, %keys: !cache, %values: !cache,
                %lengths: !counts, %table: !table)
    -> (!queries, !counts, !cache {fuse.updates = "keys"}, !cache {fuse.updates = "values"},
        !counts {fuse.updates = "lengths"}) {
  %new_keys, %new_values, %new_lengths, %status = fuse.append %k, %v to %keys, %values
      lengths(%lengths : !counts) table(%table : !table) : !new, !new to !cache, !cache
  %out = fuse.attention %q, %new_keys, %new_values
      lengths(%new_lengths : !counts) table(%table : !table)
      : !queries, !cache, !cache -> !queries
  return %out, %status, %new_keys, %new_values, %new_lengths
      : !queries, !counts, !cache, !cache, !counts
}
