// Tiles suit a known length, so that little of the last one is padding.
// DEFINE: %{schedule} = tilefuse compile - --target sm_90a --emit tile | FileCheck %s --check-prefix
// RUN: sed 's/LENGTH/?/' %s | %{schedule} ANY
// RUN: sed s/LENGTH/256/ %s | %{schedule} TWO
// RUN: sed s/LENGTH/576/ %s | %{schedule} THREE

// ANY: rows = 128, columns = 128,
// TWO: rows = 128, columns = 128,
// THREE: rows = 192,

!heads = tensor<32x16xLENGTHx128xbf16>
func.func @f(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
  return %out : !heads
}
