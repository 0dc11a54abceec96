// The end of a transformer block in training: dropout, a residual add and a
// layer norm, in one kernel. Pass a new step for each new mask.

!rows = tensor<?x1024xbf16>
!row = tensor<1024xf32>

func.func @dropout_add_layer_norm(%x: !rows, %residual: !rows, %weight: !row, %bias: !row,
                                  %seed: i64, %step: i64) -> (!rows, !rows) {
  %dropped = fuse.dropout %x probability(0.1) seed(%seed : i64) offset(%step : i64) : !rows
  %sum = arith.addf %dropped, %residual : !rows
  %y = fuse.layer_norm %sum weight(%weight : !row) bias(%bias : !row) epsilon(1.0e-5) : !rows
  return %y, %sum : !rows, !rows
}
