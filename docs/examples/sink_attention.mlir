// Causal attention with a learnable sink for each head, as in gpt-oss. A sink
// is the score of one more key whose value is zero, so a head can attend to
// nothing.

!heads = tensor<?x?x?x64xbf16>

func.func @sink_attention(%q: !heads, %k: !heads, %v: !heads, %sinks: tensor<?xf32>) -> !heads {
  %out = fuse.attention %q, %k, %v sinks(%sinks : tensor<?xf32>) : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
