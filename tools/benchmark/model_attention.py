"""Attention in the shapes and the layout that models have, and in some that suit no tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import tilefuse
import torch
from torch import Tensor

from .attention import Attention
from .case import Case, Contender, Inputs
from .serving import PACKED_SHAPES, Packed
from .variants import CAUSAL, NONE, Variant, soft_cap, window

# Each with the query heads of a group, and the values' dimension.
Shape = tuple[tuple[int, int, int, int], Variant, int, int]
SHAPES: dict[str, list[Shape]] = {
    "cuda": [
        ((4, 32, 4096, 64), NONE, 1, 64),
        ((4, 32, 4096, 64), CAUSAL, 1, 64),
        ((4, 16, 4096, 128), NONE, 1, 128),
        ((16, 16, 1024, 128), CAUSAL, 1, 128),
        ((2, 32, 8192, 128), CAUSAL, 4, 128),
        ((2, 16, 4096, 192), CAUSAL, 1, 128),
        ((2, 8, 4096, 256), NONE, 1, 256),
        ((2, 16, 4096, 256), CAUSAL, 2, 256),
        ((2, 32, 8192, 128), soft_cap(window(4096, ""), "window 4096 and soft cap"), 2, 128),
        ((2, 32, 8192, 64), window(128, "window 128"), 4, 64),
    ],
    "cpu": [((1, 4, 512, 96), CAUSAL, 2, 96)],
}
AWKWARD_SHAPES: list[tuple[torch.dtype, Shape]] = [
    (torch.bfloat16, ((256, 12, 128, 64), NONE, 1, 64)),
    (torch.bfloat16, ((68, 32, 584, 64), CAUSAL, 8, 64)),
    (torch.bfloat16, ((1, 12, 4096, 128), CAUSAL, 6, 128)),
    (torch.bfloat16, ((64, 16, 256, 72), NONE, 1, 72)),
    (torch.float32, ((4, 8, 1024, 64), NONE, 1, 64)),
]


@dataclass(frozen=True)
class ModelAttention(Attention):
    """In memory, tensors are [batch, length, heads, dim], and so are our results."""

    value_dim: int = 0

    @property
    def name(self) -> str:
        return super().name + f", values of {self.value_dim}" * (self.value_dim != self.shape[3])

    @property
    def peers(self) -> Sequence[str]:
        # FlashAttention-2 needs equal dimensions.
        return [it for it in super().peers if it != "flash2" or self.value_dim == self.shape[3]]

    def figure(self, seconds: float) -> float:
        dim = self.shape[3]
        mean = (3 * dim + 2 * self.value_dim) / 5 if self.backward else (dim + self.value_dim) / 2
        return super().figure(seconds) * mean / dim

    def source(self, attributes: str) -> str:
        return f"""
            !keys = tensor<?x?x?x{self.shape[3]}x{self.element}>
            !values = tensor<?x?x?x{self.value_dim}x{self.element}>
            func.func @f(%q_rows: !keys, %k_rows: !keys, %v_rows: !values)
                -> !values {attributes} {{
              %q = fuse.transpose %q_rows order [0, 2, 1, 3] : !keys -> !keys
              %k = fuse.transpose %k_rows order [0, 2, 1, 3] : !keys -> !keys
              %v = fuse.transpose %v_rows order [0, 2, 1, 3] : !values -> !values
              %out = fuse.attention %q, %k, %v : !keys, !keys, !values -> !values
                {self.variant.regions}
              %out_rows = fuse.transpose %out order [0, 2, 1, 3] : !values -> !values
              return %out_rows : !values
            }}"""

    def build(self, attributes: str, inputs: Inputs) -> Contender:
        function = tilefuse.compile(self.source(attributes)).f
        function.prepare(*(it.transpose(1, 2) for it in self.arguments(inputs)))

        def attend(*heads: Tensor) -> Tensor:
            out: Tensor = function(*(it.transpose(1, 2) for it in heads))
            return out.transpose(1, 2)

        return attend

    def draw(self) -> Inputs:
        batch, heads, length, dim = self.shape
        key_heads = heads // self.group
        sizes = [(heads, dim), (key_heads, dim), (key_heads, self.value_dim)]
        sizes += [(heads, self.value_dim)] * self.backward
        return tuple(self.normal(batch, length, *it).transpose(1, 2) for it in sizes)


def model_attention_cases(device: str, backward: bool) -> Iterator[Case]:
    family, bf16 = "model-attention", torch.bfloat16
    for shape in SHAPES[device]:
        yield ModelAttention(family, device, bf16, backward, *shape)
    if device == "cpu":
        yield Packed(family, device, bf16, backward, 4, (100, 28, 200), group=2)
        return
    heads, lengths = PACKED_SHAPES[device]
    yield Packed(family, device, bf16, backward, heads, lengths)
    short = tuple(length // 8 for length in lengths) * 8
    yield Packed(family, device, bf16, backward, 32, short, group=4)
    for dtype, shape in AWKWARD_SHAPES:
        yield ModelAttention("awkward-attention", device, dtype, backward, *shape)
