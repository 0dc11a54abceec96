// LayerNorm over the last axis, for any number of rows.

func.func @layer_norm(%x: tensor<?x768xbf16>, %weight: tensor<768xf32>, %bias: tensor<768xf32>)
    -> tensor<?x768xbf16> {
  %y = fuse.layer_norm %x weight(%weight : tensor<768xf32>) bias(%bias : tensor<768xf32>)
      epsilon(1.0e-5) : tensor<?x768xbf16>
  return %y : tensor<?x768xbf16>
}
