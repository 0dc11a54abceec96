// A variant that the compiler knows nothing about. The tokens are an image of 32
// columns, in row-major order. A pixel sees those at most 3 rows and 3 columns
// away, and each row of distance lowers the score by 1/4.

!heads = tensor<?x?x?x64xbf16>

func.func @neighborhood_attention(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %columns = arith.constant 32 : i32
  %radius = arith.constant 3 : i32
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    score(%score, %batch, %head, %query, %key) {
      %query_row = arith.divsi %query, %columns : i32
      %key_row = arith.divsi %key, %columns : i32
      %offset = arith.subi %query_row, %key_row : i32
      %rows = math.absi %offset : i32
      %distance = arith.sitofp %rows : i32 to f32
      %slope = arith.constant -0.25 : f32
      %biased = math.fma %slope, %distance, %score : f32
      fuse.yield %biased : f32
    }
    mask(%batch, %head, %query, %key) {
      %query_row = arith.divsi %query, %columns : i32
      %key_row = arith.divsi %key, %columns : i32
      %down = arith.subi %query_row, %key_row : i32
      %query_column = arith.remsi %query, %columns : i32
      %key_column = arith.remsi %key, %columns : i32
      %across = arith.subi %query_column, %key_column : i32
      %height = math.absi %down : i32
      %width = math.absi %across : i32
      %distance = arith.maxsi %height, %width : i32
      %visible = arith.cmpi sle, %distance, %radius : i32
      fuse.yield %visible : i1
    }
  return %out : !heads
}
