// Tiles suit a known length, so that little of the last one is padding.
// DEFINE: %{schedule} = tilefuse compile - --target sm_90a --emit tile | FileCheck %s --check-prefix
// RUN: sed 's/LENGTH/?/' %s | %{schedule} ANY
// RUN: sed s/LENGTH/197/ %s | %{schedule} SHORT
// RUN: sed s/LENGTH/576/ %s | %{schedule} THREE

// ANY: rows = 192, columns = 128,
// SHORT: rows = 128, columns = 112,
// THREE: rows = 192, columns = 128,

!heads = tensor<?x?xLENGTHx64xbf16>
func.func @f(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
  return %out : !heads
}
