"""RMSNorm and LayerNorm, alone, after a residual add or dropout, or with an fp8 result."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import tilefuse
import torch
from torch.nn import functional

from . import optional
from .case import (
    COPY,
    DROPOUT,
    DTYPES,
    Call,
    Case,
    Contender,
    GraphCase,
    Inputs,
    Results,
    as_tuple,
    bind_step,
    compile_afresh,
    largest_error,
)

EPSILON = 1e-5
GPU_SHAPES = [
    (262144, 128),
    (32768, 768),
    (8192, 1600),
    (16384, 4096),
    (4096, 16384),
    (2048, 65536),
    (32, 4096),
]
HOST_SHAPES = [(32768, 128), (8192, 768), (2048, 4096), (128, 65536), (32, 4096)]


@dataclass(frozen=True)
class Norm(GraphCase):
    op: str
    rows: int
    width: int
    residual: bool

    @property
    def name(self) -> str:
        return f"{'add_' * self.residual}{self.op} {self.rows}x{self.width} {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        if self.device == "cpu":
            return ("eager",)
        if self.op == "layer_norm" and self.residual:
            return (COPY, "eager", "compile")
        return (COPY, "eager", "compile", *optional.installed(optional.QUACK, optional.LIGER))

    @property
    def is_small(self) -> bool:
        """Whether the time is that of a launch, not of moving the data."""
        return self.rows * self.width < 1 << 20

    @property
    def rotated_bytes(self) -> int:
        return 16 << 20 if self.is_small else super().rotated_bytes

    @property
    def is_in_mean(self) -> bool:
        return not self.is_small

    @property
    def parameters(self) -> list[str]:
        return ["weight", "bias"] if self.op == "layer_norm" else ["weight"]

    @property
    def moved_tensors(self) -> float:
        return 4 if self.residual else 3 if self.backward else 2

    @property
    def differentiated(self) -> int:
        """A residual's gradient is the input's, which PyTorch does not write twice."""
        return 1 + len(self.parameters)

    @property
    def result_count(self) -> int:
        return 1 + self.residual

    @property
    def unit(self) -> str:
        return "µs" if self.is_small else "GB/s"

    def figure(self, seconds: float) -> float:
        if self.is_small:
            return seconds * 1e6
        return self.moved_tensors * self.rows * self.width * self.dtype.itemsize / seconds / 1e9

    @property
    def types(self) -> str:
        return f"""
            !row = tensor<{self.width}x{self.element}>
            !rows = tensor<?x{self.width}x{self.element}>"""

    @property
    def declared_parameters(self) -> str:
        return ", ".join(f"%{name}: !row" for name in self.parameters)

    @property
    def norm(self) -> str:
        clauses = " ".join(f"{name}(%{name} : !row)" for name in self.parameters)
        return f"%y = fuse.{self.op} %x {clauses} epsilon({EPSILON:e}) : !rows"

    def source(self, attributes: str) -> str:
        if self.residual:
            return f"""{self.types}
            func.func @f(%a: !rows, {self.declared_parameters}, %b: !rows)
                -> (!rows, !rows) {attributes} {{
              %x = arith.addf %a, %b : !rows
              {self.norm}
              return %y, %x : !rows, !rows
            }}"""
        return f"""{self.types}
            func.func @f(%x: !rows, {self.declared_parameters}) -> !rows {attributes} {{
              {self.norm}
              return %y : !rows
            }}"""

    def draw(self) -> Inputs:
        # One allocation for all large inputs lets the copy move as many bytes in one kernel.
        count = 1 + self.residual + self.backward * self.result_count
        x, *others = self.normal(count, self.rows, self.width)
        return (x, *(self.normal(self.width) for _ in self.parameters), *others)

    def formula(self, x: torch.Tensor, *rest: torch.Tensor) -> Results:
        if self.residual:
            x = x + rest[-1]
        if self.op == "layer_norm":
            y = functional.layer_norm(x, [self.width], rest[0], rest[1], EPSILON)
        else:
            y = functional.rms_norm(x, [self.width], rest[0], EPSILON)
        return (y, x) if self.residual else y

    def peer(self, name: str) -> Contender:
        if name == COPY:
            size = int(self.moved_tensors * self.rows * self.width / 2)
            return lambda x, *_: x.as_strided([size], [1]).neg()
        if name == optional.QUACK:
            return optional.quack_norm(self.op, self.residual, EPSILON)
        if name == optional.LIGER:
            return optional.liger_norm(self.op, self.residual, EPSILON)
        return compile_afresh(self.formula) if name == "compile" else self.formula

    def inputs_for(self, name: str, inputs: Inputs) -> Inputs:
        if name == optional.QUACK and self.op == "layer_norm":
            x, weight, bias, *rest = inputs
            return (x, weight.float(), bias.float(), *rest)
        return inputs

    def error(self, inputs: Inputs, results: tuple[torch.Tensor, ...]) -> float:
        references = self.bind(self.formula, tuple(tensor.float() for tensor in inputs))()
        return largest_error(results, references)


@dataclass(frozen=True)
class DropoutNorm(Norm):
    """Dropout, a residual add and a norm. It times the forward and the backward pass together."""

    @property
    def peers(self) -> Sequence[str]:
        return ("eager",) if self.device == "cpu" else ("compile", "eager")

    @property
    def moved_tensors(self) -> float:
        return 9

    def source(self, attributes: str) -> str:
        return f"""{self.types}
            func.func @f(%a: !rows, {self.declared_parameters}, %b: !rows, %seed: tensor<i64>)
                -> (!rows, !rows) {attributes} {{
              %kept = fuse.dropout %a probability({DROPOUT}) seed(%seed : tensor<i64>) : !rows
              %x = arith.addf %kept, %b : !rows
              {self.norm}
              return %y, %x : !rows, !rows
            }}"""

    def draw(self) -> Inputs:
        return (*super().draw(), *self.normal(2, self.rows, self.width))

    def arguments(self, inputs: Inputs) -> Inputs:
        return tuple(tensor.detach().requires_grad_() for tensor in inputs[:-2])

    def build(self, attributes: str, inputs: Inputs) -> Contender:
        function = tilefuse.compile(self.source(attributes)).f
        # The peers draw from PyTorch's generator in each call too.
        draw_seed = functools.partial(torch.randint, 1 << 62, (), device=self.device)
        function.prepare(*self.arguments(inputs), draw_seed())
        return lambda *arguments: function(*arguments, draw_seed())

    def bind(self, contender: Contender, inputs: Inputs) -> Call:
        return bind_step(contender, self.arguments(inputs), inputs[-2:])

    def formula(self, x: torch.Tensor, *rest: torch.Tensor) -> Results:
        return super().formula(functional.dropout(x, DROPOUT), *rest)

    def error(self, inputs: Inputs, results: tuple[torch.Tensor, ...]) -> float:
        # Rounding can hide a kept element in the sum or in its gradient, but hardly in both.
        keeps = (results[1] != inputs[-3]) | (results[2] != 0)
        if abs(keeps.float().mean().item() - (1 - DROPOUT)) > 0.01:
            return math.inf

        def formula(x: torch.Tensor, *rest: torch.Tensor) -> Results:
            return Norm.formula(self, x * keeps / (1 - DROPOUT), *rest)

        return largest_error(results, self.bind(formula, tuple(it.float() for it in inputs))())


@dataclass(frozen=True)
class Float8Norm(Norm):
    """The result is e4m3, with a scale for each row."""

    @property
    def peers(self) -> Sequence[str]:
        return ("eager",) if self.device == "cpu" else (COPY, "compile")

    @property
    def moved_tensors(self) -> float:
        return 1 + 1 / self.dtype.itemsize

    def source(self, attributes: str) -> str:
        wide, narrow = (f"tensor<?x{self.width}x{element}>" for element in ("f32", "f8E4M3FN"))
        return f"""{self.types}
            func.func @f(%x: !rows, {self.declared_parameters})
                -> ({narrow}, tensor<?xf32>) {attributes} {{
              {self.norm} -> {wide}
              %bytes, %scales = fuse.quantize %y : {wide} -> {narrow}, tensor<?xf32>
              return %bytes, %scales : {narrow}, tensor<?xf32>
            }}"""

    def formula(self, x: torch.Tensor, *rest: torch.Tensor) -> Results:
        (y,) = as_tuple(super().formula(x.float(), *(tensor.float() for tensor in rest)))
        scales = y.abs().amax(-1) / torch.finfo(torch.float8_e4m3fn).max
        return (y / scales[:, None]).to(torch.float8_e4m3fn), scales

    def error(self, inputs: Inputs, results: tuple[torch.Tensor, ...]) -> float:
        """A value near a tie may round either way, so only what exceeds half a step counts."""
        (y,) = as_tuple(Norm.formula(self, *(tensor.float() for tensor in inputs)))
        scales = y.abs().amax(-1, keepdim=True) / torch.finfo(torch.float8_e4m3fn).max
        exact = y / scales
        half_step = exact.abs().clamp(min=2**-6).log2().floor().exp2() / 16
        excess = ((results[0].float() - exact).abs() - half_step).clamp(min=0)
        return largest_error([exact + excess, results[1][:, None]], [exact, scales])


def norm_cases(device: str, backward: bool) -> Iterator[Case]:
    shapes = HOST_SHAPES if device == "cpu" else GPU_SHAPES
    ops = ["rms_norm", "layer_norm"]
    for dtype, residual, op, shape in itertools.product(DTYPES[device], [False, True], ops, shapes):
        yield Norm("norms", device, dtype, backward, op, *shape, residual)
    if not backward:
        for op, shape in itertools.product(ops, shapes):
            yield DropoutNorm("dropout-norms", device, torch.bfloat16, False, op, *shape, True)
        for shape in shapes:
            yield Float8Norm("fp8-norms", device, torch.bfloat16, False, "rms_norm", *shape, False)
