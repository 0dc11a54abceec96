"""Calls that the back end restates, since PyTorch runs them slowly."""

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled


def run(function, *tensors, **options):
    """Checks results, strides and gradients against eager, and gives the graph's code."""
    compiled = Compiled(function, "aot_eager", **options)
    actual, expected = compiled(*tensors), function(*tensors)
    assert actual.stride() == expected.stride()
    leaves = [it for it in tensors if it.requires_grad]
    # Small whole numbers are summed exactly in any order.
    incoming = torch.randint_like(expected, -1, 2)
    for own, stock in zip(
        *((it, *torch.autograd.grad(it, leaves, incoming)) for it in (actual, expected)),
        strict=True,
    ):
        torch.testing.assert_close(own, stock, rtol=0, atol=0, equal_nan=True)
    return compiled.graphs[0].code


def whole(device, *shape, dtype=torch.bfloat16):
    return torch.randint(-1, 2, shape, device=device).to(dtype).requires_grad_()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_small_table(device, dtype, dynamic):
    table = whole(device, 4, 6, dtype=dtype)
    table.data[3] = torch.inf
    ids = torch.randint(4, (3, 5, 40), dtype=torch.int32, device=device)
    code = run(lambda ids, table: F.embedding(ids, table), ids, table, dynamic=dynamic)
    assert "gather" in code


@pytest.mark.parametrize(
    ("rows", "options"), [(6, {}), (4, {"padding_idx": 1}), (4, {"scale_grad_by_freq": True})]
)
def test_other_tables_stay(device, rows, options):
    ids = torch.randint(rows, (3, 40), device=device)
    compiled = Compiled(lambda ids, table: F.embedding(ids, table, **options))
    compiled(ids, whole(device, rows, 6))
    assert "gather" not in compiled.graphs[0].code


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_outside_a_small_table_is_an_error(index):
    compiled = Compiled(lambda ids, table: F.embedding(ids, table), "aot_eager")
    with pytest.raises(RuntimeError, match="out of bounds"):
        compiled(torch.full((3, 40), index), whole("cpu", 4, 6))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("convolve", "sizes", "sides", "layout"),
    [
        (F.conv1d, (13,), (4,), torch.contiguous_format),
        (F.conv2d, (8, 7), (4, 2), torch.contiguous_format),
        (F.conv2d, (8, 6), (2, 2), torch.channels_last),
        (F.conv3d, (4, 6, 6), (2, 3, 3), torch.contiguous_format),
    ],
)
def test_patch_embedding(device, convolve, sizes, sides, layout, dynamic):
    x = whole(device, 2, 3, *sizes).contiguous(memory_format=layout)
    tensors = x, whole(device, 5, 3, *sides), whole(device, 5)
    code = run(lambda x, w, b: convolve(x, w, b, stride=w.shape[2:]), *tensors, dynamic=dynamic)
    assert "linear" in code


@pytest.mark.parametrize(
    "options", [{"stride": 1}, {"padding": 1}, {"dilation": 2}, {"groups": 2}, {"padding": "valid"}]
)
def test_other_convolutions_stay(device, options):
    x, weight = whole(device, 2, 4, 8, 8), whole(device, 6, 4 // options.get("groups", 1), 2, 2)
    assert "linear" not in run(lambda x, w: F.conv2d(x, w, **{"stride": 2} | options), x, weight)
