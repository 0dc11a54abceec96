// BERT's input layer: look up each token, add its position's row, and normalise.
// The launch fails if the sequence is longer than the table of positions.

!ids = tensor<?x?xi64>
!tokens = tensor<?x?x768xf32>
!vector = tensor<768xf32>

func.func @embedding_layer_norm(%ids: !ids, %words: tensor<?x768xf32>,
    %positions: tensor<512x768xf32>, %weight: !vector, %bias: !vector) -> !tokens {
  %batch = fuse.dim %ids[0] : !ids
  %length = fuse.dim %ids[1] : !ids
  %word = fuse.gather %words[%ids] along 0 : tensor<?x768xf32>, !ids -> !tokens
  %used = fuse.slice %positions[:%length, :] : tensor<512x768xf32> -> tensor<?x768xf32>
  %position = fuse.broadcast %used sizes(%batch, %length) : tensor<?x768xf32> -> !tokens
  %sum = arith.addf %word, %position : !tokens
  %y = fuse.layer_norm %sum weight(%weight : !vector) bias(%bias : !vector) epsilon(1.0e-12)
      : !tokens
  return %y : !tokens
}
