// A residual add and RMSNorm in one kernel. The sum is a second result, since
// the next layer needs it too.

!rows = tensor<?x4096xbf16>

func.func @add_rms_norm(%x: !rows, %residual: !rows, %weight: tensor<4096xf32>) -> (!rows, !rows) {
  %sum = arith.addf %x, %residual : !rows
  %y = fuse.rms_norm %sum weight(%weight : tensor<4096xf32>) epsilon(1.0e-6) : !rows
  return %y, %sum : !rows, !rows
}
