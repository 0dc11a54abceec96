"""Score and mask regions, block skipping, and hard numbers."""

import functools

import pytest
import torch
from attention_case import Attention
from formulas import Position, read
from graphs import label
from harness import build, check, expect, launch, raises_data_error
from layouts import bf16, broadcast, f16, f32, f64, misaligned, normal, transposed
from torch.overrides import TorchFunctionMode
from variants import (
    VARIANTS,
    Variant,
    additive,
    block_sparse,
    checkerboard,
    dense,
    documents,
    soft_cap,
    window,
)

cases = functools.partial(pytest.mark.parametrize, ids=label)


@cases(
    "dtype, dim, queries, keys", [(bf16, 128, 650, 650), (f16, 64, 333, 530), (f32, 32, 270, 200)]
)
@cases("variant", VARIANTS)
def test_variant(device, way, variant, dtype, dim, queries, keys):
    Attention(variant, dtype, dim, heads=2, key_heads=1, queries=queries, keys=keys).check(
        device, way=way
    )


@cases("dtype, dim", [(f64, 16), (bf16, 256), (bf16, 320)])
@cases("variant", ["soft_cap", "relative_positions", "documents"])
def test_variant_in_other_schedules(device, way, variant, dtype, dim):
    Attention(variant, dtype, dim, batch=1, queries=210).check(device, way=way)


@pytest.mark.sanitizer
@cases("variant", ["wild_indices", "relative_positions", "documents", "dense", "bias", "padding"])
def test_captured_reads_stay_inside(device, way, variant):
    Attention(variant, dim=128, queries=150, keys=43).check(device, way=way)


@cases("shape", [(1, 20, 30), (0, 0, 0)])
def test_captured_tensor_smaller_than_the_scores(device, shape):
    case = Attention(additive(lambda _, dtype: normal(*shape)))
    arguments = [tensor.to(device) for tensor in case.draw()]
    with raises_data_error(device, "out of range for axis . of 'bias'"):
        build(case.source)(*arguments)


@cases("layout", [misaligned, transposed, broadcast])
def test_captured_layout(device, way, layout):
    Attention(additive(lambda shape, dtype: layout(normal(*shape))), keys=43).check(device, way=way)


def test_captured_tensor_in_16_bits(device, way):
    variant = Variant(
        declarations=["%bias: tensor<?x?xbf16>"],
        capture=lambda shape, dtype: [normal(*shape[2:], dtype=bf16)],
        score_source="""
            %narrow = fuse.read %bias[%query, %key] : tensor<?x?xbf16>
            %offset = arith.extf %narrow : bf16 to f32
            %new = arith.addf %score, %offset : f32""",
        score=lambda score, at, bias: score + read(bias, at.query, at.key),
    )
    Attention(variant, keys=43).check(device, way=way)


@cases("dtype", [bf16, f32])
def test_rows_that_see_no_key(device, dtype):
    def top_left(*shape):
        keep = torch.zeros(shape, dtype=torch.bool)
        keep[:, :4, :4] = True
        return keep

    out, lse = Attention(dense(top_left), dtype, queries=8).check(device)
    assert not out[:, :, 4:].any()
    assert lse[:, :, 4:].isneginf().all()


def test_spare_rows_after_packed_sequences_are_zero(device):
    ends = torch.tensor([144, 432, 944])
    ids = torch.bucketize(torch.arange(946), ends, right=True)
    keep = (ids[:, None] == ids) & (ids < len(ends))
    out, _ = Attention(dense(lambda *_: keep[None]), batch=1, queries=946).check(device)
    assert not out[:, :, 944:].any()


@cases("dtype", [f16, bf16, f32])
def test_row_of_the_lowest_finite_value(device, way, dtype):
    # With one key left, a score's gradient would be rounding noise, which the rule does not cover.
    left = 1 if way is check else 2

    def make_bias(shape, dtype):
        bias = torch.zeros(shape)
        # Such rows have the largest errors, so the baseline's needs a sample of many.
        lowest = torch.finfo(dtype).min
        bias[:, 3], bias[:, 5::8, :-left], bias[:, 7::8, left:] = lowest, lowest, lowest
        return bias

    Attention(additive(make_bias), dtype, lse=False, round_scores=False).check(device, way=way)


@cases("dtype", [bf16, f32])
@cases("variant", ["plain", "causal"])
@cases("sign", [-1, 1])
def test_scores_far_from_zero(device, way, variant, dtype, sign):
    def shift_scores(q, k, v):
        q[..., 0], k[..., 0] = 32, sign * 256

    Attention(variant, dtype, round_scores=False).check(device, shift_scores, way=way)


@cases("variant", ["plain", "causal"])
def test_maximum_that_keeps_rising(device, way, variant):
    def add_ramp(q, k, v):
        q[..., 0], k[..., 0] = 8, torch.arange(k.shape[2]) / 4

    Attention(variant, batch=1, queries=900, round_scores=False).check(device, add_ramp, way=way)


@cases("keys", [1, 300])
@cases("dim", [64, 128])
def test_huge_equal_scores(device, dim, keys):
    case = Attention(dim=dim, lse=False)
    q, kv = (torch.full([1, 1, length, dim], 133120, dtype=bf16) for length in (1, keys))
    (out,) = launch(device, case.function, [q, kv, kv], [q.shape])
    assert torch.equal(out, q)


@cases("dtype", [f16, f32])
def test_soft_cap_saturates(device, dtype):
    # With one key, the log-sum-exp is the capped score.
    case = Attention(soft_cap(50), dtype, scale=1.0)
    q, k = torch.zeros(1, 1, 2, 64, dtype=dtype), torch.zeros(1, 1, 1, 64, dtype=dtype)
    q[0, 0, :, 0], k[..., 0] = torch.tensor([50, -100]), 100
    v = normal(1, 1, 1, 64, dtype=dtype)
    out, lse = launch(device, case.function, [q, k, v, 1.0], [q.shape, q.shape[:3]])
    assert torch.equal(out, v.expand_as(out))
    assert lse.flatten().tolist() == pytest.approx([50, -50], rel=1e-6)


@cases("dtype, dim", [(bf16, 128), (f16, 64), (f32, 32), (bf16, 320)])
@cases("queries", [1, 150])
def test_unused_cache_slots_hold_nan(device, way, dtype, dim, queries):
    def spoil(q, k, v, lengths):
        lengths.copy_(torch.tensor([32, 64, 96, 48]))
        for sequence, length in enumerate(lengths):
            k[sequence, :, length:] = v[sequence, :, length:] = torch.nan

    Attention("padding", dtype, dim, batch=4, queries=queries, keys=128).check(
        device, spoil, way=way
    )


def test_scattered_hidden_keys_hold_nan(device, way):
    def spoil(q, k, v, keep):
        hidden = ~keep[:, None, :, None]
        k.masked_fill_(hidden, torch.nan)
        v.masked_fill_(hidden, torch.inf)

    Attention("key_flags", dim=128, queries=140, keys=400).check(device, spoil, way=way)


THIRD = 768


def in_thirds(length):
    return torch.arange(length) // THIRD


SPARSE = {
    "causal": VARIANTS["causal"],
    "anticausal": VARIANTS["anticausal"],
    "window": window(100),
    "global_and_window": VARIANTS["global_and_window"],
    "checkerboard": checkerboard(THIRD),
    "documents": documents(lambda length: in_thirds(length).int()),
    "unsorted_documents": documents(lambda length: (in_thirds(length) % 2).int()),
    "dense": dense(lambda _, queries, keys: (in_thirds(queries)[:, None] != in_thirds(keys))[None]),
    "block_sparse": block_sparse(THIRD),
}


@cases("variant", SPARSE)
def test_masked_blocks_are_skipped(device, variant):
    """A weight of zero times NaN is NaN, so a NaN in V shows every block that is visited."""
    length, reach = 3 * THIRD, 256
    case = Attention(SPARSE[variant], batch=1, heads=1, queries=length, lse=False)
    q, k, v, *captured = case.draw()
    if variant == "block_sparse":
        captured[0][0] = torch.arange(4)[:, None] % 2 == torch.arange(4) % 2
    middle = length // 2
    spoilt = v.clone()
    spoilt[:, :, middle] = torch.nan
    (out,) = launch(device, case.function, [q, k, spoilt, *captured], [q.shape])

    # No block is larger than `reach`, so none holds the NaN, one of these rows and a visible score.
    visible = case.variant.mask(Position(1, 1, length, length), *captured)[0, 0]
    near = visible[:, middle - reach : middle + reach].any(1).float()
    far = torch.max_pool1d(near[None], 2 * reach + 1, 1, reach)[0] == 0
    assert far.any()
    expect(out[:, :, far], lambda *given: case.formula(*given)[0][:, :, far], [q, k, v, *captured])


@cases("dtype", [bf16, f32])
@cases("variant", ["dense", "block_sparse", "key_flags"])
def test_more_key_blocks_than_a_summary_has_entries(device, way, variant, dtype):
    def open_few_keys(q, k, v, keep):
        keep &= torch.rand(keep.shape) < 20 / keep.shape[-1]
        keep[..., -2:] = True

    case = Attention(variant, dtype, 16, batch=1, heads=1, queries=5, keys=200003)
    case.check(device, open_few_keys, way=way)


class WorkspaceRequest(Exception):
    """Holds the number of bytes."""


class StopAtAllocation(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function is torch.Tensor.new_empty:
            raise WorkspaceRequest(*arguments[1])
        return function(*arguments, **(keywords or {}))


def measure_workspace(device, variant, length):
    """Stops the call when it asks for workspace, so that a long one does not run."""
    case = Attention(variant, dim=16, batch=1, heads=1, queries=1, lse=False)
    captured = [value.to(device) for value in case.draw()[3:]]
    x, out = torch.empty(2, 1, 1, length, 16, dtype=bf16, device=device)
    try:
        with StopAtAllocation():
            case.function(x, x, x, *captured, out=out)
    except WorkspaceRequest as request:
        return request.args[0]
    return 0


@cases("variant", ["window", "block_sparse"])
def test_mask_of_positions_or_large_blocks_needs_no_workspace(device, variant):
    assert measure_workspace(device, variant, 2048) == 0


@cases("variant", ["documents", "key_flags", "small_blocks", "dense"])
def test_workspace_is_linear_in_the_length(device, variant):
    assert measure_workspace(device, variant, 2048) > 0
    for length in (2**18, 2**21, 2**24):
        assert measure_workspace(device, variant, length) <= 64 * length
    # Blocks of 48 or 96 keys divide these too, so a summary has as many entries at both.
    short, long = (measure_workspace(device, variant, 3 * length) for length in (2**18, 2**21))
    assert long <= 8 * short + 1024
