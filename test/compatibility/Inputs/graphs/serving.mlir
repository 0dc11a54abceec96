!tokens = tensor<1x2x6x8xf32>
!pages = tensor<4x2x4x8xf32>
!counts = tensor<2xi32>
!angles = tensor<16x2xf32>
!rows = tensor<?x8xf32>

func.func @append(%k: !tokens, %cos: !angles, %sin: !angles, %pages: !pages, %lengths: !counts,
    %table: tensor<2x2xi32>, %offsets: tensor<3xi32>)
    -> (!tokens, !pages {fuse.updates = "pages"}, !counts, !counts) {
  %positions = fuse.positions lengths(%lengths : !counts) offsets(%offsets : tensor<3xi32>)
      : tensor<1x6xi32>
  %halves = fuse.rotary %k tables(%cos, %sin : !angles) : !tokens
  %pairs = fuse.rotary %k tables(%cos, %sin : !angles) positions(%positions : tensor<1x6xi32>)
      interleaved : !tokens
  %new_pages, %new_lengths, %status = fuse.append %pairs to %pages lengths(%lengths : !counts)
      table(%table : tensor<2x2xi32>) offsets(%offsets : tensor<3xi32>) : !tokens to !pages
  return %halves, %new_pages, %new_lengths, %status : !tokens, !pages, !counts, !counts
}

func.func @positions(%x: !rows, %lengths: !counts) -> tensor<2x?xi32> {
  %tokens = fuse.dim %x[0] : !rows
  %positions = fuse.positions lengths(%lengths : !counts) sizes(%tokens) : tensor<2x?xi32>
  return %positions : tensor<2x?xi32>
}

func.func @quantize(%x: !rows, %scale: f32, %scales: tensor<?xf32>)
    -> (tensor<?x8xi8>, tensor<?x8xf8E5M2>, tensor<?x8xf8E4M3FNUZ>, tensor<?xf32>,
        tensor<?x8xf8E5M2FNUZ>, tensor<?x2xf32>) {
  %bytes = fuse.quantize %x scale(%scale : f32) : !rows -> tensor<?x8xi8>
  %given = fuse.quantize %x scale(%scales : tensor<?xf32>) along [0] : !rows -> tensor<?x8xf8E5M2>
  %rows, %row_scales = fuse.quantize %x : !rows -> tensor<?x8xf8E4M3FNUZ>, tensor<?xf32>
  %groups, %group_scales = fuse.quantize %x group(4)
      : !rows -> tensor<?x8xf8E5M2FNUZ>, tensor<?x2xf32>
  return %bytes, %given, %rows, %row_scales, %groups, %group_scales
      : tensor<?x8xi8>, tensor<?x8xf8E5M2>, tensor<?x8xf8E4M3FNUZ>, tensor<?xf32>,
        tensor<?x8xf8E5M2FNUZ>, tensor<?x2xf32>
}
