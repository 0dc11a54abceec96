// Probabilities from logits, at a temperature that is chosen for each call.

!logits = tensor<?x32000xf16>
!wide = tensor<?x32000xf32>

func.func @softmax(%logits: !logits, %temperature: f32) -> !wide {
  %one = arith.constant 1.0 : f32
  %sharpness = arith.divf %one, %temperature : f32
  %rows = fuse.dim %logits[0] : !logits
  %factor = fuse.broadcast %sharpness sizes(%rows) : f32 -> !wide
  %wide = arith.extf %logits : !logits to !wide
  %scaled = arith.mulf %wide, %factor : !wide
  %probabilities = fuse.softmax %scaled : !wide
  return %probabilities : !wide
}
