"""The calls whose latency is measured. Nothing here touches tilefuse before a call."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tilefuse
import torch
from torch import Tensor
from torch.nn import functional

NORM_SHAPE = (32, 4096)
HEADS_SHAPE = (1, 2, 128, 128)

NORM = """
    !rows = tensor<?x4096xbf16>
    func.func @f(%x: !rows, %weight: tensor<4096xbf16>) -> !rows {
      %y = fuse.rms_norm %x weight(%weight : tensor<4096xbf16>) epsilon(1.0e-5) : !rows
      return %y : !rows
    }"""
ATTENTION = """
    !heads = tensor<?x?x?x128xbf16>
    func.func @f(%q: !heads, %k: !heads, %v: !heads) -> !heads {
      %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
        mask(%batch, %head, %query, %key) {
          %visible = arith.cmpi sle, %key, %query : i32
          fuse.yield %visible : i1
        }
      return %out : !heads
    }"""


class Work(NamedTuple):
    source: str
    shapes: list[tuple[int, ...]]
    """The arguments'. The result is like the first."""
    formula: Callable[..., Tensor]

    def draw(self, device: str) -> list[Tensor]:
        return [torch.randn(shape).to(torch.bfloat16).to(device) for shape in self.shapes]

    def check(self, arguments: list[Tensor], result: Tensor) -> None:
        expected = self.formula(*(tensor.cpu().float() for tensor in arguments))
        torch.testing.assert_close(result.cpu().float(), expected, rtol=0.02, atol=0.02)


WORK = {
    "norm": Work(
        NORM,
        [NORM_SHAPE, NORM_SHAPE[1:]],
        lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-5),
    ),
    "attention": Work(
        ATTENTION,
        [HEADS_SHAPE] * 3,
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    ),
}

# Each name starts with that of the function.
FIRST_CALLS: dict[str, tuple[str, Callable[..., Any]]] = {
    "compile, norm": ("norm", lambda *tensors: tilefuse.compile(NORM).f(*tensors)),
    "rms_norm": ("norm", lambda x, weight: tilefuse.rms_norm(x, weight.shape, weight, 1e-5)),
    "compile, attention": ("attention", lambda *heads: tilefuse.compile(ATTENTION).f(*heads)),
    "scaled_dot_product_attention": (
        "attention",
        lambda q, k, v: tilefuse.scaled_dot_product_attention(q, k, v, is_causal=True),
    ),
    "attention, mask_mod": (
        "attention",
        lambda *heads: tilefuse.attention(*heads, mask_mod=lambda b, h, i, j: j <= i),
    ),
}
