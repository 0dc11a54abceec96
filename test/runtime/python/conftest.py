"""Runs a case on every device present, from a seed of its own."""

import sys
import zlib

import pytest
import torch

GPU = pytest.param(
    "cuda",
    marks=[
        pytest.mark.gpu,
        pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU"),
    ],
)


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return request.param


@pytest.fixture(params=[GPU])
def gpu(request):
    return request.param


@pytest.fixture(autouse=True)
def fresh_state(request):
    torch.manual_seed(zlib.crc32(request.node.name.encode()))
    yield
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
