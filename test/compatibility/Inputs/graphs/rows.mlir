!rows = tensor<?x8xf32>
!cube = tensor<?x2x8xf32>
!row = tensor<8xf32>

func.func @norms(%x: !cube, %w: tensor<2x8xf16>, %b: tensor<2x8xbf16>, %gain: !row, %epsilon: f32)
    -> (!cube, tensor<?x2x8xf64>, !cube, !cube, !cube, tensor<?x2x8xf16>) {
  %layer = fuse.layer_norm %x weight(%gain : !row) epsilon(1.0e-2) : !cube
  %wide = fuse.layer_norm %x over [1, 2] weight(%w : tensor<2x8xf16>) bias(%b : tensor<2x8xbf16>)
      epsilon(%epsilon : f32) : !cube -> tensor<?x2x8xf64>
  %rms = fuse.rms_norm %x epsilon(%epsilon : f32) : !cube
  %full = fuse.rms_norm %x over [1, 2] weight(%w : tensor<2x8xf16>) bias(%b : tensor<2x8xbf16>)
      epsilon(0.0) : !cube
  %soft = fuse.softmax %x : !cube
  %narrow = fuse.softmax %x over [1] : !cube -> tensor<?x2x8xf16>
  return %layer, %wide, %rms, %full, %soft, %narrow
      : !cube, tensor<?x2x8xf64>, !cube, !cube, !cube, tensor<?x2x8xf16>
}

func.func @reductions(%x: !rows, %n: tensor<?x8xi16>)
    -> (tensor<?xf32>, !row, tensor<f64>, tensor<?xi16>) {
  %sum = fuse.reduce sum %x over [1] : !rows -> tensor<?xf32>
  %mean = fuse.reduce mean %x over [0] : !rows -> !row
  %max = fuse.reduce max %x over [0, 1] : !rows -> tensor<f64>
  %min = fuse.reduce min %n over [1] : tensor<?x8xi16> -> tensor<?xi16>
  return %sum, %mean, %max, %min : tensor<?xf32>, !row, tensor<f64>, tensor<?xi16>
}

func.func @shapes(%x: !rows, %r: !row, %c: tensor<?xf32>, %s: f64)
    -> (!rows, !rows, tensor<3xf64>, tensor<?x8xi8>, tensor<?x16xf32>, tensor<?x4xf32>,
        tensor<8x?xf32>, tensor<?x3xf32>, tensor<?x2xf32>, tensor<?x16xf32>, !row) {
  %rows = fuse.dim %x[0] : !rows
  %two = arith.constant 2 : i64
  %half = arith.floordivsi %rows, %two : i64
  %last = fuse.broadcast %r sizes(%rows) : !row -> !rows
  %first = fuse.broadcast %c along [0] sizes(%rows) : tensor<?xf32> -> !rows
  %filled = fuse.broadcast %s : f64 -> tensor<3xf64>
  %column = fuse.iota along 1 sizes(%rows) : tensor<?x8xi8>
  %paired = fuse.reshape %x sizes(%half) : !rows -> tensor<?x16xf32>
  %split = fuse.reshape %x : !rows -> tensor<?x4xf32>
  %turned = fuse.transpose %x order [1, 0] : !rows -> tensor<8x?xf32>
  %stepped = fuse.slice %x[:%half, 1:7:2] : !rows -> tensor<?x3xf32>
  %corner = fuse.slice %x[%half:, -2:] : !rows -> tensor<?x2xf32>
  %fixed = fuse.detach %first : !rows
  %joined = fuse.concat %x, %fixed along 1 : !rows, !rows -> tensor<?x16xf32>
  %ones = arith.constant dense<1.0> : !row
  return %last, %first, %filled, %column, %paired, %split, %turned, %stepped, %corner, %joined, %ones
      : !rows, !rows, tensor<3xf64>, tensor<?x8xi8>, tensor<?x16xf32>, tensor<?x4xf32>,
        tensor<8x?xf32>, tensor<?x3xf32>, tensor<?x2xf32>, tensor<?x16xf32>, !row
}

func.func @indices(%x: !rows, %new: tensor<4x8xf32>, %ids: tensor<4xi32>)
    -> (tensor<4x8xf32>, !rows, !rows {fuse.updates = "x"}) {
  %rows = fuse.dim %x[0] : !rows
  %taken = fuse.gather %x[%ids] along 0 : !rows, tensor<4xi32> -> tensor<4x8xf32>
  %added = fuse.scatter_add %new[%ids] along 0 sizes(%rows)
      : tensor<4x8xf32>, tensor<4xi32> -> !rows
  %replaced = fuse.scatter %new into %x[%ids : tensor<4xi32>] along [0] : tensor<4x8xf32> into !rows
  return %taken, %added, %replaced : tensor<4x8xf32>, !rows, !rows
}

func.func @dropouts(%x: !rows, %p: f32, %seed: i64, %step: tensor<i64>) -> (!rows, !rows) {
  %a = fuse.dropout %x probability(0.5) seed(%seed : i64) : !rows
  %b = fuse.dropout %x probability(%p : f32) seed(%step : tensor<i64>) offset(%seed : i64) : !rows
  return %a, %b : !rows, !rows
}

func.func @names(%0: !row, %x: !row {fuse.name = "given"}, %flag: i1)
    -> (!row, !row {fuse.name = "chosen"}) {
  %1 = arith.addf %0, %x fastmath<fast> : !row
  %y = arith.select %flag, %0, %x : !row
  return %1, %y : !row, !row
}
