"""Latent (MLA) decoding, and attention on fp8 queries, keys and values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import tilefuse
import torch
from torch import Tensor

from .attention import Attention
from .case import COPY, Case, Contender, GraphCase, Inputs, largest_error
from .variants import NONE

KEY_DIM, VALUE_DIM, PAGE_SIZE = 576, 512, 64
# Batch and cached tokens.
LATENT_SHAPES = {"cuda": [(128, 4096), (8, 32768)], "cpu": [(2, 256)]}
FP8_SHAPES = {"cuda": [(2, 16, 8192, 128), (2, 8, 8192, 256)], "cpu": [(1, 2, 256, 128)]}
# A plain matmul with as many operations.
MATMUL = "matmul"
# tilefuse itself, on the same values in 16 bits.
WIDENED = "widened"


@dataclass(frozen=True)
class Latent(GraphCase):
    batch: int
    tokens: int
    heads: int

    @property
    def name(self) -> str:
        return f"{self.batch}x{self.tokens} {self.heads} heads {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        return (COPY, MATMUL) if self.heads < 64 else (MATMUL, COPY)

    def source(self, attributes: str) -> str:
        return f"""
            !query = tensor<?x{self.heads}x1x{KEY_DIM}x{self.element}>
            !output = tensor<?x{self.heads}x1x{VALUE_DIM}x{self.element}>
            !keys = tensor<?x1x{PAGE_SIZE}x{KEY_DIM}x{self.element}>
            !values = tensor<?x1x{PAGE_SIZE}x{VALUE_DIM}x{self.element}>
            func.func @f(%q: !query, %k: !keys, %lengths: tensor<?xi32>, %table: tensor<?x?xi32>)
                -> !output {attributes} {{
              %v = fuse.slice %k[:, :, :, :{VALUE_DIM}] : !keys -> !values
              %out = fuse.attention %q, %k, %v
                  lengths(%lengths : tensor<?xi32>) table(%table : tensor<?x?xi32>)
                  : !query, !keys, !values -> !output
              return %out : !output
            }}"""

    def draw(self) -> Inputs:
        pages = self.batch * self.tokens // PAGE_SIZE
        lengths = torch.full([self.batch], self.tokens, dtype=torch.int32, device=self.device)
        table = torch.randperm(pages, device=self.device).int().view(self.batch, -1)
        q = self.normal(self.batch, self.heads, 1, KEY_DIM)
        return q, self.normal(pages, 1, PAGE_SIZE, KEY_DIM), lengths, table

    def peer(self, name: str) -> Contender:
        if name == COPY:
            # Half of the cache, read and written, is as many bytes.
            return lambda q, k, *_: k[: len(k) // 2].clone()
        side = 4096 if self.device == "cuda" else 256
        rows = self.batch * self.tokens * self.heads * (KEY_DIM + VALUE_DIM) // side**2
        left, right = self.normal(rows, side), self.normal(side, side)
        return lambda *_: left @ right

    def is_checked(self, name: str) -> bool:
        return name not in self.peers

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        queries, pages, _, table = inputs
        references = []
        for q, own in zip(queries, table, strict=True):
            k = pages[own].flatten(0, 2).float()
            references.append((q.float() @ k.T * KEY_DIM**-0.5).softmax(-1) @ k[:, :VALUE_DIM])
        return largest_error(results, [torch.stack(references)])


@dataclass(frozen=True)
class Fp8Attention(Attention):
    @property
    def peers(self) -> Sequence[str]:
        return (WIDENED,)

    def source(self, attributes: str) -> str:
        return f"""
            !heads = tensor<?x?x?x{self.shape[3]}xf8E4M3FN>
            !output = tensor<?x?x?x{self.shape[3]}x{self.element}>
            func.func @f(%q: !heads, %k: !heads, %v: !heads) -> !output {attributes} {{
              %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !output
              return %out : !output
            }}"""

    def draw(self) -> Inputs:
        return tuple(it.to(torch.float8_e4m3fn) for it in super().draw())

    def inputs_for(self, name: str, inputs: Inputs) -> Inputs:
        return tuple(it.to(self.dtype) for it in inputs) if name == WIDENED else inputs

    def peer(self, name: str) -> Contender:
        function: Contender = tilefuse.compile(super().source("")).f
        return function

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        return super().error(self.inputs_for(WIDENED, inputs), results)


def inference_cases(device: str, backward: bool) -> Iterator[Case]:
    if backward:
        return
    for heads in (16, 128):
        for shape in LATENT_SHAPES[device]:
            yield Latent("latent-decoding", device, torch.bfloat16, False, *shape, heads)
    for sizes in FP8_SHAPES[device]:
        yield Fp8Attention("fp8-attention", device, torch.bfloat16, False, sizes, NONE)
