// The graph that main.c runs, and whose weight train.c learns.

func.func @rms_norm(%x: tensor<?x4xf32>, %weight: tensor<4xf32>) -> tensor<?x4xf32> {
  %y = fuse.rms_norm %x weight(%weight : tensor<4xf32>) epsilon(1.0e-6) : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
