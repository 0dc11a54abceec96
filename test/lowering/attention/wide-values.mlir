// Few keys favour three warpgroups, but ptxas would refuse them this accumulator.
// RUN: tilefuse compile %s --target sm_90a --report | FileCheck %s
// CHECK: rows = 128,

!queries = tensor<?x?x?x64xbf16>
!keys = tensor<?x?x16x64xbf16>
!values = tensor<?x?x16x224xbf16>
!out = tensor<?x?x?x224xbf16>
func.func @f(%q: !queries, %k: !keys, %v: !values) -> !out {
  %out = fuse.attention %q, %k, %v : !queries, !keys, !values -> !out
  return %out : !out
}
