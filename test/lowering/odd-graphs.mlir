// Graphs at the edges of what fusion handles, checked against the interpreter.
// DEFINE: %{check} = tilefuse run %s --check --function
// RUN: tilefuse compile %s --target sm_90a --emit asm -o %t.ptx
// RUN: tilefuse compile %s --target gfx942 --emit asm -o %t.s

// RUN: %{check} rank_zero
func.func @rank_zero(%x: tensor<f32>, %one: tensor<1x1xf32>) -> (tensor<f32>, tensor<1x1xf32>) {
  %y = math.tanh %x : tensor<f32>
  %n = fuse.rms_norm %one epsilon(1.0) : tensor<1x1xf32>
  return %y, %n : tensor<f32>, tensor<1x1xf32>
}

// RUN: %{check} nothing_to_reduce --shape x=5x0
// RUN: %{check} nothing_to_reduce --shape x=0x7
// RUN: %{check} nothing_to_reduce --shape x=3x700
func.func @nothing_to_reduce(%x: tensor<?x?xi32>, %none: tensor<4x0xf32>)
    -> (tensor<?xi32>, tensor<?xi32>, tensor<4xf32>) {
  %sum = fuse.reduce sum %x over [1] : tensor<?x?xi32> -> tensor<?xi32>
  %min = fuse.reduce min %x over [0] : tensor<?x?xi32> -> tensor<?xi32>
  %zeros = fuse.reduce sum %none over [1] : tensor<4x0xf32> -> tensor<4xf32>
  return %sum, %min, %zeros : tensor<?xi32>, tensor<?xi32>, tensor<4xf32>
}

// The tile divides neither the rows nor the groups, and the loops nest.
// RUN: %{check} nested_loops --shape x=7x130
func.func @nested_loops(%x: tensor<?x130xf32>) -> (tensor<?x130xf32>, tensor<?x10xf32>)
    attributes {tile.schedule = #tile.schedule<rows = 3, columns = 8>} {
  %y = fuse.layer_norm %x epsilon(1.0e-5) : tensor<?x130xf32>
  %groups = fuse.reshape %y : tensor<?x130xf32> -> tensor<?x10x13xf32>
  %max = fuse.reduce max %groups over [2] : tensor<?x10x13xf32> -> tensor<?x10xf32>
  return %y, %max : tensor<?x130xf32>, tensor<?x10xf32>
}

// RUN: %{check} middle_axes --shape x=3x5x7x33
func.func @middle_axes(%x: tensor<?x5x?x33xf64>) -> tensor<33x?x5x?xf64> {
  %n = fuse.softmax %x over [1, 2] : tensor<?x5x?x33xf64>
  %y = fuse.transpose %n order [3, 2, 1, 0] : tensor<?x5x?x33xf64> -> tensor<33x?x5x?xf64>
  return %y : tensor<33x?x5x?xf64>
}

// The statistics are needed along both axes.
// RUN: %{check} plus_transpose
func.func @plus_transpose(%x: tensor<24x24xf32>) -> tensor<24x24xf32> {
  %n = fuse.rms_norm %x epsilon(1.0e-6) : tensor<24x24xf32>
  %t = fuse.transpose %n order [1, 0] : tensor<24x24xf32> -> tensor<24x24xf32>
  %y = arith.addf %n, %t : tensor<24x24xf32>
  return %y : tensor<24x24xf32>
}

// RUN: %{check} dynamic_pieces --shape a=3x9 --shape b=3x20
// RUN: %{check} dynamic_pieces --shape a=3x0 --shape b=3x8
func.func @dynamic_pieces(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %joined = fuse.concat %a, %b, %a along 1
      : tensor<?x?xf32>, tensor<?x?xf32>, tensor<?x?xf32> -> tensor<?x?xf32>
  %n = fuse.layer_norm %joined epsilon(1.0e-5) : tensor<?x?xf32>
  %y = fuse.slice %n[:, 1:-2:3] : tensor<?x?xf32> -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// Indices outside the axis give zeros, also where the source is computed.
// RUN: %{check} gathered_twice -i ids=0,5,-1,2,6,100,3
func.func @gathered_twice(%x: tensor<6x6xf32>, %ids: tensor<7xi32>) -> tensor<7x7xf32> {
  %p = fuse.softmax %x : tensor<6x6xf32>
  %rows = fuse.gather %p[%ids] along 0 : tensor<6x6xf32>, tensor<7xi32> -> tensor<7x6xf32>
  %y = fuse.gather %rows[%ids] along 1 : tensor<7x6xf32>, tensor<7xi32> -> tensor<7x7xf32>
  return %y : tensor<7x7xf32>
}

// An index comes from a reduction in the same kernel.
// RUN: %{check} row_of_maximum
func.func @row_of_maximum(%ids: tensor<9x3xi8>, %table: tensor<12x40xf16>) -> tensor<9x40xf16> {
  %last = fuse.reduce max %ids over [1] : tensor<9x3xi8> -> tensor<9xi8>
  %y = fuse.gather %table[%last] along 0 : tensor<12x40xf16>, tensor<9xi8> -> tensor<9x40xf16>
  return %y : tensor<9x40xf16>
}

// RUN: %{check} booleans --shape keep=5x37 -i limit=20
func.func @booleans(%keep: tensor<?x37xi1>, %limit: i32) -> (tensor<?x37xi1>, tensor<?xi32>) {
  %rows = fuse.dim %keep[0] : tensor<?x37xi1>
  %column = fuse.iota along 1 sizes(%rows) : tensor<?x37xi32>
  %limits = fuse.broadcast %limit sizes(%rows) : i32 -> tensor<?x37xi32>
  %early = arith.cmpi slt, %column, %limits : tensor<?x37xi32>
  %both = arith.andi %keep, %early : tensor<?x37xi1>
  %ones = arith.extui %both : tensor<?x37xi1> to tensor<?x37xi32>
  %count = fuse.reduce sum %ones over [1] : tensor<?x37xi32> -> tensor<?xi32>
  return %both, %count : tensor<?x37xi1>, tensor<?xi32>
}

// Neither the operand nor the result can be a view, and the scale is computed.
// RUN: %{check} copied_heads -i temperature=3
func.func @copied_heads(%x: tensor<1x2x3x5x8xf32>, %temperature: f32)
    -> (tensor<1x2x3x5x8xf32>, tensor<1x6x5xf32>, tensor<1x6x5xf32>) {
  %q = fuse.reshape %x : tensor<1x2x3x5x8xf32> -> tensor<1x6x5x8xf32>
  %scale = math.rsqrt %temperature : f32
  %out, %lse = fuse.attention %q, %q, %q scale(%scale : f32)
      : tensor<1x6x5x8xf32>, tensor<1x6x5x8xf32>, tensor<1x6x5x8xf32>
      -> tensor<1x6x5x8xf32>, tensor<1x6x5xf32>
  %y = fuse.reshape %out : tensor<1x6x5x8xf32> -> tensor<1x2x3x5x8xf32>
  return %y, %lse, %lse : tensor<1x2x3x5x8xf32>, tensor<1x6x5xf32>, tensor<1x6x5xf32>
}

// Attention has no keys to see, and its region has nothing to read.
// RUN: %{check} no_keys
func.func @no_keys(%q: tensor<1x2x3x8xf32>, %k: tensor<1x0x2x8xf32>, %bias: tensor<0xf32>)
    -> tensor<1x2x3x8xf32> {
  %keys = fuse.transpose %k order [0, 2, 1, 3] : tensor<1x0x2x8xf32> -> tensor<1x2x0x8xf32>
  %logs = math.log %bias : tensor<0xf32>
  %out = fuse.attention %q, %keys, %keys
      : tensor<1x2x3x8xf32>, tensor<1x2x0x8xf32>, tensor<1x2x0x8xf32> -> tensor<1x2x3x8xf32>
    score(%score, %batch, %head, %query, %key) {
      %extra = fuse.read %logs[%key] : tensor<0xf32>
      %biased = arith.addf %score, %extra : f32
      fuse.yield %biased : f32
    }
  return %out : tensor<1x2x3x8xf32>
}

// Only the log-sum-exp is needed, and the keys repeat over heads.
// RUN: %{check} only_lse --shape q=2x4x9x16
func.func @only_lse(%q: tensor<2x4x?x16xf32>, %k: tensor<2x11x16xf32>) -> tensor<2x?x4xf32> {
  %keys = fuse.broadcast %k along [0, 2, 3] : tensor<2x11x16xf32> -> tensor<2x4x11x16xf32>
  %out, %lse = fuse.attention %q, %keys, %keys
      : tensor<2x4x?x16xf32>, tensor<2x4x11x16xf32>, tensor<2x4x11x16xf32>
      -> tensor<2x4x?x16xf32>, tensor<2x4x?xf32>
  %y = fuse.transpose %lse order [0, 2, 1] : tensor<2x4x?xf32> -> tensor<2x?x4xf32>
  return %y : tensor<2x?x4xf32>
}

// Only the source's type says that the reshaped tensor is empty.
// RUN: %{check} reshape_of_nothing --shape like=3x2x0x16 --grad
func.func @reshape_of_nothing(%x: tensor<?x0x32xf32>, %like: tensor<?x2x?x16xf32>)
    -> (tensor<?x2x?x16xf32>, tensor<?x2xf32>) {
  %a = fuse.dim %like[0] : tensor<?x2x?x16xf32>
  %b = fuse.dim %like[2] : tensor<?x2x?x16xf32>
  %r = fuse.reshape %x sizes(%a, %b) : tensor<?x0x32xf32> -> tensor<?x2x?x16xf32>
  %o = fuse.attention %r, %like, %like
      : tensor<?x2x?x16xf32>, tensor<?x2x?x16xf32>, tensor<?x2x?x16xf32> -> tensor<?x2x?x16xf32>
  %s = fuse.reduce sum %r over [2, 3] : tensor<?x2x?x16xf32> -> tensor<?x2xf32>
  return %o, %s : tensor<?x2x?x16xf32>, tensor<?x2xf32>
}

// One kernel needs the maximum at two positions, and runs it over another axis at each.
// RUN: %{check} reduced_twice --shape x=45x2 --shape scales=45
func.func @reduced_twice(%x: tensor<?x2xf32>, %scales: tensor<?xf32>)
    -> (tensor<?xf32>, tensor<?xf32>, tensor<?x2xf32>) {
  %exp = math.exp %x : tensor<?x2xf32>
  %peak = fuse.reduce max %exp over [1] : tensor<?x2xf32> -> tensor<?xf32>
  %negated = arith.negf %peak : tensor<?xf32>
  %both = fuse.concat %peak, %negated along 0 : tensor<?xf32>, tensor<?xf32> -> tensor<?xf32>
  %sum = arith.addf %exp, %x : tensor<?x2xf32>
  %scaled = arith.mulf %peak, %scales : tensor<?xf32>
  %weights = fuse.softmax %scaled over [0] : tensor<?xf32> -> tensor<?xf32>
  return %weights, %both, %sum : tensor<?xf32>, tensor<?xf32>, tensor<?x2xf32>
}
