"""Attention, plain and with score and mask regions."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import optional
from .case import (
    DETERMINISTIC,
    DTYPES,
    Case,
    Contender,
    GraphCase,
    Inputs,
    compile_afresh,
    row_error,
)
from .variants import CAUSAL, NONE, VARIANTS, Variant

GPU_SHAPES = [
    ((4, 32, 4096, 64), NONE),
    ((4, 32, 4096, 64), CAUSAL),
    ((16, 16, 1024, 128), CAUSAL),
    ((4, 16, 4096, 128), NONE),
    ((4, 16, 4096, 128), CAUSAL),
    ((1, 16, 16384, 128), NONE),
    ((1, 16, 16384, 128), CAUSAL),
    ((4, 8, 4096, 256), CAUSAL),
]
VARIANT_SHAPE = (4, 16, 4096, 128)
HOST_SHAPES = [
    ((8, 12, 128, 64), NONE),
    ((1, 8, 1024, 64), NONE),
    ((1, 8, 1024, 128), CAUSAL),
    ((1, 2, 4096, 128), CAUSAL),
]
BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash2": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "eager": SDPBackend.FLASH_ATTENTION,
}
# ROCm has no cuDNN.
LIBRARIES = ("flash2",) if torch.version.hip else ("cudnn", "flash2")
# Checking every row would cost far more than the timing. A prime meets every place in a tile.
CHECKED_ROW_STEP = 31
# A single row of a gradient may be zero, and so have no relative error.
POOLED_ROWS = 8


@dataclass(frozen=True)
class Attention(GraphCase):
    shape: tuple[int, int, int, int]
    variant: Variant
    # The query heads for each key head.
    group: int = 1

    @property
    def name(self) -> str:
        grouped = f" in groups of {self.group}" * (self.group > 1)
        return f"{'x'.join(map(str, self.shape))}{grouped} {self.variant.name} {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        if self.device == "cpu":
            return ("eager",)
        if self.dtype == torch.float32:
            return ("efficient",)
        libraries: Sequence[str] = LIBRARIES if self.variant in (NONE, CAUSAL) else ("flex",)
        if self.variant.flash_options is not None:
            libraries = (*libraries, *optional.installed(optional.FLASH4))
        return (*libraries, DETERMINISTIC) if self.backward else libraries

    @property
    def differentiated(self) -> int:
        return 3

    @functools.cached_property
    def captured(self) -> Tensor:
        return self.variant.capture(self.shape[1], self.shape[2]).to(self.device)

    @functools.cached_property
    def visible_scores(self) -> float:
        length = self.shape[2]
        if self.variant.mask is None:
            return length * length
        if self.variant is CAUSAL:
            return length * length / 2
        positions = torch.arange(length, device=self.device)
        return self.variant.mask(self.captured, positions[:, None], positions).sum().item()

    @property
    def unit(self) -> str:
        return "GFLOP/s" if self.device == "cpu" else "TFLOP/s"

    def figure(self, seconds: float) -> float:
        batch, heads, _, dim = self.shape
        rate = (10 if self.backward else 4) * batch * heads * self.visible_scores * dim / seconds
        return rate / (1e9 if self.device == "cpu" else 1e12)

    def source(self, attributes: str) -> str:
        captured = f", %captured: {self.variant.captured_type}" * bool(self.variant.captured_type)
        return f"""
            !heads = tensor<?x?x?x{self.shape[3]}x{self.element}>
            func.func @f(%q: !heads, %k: !heads, %v: !heads{captured}) -> !heads {attributes} {{
              %out = fuse.attention %q, %k, %v : !heads, !heads, !heads -> !heads
                {self.variant.regions}
              return %out : !heads
            }}"""

    def draw(self) -> Inputs:
        batch, heads, length, dim = self.shape
        q, *gradient = (self.normal(*self.shape) for _ in range(1 + self.backward))
        k, v = (self.normal(batch, heads // self.group, length, dim) for _ in range(2))
        captured = [self.captured] if self.variant.captured_type else []
        return (q, k, v, *captured, *gradient)

    def peer(self, name: str) -> Contender:
        if name == "flex":
            return self._flex()
        if name == optional.FLASH4:
            return optional.flash4(**self.variant.flash_options or {})

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            with sdpa_kernel(BACKENDS[name]):
                return functional.scaled_dot_product_attention(
                    q, k, v, is_causal=self.variant is CAUSAL, enable_gqa=self.group > 1
                )

        return attend

    def _flex(self) -> Contender:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        score, mask, captured = self.variant.score, self.variant.mask, self.captured
        assert mask
        length = self.shape[2]
        blocks = create_block_mask(
            lambda batch, head, query, key: mask(captured, query, key),
            None,
            None,
            length,
            length,
            self.device,
        )
        score_mod = score and (
            lambda s, batch, head, query, key: score(captured, s, head, query, key)
        )
        compiled = compile_afresh(flex_attention)
        options = {"score_mod": score_mod, "block_mask": blocks, "enable_gqa": self.group > 1}
        return lambda q, k, v, *_: compiled(q, k, v, **options)

    def formula(self, q: Tensor, k: Tensor, v: Tensor, head: Tensor, query: Tensor) -> Tensor:
        """In float32, for the heads and queries with these indices."""
        key = torch.arange(self.shape[2], device=self.device)
        scores = q.float() @ k.float().mT * self.shape[3] ** -0.5
        if self.variant.score:
            scores = self.variant.score(self.captured, scores, head, query[:, None], key)
        if self.variant.mask:
            scores = scores.where(self.variant.mask(self.captured, query[:, None], key), -torch.inf)
        return torch.matmul(scores.softmax(-1), v.float())

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        if not all(result.isfinite().all() for result in results):
            return torch.nan
        errors = (self._gradient_errors if self.backward else self._output_errors)(inputs, results)
        return torch.stack(list(errors)).max().item()

    def _output_errors(self, inputs: Inputs, results: tuple[Tensor, ...]) -> Iterator[Tensor]:
        head = torch.arange(self.shape[1], device=self.device)[:, None, None]
        rows = torch.arange(self.shape[2] - 1, -1, -CHECKED_ROW_STEP, device=self.device)
        for q, k, v, out in zip(*inputs[:3], results[0], strict=True):
            keys, values = (tensor.repeat_interleave(self.group, 0) for tensor in (k, v))
            yield row_error(out[:, rows], self.formula(q[:, rows], keys, values, head, rows))

    def _gradient_errors(self, inputs: Inputs, results: tuple[Tensor, ...]) -> Iterator[Tensor]:
        batches, heads, length, _ = self.shape
        key_heads, rows = heads // self.group, torch.arange(length, device=self.device)
        for batch, key_head in {
            (0, 0),
            (batches // 2, key_heads // 2),
            (batches - 1, key_heads - 1),
        }:
            k, v = (tensor[batch, key_head].float().requires_grad_() for tensor in inputs[1:3])
            for head in range(key_head * self.group, (key_head + 1) * self.group):
                q = inputs[0][batch, head].float().requires_grad_()
                out = self.formula(q, k, v, torch.tensor(head, device=self.device), rows)
                torch.autograd.backward(out, inputs[-1][batch, head].float())
                yield pooled_error(results[0][batch, head], q.grad)
            yield pooled_error(results[1][batch, key_head], k.grad)
            yield pooled_error(results[2][batch, key_head], v.grad)


def pooled_error(actual: Tensor, reference: Tensor | None) -> Tensor:
    """The last pool overlaps the one before, if the rows do not come out even."""
    assert reference is not None
    pools = (
        torch.cat([it[: len(it) // POOLED_ROWS * POOLED_ROWS], it[-POOLED_ROWS:]])
        for it in (actual, reference)
    )
    return row_error(*(it.reshape(-1, POOLED_ROWS * it.shape[1]) for it in pools))


def attention_cases(device: str, backward: bool) -> Iterator[Case]:
    for dtype in DTYPES[device]:
        for shape, variant in HOST_SHAPES if device == "cpu" else GPU_SHAPES:
            yield Attention("attention", device, dtype, backward, shape, variant)
    if device == "cuda":
        for variant in VARIANTS:
            yield Attention("variants", device, torch.bfloat16, backward, VARIANT_SHAPE, variant)
