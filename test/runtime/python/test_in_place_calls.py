"""Results that overwrite an argument, and 8-bit floats."""

import ml_dtypes
import numpy as np
import pytest
import tilefuse
import torch
from torch.utils.flop_counter import FlopCounterMode

SOURCE = """
!rows = tensor<?x8xf32>
func.func @add(%x: !rows, %total: !rows) -> (!rows, !rows {fuse.updates = "total"}) {
  %sum = arith.addf %x, %total : !rows
  %square = arith.mulf %sum, %sum : !rows
  return %square, %sum : !rows, !rows
}
"""


@pytest.fixture(scope="module")
def add():
    return tilefuse.compile(SOURCE).add


@pytest.mark.parametrize("library", [np, torch])
def test_result_is_the_argument(add, library):
    assert [result.updates for result in add.results] == [None, 1]
    x, buffer = (library.ones((3, width), dtype=library.float32) for width in (8, 16))
    total = buffer[:, ::2]
    for expected in (2, 3):
        square, same = add(x, total)
        assert same is total
        assert (total == expected).all()
        assert (square == expected**2).all()
    assert (buffer[:, 1::2] == 1).all()


def test_out_names_the_argument_itself(add):
    x, total, square = torch.ones(3, 3, 8)
    add(x, total, out=(square, total))
    assert (square == 4).all()
    with pytest.raises(tilefuse.ArgumentError, match="the same tensor as argument 'total'"):
        add(x, total, out=(square, torch.empty(3, 8)))
    assert (total == 2).all()


def test_refuses_memory_that_it_cannot_update(add):
    x = np.ones((3, 8), np.float32)
    for total, message in [
        (x, "overlaps argument 'x'"),
        (np.broadcast_to(x[0], (3, 8)), "updated argument 'total' is read-only"),
        (x.astype(">f4"), "updated argument 'total' is unaligned or byte-swapped"),
    ]:
        with pytest.raises(tilefuse.ArgumentError, match=message):
            add(x, total)
        assert (total == 1).all()
    with pytest.raises(tilefuse.ArgumentError, match="elements that do not overlap"):
        add(torch.ones(3, 8), torch.ones(8).expand(3, 8))


def test_autograd_notices_the_update(add):
    weight, total = torch.ones(3, 8, requires_grad=True), torch.ones(3, 8)
    with pytest.raises(tilefuse.ArgumentError, match="in place has no gradient"):
        add(weight, total)
    with pytest.raises(tilefuse.ArgumentError, match="'total' must not require a gradient"):
        add(total, weight)
    loss = (weight * total).sum()
    with torch.no_grad():
        add(weight, total)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_compiled_programs_update_in_order(add, backend):
    def twice(x, buffer):
        total = buffer[:, ::2]
        first, _ = add(x, total)
        between = total.clone()
        return first, between, add(x, total)[0]

    compiled = torch.compile(twice, backend=backend, fullgraph=True, dynamic=True)
    x, buffer = torch.ones(3, 8), torch.ones(3, 16)
    assert [result.unique().item() for result in compiled(x, buffer)] == [4, 2, 9]
    assert buffer.eq(torch.tensor([3, 1] * 8)).all()


def test_updates_reach_dispatch_modes_and_meta_tensors(add):
    x, total = torch.ones(2, 3, 8)
    with FlopCounterMode(display=False):
        square, same = add(x, total)
    assert same is total
    assert (square.unique().item(), total.unique().item()) == (4, 2)
    assert add(x.to("meta"), total.to("meta"))[0].shape == (3, 8)


@pytest.mark.parametrize("element", ["f8E4M3FN", "f8E5M2", "f8E4M3FNUZ", "f8E5M2FNUZ"])
def test_8_bit_floats(element):
    wide, narrow, name = "tensor<?xf32>", f"tensor<?x{element}>", f"float8_{element[2:].lower()}"
    swap = tilefuse.compile(f"""
        func.func @swap(%x: {wide}, %q: {narrow}) -> ({narrow}, {wide}) {{
          %narrow = arith.truncf %x : {wide} to {narrow}
          %wide = arith.extf %q : {narrow} to {wide}
          return %narrow, %wide : {narrow}, {wide}
        }}""").swap
    assert swap.results[0].dtype == name
    x = torch.linspace(-100, 100, 37)
    q = x.to(getattr(torch, name))
    torch.testing.assert_close(swap(x, q), (q, q.float()), rtol=0, atol=0)
    array = x.numpy().astype(getattr(ml_dtypes, name))
    for result, expected in zip(swap(x.numpy(), array), (array, q.float().numpy()), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
    with pytest.raises(tilefuse.ArgumentError, match=f"expected type {element}, got"):
        swap(x.numpy(), array.view(ml_dtypes.float8_e4m3b11fnuz))
