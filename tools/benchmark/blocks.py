"""Attention with its neighbours, as a model writes them: a norm and rotary embedding of the queries
and keys, causal attention, and a sigmoid gate on the output.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import tilefuse
import torch
from torch import Tensor
from torch.nn import functional

from .case import Case, Contender, GraphCase, Inputs, as_tuple, compile_afresh, largest_error
from .variants import CAUSAL

# Batch, heads, key heads, length and head dimension.
SHAPES = {
    "cuda": [(16, 32, 4, 1024, 128), (4, 32, 8, 4096, 128)],
    "cpu": [(2, 8, 2, 256, 64)],
}
# These stay out of the means, and time only the forward pass.
OTHER_GPU_SHAPES = [(8, 16, 16, 2048, 64), (2, 40, 8, 8192, 128), (32, 16, 8, 384, 128)]
EPSILON = 1e-6
# tilefuse's attention alone, on the same tensors.
BARE = "bare"
# Q, K, V, the gate and the two weights.
DIFFERENTIATED = 6


def formula(*arguments: Tensor) -> Tensor:
    q, k, v, gate, q_weight, k_weight, cos, sin = arguments

    def prepare(x: Tensor, weight: Tensor) -> Tensor:
        normed = functional.rms_norm(x.transpose(1, 2), weight.shape, weight, EPSILON)
        a, b = normed.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    out = functional.scaled_dot_product_attention(
        prepare(q, q_weight),
        prepare(k, k_weight),
        v.transpose(1, 2),
        is_causal=True,
        enable_gqa=True,
    )
    return out.transpose(1, 2) * gate.sigmoid()


@dataclass(frozen=True)
class Block(GraphCase):
    shape: tuple[int, int, int, int, int]

    @property
    def name(self) -> str:
        return "{}x{}/{}x{}x{} ".format(*self.shape) + self.element

    @property
    def peers(self) -> Sequence[str]:
        first = "eager" if self.device == "cpu" else "compile"
        return (first,) if self.backward else (first, BARE)

    @property
    def is_in_mean(self) -> bool:
        return self.shape in SHAPES[self.device]

    @property
    def differentiated(self) -> int:
        return DIFFERENTIATED

    def graph(self, body: str, attributes: str) -> str:
        dim = self.shape[-1]
        return f"""
            !heads = tensor<?x?x?x{dim}x{self.element}>
            !wide = tensor<?x?x?x{dim}xf32>
            !weight = tensor<{dim}x{self.element}>
            !table = tensor<?x{dim // 2}x{self.element}>
            func.func @f(%q: !heads, %k: !heads, %v: !heads, %gate: !heads, %q_weight: !weight,
                         %k_weight: !weight, %cos: !table, %sin: !table) -> !heads {attributes} {{
              %q0 = fuse.transpose %q order [0, 2, 1, 3] : !heads -> !heads
              %k0 = fuse.transpose %k order [0, 2, 1, 3] : !heads -> !heads
              %v0 = fuse.transpose %v order [0, 2, 1, 3] : !heads -> !heads
              {body}
              return %y : !heads
            }}"""

    def attention(self, q: str, k: str, result: str) -> str:
        return f"""
            %out = fuse.attention {q}, {k}, %v0 : !heads, !heads, !heads -> !heads {CAUSAL.regions}
            {result} = fuse.transpose %out order [0, 2, 1, 3] : !heads -> !heads"""

    def source(self, attributes: str) -> str:
        prepare = f"""
            %X1 = fuse.rms_norm %X0 weight(%X_weight : !weight) epsilon({EPSILON:e}) : !heads
            %X2 = fuse.rotary %X1 tables(%cos, %sin : !table) : !heads"""
        gate = """
            %logit = arith.extf %gate : !heads to !wide
            %negated = arith.negf %logit : !wide
            %odds = math.exp %negated : !wide
            %one = arith.constant 1.0 : f32
            %batch = fuse.dim %gate[0] : !heads
            %length = fuse.dim %gate[1] : !heads
            %count = fuse.dim %gate[2] : !heads
            %ones = fuse.broadcast %one sizes(%batch, %length, %count) : f32 -> !wide
            %divisor = arith.addf %odds, %ones : !wide
            %sigmoid = arith.divf %ones, %divisor : !wide
            %share = arith.truncf %sigmoid : !wide to !heads
            %y = arith.mulf %attended, %share : !heads"""
        before = prepare.replace("X", "q") + prepare.replace("X", "k")
        return self.graph(before + self.attention("%q2", "%k2", "%attended") + gate, attributes)

    def draw(self) -> Inputs:
        batch, heads, key_heads, length, dim = self.shape
        counts = (heads, key_heads, key_heads, heads, *[heads] * self.backward)
        q, k, v, gate, *gradient = (self.normal(batch, length, count, dim) for count in counts)
        weights = 1 + self.normal(2, dim) / 8
        angles = torch.rand(length, dim // 2, device=self.device) * 2 * torch.pi
        tables = (table.to(self.dtype) for table in (angles.cos(), angles.sin()))
        return (q, k, v, gate, *weights, *tables, *gradient)

    def peer(self, name: str) -> Contender:
        if name == BARE:
            bare: Contender = tilefuse.compile(self.graph(self.attention("%q0", "%k0", "%y"), "")).f
            return bare
        return compile_afresh(formula) if name == "compile" else formula

    def is_checked(self, name: str) -> bool:
        return name != BARE

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        """Of the last sequence's last group of heads, since f32 attention takes much memory."""
        group = self.shape[1] // self.shape[2]

        def cut(tensor: Tensor) -> Tensor:
            heads = group if tensor.shape[2] == self.shape[1] else 1
            return tensor[-1:, :, -heads:].float()

        some = tuple(cut(it) if it.ndim == 4 else it.float() for it in inputs)
        pairs = zip(results, as_tuple(self.bind(formula, some)()), strict=True)
        actual, expected = zip(*((cut(a), b) for a, b in pairs if a.ndim == 4), strict=True)
        return largest_error(
            *([it.transpose(1, 2).flatten(2) for it in side] for side in (actual, expected))
        )


def block_cases(device: str, backward: bool) -> Iterator[Case]:
    for shape in SHAPES[device] + OTHER_GPU_SHAPES * (device == "cuda" and not backward):
        yield Block("block", device, torch.bfloat16, backward, shape)
