// A residual add in place, RMSNorm, and quantisation to fp8 with a scale for
// each row, in one kernel.

!rows = tensor<?x4096xbf16>
!wide = tensor<?x4096xf32>
!bytes = tensor<?x4096xf8E4M3FN>

func.func @add_rms_norm_fp8(%x: !rows, %residual: !rows, %weight: tensor<4096xbf16>)
    -> (!bytes, tensor<?xf32>, !rows {fuse.updates = "residual"}) {
  %sum = arith.addf %x, %residual : !rows
  %normed = fuse.rms_norm %sum weight(%weight : tensor<4096xbf16>) epsilon(1.0e-6) : !rows -> !wide
  %y, %scales = fuse.quantize %normed : !wide -> !bytes, tensor<?xf32>
  return %y, %scales, %sum : !bytes, tensor<?xf32>, !rows
}
