"""A plan with two sets of attention's main loops runs one, by the sizes of a launch."""

import functools
import os

import pytest
import tilefuse
import torch
from attention_case import Attention
from gradients import backpropagate, check_gradients
from harness import check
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
    ("processors", "key_heads", "group", "queries", "takes_five"),
    [
        (11, 2, 1, 1280, True),
        (12, 2, 1, 1280, False),
        (11, 1, 1, 1280, False),
        (11, 2, 1, 1279, False),
        (11, 2, 7, 1280, False),
        (11, 1, 7, 4096, True),
    ],
)
def test_sizes_choose(
    hopper, processors, key_heads, group, queries, takes_five, simulated_kernels, monkeypatch
):
    options = os.environ["TILEFUSE_SIMULATOR_OPTIONS"]
    monkeypatch.setenv("TILEFUSE_SIMULATOR_OPTIONS", f"{options},processors={processors}")
    function = tilefuse.compile(Attention(ONE_CORNER, dim=128, lse=False).source).f
    # A card has about twelve times those multiprocessors.
    key_heads *= 12 if hopper == "cuda" else 1
    own, keys = (key_heads * group, queries), (key_heads, max(queries, 1280))
    values = [normal(1, *it, 128, dtype=bf16) for it in (own, keys, keys, own)]
    actual = backpropagate(function, range(3), [0], *(it.to(hopper) for it in values))
    corners = [it[:, :, :CORNER].double() for it in values]
    attend = functools.partial(functional.scaled_dot_product_attention, enable_gqa=True)
    expected = backpropagate(attend, range(3), [0], *corners)
    for own, wanted in zip(map(torch.Tensor.cpu, actual), expected, strict=True):
        assert not own[:, :, CORNER:].any()
        assert (own[:, :, :CORNER] - wanted).norm() < 0.01 * wanted.norm()
    if hopper == "cpu":
        ran = [name in simulated_kernels() for name in ("_all", "_queries")]
        assert ran == [takes_five, not takes_five]


@pytest.mark.sanitizer
@pytest.mark.parametrize("way", [check, check_gradients], ids=["forward", "backward"])
@pytest.mark.parametrize(("length", "is_small"), [(200, True), (768, False)])
def test_lengths_choose_the_size_of_tiles(hopper, way, length, is_small, simulated_kernels):
    case = Attention(batch=1, key_heads=1, queries=length, lse=False)
    way(hopper, tilefuse.compile(case.source).f, case.draw, case.formula)
    assert hopper == "cuda" or ("_small" in simulated_kernels()) == is_small


@pytest.mark.parametrize(
    ("dim", "length", "is_small"),
    [(128, 50, True), (128, 768, False), (160, 100, True), (160, 576, False)],
)
def test_wider_heads_have_twins_too(hopper, dim, length, is_small, simulated_kernels, monkeypatch):
    options = os.environ["TILEFUSE_SIMULATOR_OPTIONS"]
    monkeypatch.setenv("TILEFUSE_SIMULATOR_OPTIONS", f"{options},processors=1")
    case = Attention(batch=1, key_heads=1, queries=length, dim=dim, lse=False)
    check(hopper, tilefuse.compile(case.source).f, case.draw, case.formula)
    assert hopper == "cuda" or ("_small" in simulated_kernels()) == is_small


def test_the_deterministic_clause_has_one_size_of_tiles(hopper):
    source = """
        !heads = tensor<?x?x?x64xbf16>
        func.func @f(%q: !heads, %k: !heads) -> !heads {
          %out = fuse.attention %q, %k, %k deterministic : !heads, !heads, !heads -> !heads
          return %out : !heads
        }"""
    function = tilefuse.compile(source).f
    q, k = (normal(40 if hopper == "cpu" else 600, 1, 380, 64, dtype=bf16).to(hopper) for _ in "qk")
    assert function(q, k)[:1].equal(function(q[:1], k[:1]))


@pytest.mark.parametrize("wanted", [0, 2], ids=["queries", "values"])
def test_one_gradient_has_a_twin_too(hopper, wanted, simulated_kernels):
    case = Attention(batch=1, key_heads=1, queries=50, dim=128, lse=False)
    check_gradients(
        hopper, tilefuse.compile(case.source).f, case.draw, case.formula, wanted=[wanted]
    )
    assert hopper == "cuda" or "_small" in simulated_kernels()
