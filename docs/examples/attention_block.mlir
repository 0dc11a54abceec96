// Several norms and attentions in one graph, which becomes several kernels and
// one launch plan. Normalised queries attend to their own sequence and to a
// memory; both answers are added to the residual stream, which is normalised.

!packed = tensor<?x?x24x64xbf16>  // batch, length, 8 heads each of Q, K and V, dimension
!split = tensor<?x24x?x64xbf16>
!heads = tensor<?x8x?x64xbf16>
!merged = tensor<?x?x8x64xbf16>
!tokens = tensor<?x?x512xbf16>

func.func @attention_block(%qkv: !packed, %memory_k: !heads, %memory_v: !heads,
    %residual: !tokens, %weight: tensor<512xf32>) -> (!tokens, !tokens) {
  %split = fuse.transpose %qkv order [0, 2, 1, 3] : !packed -> !split
  %raw_q = fuse.slice %split[:, :8, :, :] : !split -> !heads
  %raw_k = fuse.slice %split[:, 8:16, :, :] : !split -> !heads
  %v = fuse.slice %split[:, 16:, :, :] : !split -> !heads
  %q = fuse.rms_norm %raw_q epsilon(1.0e-6) : !heads
  %k = fuse.rms_norm %raw_k epsilon(1.0e-6) : !heads

  %own = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    mask(%batch, %head, %query, %key) {
      %visible = arith.cmpi sle, %key, %query : i32
      fuse.yield %visible : i1
    }
  %recalled = fuse.attention %q, %memory_k, %memory_v : !heads, !heads, !heads -> !heads
  %both = arith.addf %own, %recalled : !heads

  %batch = fuse.dim %qkv[0] : !packed
  %length = fuse.dim %qkv[1] : !packed
  %merged = fuse.transpose %both order [0, 2, 1, 3] : !heads -> !merged
  %update = fuse.reshape %merged sizes(%batch, %length) : !merged -> !tokens
  %sum = arith.addf %residual, %update : !tokens
  %y = fuse.layer_norm %sum weight(%weight : tensor<512xf32>) epsilon(1.0e-5) : !tokens
  return %y, %sum : !tokens, !tokens
}
