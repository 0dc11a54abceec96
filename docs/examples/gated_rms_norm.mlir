// RMSNorm of a gated input, as in Mamba-2: y = norm(x * silu(gate)) * weight,
// where silu(g) = g / (1 + exp(-g)).

!rows = tensor<?x2048xbf16>
!wide = tensor<?x2048xf32>

func.func @gated_rms_norm(%x: !rows, %gate: !rows, %weight: tensor<2048xbf16>) -> !rows {
  %rows = fuse.dim %x[0] : !rows
  %one = arith.constant 1.0 : f32
  %ones = fuse.broadcast %one sizes(%rows) : f32 -> !wide
  %g = arith.extf %gate : !rows to !wide
  %negated = arith.negf %g : !wide
  %decay = math.exp %negated : !wide
  %denominator = arith.addf %ones, %decay : !wide
  %silu = arith.divf %g, %denominator : !wide

  %wide = arith.extf %x : !rows to !wide
  %gated = arith.mulf %wide, %silu : !wide
  %y = fuse.rms_norm %gated weight(%weight : tensor<2048xbf16>) epsilon(1.0e-5) : !wide -> !rows
  return %y : !rows
}
