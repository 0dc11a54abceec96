// A residual add and RMSNorm that allocate nothing: the sum replaces the
// residual, and its norm replaces the input.

!rows = tensor<?x4096xbf16>

func.func @add_rms_norm_in_place(%x: !rows, %residual: !rows, %weight: tensor<4096xbf16>)
    -> (!rows {fuse.updates = "x"}, !rows {fuse.updates = "residual"}) {
  %sum = arith.addf %x, %residual : !rows
  %y = fuse.rms_norm %sum weight(%weight : tensor<4096xbf16>) epsilon(1.0e-6) : !rows
  return %y, %sum : !rows, !rows
}
