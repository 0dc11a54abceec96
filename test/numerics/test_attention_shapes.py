"""Attention over head dimensions, types, lengths, heads and layouts."""

import functools

import harness
import pytest
import tilefuse
import torch
from attention_case import Attention
from gradients import check_gradients
from graphs import label, with_schedule
from layouts import (
    FLOATS,
    bf16,
    broadcast,
    f16,
    f32,
    f64,
    misaligned,
    oddly_padded,
    padded,
    spaced,
    token_major,
    transposed,
)

cases = functools.partial(pytest.mark.parametrize, ids=label)

DIMS = [1, 3, 8, 16, 32, 40, 64, 72, 80, 96, 111, 128, 160, 192, 256, 257, 320, 512, 800, 1024]


@cases("dim", DIMS)
def test_head_dimension(device, way, dim):
    dtype = [bf16, f16][DIMS.index(dim) % 2]
    Attention("causal", dtype, dim, batch=1, queries=270 if dim <= 256 else 140).check(
        device, way=way
    )


@pytest.mark.long
@cases("dtype", FLOATS)
@cases("dim", DIMS)
def test_every_head_dimension_in_every_type(device, way, dim, dtype):
    Attention("window", dtype, dim, batch=1, queries=150, keys=170).check(device, way=way)


@cases("lse", [False, True])
@cases("variant", ["plain", "causal"])
@cases("dim", [64, 128, 256])
def test_tuned_dimension(device, way, dim, variant, lse):
    Attention(variant, dim=dim, batch=1, queries=777, lse=lse).check(device, way=way)


@cases("dim, v_dim", [(192, 128), (64, 256), (128, 64), (24, 40), (576, 512), (5, 1024), (1024, 1)])
def test_unequal_dimensions(device, way, dim, v_dim):
    Attention("causal", dim=dim, v_dim=v_dim, batch=1, queries=150).check(device, way=way)


@cases("dtype, dim", [(f16, 64), (f16, 128), (f32, 7), (f32, 64), (f32, 128), (f32, 800)])
def test_type(device, way, dtype, dim):
    Attention(dtype=dtype, dim=dim, queries=150, keys=190).check(device, way=way)


@cases("dim", [5, 64, 1024])
def test_float64(device, way, dim):
    Attention("causal", f64, dim, batch=1, heads=1, queries=70, keys=90).check(device, way=way)


@cases("variant", ["plain", "causal", "causal_bottom_right"])
@cases(
    "lengths",
    [(1, 1), (3, 128), (5, 2), (1, 1500), (128, 128), (129, 127), (192, 352), (700, 65)],
)
def test_lengths(device, way, variant, lengths):
    Attention(variant, dim=128, queries=lengths[0], keys=lengths[1]).check(device, way=way)


@cases("dim", [64, 128, 256])
def test_long_rows(device, way, dim):
    Attention(dim=dim, batch=1, heads=1, queries=130, keys=8200).check(device, way=way)


@pytest.mark.sanitizer
@cases("dtype, dim", [(bf16, 64), (bf16, 128), (bf16, 256), (f16, 80), (f16, 333), (f32, 40)])
def test_partly_filled_tiles(device, way, dtype, dim):
    Attention("causal", dtype, dim, heads=2, key_heads=1, queries=131, keys=203).check(
        device, way=way
    )


@cases("heads, key_heads", [(8, 1), (8, 2), (6, 2), (7, 7), (21, 3)])
def test_grouped_queries(device, way, heads, key_heads):
    Attention("alibi", heads=heads, key_heads=key_heads, queries=140).check(device, way=way)


@pytest.mark.sanitizer
@cases("empty", ["batch", "queries", "keys"])
def test_nothing_to_do(device, empty):
    out, lse = Attention("causal", **{"queries": 9, "keys": 9, empty: 0}).check(device)
    assert not out.any()
    assert lse.isneginf().all()


@cases("variant", ["plain", "causal", "window", "padding"])
@cases("dim", [64, 128])
def test_more_work_tiles_than_multiprocessors(device, way, variant, dim):
    Attention(variant, dim=dim, batch=20, heads=6, key_heads=3, queries=260).check(device, way=way)


@cases("batch, heads", [(65537, 1), (1, 65537)])
def test_grid_limits(device, way, batch, heads):
    Attention(dim=8, batch=batch, heads=heads, queries=2, keys=3).check(device, way=way)


def shared_by_the_batch(tensor):
    return broadcast(tensor, 0)


def shared_by_the_heads(tensor):
    return broadcast(tensor, 1)


def one_token_repeated(tensor):
    return broadcast(tensor, 2)


def within_packed_qkv(tensor):
    batch, heads, length, dim = tensor.shape
    packed = torch.full([batch, length, 3, heads, dim], torch.nan, dtype=tensor.dtype)
    return packed[:, :, 1].transpose(1, 2).copy_(tensor)


def within_a_longer_cache(tensor):
    batch, heads, length, dim = tensor.shape
    cache = torch.full([batch, heads, length + 100, dim], torch.nan, dtype=tensor.dtype)
    return cache[:, :, :length].copy_(tensor)


WRITABLE = [token_major, padded, oddly_padded, misaligned, spaced, transposed]
SHARED = [shared_by_the_batch, shared_by_the_heads, one_token_repeated]


@cases("layout", [*WRITABLE, *SHARED, within_packed_qkv, within_a_longer_cache])
def test_input_layout(device, way, layout):
    Attention("causal", layout=layout, queries=150, keys=170).check(device, way=way)


@cases("layout", WRITABLE)
def test_output_layout(device, way, layout):
    Attention("causal", out_layout=layout, queries=150, keys=170).check(device, way=way)


@pytest.mark.sanitizer
@cases("dim", [128, 256])
def test_misaligned_throughout(device, way, dim):
    Attention(dim=dim, layout=misaligned, out_layout=misaligned, batch=1, queries=70).check(
        device, way=way
    )


@cases("variant", ["plain", "causal", "soft_cap"])
@cases("scale", [0.3, -0.125, 0.0])
def test_scale_given_at_run_time(device, way, variant, scale):
    Attention(variant, scale=scale).check(device, way=way)


def test_subnormal_f16_gradients(device):
    def shrink(incoming):
        return incoming * 2**-16

    case = Attention("causal", f16, batch=1, heads=1, queries=100, lse=False, out_layout=shrink)
    case.check(device, way=check_gradients)


def test_subnormal_f16_operands(device):
    def shrink(q, k, v, scale):
        q *= 2**-16
        k *= 2**13
        v *= 2**-16

    Attention("plain", f16, batch=1, heads=1, queries=100, scale=1.0).check(device, edit=shrink)


def test_keys_whose_rows_overlap(device, way):
    def overlap(tensor):
        return tensor.as_strided(tensor.shape, (*tensor.stride()[:2], 8, 1))

    Attention("causal", batch=1, heads=1, queries=150, layout=overlap).check(device, way=way)


def test_ping_pong_where_no_operand_takes_a_pipeline(hopper, monkeypatch):
    def build(source, _instruction_set):
        return tilefuse.compile(with_schedule(source, "stages = 1")).f

    monkeypatch.setattr(harness, "build_for", build)
    Attention("causal", dim=400, v_dim=64, batch=1, layout=misaligned).check(hopper)
