// Two kernels, with a buffer in the workspace between them.

!heads = tensor<?x?x?x64xbf16>

func.func @two_steps(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %normed = fuse.rms_norm %q epsilon(1.0e-6) : !heads
  %out = fuse.attention %normed, %k, %v : !heads, !heads, !heads -> !heads
  return %out : !heads
}
