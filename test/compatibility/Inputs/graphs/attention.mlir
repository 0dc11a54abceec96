!q = tensor<2x4x?x8xf32>
!kv = tensor<2x2x?x8xf32>
!lse = tensor<2x4x?xf32>

module {
  func.func @regions(%q: !q, %k: !kv, %v: !kv, %scale: f32, %sinks: tensor<4xf32>,
      %bias: tensor<4x?xf32>, %window: i32, %seed: i64, %step: i64) -> (!q, !lse) {
    %out, %lse = fuse.attention %q, %k, %v scale(%scale : f32) sinks(%sinks : tensor<4xf32>)
        dropout(0.25) seed(%seed : i64) offset(%step : i64) : !q, !kv, !kv -> !q, !lse
      score(%score, %batch, %head, %query, %key) {
        %wide = arith.extsi %key : i32 to i64
        %read = fuse.read %bias[%head, %wide : i64] : tensor<4x?xf32>
        %moved = arith.addf %score, %read : f32
        fuse.yield %moved : f32
      }
      mask(%batch, %head, %query, %key, %queries, %keys) {
        %cached = arith.subi %keys, %queries : i32
        %position = arith.addi %query, %cached : i32
        %distance = arith.subi %position, %key : i32
        %visible = arith.cmpi ult, %distance, %window : i32
        fuse.yield %visible : i1
      }
    return %out, %lse : !q, !lse
  }

  func.func @packed(%x: tensor<1x2x6x8xf32>, %offsets: tensor<3xi32>) -> tensor<1x2x6x8xf32> {
    %out = fuse.attention %x, %x, %x
        key_offsets(%offsets : tensor<3xi32>) query_offsets(%offsets : tensor<3xi32>)
        : tensor<1x2x6x8xf32>, tensor<1x2x6x8xf32>, tensor<1x2x6x8xf32> -> tensor<1x2x6x8xf32>
    return %out : tensor<1x2x6x8xf32>
  }

  func.func @cached(%q: tensor<2x4x1x8xf32>, %pages: tensor<4x2x4x8xf8E4M3FN>,
      %lengths: tensor<2xi32>, %table: tensor<2x2xi32>, %key_scale: tensor<f32>,
      %value_scale: tensor<2xf32>) -> (tensor<2x4x1x8xf32>, tensor<2xi32>) {
    %out, %status = fuse.attention %q, %pages, %pages lengths(%lengths : tensor<2xi32>)
        table(%table : tensor<2x2xi32>) key_scale(%key_scale : tensor<f32>)
        value_scale(%value_scale : tensor<2xf32>) deterministic
        : tensor<2x4x1x8xf32>, tensor<4x2x4x8xf8E4M3FN>, tensor<4x2x4x8xf8E4M3FN>
        -> tensor<2x4x1x8xf32> status tensor<2xi32>
    return %out, %status : tensor<2x4x1x8xf32>, tensor<2xi32>
  }
}
