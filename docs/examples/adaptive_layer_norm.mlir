// LayerNorm with a scale and a shift for each batch entry, as in diffusion
// transformers: y = norm(x) * (1 + scale) + shift.

!tokens = tensor<?x?x1152xf16>
!wide = tensor<?x?x1152xf32>
!entries = tensor<?x1152xf32>

func.func @adaptive_layer_norm(%x: !tokens, %scale: !entries, %shift: !entries) -> !tokens {
  %batch = fuse.dim %x[0] : !tokens
  %length = fuse.dim %x[1] : !tokens
  %one = arith.constant 1.0 : f32
  %ones = fuse.broadcast %one sizes(%batch) : f32 -> !entries
  %gain = arith.addf %ones, %scale : !entries
  %gains = fuse.broadcast %gain along [0, 2] sizes(%batch, %length) : !entries -> !wide
  %shifts = fuse.broadcast %shift along [0, 2] sizes(%batch, %length) : !entries -> !wide

  %normed = fuse.layer_norm %x epsilon(1.0e-6) : !tokens -> !wide
  %modulated = math.fma %normed, %gains, %shifts : !wide
  %y = arith.truncf %modulated : !wide to !tokens
  return %y : !tokens
}
