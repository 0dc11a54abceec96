// What an update in place costs, by who else reads the old value.
// RUN: tilefuse-opt %s --fuse-decompose --fuse-simplify --fuse-to-tile \
// RUN:   | FileCheck %s --implicit-check-not=tile.kernel --implicit-check-not=tile.workspace \
// RUN:       --implicit-check-not=tile.overwritten
// RUN: not tilefuse compile %s --function same_position --grad --emit fuse 2>&1 \
// RUN:   | FileCheck %s --check-prefix=GRAD

!m = tensor<64x64xf32>
!ids = tensor<64xi32>
!heads = tensor<?x2x?x64xf16>
!counts = tensor<?xi32>

module attributes {tile.target = "sm_90a"} {

// GRAD: cannot differentiate 'same_position': it updates 'arg0' in place
// CHECK-LABEL: func @same_position
// CHECK: tile.kernel
// CHECK: tile.load %arg0{{.*}} {tile.overwritten}
func.func @same_position(%a: !m {fuse.name = "arg0"}) -> (!m {fuse.updates = "arg0"}) {
  %y = fuse.softmax %a : !m
  return %y : !m
}

// The reader comes later in the graph, but runs first.
// CHECK-LABEL: func @ordered
// CHECK: tile.kernel {{.*}}fuse.reduce
// CHECK: tile.kernel {{.*}}fuse.softmax
// CHECK: tile.overwritten
func.func @ordered(%a: !m {fuse.name = "arg0"}) -> (!m {fuse.updates = "arg0"}, tensor<64xf32>) {
  %y = fuse.softmax %a : !m
  %most = fuse.reduce max %a over [0] : !m -> tensor<64xf32>
  return %y, %most : !m, tensor<64xf32>
}

// CHECK-LABEL: func @other_position
// CHECK: tile.workspace
// CHECK: tile.kernel {{.*}}"copy"
// CHECK: tile.kernel {{.*}}fuse.transpose
func.func @other_position(%a: !m {fuse.name = "arg0"}) -> (!m {fuse.updates = "arg0"}) {
  %y = fuse.transpose %a order [1, 0] : !m -> !m
  return %y : !m
}

// Only the rows that move are stored on the way, and not the table.
// CHECK-LABEL: func @move_rows
// CHECK: tile.workspace{{.*}}<64x64xf32
// CHECK: tile.kernel
// CHECK: tile.kernel
func.func @move_rows(%table: tensor<?x64xf32> {fuse.name = "arg0"}, %from: !ids, %to: !ids)
    -> (tensor<?x64xf32> {fuse.updates = "arg0"}) {
  %rows = fuse.gather %table[%from] along 0 : tensor<?x64xf32>, !ids -> !m
  %y = fuse.scatter %rows into %table[%to : !ids] along [0] : !m into tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}

// CHECK-LABEL: func @lengths_in_place
// CHECK: tile.kernel {{.*}}fuse.append
// CHECK: tile.kernel
// CHECK: tile.overwritten
func.func @lengths_in_place(%keys: !heads {fuse.name = "arg0"}, %lengths: !counts {fuse.name = "arg1"}, %k: !heads)
    -> (!heads {fuse.updates = "arg0"}, !counts {fuse.updates = "arg1"}, !counts) {
  %r:3 = fuse.append %k to %keys lengths(%lengths : !counts) : !heads to !heads
  return %r#0, %r#1, %r#2 : !heads, !counts, !counts
}

}
