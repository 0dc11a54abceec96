// Large enough that every bit which pairs positions in a mask varies.

!rows = tensor<20x20xf32>
!heads = tensor<1x2x20x8xf32>

func.func @dropouts(%x: !rows, %q: !heads, %seed: i64, %step: i64) -> (!rows, !heads) {
  %y = fuse.dropout %x probability(0.5) seed(%seed : i64) offset(%step : i64) : !rows
  %out = fuse.attention %q, %q, %q dropout(0.5) seed(%seed : i64) offset(%step : i64)
      : !heads, !heads, !heads -> !heads
  return %y, %out : !rows, !heads
}
