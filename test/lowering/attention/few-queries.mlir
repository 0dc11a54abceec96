// Known sizes send few long work tiles to the decoding kernel, which splits the keys.
// DEFINE: %{select} = tilefuse compile - --target sm_90a --report | FileCheck %s --check-prefix
// RUN: sed 's/QUERIES/64/; s/KEYS/4096/' %s | %{select} SPLIT
// RUN: sed 's/QUERIES/64/; s/KEYS/1024/' %s | %{select} WHOLE
// RUN: sed 's/QUERIES/256/; s/KEYS/32768/' %s | %{select} WHOLE
// RUN: sed 's/QUERIES/?/; s/KEYS/4096/' %s | %{select} WHOLE
// RUN: sed 's/QUERIES/64/; s/KEYS/4096/; s/%v : /%v deterministic : /' %s | %{select} WHOLE
// SPLIT: 2 kernels
// SPLIT: kernel f_k0_decode
// SPLIT: kernel f_k0_merge
// WHOLE: kernel f_k0{{$}}
// WHOLE-NOT: _decode

!queries = tensor<1x32xQUERIESx128xbf16>
!keys = tensor<1x8xKEYSx128xbf16>
func.func @f(%q: !queries, %k: !keys, %v: !keys) -> !queries {
  %out = fuse.attention %q, %k, %v : !queries, !keys, !keys -> !queries
  return %out : !queries
}
