// All that lies between the QKV projection and attention, in one kernel: RMSNorm
// of each query and key head, rotary embedding, and the append to a paged fp8
// cache. Tokens are packed, so one batch may mix prompts and decoding steps.
// A token holds 32 query heads, 8 key heads and 8 value heads of 128 elements.

!projection = tensor<?x6144xbf16>
!by_token = tensor<1x?x48x128xbf16>
!heads = tensor<1x48x?x128xbf16>
!queries = tensor<1x32x?x128xbf16>
!keys = tensor<1x8x?x128xbf16>
!bytes = tensor<1x8x?x128xf8E4M3FN>
!cache = tensor<?x8x16x128xf8E4M3FN>
!weight = tensor<128xbf16>
!angles = tensor<?x64xf32>
!counts = tensor<?xi32>
!positions = tensor<1x?xi32>

func.func @norm_rotate_append(
    %qkv: !projection, %q_weight: !weight, %k_weight: !weight, %cos: !angles, %sin: !angles,
    %keys: !cache, %values: !cache, %k_scale: f32, %v_scale: f32,
    %lengths: !counts, %table: tensor<?x?xi32>, %offsets: !counts)
    -> (!queries, !cache {fuse.updates = "keys"}, !cache {fuse.updates = "values"}, !counts, !counts) {
  %by_token = fuse.reshape %qkv : !projection -> !by_token
  %heads = fuse.transpose %by_token order [0, 2, 1, 3] : !by_token -> !heads
  %raw_q = fuse.slice %heads[:, :32, :, :] : !heads -> !queries
  %raw_k = fuse.slice %heads[:, 32:40, :, :] : !heads -> !keys
  %v = fuse.slice %heads[:, 40:, :, :] : !heads -> !keys

  %normed_q = fuse.rms_norm %raw_q weight(%q_weight : !weight) epsilon(1.0e-6) : !queries
  %normed_k = fuse.rms_norm %raw_k weight(%k_weight : !weight) epsilon(1.0e-6) : !keys

  %tokens = fuse.dim %qkv[0] : !projection
  %positions = fuse.positions lengths(%lengths : !counts) offsets(%offsets : !counts)
      sizes(%tokens) : !positions
  %q = fuse.rotary %normed_q tables(%cos, %sin : !angles) positions(%positions : !positions) : !queries
  %k = fuse.rotary %normed_k tables(%cos, %sin : !angles) positions(%positions : !positions) : !keys

  %k_bytes = fuse.quantize %k scale(%k_scale : f32) : !keys -> !bytes
  %v_bytes = fuse.quantize %v scale(%v_scale : f32) : !keys -> !bytes
  %new_keys, %new_values, %new_lengths, %status = fuse.append %k_bytes, %v_bytes to %keys, %values
      lengths(%lengths : !counts) table(%table : tensor<?x?xi32>) offsets(%offsets : !counts)
      : !bytes, !bytes to !cache, !cache
  return %q, %new_keys, %new_values, %new_lengths, %status : !queries, !cache, !cache, !counts, !counts
}
