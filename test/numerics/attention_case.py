"""One attention problem: its graph, its random arguments and its formula."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from formulas import attention
from graphs import attention_graph, with_schedule
from harness import build, check
from layouts import bf16, contiguous, normal
from variants import VARIANTS, Variant


@dataclass
class Attention:
    variant: str | Variant = "plain"
    dtype: torch.dtype = bf16
    dim: int = 64
    v_dim: int | None = None
    batch: int = 2
    heads: int = 2
    key_heads: int | None = None
    queries: int = 200
    keys: int | None = None
    static_queries: bool = False
    lse: bool = True
    scale: float | None = None
    layout: Callable = contiguous
    out_layout: Callable = contiguous
    # False holds the result to a baseline whose scores stay in float32.
    round_scores: bool = True
    schedule: str = ""

    def __post_init__(self):
        if isinstance(self.variant, str):
            self.variant = VARIANTS[self.variant]
        self.v_dim = self.v_dim or self.dim
        self.key_heads = self.key_heads or self.heads
        self.keys = self.queries if self.keys is None else self.keys

    @property
    def source(self):
        has_scale = self.scale is not None
        source = attention_graph(
            self.variant,
            self.dtype,
            self.dim,
            self.v_dim,
            lse=self.lse,
            scale=has_scale,
            queries=self.queries if self.static_queries else None,
        )
        return with_schedule(source, self.schedule) if self.schedule else source

    @property
    def function(self):
        return build(self.source)

    def draw(self):
        shapes = [
            (self.heads, self.queries, self.dim),
            (self.key_heads, self.keys, self.dim),
            (self.key_heads, self.keys, self.v_dim),
        ]
        arguments = [self.layout(normal(self.batch, *shape, dtype=self.dtype)) for shape in shapes]
        scores = (self.batch, self.heads, self.queries, self.keys)
        arguments += self.variant.capture(scores, self.dtype)
        return arguments if self.scale is None else [*arguments, self.scale]

    def formula(self, q, k, v, *rest):
        captured = rest[: len(self.variant.declarations)]
        score, mask = self.variant.score, self.variant.mask
        results = attention(
            q,
            k,
            v,
            scale=self.scale,
            score=score and (lambda scores, at: score(scores, at, *captured)),
            mask=mask and (lambda at: mask(at, *captured)),
            round_scores=self.round_scores,
        )
        return results if self.lse else results[:1]

    def check(self, device, edit=None, way=check, **options):
        """`edit` changes each draw's arguments in place."""

        def draw():
            arguments = self.draw()
            if edit:
                edit(*arguments)
            return arguments

        # The log-sum-exp of one key is its score, a sum of terms of about this size.
        terms = [None, 1.0]
        if way is not check:
            # Where the output does not depend on the scores, the gradients of Q and K cancel.
            cancels = self.keys == 1
            terms = [1.0, 1.0] if cancels else []
        return way(
            device,
            self.function,
            draw,
            self.formula,
            out_layout=self.out_layout,
            terms=terms,
            **options,
        )
