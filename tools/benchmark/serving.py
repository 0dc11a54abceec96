"""Decoding one token over a cache, and attention over packed sequences."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import tilefuse
import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from . import optional
from .attention import BACKENDS, LIBRARIES, POOLED_ROWS
from .case import Case, Contender, GraphCase, Inputs, largest_error
from .variants import CAUSAL

HEADS, KEY_HEADS, DIM = 32, 8, 128
PAGE_SIZE = 16
FP8_SCALE = 0.5
# Batch and cached tokens.
DECODING_SHAPES = {
    "cuda": [(1, 4096), (1, 65536), (16, 8192), (128, 2048)],
    "cpu": [(1, 4096), (2, 256)],
}
# Heads, and the length of each sequence.
PACKED_SHAPES = {
    "cuda": (16, (256, 4096, 700, 1900, 3100, 512, 2600, 1220, 2000)),
    "cpu": (2, (32, 400, 70, 194)),
}
# tilefuse itself, on the same values in a contiguous cache of the query's type.
CONTIGUOUS = "contiguous"


@dataclass(frozen=True)
class Decoding(GraphCase):
    """The family is "decoding", "paged-decoding" or "fp8-decoding".

    The inputs always start with the query, a plain cache and the lengths. The other two families
    add the same cache in their own form, and tilefuse reads only that.
    """

    batch: int
    tokens: int

    @property
    def name(self) -> str:
        return f"{self.batch}x{self.tokens} {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        if self.family != "decoding":
            return (CONTIGUOUS,)
        if self.device == "cpu":
            return ("eager",)
        return (*LIBRARIES, *optional.installed(optional.FLASH4))

    @property
    def rotated_bytes(self) -> int:
        # A contender reads only its own form of the cache.
        copies = {"decoding": 1, "paged-decoding": 2, "fp8-decoding": 3}[self.family]
        return copies * super().rotated_bytes

    def source(self, attributes: str) -> str:
        stored, arguments, clauses = "!plain", "", ""
        if self.family == "paged-decoding":
            stored = f"tensor<?x{KEY_HEADS}x{PAGE_SIZE}x{DIM}x{self.element}>"
            arguments = ", %table: tensor<?x?xi32>"
            clauses = "table(%table : tensor<?x?xi32>)"
        elif self.family == "fp8-decoding":
            stored = f"tensor<?x{KEY_HEADS}x?x{DIM}xf8E4M3FN>"
            arguments = ", %scales: !scales"
            clauses = "key_scale(%scales : !scales) value_scale(%scales : !scales)"
        cache = "%stored_k, %stored_v" if arguments else "%k, %v"
        arguments = arguments and f", %stored_k: {stored}, %stored_v: {stored}{arguments}"
        return f"""
            !query = tensor<?x{HEADS}x1x{DIM}x{self.element}>
            !plain = tensor<?x{KEY_HEADS}x?x{DIM}x{self.element}>
            !scales = tensor<{KEY_HEADS}xf32>
            func.func @f(%q: !query, %k: !plain, %v: !plain, %lengths: tensor<?xi32>{arguments})
                -> !query {attributes} {{
              %out = fuse.attention %q, {cache} lengths(%lengths : tensor<?xi32>) {clauses}
                  : !query, {stored}, {stored} -> !query
                {CAUSAL.regions}
              return %out : !query
            }}"""

    def draw(self) -> Inputs:
        q = self.normal(self.batch, HEADS, 1, DIM)
        plain = [self.normal(self.batch, KEY_HEADS, self.tokens, DIM) for _ in range(2)]
        lengths = torch.full([self.batch], self.tokens, dtype=torch.int32, device=self.device)
        own: list[Tensor] = []
        if self.family == "paged-decoding":
            order = torch.randperm(self.batch * self.tokens // PAGE_SIZE, device=self.device)
            for tensor in plain:
                pages = tensor.unflatten(2, (-1, PAGE_SIZE)).transpose(1, 2).flatten(0, 1)
                own.append(pages[order].contiguous())
            own.append(order.argsort().int().view(self.batch, -1))
        elif self.family == "fp8-decoding":
            own = [(tensor / FP8_SCALE).to(torch.float8_e4m3fn) for tensor in plain]
            plain = [tensor.to(self.dtype) * FP8_SCALE for tensor in own]
            own.append(torch.full([KEY_HEADS], FP8_SCALE, device=self.device))
        return (q, *plain, lengths, *own)

    def peer(self, name: str) -> Contender:
        if name == CONTIGUOUS:
            function = tilefuse.compile(dataclasses.replace(self, family="decoding").source("")).f
            return lambda *inputs: function(*inputs[:4])
        if name == optional.FLASH4:
            # By default it never splits the keys among blocks. Zero lets it choose.
            return optional.flash4(num_splits=0)

        def attend(q: Tensor, k: Tensor, v: Tensor, *_: Tensor) -> Tensor:
            with sdpa_kernel(BACKENDS[name]):
                return scaled_dot_product_attention(q, k, v, enable_gqa=True)

        return attend

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        references = []
        for q, k, v in zip(*inputs[:3], strict=True):
            scores = q.float().view(KEY_HEADS, -1, DIM) @ k.float().mT * DIM**-0.5
            references.append((scores.softmax(-1) @ v.float()).view(q.shape))
        return largest_error(results, [torch.stack(references)])


@dataclass(frozen=True)
class Packed(GraphCase):
    """Causal attention within sequences that lie one after another, as [tokens, heads, dim]."""

    heads: int
    lengths: tuple[int, ...]
    # The query heads for each key head.
    group: int = 1

    @property
    def name(self) -> str:
        grouped = f" in groups of {self.group}" * (self.group > 1)
        shape = f"{sum(self.lengths)}x{self.heads}x{DIM}{grouped}"
        return f"{len(self.lengths)} sequences {shape} {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        if self.device == "cpu":
            return ("eager",)
        return ("flash2", *optional.installed(optional.FLASH4))

    @property
    def differentiated(self) -> int:
        return 3

    @property
    def unit(self) -> str:
        return "GFLOP/s" if self.device == "cpu" else "TFLOP/s"

    def figure(self, seconds: float) -> float:
        scores = self.heads * sum(length * length / 2 for length in self.lengths)
        rate = (10 if self.backward else 4) * scores * DIM / seconds
        return rate / (1e9 if self.device == "cpu" else 1e12)

    def source(self, attributes: str) -> str:
        key_heads = self.heads // self.group
        return f"""
            !rows = tensor<1x?x{self.heads}x{DIM}x{self.element}>
            !heads = tensor<1x{self.heads}x?x{DIM}x{self.element}>
            !key_rows = tensor<1x?x{key_heads}x{DIM}x{self.element}>
            !keys = tensor<1x{key_heads}x?x{DIM}x{self.element}>
            !offsets = tensor<?xi32>
            func.func @f(%q_rows: !rows, %k_rows: !key_rows, %v_rows: !key_rows,
                %offsets: !offsets) -> !rows {attributes} {{
              %q = fuse.transpose %q_rows order [0, 2, 1, 3] : !rows -> !heads
              %k = fuse.transpose %k_rows order [0, 2, 1, 3] : !key_rows -> !keys
              %v = fuse.transpose %v_rows order [0, 2, 1, 3] : !key_rows -> !keys
              %out = fuse.attention %q, %k, %v
                  query_offsets(%offsets : !offsets) key_offsets(%offsets : !offsets)
                  : !heads, !keys, !keys -> !heads
                {CAUSAL.regions}
              %out_rows = fuse.transpose %out order [0, 2, 1, 3] : !heads -> !rows
              return %out_rows : !rows
            }}"""

    def draw(self) -> Inputs:
        tokens = sum(self.lengths)
        q, *gradient = (self.normal(1, tokens, self.heads, DIM) for _ in range(1 + self.backward))
        k, v = (self.normal(1, tokens, self.heads // self.group, DIM) for _ in range(2))
        offsets = torch.tensor([0, *itertools.accumulate(self.lengths)], device=self.device)
        return (q, k, v, offsets.int(), *gradient)

    def formula(self, *tensors: Tensor) -> Tensor:
        parts = (tensor.transpose(1, 2).split(self.lengths, 2) for tensor in tensors[:3])
        outputs = [
            scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=self.group > 1)
            for q, k, v in zip(*parts, strict=True)
        ]
        return torch.cat(outputs, 2).transpose(1, 2)

    def peer(self, name: str) -> Contender:
        if name == optional.FLASH4:
            return optional.flash4_packed(max(self.lengths))

        def flash(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Tensor:
            longest = max(self.lengths)
            # Unlike indexing, squeezing needs no copy in the backward pass.
            tensors = (tensor.squeeze(0) for tensor in (q, k, v))
            out: Tensor = torch.ops.aten._flash_attention_forward(
                *tensors, offsets, offsets, longest, longest, 0.0, True, False
            )[0]
            return out.unsqueeze(0)

        return flash if name == "flash2" else self.formula

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        references = self.bind(self.formula, tuple(tensor.float() for tensor in inputs))()
        # A sequence's first query has no gradient, and so no relative error.
        sides = results, references
        return largest_error(
            *([it.reshape(-1, POOLED_ROWS * it.shape[2] * DIM) for it in side] for side in sides)
        )


def serving_cases(device: str, backward: bool) -> Iterator[Case]:
    if not backward:
        for family in ("decoding", "paged-decoding", "fp8-decoding"):
            for shape in DECODING_SHAPES[device]:
                yield Decoding(family, device, torch.bfloat16, False, *shape)
    yield Packed("packed", device, torch.bfloat16, backward, *PACKED_SHAPES[device])
