// The benchmark's norms, for a WIDTH that the test fills in.

!row = tensor<WIDTHxbf16>
!rows = tensor<?xWIDTHxbf16>

func.func @rms_norm(%x: !rows, %weight: !row) -> !rows {
  %y = fuse.rms_norm %x weight(%weight : !row) epsilon(1.0e-5) : !rows
  return %y : !rows
}

func.func @layer_norm(%x: !rows, %weight: !row, %bias: !row) -> !rows {
  %y = fuse.layer_norm %x weight(%weight : !row) bias(%bias : !row) epsilon(1.0e-5) : !rows
  return %y : !rows
}

func.func @add_rms_norm(%x: !rows, %residual: !rows, %weight: !row) -> (!rows, !rows) {
  %sum = arith.addf %x, %residual : !rows
  %y = fuse.rms_norm %sum weight(%weight : !row) epsilon(1.0e-5) : !rows
  return %y, %sum : !rows, !rows
}

func.func @add_layer_norm(%x: !rows, %residual: !rows, %weight: !row, %bias: !row)
    -> (!rows, !rows) {
  %sum = arith.addf %x, %residual : !rows
  %y = fuse.layer_norm %sum weight(%weight : !row) bias(%bias : !row) epsilon(1.0e-5) : !rows
  return %y, %sum : !rows, !rows
}
