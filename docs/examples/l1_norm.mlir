// A norm that the compiler has no op for: it divides by the mean absolute
// deviation, y = (x - mean(x)) / (mean(|x - mean(x)|) + 1e-5) * weight.

!rows = tensor<?x1024xf16>
!wide = tensor<?x1024xf32>
!column = tensor<?xf32>

func.func @l1_norm(%x: !rows, %weight: tensor<1024xf32>) -> !rows {
  %rows = fuse.dim %x[0] : !rows
  %wide = arith.extf %x : !rows to !wide
  %mean = fuse.reduce mean %wide over [1] : !wide -> !column
  %means = fuse.broadcast %mean along [0] sizes(%rows) : !column -> !wide
  %centered = arith.subf %wide, %means : !wide

  %distance = math.absf %centered : !wide
  %deviation = fuse.reduce mean %distance over [1] : !wide -> !column
  %epsilon = arith.constant 1.0e-5 : f32
  %epsilons = fuse.broadcast %epsilon sizes(%rows) : f32 -> !column
  %spread = arith.addf %deviation, %epsilons : !column

  // One division a row is cheaper than one for each element.
  %one = arith.constant 1.0 : f32
  %ones = fuse.broadcast %one sizes(%rows) : f32 -> !column
  %factor = arith.divf %ones, %spread : !column
  %factors = fuse.broadcast %factor along [0] sizes(%rows) : !column -> !wide
  %weights = fuse.broadcast %weight sizes(%rows) : tensor<1024xf32> -> !wide
  %normed = arith.mulf %centered, %factors : !wide
  %weighted = arith.mulf %normed, %weights : !wide
  %y = arith.truncf %weighted : !wide to !rows
  return %y : !rows
}
