"""Attention over a few blocks of keys for each block of queries, beside FlexAttention."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .attention import POOLED_ROWS
from .case import Case, Contender, GraphCase, Inputs, compile_afresh, largest_error

BLOCK, DIM = 128, 128
# Heads, tokens, and the blocks that a row sees.
SHAPES = {"cuda": (8, 32768, 16), "cpu": (2, 1024, 2)}


@dataclass(frozen=True)
class Sparse(GraphCase):
    heads: int
    tokens: int
    seen: int
    # Whether tilefuse gets FlexAttention's lists, or a mask that reads a table.
    has_lists: bool

    @property
    def name(self) -> str:
        blocks = f"{self.seen} of {self.tokens // BLOCK} blocks"
        source = "lists" if self.has_lists else "a table"
        return f"{self.heads}x{self.tokens}x{DIM} {blocks} from {source} {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        return ("eager",) if self.device == "cpu" else ("flex",)

    @property
    def differentiated(self) -> int:
        return 3

    @functools.cached_property
    def order(self) -> Tensor:
        """[heads, query blocks, key blocks]. A row sees the first `seen` that it lists."""
        count, generator = self.tokens // BLOCK, torch.Generator().manual_seed(0)
        return torch.rand(self.heads, count, count, generator=generator).argsort().to(self.device)

    def source(self, attributes: str) -> str:
        arguments = "%counts: tensor<1x?x?xi32>, %indices: tensor<1x?x?x?xi32>"
        clauses = f"""block_size [{BLOCK}, {BLOCK}] block_counts(%counts : tensor<1x?x?xi32>)
            block_indices(%indices : tensor<1x?x?x?xi32>)"""
        mask = ""
        if not self.has_lists:
            arguments, clauses = "%table: tensor<?x?x?xi1>", ""
            mask = f"""mask(%batch, %head, %query, %key) {{
              %size = arith.constant {BLOCK} : i32
              %row = arith.divsi %query, %size : i32
              %column = arith.divsi %key, %size : i32
              %visible = fuse.read %table[%head, %row, %column] checked : tensor<?x?x?xi1>
              fuse.yield %visible : i1
            }}"""
        return f"""
            !heads = tensor<?x?x?x{DIM}x{self.element}>
            func.func @f(%q: !heads, %k: !heads, %v: !heads, {arguments}) -> !heads {attributes} {{
              %out = fuse.attention %q, %k, %v {clauses} : !heads, !heads, !heads -> !heads {mask}
              return %out : !heads
            }}"""

    def _lists(self) -> tuple[Tensor, Tensor]:
        indices = self.order[None].int()
        return torch.full_like(indices[..., 0], self.seen), indices

    def draw(self) -> Inputs:
        heads = [self.normal(1, self.heads, self.tokens, DIM) for _ in range(3 + self.backward)]
        blocks = self._lists() if self.has_lists else [self.order.argsort() < self.seen]
        return (*heads[:3], *blocks, *heads[3:])

    def formula(self, q: Tensor, k: Tensor, v: Tensor, *_: Tensor) -> Tensor:
        outputs = []
        for chosen, *heads in zip(self.order[..., : self.seen], q[0], k[0], v[0], strict=True):
            queries, keys, values = (it.view(-1, BLOCK, DIM) for it in heads)
            scores = queries @ keys[chosen].flatten(1, 2).mT * DIM**-0.5
            outputs.append(scores.softmax(-1) @ values[chosen].flatten(1, 2))
        return torch.stack(outputs).view(q.shape)

    def peer(self, name: str) -> Contender:
        from torch.nn.attention.flex_attention import BlockMask, flex_attention

        if name == "eager":
            return self.formula
        counts, indices = self._lists()
        blocks = BlockMask.from_kv_blocks(torch.zeros_like(counts), indices, counts, indices, BLOCK)
        compiled = compile_afresh(flex_attention)
        return lambda q, k, v, *_: compiled(q, k, v, block_mask=blocks)

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        references = self.bind(self.formula, tuple(it.float() for it in inputs))()
        # A block of keys that no row sees has no gradient, and so no relative error.
        shape = -1, POOLED_ROWS * BLOCK * DIM
        return largest_error(
            *([it.reshape(shape) for it in side] for side in (results, references))
        )


def sparse_cases(device: str, backward: bool) -> Iterator[Case]:
    for has_lists in (True, False):
        yield Sparse("sparse", device, torch.bfloat16, backward, *SHAPES[device], has_lists)
