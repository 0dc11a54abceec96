// A detached score passes no gradient to the query and the key.
// RUN: tilefuse run %s --grad --wrt k,bias --check | FileCheck %s

// CHECK: out grad_k: {{.*}} [{{(-?0, )+}}...]
// CHECK: check grad_bias: ok

!heads = tensor<1x1x?x16xf32>

func.func @f(%q: !heads, %k: !heads, %v: !heads, %bias: tensor<?xf32>) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    score(%score, %batch, %head, %query, %key) {
      %fixed = fuse.detach %score : f32
      %term = fuse.read %bias[%key] : tensor<?xf32>
      %sum = arith.addf %fixed, %term : f32
      fuse.yield %sum : f32
    }
  return %out : !heads
}
