// What the backward takes, under each option.

// DEFINE: %{opt} = tilefuse-opt %s --fuse-decompose --fuse-simplify
// DEFINE: %{names} = grep _backward | sed -E 's/%arg[0-9]+: |tensor<[^>]*> |\{fuse.name = "|"\}//g'
// RUN: %{opt} --fuse-differentiate | %{names} | FileCheck %s --check-prefix=ALL
// RUN: %{opt} --fuse-differentiate=memory-saving | %{names} | FileCheck %s --check-prefix=SAVING
// RUN: %{opt} --fuse-differentiate="arguments=2 results=0" | %{names} | FileCheck %s --check-prefix=LAST

!rows = tensor<?x8xbf16>
!row = tensor<8xf32>

// The bias's gradient needs no value of the forward, not even for its size.
// ALL:    @norm_backward(arg0, arg1, saved0, saved1, grad_result0) -> (grad_arg0, grad_arg1, grad_arg2)
// SAVING: @norm_backward(arg1, arg2, result0, saved0, grad_result0) ->
// LAST:   @norm_backward(grad_result0) -> (grad_arg2)
func.func @norm(%x: !rows, %w: !row, %b: !row) -> !rows {
  %y = fuse.layer_norm %x weight(%w : !row) bias(%b : !row) epsilon(1.0e-5) : !rows
  return %y : !rows
}

// ALL:    @residual_backward(arg2, result1, saved0, grad_result0, grad_result1) ->
// SAVING: @residual_backward(arg2, result0, saved0, grad_result0, grad_result1) ->
// LAST:   @residual_backward(result1, saved0, grad_result0) -> (grad_arg2)
func.func @residual(%x: !rows, %residual: !rows, %w: !row) -> (!rows, !rows) {
  %sum = arith.addf %x, %residual : !rows
  %y = fuse.rms_norm %sum weight(%w : !row) epsilon(1.0e-5) : !rows
  return %y, %sum : !rows, !rows
}

// To keep the result would free nothing.
// ALL:    @gated_backward(arg0, arg1, arg2, saved0, grad_result0) ->
// SAVING: @gated_backward(arg0, arg1, arg2, saved0, grad_result0) ->
func.func @gated(%x: !rows, %gate: !rows, %w: !row) -> !rows {
  %gated = arith.mulf %x, %gate : !rows
  %y = fuse.rms_norm %gated weight(%w : !row) epsilon(1.0e-5) : !rows
  return %y : !rows
}

// Without a statistic it is no norm, and nothing is divided.
// SAVING: @affine_backward(arg0, arg1, grad_result0) ->
func.func @affine(%x: tensor<4x8xf32>, %w: !row, %b: !row) -> tensor<4x8xf32> {
  %ws = fuse.broadcast %w : !row -> tensor<4x8xf32>
  %bs = fuse.broadcast %b : !row -> tensor<4x8xf32>
  %y = math.fma %x, %ws, %bs : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// ALL: @clash_backward(grad_result0) -> (grad_x_, grad_grad_x, grad_arg2)
func.func @clash(%x: !row {fuse.name = "x"}, %g: !row {fuse.name = "grad_x"}, %unused: !row) -> !row {
  %y = arith.addf %x, %g : !row
  return %y : !row
}
