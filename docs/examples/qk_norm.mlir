// RMSNorm of each query and key head, read straight from a packed projection.
// A token holds 32 query heads, 8 key heads and 8 value heads of 128 elements.

!packed = tensor<?x6144xbf16>
!heads = tensor<?x48x128xbf16>
!queries = tensor<?x32x128xbf16>
!keys = tensor<?x8x128xbf16>
!weight = tensor<128xbf16>

func.func @qk_norm(%qkv: !packed, %q_weight: !weight, %k_weight: !weight) -> (!queries, !keys) {
  %heads = fuse.reshape %qkv : !packed -> !heads
  %raw_q = fuse.slice %heads[:, :32, :] : !heads -> !queries
  %raw_k = fuse.slice %heads[:, 32:40, :] : !heads -> !keys
  %q = fuse.rms_norm %raw_q weight(%q_weight : !weight) epsilon(1.0e-6) : !queries
  %k = fuse.rms_norm %raw_k weight(%k_weight : !weight) epsilon(1.0e-6) : !keys
  return %q, %k : !queries, !keys
}
