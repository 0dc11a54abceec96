// The backward pass is made of the kernels that its gradients need.
// DEFINE: %{kernels} = tilefuse compile - --target sm_90a --grad --report

// RUN: sed s/DIMENSION/128/ %s | %{kernels} --wrt q --wrt k --wrt v | FileCheck %s --check-prefix=ALL
// ALL: fused: the terms of each row of attention
// ALL: fused: attention's gradient for keys and values, its score region
// ALL: fused: attention's gradient for queries, its score region

// RUN: sed s/DIMENSION/128/ %s | %{kernels} --wrt v | FileCheck %s --check-prefix=VALUES --implicit-check-not='for queries' --implicit-check-not='for keys'
// VALUES: fused: attention's gradient for values,

// Both gradients of the keys' side would not fit the registers.
// RUN: sed s/DIMENSION/256/ %s | %{kernels} --wrt k --wrt v | FileCheck %s --check-prefix=APART
// APART: fused: attention's gradient for keys,
// APART: fused: attention's gradient for values,

// Matmuls use the tensor cores and TMA, and only the work queue's ticket is atomic.
// RUN: sed s/DIMENSION/64/ %s | tilefuse compile - --target sm_90a --grad --wrt q --wrt k --wrt v --emit asm | grep -v 'atom.global.add.u32' | FileCheck %s --check-prefix=PTX --implicit-check-not=atom. --implicit-check-not='{{(atom|red)\..*f32}}'
// PTX-LABEL: .entry {{.*}}_keys
// PTX-DAG: cp.async.bulk.tensor
// PTX-DAG: wgmma.mma_async
// PTX-LABEL: .entry {{.*}}_queries
// PTX-DAG: cp.async.bulk.tensor
// PTX-DAG: wgmma.mma_async

// The second kernel uses programmatic dependent launch, on a chip that has it.
// RUN: sed s/DIMENSION/64/ %s | tilefuse compile - --target sm_90a --grad --wrt q --wrt k --wrt v --emit plan | FileCheck %s --check-prefix=EARLY
// EARLY: _keys"
// EARLY: "starts_early": false
// EARLY: _queries"
// EARLY-NOT: "name"
// EARLY: "starts_early": true
// RUN: sed s/DIMENSION/64/ %s | tilefuse compile - --target sm_80 --grad --wrt q --wrt k --wrt v --emit plan | not grep '"starts_early": true'

// A captured tensor's gradient is a sum of floats, or of integers if its bits must repeat.
// RUN: sed s/DIMENSION/64/ %s | tilefuse compile - --target sm_90a --grad --wrt slopes --emit tile | FileCheck %s --check-prefix=FLOATS
// FLOATS: tile.store combine<sum> {{.*}} -> !tile.view<?xf32
// RUN: sed s/DIMENSION/64/ %s | tilefuse compile - --target sm_90a --grad --wrt slopes --deterministic --emit tile | FileCheck %s --check-prefix=INTEGERS
// INTEGERS: tile.store combine<max> {{.*}} -> !tile.view<i64
// INTEGERS: tile.store combine<sum> {{.*}} -> !tile.view<?xi64

// A term is a sum over one tile, so the largest is measured on the same tiles.
// RUN: sed s/DIMENSION/64/ %s | tilefuse compile - --target sm_80 --grad --deterministic --emit tile | FileCheck %s --check-prefix=TERMS
// TERMS: _measure" {{.*}}<[[TILE:rows = [0-9]+, columns = [0-9]+]],
// TERMS: _queries" {{.*}}<[[TILE]],

!heads = tensor<?x?x?xDIMENSIONxbf16>

func.func @attention(%q: !heads, %k: !heads, %v: !heads, %slopes: tensor<?xf32>) -> !heads {
  %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
    score(%score, %batch, %head, %query, %key) {
      %slope = fuse.read %slopes[%head] : tensor<?xf32>
      %position = arith.sitofp %key : i32 to f32
      %biased = math.fma %slope, %position, %score : f32
      fuse.yield %biased : f32
    }
  return %out : !heads
}
