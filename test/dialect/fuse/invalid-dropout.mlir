// RUN: tilefuse-opt %s --split-input-file --verify-diagnostics

func.func @probability_above_one(%x: tensor<8xf32>, %seed: i64) {
  // expected-error @+1 {{needs a probability from 0 to 1, but has 1.5}}
  %y = fuse.dropout %x probability(1.5) seed(%seed : i64) : tensor<8xf32>
  return
}

// -----

func.func @whole_number(%x: tensor<8xf32>, %seed: i64) {
  // expected-error @+1 {{needs a probability with a decimal point}}
  %y = fuse.dropout %x probability(0) seed(%seed : i64) : tensor<8xf32>
  return
}

// -----

func.func @no_seed(%x: tensor<8xf32>) {
  // expected-error @+1 {{needs a seed for its dropout}}
  %y = fuse.dropout %x probability(0.5) : tensor<8xf32>
  return
}

// -----

func.func @many_seeds(%x: tensor<8xf32>, %seed: tensor<8xi64>) {
  // expected-error @+1 {{must be i64 or tensor<i64>}}
  %y = fuse.dropout %x probability(0.5) seed(%seed : tensor<8xi64>) : tensor<8xf32>
  return
}

// -----

!heads = tensor<1x2x4x8xf16>
func.func @seed_without_dropout(%q: !heads, %seed: i64) {
  // expected-error @+1 {{needs exactly one dropout probability}}
  %y = fuse.attention %q, %q, %q seed(%seed : i64) : !heads, !heads, !heads -> !heads
  return
}
