"""The PyTorch package as a program meets it: a layer's training step, and the cost of one call."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import tilefuse
import torch
from torch import Tensor
from torch.nn import functional

from .case import (
    DROPOUT,
    Call,
    Case,
    Contender,
    Inputs,
    as_tuple,
    bind_step,
    compile_afresh,
    largest_error,
)

# Batch, length, hidden size and heads.
LAYER_SHAPES = {"cuda": (32, 512, 1024, 16), "cpu": (4, 128, 256, 4)}
CALL_SHAPES = {"cuda": (32, 4096), "cpu": (1, 64)}


def refuse_schedule(attributes: str) -> None:
    if attributes:
        raise ValueError("this case has no graph of its own to give a schedule")


@dataclass(frozen=True)
class Layer(Case):
    """Both passes of a `TransformerLayer`, with dropout, and without an optimiser."""

    shape: tuple[int, int, int, int]
    pre_norm: bool

    @property
    def name(self) -> str:
        order = "pre" if self.pre_norm else "post"
        return f"{'x'.join(map(str, self.shape[:3]))} {order}-norm {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        return ("eager",) if self.device == "cpu" else ("eager", "compile")

    @property
    def unit(self) -> str:
        return "ms"

    def figure(self, seconds: float) -> float:
        return seconds * 1e3

    @property
    def rotated_bytes(self) -> int:
        return 0

    @property
    def clock(self) -> Literal["stream"]:
        return "stream"

    @functools.cached_property
    def layer(self) -> tilefuse.nn.TransformerLayer:
        layer = tilefuse.nn.TransformerLayer(
            *self.shape[2:], pre_norm=self.pre_norm, dropout=DROPOUT
        )
        return layer.to(self.device, self.dtype)

    def draw(self) -> Inputs:
        return tuple(self.normal(2, *self.shape[:3]))

    def build(self, attributes: str, inputs: Inputs) -> Contender:
        refuse_schedule(attributes)

        def run(x: Tensor, *_: Tensor) -> Tensor:
            output: Tensor = self.layer(x)
            return output

        self.bind(run, inputs)()
        return run

    def bind(self, contender: Contender, inputs: Inputs) -> Call:
        leaves = inputs[0].detach().requires_grad_(), *self.layer.parameters()
        return bind_step(contender, leaves, inputs[1:])

    def formula(self, x: Tensor, *parameters: Tensor, dropout: float = DROPOUT) -> Tensor:
        first_norm, qkv, projection, second_norm, up, down = zip(
            parameters[::2], parameters[1::2], strict=True
        )

        def attention(x: Tensor) -> Tensor:
            packed = functional.linear(x, *qkv).unflatten(2, (3, self.shape[3], -1))
            q, k, v = (part.transpose(1, 2) for part in packed.unbind(2))
            context = functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout)
            return functional.linear(context.transpose(1, 2).flatten(2), *projection)

        def mlp(x: Tensor) -> Tensor:
            return functional.linear(functional.gelu(functional.linear(x, *up)), *down)

        for block, norm in ((attention, first_norm), (mlp, second_norm)):
            if self.pre_norm:
                x = x + functional.dropout(
                    block(functional.layer_norm(x, x.shape[2:], *norm)), dropout
                )
            else:
                x = functional.layer_norm(
                    x + functional.dropout(block(x), dropout), x.shape[2:], *norm
                )
        return x

    def peer(self, name: str) -> Contender:
        return compile_afresh(self.formula) if name == "compile" else self.formula

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        """Masks are private. So the timed results need only be finite and show some dropout, and
        the figure is the error of tilefuse's layer without it.
        """
        self.layer.eval()
        try:
            actual = self.bind(lambda x, *_: as_tuple(self.layer(x)), inputs)()
        finally:
            self.layer.train()
        if not all(it.isfinite().all() for it in results) or torch.equal(results[0], actual[0]):
            return math.inf
        wide = [
            it.detach().float().requires_grad_() for it in (inputs[0], *self.layer.parameters())
        ]
        formula = functools.partial(self.formula, dropout=0.0)
        expected = bind_step(formula, tuple(wide), (inputs[1].float(),))()
        return largest_error(*([it.flatten() for it in side] for side in (actual, expected)))


@dataclass(frozen=True)
class HostTime(Case):
    """The time for which one small call keeps the host busy."""

    op: str
    """A function of `torch.nn.functional`, or a module of `torch.nn`."""

    @property
    def name(self) -> str:
        return f"{self.op} {'x'.join(map(str, CALL_SHAPES[self.device]))} {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        return ("eager",)

    @property
    def rotated_bytes(self) -> int:
        return 0

    @property
    def clock(self) -> Literal["host"]:
        return "host"

    def draw(self) -> Inputs:
        rows, width = CALL_SHAPES[self.device]
        return self.normal(rows, width), self.normal(width)

    def contender(self, functions: object, modules: object) -> Contender:
        shape = CALL_SHAPES[self.device][1:]
        if self.op.islower():
            function = getattr(functions, self.op)
            return lambda x, weight: function(x, shape, weight)
        module = getattr(modules, self.op)(shape, device=self.device, dtype=self.dtype)
        module.requires_grad_(False)
        return lambda x, _: module(x)

    def build(self, attributes: str, inputs: Inputs) -> Contender:
        refuse_schedule(attributes)
        contender = self.contender(tilefuse, tilefuse.nn)
        contender(*inputs)
        return contender

    def peer(self, name: str) -> Contender:
        return self.contender(functional, torch.nn)

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        return largest_error(results, [it.float() for it in as_tuple(self.peer("eager")(*inputs))])


def layer_cases(device: str, backward: bool) -> Iterator[Case]:
    if not backward:
        dtype = torch.float32 if device == "cpu" else torch.bfloat16
        for pre_norm in (True, False):
            yield Layer("layer", device, dtype, False, LAYER_SHAPES[device], pre_norm)
        for op in ("rms_norm", "layer_norm", "RMSNorm"):
            yield HostTime("calls", device, dtype, False, op)
