"""RMSNorm and LayerNorm, with and without a residual add."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from .case import COPY, DTYPES, Case, Contender, Inputs, Results, compile_afresh, row_error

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
class Norm(Case):
    op: str
    rows: int
    width: int
    residual: bool

    @property
    def name(self) -> str:
        return f"{'add_' * self.residual}{self.op} {self.rows}x{self.width} {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        return ("eager",) if self.device == "cpu" else (COPY, "eager", "compile")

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
    def moved_tensors(self) -> int:
        return 3 if self.backward else 4 if self.residual else 2

    @property
    def differentiated(self) -> int:
        return 1 + len(self.parameters)

    @property
    def unit(self) -> str:
        return "µs" if self.is_small else "GB/s"

    def figure(self, seconds: float) -> float:
        if self.is_small:
            return seconds * 1e6
        return self.moved_tensors * self.rows * self.width * self.dtype.itemsize / seconds / 1e9

    def source(self, attributes: str) -> str:
        parameters = ", ".join(f"%{name}: !row" for name in self.parameters)
        clauses = " ".join(f"{name}(%{name} : !row)" for name in self.parameters)
        norm = f"%y = fuse.{self.op} %x {clauses} epsilon({EPSILON:e}) : !rows"
        types = f"""
            !row = tensor<{self.width}x{self.element}>
            !rows = tensor<?x{self.width}x{self.element}>"""
        if self.residual:
            return f"""{types}
            func.func @f(%a: !rows, %b: !rows, {parameters}) -> (!rows, !rows) {attributes} {{
              %x = arith.addf %a, %b : !rows
              {norm}
              return %y, %x : !rows, !rows
            }}"""
        return f"""{types}
            func.func @f(%x: !rows, {parameters}) -> !rows {attributes} {{
              {norm}
              return %y : !rows
            }}"""

    def draw(self) -> Inputs:
        # One allocation for all large inputs lets the copy move as many bytes in one kernel.
        x, *second = self.normal(1 + (self.residual or self.backward), self.rows, self.width)
        parameters = [self.normal(self.width) for _ in self.parameters]
        return (x, *parameters, *second) if self.backward else (x, *second, *parameters)

    def formula(self, x: torch.Tensor, *rest: torch.Tensor) -> Results:
        if self.residual:
            x, rest = x + rest[0], rest[1:]
        if self.op == "layer_norm":
            y = functional.layer_norm(x, [self.width], rest[0], rest[1], EPSILON)
        else:
            y = functional.rms_norm(x, [self.width], rest[0], EPSILON)
        return (y, x) if self.residual else y

    def peer(self, name: str) -> Contender:
        if name == COPY:
            size = self.moved_tensors * self.rows * self.width // 2
            return lambda x, *_: x.as_strided([size], [1]).neg()
        return compile_afresh(self.formula) if name == "compile" else self.formula

    def error(self, inputs: Inputs, results: tuple[torch.Tensor, ...]) -> float:
        references = self.bind(self.formula, tuple(tensor.float() for tensor in inputs))()
        errors = [row_error(*pair) for pair in zip(results, references, strict=True)]
        return torch.stack(errors).max().item()


def norm_cases(device: str, backward: bool) -> Iterator[Case]:
    for dtype, residual, op, (rows, width) in itertools.product(
        DTYPES[device],
        [False] if backward else [False, True],
        ["rms_norm", "layer_norm"],
        HOST_SHAPES if device == "cpu" else GPU_SHAPES,
    ):
        yield Norm("norms", device, dtype, backward, op, rows, width, residual)
