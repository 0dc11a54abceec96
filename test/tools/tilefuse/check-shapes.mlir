// The compiler and the interpreter agree at the edges of the shape ops and
// reductions: dynamic bounds, steps, empty axes, rank 0 and narrow integers.

// DEFINE: %{check} = tilefuse run %s --check --function
// RUN: %{check} slices --shape x=11x9 --shape y=4
// RUN: %{check} slices --shape x=4x9 --shape y=2
// RUN: %{check} joins --shape x=6x4 --shape y=0x4 --shape ids=3x2
// RUN: %{check} joins --shape x=5x4 --shape y=3x4 --shape ids=3x2
// RUN: %{check} reductions --shape x=3x5x7 --shape i=300
// RUN: %{check} reductions --shape x=3x0x7 --shape i=0
// RUN: %{check} scalars --shape x=5x3 -i flag=false -i count=-3 -i gain=0.3

// RUN: not %{check} slices --shape x=4x9 --shape y=5 2>&1 | FileCheck %s --check-prefix=RANGE
// RANGE: axis 0 of 'x' is 4, but must be at least 5 (axis 0 of 'y') {{.*}} in fuse.slice at line 21
// RUN: not %{check} joins --shape x=6x4 --shape y=1x4 2>&1 | FileCheck %s --check-prefix=FILL
// FILL: is 28, but must be a multiple of 8 to fill the new shape in fuse.reshape

func.func @slices(%x: tensor<?x9xf32>, %y: tensor<?xf32>)
    -> (tensor<?x3xf32>, tensor<2x0xf32>, tensor<?x9xf32>) {
  %n = fuse.dim %y[0] : tensor<?xf32>
  %a = fuse.slice %x[%n::3, -8::3] : tensor<?x9xf32> -> tensor<?x3xf32>
  %b = fuse.slice %x[-3:-1, 4:4] : tensor<?x9xf32> -> tensor<2x0xf32>
  %c = fuse.slice %x[1:%n:2, :] : tensor<?x9xf32> -> tensor<?x9xf32>
  return %a, %b, %c : tensor<?x3xf32>, tensor<2x0xf32>, tensor<?x9xf32>
}

func.func @joins(%x: tensor<?x4xf16>, %y: tensor<?x4xf16>, %ids: tensor<?x?xi8>)
    -> (tensor<8x?x?xf16>, tensor<?xi32>) {
  %both = fuse.concat %x, %y along 0 : tensor<?x4xf16>, tensor<?x4xf16> -> tensor<?x4xf16>
  %pairs = fuse.reshape %both : tensor<?x4xf16> -> tensor<?x8xf16>
  %turned = fuse.transpose %pairs order [1, 0] : tensor<?x8xf16> -> tensor<8x?xf16>
  %picked = fuse.gather %turned[%ids] along 1
      : tensor<8x?xf16>, tensor<?x?xi8> -> tensor<8x?x?xf16>
  %count = fuse.dim %pairs[0] : tensor<?x8xf16>
  %numbers = fuse.iota along 0 sizes(%count) : tensor<?xi32>
  return %picked, %numbers : tensor<8x?x?xf16>, tensor<?xi32>
}

!x = tensor<?x?x?xbf16>
func.func @reductions(%x: !x, %i: tensor<?xi8>)
    -> (tensor<?x?xf32>, tensor<f64>, tensor<?xbf16>, !x, !x, tensor<i8>, tensor<i8>) {
  %a = fuse.reduce mean %x over [1] : !x -> tensor<?x?xf32>
  %b = fuse.reduce sum %x over [0, 1, 2] : !x -> tensor<f64>
  %c = fuse.reduce min %x over [0, 1] : !x -> tensor<?xbf16>
  %d = fuse.softmax %x over [0, 2] : !x
  %e = fuse.layer_norm %x over [1] epsilon(1.0e-5) : !x
  %f = fuse.reduce sum %i over [0] : tensor<?xi8> -> tensor<i8>
  %g = fuse.reduce max %i over [0] : tensor<?xi8> -> tensor<i8>
  return %a, %b, %c, %d, %e, %f, %g
      : tensor<?x?xf32>, tensor<f64>, tensor<?xbf16>, !x, !x, tensor<i8>, tensor<i8>
}

!y = tensor<?x3xf64>
func.func @scalars(%x: !y, %one: tensor<f64>, %row: tensor<1x3xf64>, %flag: i1, %count: i64,
    %gain: f64) -> (!y, !y, !y, tensor<f64>) {
  %rows = fuse.dim %x[0] : !y
  %total = arith.addi %rows, %count : i64
  %real = arith.sitofp %total : i64 to f64
  %factor = arith.mulf %real, %gain : f64
  %factors = fuse.broadcast %factor sizes(%rows) : f64 -> !y
  %repeated = fuse.broadcast %row sizes(%rows) : tensor<1x3xf64> -> !y
  %product = arith.mulf %factors, %repeated : !y
  %y = arith.select %flag, %x, %product : !y
  %squared = arith.mulf %one, %one : tensor<f64>
  return %y, %y, %x, %squared : !y, !y, !y, tensor<f64>
}
