// RMSNorm with a weight that is stored around zero, as in Gemma. The 1 is added
// in f32, since bf16 would lose most digits of a small weight.

!rows = tensor<?x2304xbf16>

func.func @zero_centered_rms_norm(%x: !rows, %weight: tensor<2304xbf16>) -> !rows {
  %one = arith.constant dense<1.0> : tensor<2304xf32>
  %wide = arith.extf %weight : tensor<2304xbf16> to tensor<2304xf32>
  %gain = arith.addf %one, %wide : tensor<2304xf32>
  %y = fuse.rms_norm %x weight(%gain : tensor<2304xf32>) epsilon(1.0e-6) : !rows
  return %y : !rows
}
