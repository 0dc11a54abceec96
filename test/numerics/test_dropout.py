"""Dropout: its documented masks on every device, and their statistics."""

import functools

import pytest
import torch
from formulas import attention, widen
from graphs import TYPE_NAMES, label
from harness import build, check, expect, launch
from layouts import FLOATS, bf16, f32, normal
from masks import factors, kept
from variants import is_causal

cases = functools.partial(pytest.mark.parametrize, ids=label)

KEY = "seed(%seed : i64) offset(%offset : i64)"
CAUSAL = """mask(%batch, %head, %query, %key) {
  %visible = arith.cmpi sle, %key, %query : i32
  fuse.yield %visible : i1
}"""


def dropout_graph(rank, dtype=f32, probability="0.25", more="", key="i64"):
    return f"""
        !tensor = tensor<{"?x" * rank}{TYPE_NAMES[dtype]}>
        func.func @f(%x: !tensor, %seed: {key}, %offset: {key}{more}) -> !tensor {{
          %y = fuse.dropout %x probability({probability}) {KEY.replace("i64", key)} : !tensor
          return %y : !tensor
        }}"""


def attention_graph(dtype, dim, regions=""):
    score = "f64" if dtype == torch.float64 else "f32"
    return f"""
        !heads = tensor<?x?x?x{dim}x{TYPE_NAMES[dtype]}>
        !lse = tensor<?x?x?x{score}>
        func.func @f(%q: !heads, %k: !heads, %v: !heads, %seed: i64, %offset: i64)
            -> (!heads, !lse) {{
          %out, %lse = fuse.attention %q, %k, %v dropout(0.2) {KEY}
              : !heads, !heads, !heads -> !heads, !lse {regions}
          return %out, %lse : !heads, !lse
        }}"""


def drop(x, seed, offset, probability=0.25):
    return widen(x) * factors(x.shape, probability, seed, offset).to(widen(x).dtype)


def drop_in_attention(q, k, v, seed, offset, mask=None):
    weight = factors((*q.shape[:3], k.shape[2]), 0.2, seed, offset)
    return attention(q, k, v, mask=mask, weight=weight)


def draw_mask(device, shape, probability, seed, offset=0):
    function = build(dropout_graph(len(shape), probability="%p : f32", more=", %p: f32"))
    (y,) = launch(device, function, [torch.ones(shape), seed, offset, probability], [shape])
    return y != 0


@cases("shape", [(), (1000,), (7, 333), (2, 3, 5, 64)])
def test_follows_the_definition(device, shape):
    check(device, dropout_graph(len(shape)), lambda: (normal(*shape), -(2**62), 2**40 + 1), drop)


@cases("dtype", FLOATS)
def test_types_and_strides(device, dtype):
    check(device, dropout_graph(2, dtype), lambda: (normal(70, 90, dtype=dtype).T, 1, 2), drop)


def test_the_definition_stays_as_it_is():
    bits = "".join(str(int(bit)) for bit in kept((2, 2, 16), 0.5, 1234, 5, 1).flatten())
    assert bits == "1000101111100000001001000100000111000010001000001001100110100011"


@cases("probability", [0.0, 0.5, 1.0])
def test_literal_and_run_time_probabilities_agree(device, probability):
    x = normal(5, 100, dtype=f32)
    literal = build(dropout_graph(2, probability=probability))
    given = build(dropout_graph(2, probability="%p : f32", more=", %p: f32"))
    expected = x * 0 if probability == 1 else drop(x, 3, 4, probability)
    assert launch(device, literal, [x, 3, 4], [x.shape])[0].equal(expected)
    assert launch(device, given, [x, 3, 4, probability], [x.shape])[0].equal(expected)


def test_run_time_probabilities_are_clamped(device):
    assert draw_mask(device, (4, 100), -1.0, 1).all()
    assert draw_mask(device, (4, 100), float("nan"), 1).all()
    assert not draw_mask(device, (4, 100), 2.0, 1).any()


def test_dropped_elements_are_zero_whatever_they_held(device):
    x = torch.full((4, 100), torch.nan)
    (y,) = launch(device, build(dropout_graph(2)), [x, 1, 2], [x.shape])
    assert y.isnan().equal(kept(x.shape, 0.25, 1, 2))


def test_dropouts_of_one_graph_differ(device):
    source = f"""
        !tensor = tensor<?x128xf32>
        func.func @f(%x: !tensor, %seed: i64, %offset: i64) -> (!tensor, !tensor) {{
          %a = fuse.dropout %x probability(0.5) {KEY} : !tensor
          %b = fuse.dropout %x probability(0.5) {KEY} : !tensor
          return %a, %b : !tensor, !tensor
        }}"""
    x = torch.ones(9, 128)
    for stream, y in enumerate(launch(device, build(source), [x, 1, 2], [x.shape] * 2)):
        assert y.bool().equal(kept(x.shape, 0.5, 1, 2, stream))


def test_seed_and_offset_in_tensors(device):
    def draw():
        return normal(40, 128), torch.tensor(-7), torch.tensor(9)

    source = dropout_graph(2, key="tensor<i64>")
    check(device, source, draw, lambda x, seed, offset: drop(x, int(seed), int(offset)))


def test_a_replayed_cuda_graph_draws_new_masks(gpu):
    function = build(dropout_graph(2, key="tensor<i64>"))
    x = torch.ones(8, 256, device=gpu)
    seed, offset = torch.tensor(5, device=gpu), torch.tensor(0, device=gpu)
    function(x, seed, offset)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = function(x, seed, offset)
        offset += 1
    for replay in range(3):
        graph.replay()
        assert y.cpu().bool().equal(kept(x.shape, 0.25, 5, replay))


@cases("probability", [0.01, 0.1, 0.5])
def test_masks_look_independent(device, probability):
    """Each statistic is standard normal for independent draws, or the largest of many such."""

    def standardised(seed, offset):
        dropped = ~draw_mask(device, (4, 512, 512), probability, seed, offset)
        return (dropped.float() - probability) / (probability * (1 - probability)) ** 0.5

    z = standardised(0, 0)
    others = [1, standardised(1, 0), standardised(0, 1), z.roll(1, 0)]
    # At a distance of 8, the corners of a square share a hash.
    for distance in (1, 8):
        down, right = z.roll(distance, 1), z.roll(distance, 2)
        others += [down * right, down * right * down.roll(distance, 2)]
    for other in others:
        assert abs((z * other).sum()) / z.numel() ** 0.5 < 5
    for axes in [(0, 1), (0, 2)]:
        assert z.sum(axes).abs().max() / 2048**0.5 < 5.5
    # A peak in the spectrum would be a correlation at some distance. The powers are exponential.
    assert torch.fft.rfftn(z, norm="ortho").abs().square().max() < 23


@cases("dtype,dim", [(bf16, 128), (torch.float16, 64), (f32, 32)])
@cases("causal", [False, True])
def test_attention(device, way, dtype, dim, causal):
    def draw():
        q, k, v = (normal(2, *sizes, dim, dtype=dtype) for sizes in [(2, 150), (1, 200), (1, 200)])
        return q, k, v, 11, 12

    formula = functools.partial(drop_in_attention, mask=is_causal if causal else None)
    way(device, attention_graph(dtype, dim, CAUSAL * causal), draw, formula)


@cases("dtype", [bf16, f32])
def test_the_backward_pass_draws_the_same_mask(device, dtype):
    x = normal(3, 5, 200, dtype=dtype).to(device).requires_grad_()
    incoming = normal(*x.shape, dtype=dtype)
    y = build(dropout_graph(3, dtype))(x, 8, 9)
    expect(torch.autograd.grad(y, x, incoming.to(device)), drop, [incoming, 8, 9])


def test_the_backward_pass_of_attention_draws_the_same_mask(device):
    """With identities as the values and the incoming gradient, both passes show their mask."""
    q, k = (normal(2, 2, 128, 128, dtype=bf16).to(device) for _ in range(2))
    identity = torch.eye(128, dtype=bf16, device=device).repeat(2, 2, 1, 1)
    v = identity.clone().requires_grad_()
    out, _ = build(attention_graph(bf16, 128, CAUSAL))(q, k, v, 3, 4)
    (gradient,) = torch.autograd.grad(out, v, identity)
    expected = kept(out.shape, 0.2, 3, 4).tril()
    assert out.cpu().bool().equal(expected)
    assert gradient.mT.cpu().bool().equal(expected)


def test_no_mask_is_saved(device):
    x = normal(64, 256).to(device).requires_grad_()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        y = build(dropout_graph(2))(x, 1, 2)
    assert y.requires_grad
    # It may keep the input for its shape, which takes no more memory.
    assert all(tensor.data_ptr() == x.data_ptr() or not tensor.numel() for tensor in saved)
