"""On the host, the error of a sum does not grow with its length, on any instruction set.

All terms of a sum are equal here. Their roundings then do not cancel, and a plain chain of
additions is off by hundreds of units. PyTorch's error is no yardstick, so the bound is fixed.
"""

import math

import pytest
import torch
from attention_case import Attention
from graphs import graph, label, norm_graph, tensor
from harness import build
from layouts import f32, f64

UNITS = 12
TYPES = pytest.mark.parametrize("dtype", [f32, f64], ids=label)


def terms(count, dtype):
    return (0.1 + torch.rand(count, dtype=f64)).to(dtype)


def assert_close(actual, expected, units=UNITS):
    error = (actual.double() / expected - 1).abs().max() / torch.finfo(actual.dtype).eps
    assert error.item() <= units


def summing(declared, axes, dtype):
    kept = [size for axis, size in enumerate(declared) if axis not in axes]
    body = f"%y = fuse.reduce sum %x over {axes} : !x -> !y"
    return build(
        graph("%x: !x", body, "%y: !y", x=tensor(dtype, *declared), y=tensor(dtype, *kept))
    )


SUMS = {
    "row_in_a_tile": ((None, 65536), (5, 65536), [1]),
    "row_with_a_tail": ((None, 33001), (5, 33001), [1]),
    "row_of_many_tiles": ((None, 2**22), (2, 2**22), [1]),
    "row_of_any_width": ((None, None), (3, 2**20 + 77), [1]),
    "short_lines_in_a_tile": ((None, 8191, 7), (5, 8191, 7), [1, 2]),
    "nested_loops": ((None, None, None), (2, 30, 30 * 256), [1, 2]),
    "middle_axis": ((None, 4001, 3), (4, 4001, 3), [1]),
    "columns": ((None, 260), (2**16 + 5, 260), [0]),
}


@TYPES
@pytest.mark.parametrize("name", SUMS)
def test_sum(host, name, dtype):
    declared, shape, axes = SUMS[name]
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    values = terms(math.prod(kept), dtype).view(kept)
    total = summing(declared, axes, dtype)(values.expand(shape))
    assert_close(total, values.double().squeeze(axes) * math.prod(shape[axis] for axis in axes))


@pytest.mark.parametrize("name", SUMS)
def test_infinity_stays_infinite(host, name):
    declared, shape, axes = SUMS[name]
    x = torch.ones(shape)
    x.view(-1)[0], x.view(-1)[-1] = -math.inf, math.inf
    torch.testing.assert_close(summing(declared, axes, f32)(x), x.sum(axes))


def test_norm_over_many_short_lines(device):
    """On a GPU too, where the threads share only the last axis."""
    body = "%y = fuse.rms_norm %x over [0, 1] epsilon(0.0) : !x"
    norm = build(graph("%x: !x", body, "%y: !x", x=tensor(f32, None, None)))
    assert_close(norm(terms(1, f32).expand(4096, 4).to(device)).cpu(), 1)


@TYPES
def test_gradient_of_a_bias(host, dtype):
    rows, width = 2**16, 256
    norm = build(norm_graph("layer_norm", (None, width), dtype, bias=dtype))
    bias = torch.zeros(width, dtype=dtype, requires_grad=True)
    incoming = terms(width, dtype)
    norm(terms(width, dtype).expand(rows, -1), bias).backward(incoming.expand(rows, -1))
    assert_close(bias.grad, incoming.double() * rows)


@TYPES
def test_scatter_to_one_row(host, dtype):
    source = graph(
        "%x: !x, %ids: tensor<?xi32>",
        "%y = fuse.gather %x[%ids] along 0 : !x, tensor<?xi32> -> !x",
        "%y: !x",
        x=tensor(dtype, None, 24),
    )
    table = torch.zeros(1, 24, dtype=dtype, requires_grad=True)
    incoming, count = terms(24, dtype), 2**14
    build(source)(table, torch.zeros(count, dtype=torch.int32)).backward(incoming.expand(count, -1))
    assert_close(table.grad[0], incoming.double() * count)


def repeated(row, count):
    return row.expand(1, 1, count, -1)


@TYPES
@pytest.mark.parametrize("queries", [1, None])
def test_attention_over_many_keys(host, queries, dtype):
    """Keys are visited from the last, so the first one rescales all that was summed."""
    case = Attention(dtype=dtype, dim=16, queries=queries, static_queries=True, scale=1.0)
    count, value = 2**19, terms(16, dtype)
    q = repeated(torch.eye(16, dtype=dtype)[0], queries or 3)
    k = torch.zeros(1, 1, count, 16, dtype=dtype)
    k[0, 0, ::2, 0], k[0, 0, 0, 0] = 0.3, 2
    out, lse = case.function(q, k, repeated(value, count), 1.0)
    # One block of keys is a chain of 128 products.
    assert_close(out, value.double(), units=2 * UNITS)
    assert_close(lse, k[0, 0, :, 0].double().logsumexp(0), units=2)


@TYPES
def test_attention_gradient_over_many_queries(host, dtype):
    count, incoming = 2**18, terms(16, dtype)
    zeros = torch.zeros(16, dtype=dtype)
    v = repeated(zeros, 1).clone().requires_grad_()
    function = Attention(dtype=dtype, dim=16, lse=False).function
    function(repeated(zeros, count), repeated(zeros, 1), v).backward(repeated(incoming, count))
    assert_close(v.grad, incoming.double() * count, units=2 * UNITS)
