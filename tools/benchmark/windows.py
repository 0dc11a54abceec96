"""Many short windows that share a learned bias, as in Swin Transformer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .case import Contender, GraphCase, Inputs, compile_afresh, largest_error

SHAPES = [(1024, 4, 49, 32), (256, 8, 144, 32)]


def _builtin(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, bias[None])


def _formula(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    return torch.matmul((q @ k.mT * q.shape[-1] ** -0.5 + bias).softmax(-1), v)


@dataclass(frozen=True)
class Windows(GraphCase):
    shape: tuple[int, int, int, int]

    @property
    def name(self) -> str:
        return f"{'x'.join(map(str, self.shape))} learned bias {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        return ("eager", "compile") if self.device == "cuda" else ("eager",)

    @property
    def differentiated(self) -> int:
        return 4

    def source(self, attributes: str) -> str:
        _, _, length, dim = self.shape
        return f"""
            !heads = tensor<?x?x{length}x{dim}x{self.element}>
            !bias = tensor<?x{length}x{length}x{self.element}>
            func.func @f(%q: !heads, %k: !heads, %v: !heads, %bias: !bias) -> !heads {attributes} {{
              %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
                score(%score, %batch, %head, %query, %key) {{
                  %term = fuse.read %bias[%head, %query, %key] : !bias
                  %wide = arith.extf %term : {self.element} to f32
                  %biased = arith.addf %score, %wide : f32
                  fuse.yield %biased : f32
                }}
              return %out : !heads
            }}"""

    def draw(self) -> Inputs:
        _, heads, length, _ = self.shape
        q, k, v, *gradient = (self.normal(*self.shape) for _ in range(3 + self.backward))
        return (q, k, v, self.normal(heads, length, length), *gradient)

    def peer(self, name: str) -> Contender:
        return compile_afresh(_formula) if name == "compile" else _builtin

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        expected = self.bind(_formula, tuple(it.float() for it in inputs))()
        return largest_error(*([it.flatten(-2) for it in each] for each in (results, expected)))


def window_cases(device: str, backward: bool) -> Iterator[Windows]:
    for batch, heads, length, dim in SHAPES:
        shape = (batch if device == "cuda" else 4, heads, length, dim)
        yield Windows("windows", device, torch.bfloat16, backward, shape)
