// A row that would crowd the cache is written past it, and a fence follows.

// RUN: tilefuse compile %s --target host --emit asm | FileCheck %s
// RUN: tilefuse run %s --device cpu --shape x=3x65536 --check

// CHECK-DAG: vmovntps
// CHECK-DAG: sfence

func.func @wide(%x: tensor<?x65536xf32>) -> tensor<?x65536xf32> {
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x65536xf32>
  return %y : tensor<?x65536xf32>
}
