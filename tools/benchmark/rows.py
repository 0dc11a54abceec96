"""Row kernels other than norms, written in PyTorch and fused by `jit`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import tilefuse
import torch
from torch import Tensor
from torch.nn import functional

from . import optional
from .case import Case, Contender, Inputs, as_tuple, compile_afresh, largest_error

_HOST_ROWS = 4


def _swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def _swiglu_of_halves(both: Tensor) -> Tensor:
    return _swiglu(*both.chunk(2, -1))


def _softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, reduction="none")


def _group_norm_and_silu(x: Tensor) -> Tensor:
    return functional.silu(functional.group_norm(x, 32))


def _affine_group_norm_and_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.silu(functional.group_norm(x, 32, weight, bias))


def _rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    def turn(heads: Tensor) -> Tensor:
        first, second = heads.chunk(2, -1)
        return heads * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return turn(q), turn(k)


SHAPES: list[tuple[Callable[..., Tensor], tuple[int, ...]]] = [
    (_swiglu, (8192, 14336)),
    (_swiglu_of_halves, (8192, 11264)),
    (_softmax, (2048, 131072)),
    (_cross_entropy, (8192, 32000)),
    (_cross_entropy, (2048, 128256)),
    (_group_norm_and_silu, (16, 320, 64, 64)),
    (_affine_group_norm_and_silu, (16, 320, 64, 64)),
    (_affine_group_norm_and_silu, (4, 256, 128, 128)),
]
DIFFERENTIATED: dict[Contender, int] = {_swiglu: 2, _rotary: 2, _affine_group_norm_and_silu: 3}
HAND_WRITTEN: dict[Contender, str] = {
    _rotary: optional.LIGER,
    _swiglu: optional.LIGER,
    _softmax: optional.QUACK,
    _cross_entropy: optional.QUACK,
}


@dataclass(frozen=True)
class Rows(Case):
    formula: Contender
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.formula.__name__[1:]} {'x'.join(map(str, self.shape))} {self.element}"

    @property
    def peers(self) -> Sequence[str]:
        if self.device == "cpu":
            return ("eager",)
        others = [HAND_WRITTEN[self.formula]] if self.formula in HAND_WRITTEN else []
        return ("compile", "eager", *optional.installed(*others))

    @property
    def differentiated(self) -> int:
        return DIFFERENTIATED.get(self.formula, 1)

    def build(self, attributes: str, inputs: Inputs) -> Contender:
        if attributes:
            raise ValueError("this case takes no schedule")
        function: Contender = tilefuse.jit(self.formula)
        return function

    def draw(self) -> Inputs:
        inputs = [self.normal(*self.shape)]
        if self.formula is _swiglu:
            inputs.append(self.normal(*self.shape))
        if self.formula is _affine_group_norm_and_silu:
            # Under a weight near 0, a channel's gradient would be mostly rounding noise.
            inputs += [mean + self.normal(self.shape[1]) / 8 for mean in (1, 0)]
        if self.formula is _cross_entropy:
            inputs.append(torch.randint(self.shape[1], self.shape[:1], device=self.device))
        if self.backward:
            inputs.append(torch.randn_like(*as_tuple(self.formula(*inputs))))
        return tuple(inputs)

    def peer(self, name: str) -> Contender:
        if name == optional.LIGER:
            return optional.liger_swiglu()
        if name == optional.QUACK:
            is_softmax = self.formula is _softmax
            return optional.quack_softmax() if is_softmax else optional.quack_cross_entropy()
        return compile_afresh(self.formula) if name == "compile" else self.formula

    def _overwrites_inputs(self, name: str) -> bool:
        return name == optional.LIGER and self.backward

    def inputs_for(self, name: str, inputs: Inputs) -> Inputs:
        return tuple(it.clone() for it in inputs) if self._overwrites_inputs(name) else inputs

    def is_checked(self, name: str) -> bool:
        return not self._overwrites_inputs(name)

    def error(self, inputs: Inputs, results: tuple[Tensor, ...]) -> float:
        wide = tuple(it.float() if it.is_floating_point() else it for it in inputs)
        return largest_error(results, self.bind(self.formula, wide)())


@dataclass(frozen=True)
class Rotary(Rows):
    """The shape is batch, query heads, key heads, length and dimension."""

    @property
    def result_count(self) -> int:
        return 2

    def draw(self) -> Inputs:
        batch, *heads, length, dim = self.shape

        def draw_heads() -> list[Tensor]:
            return [self.normal(batch, length, count, dim).transpose(1, 2) for count in heads]

        tables = [self.normal(1, length, dim // 2).repeat(1, 1, 2) for _ in range(2)]
        return (*draw_heads(), *tables, *(draw_heads() if self.backward else ()))

    def peer(self, name: str) -> Contender:
        return optional.liger_rotary() if name == optional.LIGER else super().peer(name)

    def _overwrites_inputs(self, name: str) -> bool:
        return name == optional.LIGER


def row_cases(device: str, backward: bool) -> Iterator[Case]:
    for formula, (rows, *rest) in SHAPES:
        shape = (_HOST_ROWS if device == "cpu" else rows, *rest)
        yield Rows("rows", device, torch.bfloat16, backward, formula, shape)
    shape = (4, 32, 8, _HOST_ROWS if device == "cpu" else 4096, 128)
    yield Rotary("rows", device, torch.bfloat16, backward, _rotary, shape)
