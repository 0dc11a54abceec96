"""Attention over dense tensors in the decoding kernel, with any number of queries."""

from dataclasses import dataclass

import pytest
import test_dropout as dropout
import tilefuse
import torch
from attention_case import Attention
from gradients import check_gradients
from graphs import with_schedule
from harness import check
from layouts import bf16, f16, f32, normal, token_major
from torch.nn import functional
from variants import VARIANTS

# Without --long, these stand for all variants.
USUAL = {"plain", "causal_bottom_right", "window_by_head_and_batch", "documents", "dense", "alibi"}


@dataclass
class Decoded(Attention):
    heads: int = 6
    key_heads: int = 2
    queries: int = 37
    keys: int = 400
    schedule: str = "decoding = 1, split_k = 3"


@pytest.mark.parametrize(
    "variant", [pytest.param(it, marks=[pytest.mark.long] * (it not in USUAL)) for it in VARIANTS]
)
def test_regions(device, variant):
    Decoded(variant).check(device)


@pytest.mark.sanitizer
@pytest.mark.parametrize(
    ("queries", "keys", "dtype", "dim"),
    [(0, 300, bf16, 64), (5, 0, bf16, 64), (17, 900, f16, 72), (150, 260, f32, 32)],
)
def test_sizes_choose_the_splits(device, queries, keys, dtype, dim):
    sizes = {"batch": 1, "heads": 2, "key_heads": 1, "queries": queries, "keys": keys}
    Decoded("plain", dtype, dim, **sizes, layout=token_major, schedule="decoding = 1").check(device)


def test_dropout(device):
    def way(device, source, *rest):
        check(device, with_schedule(source, Decoded.schedule), *rest)

    dropout.test_attention(device, way, bf16, 64, causal=False)


def test_gradients_take_the_ordinary_kernel(device):
    Decoded(batch=1).check(device, way=check_gradients)


@pytest.mark.parametrize("queries", [4, 100])
def test_a_call_with_few_queries_splits_its_keys(gpu, queries):
    q, k, v = (normal(1, *it, 128, dtype=bf16) for it in ((8, queries), (2, 5000), (2, 5000)))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        actual = tilefuse.scaled_dot_product_attention(
            *(it.to(gpu) for it in (q, k, v)), enable_gqa=True
        ).cpu()
    expected = functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), enable_gqa=True
    )
    assert (actual - expected).norm() < 0.005 * expected.norm()
    assert any(it.key.endswith("_merge") for it in profiler.key_averages())
