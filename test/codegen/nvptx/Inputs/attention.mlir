// The benchmark's attention, for a DIMENSION that the test fills in.

!heads = tensor<?x?x?xDIMENSIONxbf16>

func.func @plain(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
  return %out : !heads
}

func.func @causal(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
