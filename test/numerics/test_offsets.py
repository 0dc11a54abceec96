"""Offsets beyond 32 bits. Large strides over untouched memory reach them cheaply."""

import pytest
import torch
from attention_case import Attention
from formulas import rms_norm
from graphs import norm_graph
from harness import build, expect, wait
from layouts import f16, normal

FAR = 2**31 + 4096


@pytest.fixture(autouse=True)
def release_memory():
    yield
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def spread(values, axis, device, span=FAR):
    """A copy in which the last slice along `axis` starts `span` elements after the first."""
    strides = list(values.contiguous().stride())
    strides[axis] = (span // (values.shape[axis] - 1) // 64 + 1) * 64
    far = torch.empty_strided(values.shape, strides, dtype=values.dtype, device=device)
    return far.copy_(values)


def test_norm_rows_far_apart(device):
    x = normal(9, 512, dtype=f16)
    out = spread(torch.full_like(x, torch.nan), 0, device)
    build(norm_graph("rms_norm", (None, 512), f16))(spread(x, 0, device), out=out)
    wait(device)
    expect(out.contiguous(), rms_norm, [x])


@pytest.mark.parametrize("axis", [0, 1, 2], ids=["batch", "heads", "tokens"])
def test_attention_slices_far_apart(device, axis):
    case = Attention("causal", queries=40, lse=False)
    x = case.draw()[0]
    far, out = spread(x, axis, device), spread(torch.full_like(x, torch.nan), axis, device)
    case.function(far, far, far, out=out)
    wait(device)
    expect(out.contiguous(), case.formula, [x, x, x])


def test_mask_rows_far_apart(device):
    case = Attention("dense", batch=1, queries=40, lse=False)
    *heads, keep = case.draw()
    out = case.function(*(x.to(device) for x in heads), spread(keep, 1, device, 2 * FAR))
    wait(device)
    expect(out, case.formula, [*heads, keep])


def test_more_than_2_to_the_31_elements(gpu):
    x = torch.empty(4194305, 512, dtype=f16, device=gpu).normal_()
    out = torch.full_like(x, torch.nan)
    build(norm_graph("rms_norm", (None, 512), f16))(x, out=out)
    wait(gpu)
    for rows in (slice(None, 300), slice(2**21 - 150, 2**21 + 150), slice(-300, None)):
        expect(out[rows], rms_norm, [x[rows]])


def test_dense_mask_of_length_73728(gpu):
    length = 73728
    case = Attention("dense", batch=1, heads=1, queries=length, lse=False)
    q, k, v = (normal(1, 1, length, 64, dtype=case.dtype) for _ in range(3))
    keep = torch.zeros(1, length, length, dtype=torch.bool, device=gpu)
    ends = [slice(None, 20), slice(-20, None)]
    for rows in ends:
        keep[:, rows] = (torch.rand(1, 20, length) < 0.01).to(gpu)
    out = case.function(q.to(gpu), k.to(gpu), v.to(gpu), keep)
    wait(gpu)
    for rows in ends:
        expect(out[:, :, rows], case.formula, [q[:, :, rows], k, v, keep[:, rows]])
