// RUN: tilefuse-opt %s --split-input-file --verify-diagnostics --fuse-decompose --fuse-to-tile

// expected-error @+1 {{the result 'result0' updates "x", which is not the name of an argument}}
func.func @f(%a: tensor<4xf32>) -> (tensor<4xf32> {fuse.updates = "x"}) {
  return %a : tensor<4xf32>
}

// -----

// expected-error @+1 {{updates "arg0", so it needs the type 'tensor<4xf16>', but has 'tensor<4xf32>'}}
func.func @f(%a: tensor<4xf16>, %b: tensor<4xf32>) -> (tensor<4xf32> {fuse.updates = "arg0"}) {
  return %b : tensor<4xf32>
}

// -----

!t = tensor<4xf32>
// expected-error @+1 {{the result 'result1' updates "arg0", as an earlier result does}}
func.func @f(%a: !t) -> (!t {fuse.updates = "arg0"}, !t {fuse.updates = "arg0"}) {
  return %a, %a : !t, !t
}

// -----

func.func @f(%a: tensor<4xf8E5M2>) -> tensor<4xf8E5M2> {
  // expected-error @+1 {{cannot compute in an 8-bit float}}
  %y = arith.addf %a, %a : tensor<4xf8E5M2>
  return %y : tensor<4xf8E5M2>
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs either a 'scale', or a second result}}
  %y = fuse.quantize %x : tensor<4xf32> -> tensor<4xi8>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %s: f32) {
  // expected-error @+1 {{takes 'along' only with a 'scale', and 'group' only without one}}
  %y = fuse.quantize %x scale(%s : f32) group(2) : tensor<4xf32> -> tensor<4xi8>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{needs an axis to compute a scale over}}
  %y, %s = fuse.quantize %x : tensor<f32> -> tensor<i8>, tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs a positive group that divides the last axis of 'tensor<4xf32>', but has 3}}
  %y, %s = fuse.quantize %x group(3) : tensor<4xf32> -> tensor<4xi8>, tensor<1xf32>
  return
}

// -----

func.func @f(%x: tensor<?x4xf32>) {
  // expected-error @+1 {{needs the scales type 'tensor<?xf32>', but has 'tensor<?x1xf32>'}}
  %y, %s = fuse.quantize %x : tensor<?x4xf32> -> tensor<?x4xi8>, tensor<?x1xf32>
  return
}

// -----

func.func @f(%x: tensor<?x8xf32>, %t: tensor<?x4xf32>) {
  // expected-error @+1 {{needs an input with the axes [batch, heads, tokens, dimension]}}
  %y = fuse.rotary %x tables(%t, %t : tensor<?x4xf32>) : tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<1x1x?x8xf32>, %t: tensor<?x8xf32>) {
  // expected-error @+1 {{a static number of pairs from 1 to 4, but has 'tensor<?x8xf32>'}}
  %y = fuse.rotary %x tables(%t, %t : tensor<?x8xf32>) : tensor<1x1x?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<1x1x?x8xf32>, %t: tensor<?x4xf32>, %p: tensor<?xi32>) {
  // expected-error @+1 {{needs positions with the input's [batch, tokens]}}
  %y = fuse.rotary %x tables(%t, %t : tensor<?x4xf32>) positions(%p : tensor<?xi32>) : tensor<1x1x?x8xf32>
  return
}

// -----

func.func @f(%offsets: tensor<3xi32>) {
  // expected-error @+1 {{needs a first axis of 1 for packed tokens}}
  %p = fuse.positions offsets(%offsets : tensor<3xi32>) : tensor<2x5xi32>
  return
}

// -----

func.func @f(%n: tensor<3xi32>) {
  // expected-error @+1 {{needs offsets with one more entry than there are sequences}}
  %p = fuse.positions lengths(%n : tensor<3xi32>) offsets(%n : tensor<3xi32>) : tensor<1x5xi32>
  return
}

// -----

func.func @f(%t: tensor<9x4xf32>, %i: tensor<3xi32>) {
  // expected-error @+1 {{needs at least one tensor of indices, and an entry in 'along' for each}}
  %y = fuse.scatter %t into %t[%i : tensor<3xi32>] along [0, 1] : tensor<9x4xf32> into tensor<9x4xf32>
  return
}

// -----

func.func @f(%t: tensor<9x4xf32>, %i: tensor<3xi32>) {
  // expected-error @+1 {{needs the updates type 'tensor<3x9xf32>', but has 'tensor<9x4xf32>'}}
  %y = fuse.scatter %t into %t[%i : tensor<3xi32>] along [1] : tensor<9x4xf32> into tensor<9x4xf32>
  return
}

// -----

!new = tensor<2x4x1x8xf16>
func.func @f(%k: !new, %cache: tensor<2x4x9x8xf8E5M2>, %n: tensor<2xi32>) {
  // expected-error @+1 {{needs the same heads, dimension and element type in the new tokens}}
  %r:3 = fuse.append %k to %cache lengths(%n : tensor<2xi32>) : !new to tensor<2x4x9x8xf8E5M2>
  return
}

// -----

!new = tensor<2x4x1x8xf16>
func.func @f(%k: !new, %n: tensor<2xi32>) {
  // expected-error @+1 {{needs at least one cache, and new tokens and a result for each}}
  %r:3 = fuse.append %k, %k to %k lengths(%n : tensor<2xi32>) : !new, !new to !new
  return
}

// -----

!new = tensor<2x4x1x8xf16>
func.func @f(%k: !new, %cache: tensor<7x4x9x8xf16>, %n: tensor<2xi32>) {
  // expected-error @+1 {{needs a table, or caches with one entry of axis 0 for each sequence}}
  %r:3 = fuse.append %k to %cache lengths(%n : tensor<2xi32>) : !new to tensor<7x4x9x8xf16>
  return
}
