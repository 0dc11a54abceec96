func.func @norm(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %y = fuse.rms_norm %x epsilon(1.0e-6) : tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}
