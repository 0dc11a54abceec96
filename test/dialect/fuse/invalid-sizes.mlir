// RUN: tilefuse-opt %s --split-input-file --verify-diagnostics --fuse-simplify

func.func @size_from_argument(%x: f32, %n: i64) {
  // expected-error @+1 {{needs sizes computed from fuse.dim and constants}}
  %y = fuse.broadcast %x sizes(%n) : f32 -> tensor<?xf32>
  return
}

// -----

func.func @negative_size(%x: f32) {
  %n = arith.constant -1 : i64
  // expected-error @+1 {{has a size that is -1, but must be at least 0}}
  %y = fuse.broadcast %x sizes(%n) : f32 -> tensor<?xf32>
  return
}

// -----

func.func @contradiction(%x: tensor<?xf32>) {
  %four = fuse.reshape %x : tensor<?xf32> -> tensor<4xf32>
  // expected-error @+1 {{has a size that is 5, but must be 4}}
  %five = fuse.reshape %x : tensor<?xf32> -> tensor<5xf32>
  return
}

// -----

func.func @indivisible(%x: tensor<10xf32>) {
  // expected-error @+1 {{has a size that is 10, but must be a multiple of 4}}
  %y = fuse.reshape %x : tensor<10xf32> -> tensor<?x4xf32>
  return
}

// -----

func.func @overflow(%x: f32) {
  // expected-error @+1 {{has a size that is too large to compute}}
  %y = fuse.broadcast %x : f32 -> tensor<4294967296x4294967296xf32>
  return
}
