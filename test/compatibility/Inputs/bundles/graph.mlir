!heads = tensor<?x?x?x64xbf16>

func.func @block(%q: !heads, %k: !heads, %v: !heads, %weight: tensor<64xf32>, %ids: tensor<?xi32>,
    %epsilon: f32) -> !heads {
  %normal = fuse.rms_norm %q weight(%weight : tensor<64xf32>) epsilon(%epsilon : f32) : !heads
  %out = fuse.attention %normal, %k, %v : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %mine = fuse.read %ids[%query] : tensor<?xi32>
      %theirs = fuse.read %ids[%key] : tensor<?xi32>
      %same = arith.cmpi eq, %mine, %theirs : i32
      fuse.yield %same : i1
    }
  return %out : !heads
}
