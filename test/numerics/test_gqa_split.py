"""Work tiles that divide a GQA group among themselves, and a kernel that adds their dK and dV."""

import os
from dataclasses import dataclass

import pytest
import tilefuse
import torch
from attention_case import Attention
from gradients import backpropagate, check_gradients
from graphs import label
from layouts import bf16, f16, f32, f64, misaligned, normal, token_major
from ragged_case import Ragged


@dataclass
class Split(Attention):
    heads: int = 6
    key_heads: int = 2
    queries: int = 70
    keys: int = 150
    schedule: str = "split_k = 2"


@pytest.mark.parametrize(("group", "splits"), [(1, 2), (4, 2), (5, 4), (3, 9)])
def test_shares_of_a_group(device, group, splits):
    Split(heads=2 * group, schedule=f"split_k = {splits}").check(device, way=check_gradients)


@pytest.mark.sanitizer
@pytest.mark.parametrize("variant", ["window_by_head_and_batch", "alibi"])
def test_regions_see_each_query_head(device, variant):
    Split(variant, layout=token_major).check(device, way=check_gradients)


@pytest.mark.parametrize(
    ("dtype", "dim", "v_dim"),
    [(f16, 40, 136), (bf16, 256, 256), (bf16, 7, 21), (f32, 64, 64), (f64, 24, 8)],
    ids=label,
)
def test_types_and_dimensions(device, dtype, dim, v_dim):
    Split("causal", dtype, dim, v_dim, batch=1).check(device, way=check_gradients)


@pytest.mark.parametrize("wanted", [0, 1, 2], ids=["queries", "keys", "values"])
def test_one_gradient(device, wanted):
    Split(batch=1, layout=misaligned).check(device, way=check_gradients, wanted=[wanted])


@pytest.mark.sanitizer
def test_packed(device):
    case = Ragged([70, 0, 9, 140], [130, 7, 0, 140], "packed", heads=6, schedule="split_k = 2")
    case.check(device, check_gradients)


@pytest.mark.parametrize(
    ("processors", "group", "queries", "is_split"),
    [(4, 8, 256, True), (1, 8, 256, False), (4, 8, 127, False), (4, 1, 2048, False)],
)
def test_only_few_long_work_tiles_split(
    hopper, processors, group, queries, is_split, simulated_kernels, monkeypatch
):
    options = os.environ["TILEFUSE_SIMULATOR_OPTIONS"]
    monkeypatch.setenv("TILEFUSE_SIMULATOR_OPTIONS", f"{options},processors={processors}")
    case = Attention(batch=1, heads=group, key_heads=1, queries=queries, keys=200, lse=False)
    check_gradients(hopper, tilefuse.compile(case.source).f, case.draw, case.formula)
    assert hopper == "cuda" or ("_merge" in simulated_kernels()) == is_split


def test_bits_repeat(gpu):
    function = Attention("causal", lse=False).function
    values = [normal(1, heads, 3000, 64, dtype=bf16).to(gpu) for heads in (14, 2, 2, 14)]
    first, *later = (backpropagate(function, range(3), [0], *values) for _ in range(5))
    assert all(all(map(torch.equal, first, gradients)) for gradients in later)
