"""A plan with both of attention's backward rules runs one, by the sizes of a launch."""

import pytest
import torch
from attention_case import Attention
from gradients import backpropagate
from layouts import bf16, normal
from torch.nn import functional
from variants import Variant

CORNER = 150
# It leaves little to compute in large tensors.
ONE_CORNER = Variant(
    mask_source=f"""
        %corner = arith.constant {CORNER} : i32
        %later = arith.maxsi %query, %key : i32
        %visible = arith.cmpi slt, %later, %corner : i32"""
)


@pytest.mark.parametrize(
    ("heads", "queries", "takes_five"), [(19, 2048, True), (18, 2048, False), (19, 2047, False)]
)
def test_sizes_choose(hopper, heads, queries, takes_five, simulated_kernels):
    function = Attention(ONE_CORNER, dim=128, lse=False).function
    values = [normal(1, heads, it, 128, dtype=bf16) for it in (queries, 2048, 2048, queries)]
    actual = backpropagate(function, range(3), [0], *(it.to(hopper) for it in values))
    corners = [it[:, :, :CORNER].double() for it in values]
    expected = backpropagate(functional.scaled_dot_product_attention, range(3), [0], *corners)
    for own, wanted in zip(map(torch.Tensor.cpu, actual), expected, strict=True):
        assert not own[:, :, CORNER:].any()
        assert (own[:, :, :CORNER] - wanted).norm() < 0.01 * wanted.norm()
    if hopper == "cpu":
        ran = [name in simulated_kernels() for name in ("_all", "_queries")]
        assert ran == [takes_five, not takes_five]
