"""Row kernels other than norms, written in PyTorch and fused by `jit`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import tilefuse
import torch
from torch import Tensor
from torch.nn import functional

from . import optional
from .case import Case, Contender, Inputs, compile_afresh, largest_error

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


SHAPES: list[tuple[Callable[..., Tensor], tuple[int, ...]]] = [
    (_swiglu, (8192, 14336)),
    (_swiglu_of_halves, (8192, 11264)),
    (_softmax, (2048, 131072)),
    (_cross_entropy, (8192, 32000)),
    (_cross_entropy, (2048, 128256)),
    (_group_norm_and_silu, (16, 320, 64, 64)),
]
HAND_WRITTEN: dict[Callable[..., Tensor], str] = {
    _swiglu: optional.LIGER,
    _softmax: optional.QUACK,
    _cross_entropy: optional.QUACK,
}


@dataclass(frozen=True)
class Rows(Case):
    formula: Callable[..., Tensor]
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
        return 2 if self.formula is _swiglu else 1

    def build(self, attributes: str, inputs: Inputs) -> Contender:
        if attributes:
            raise ValueError("this case takes no schedule")
        function: Contender = tilefuse.jit(self.formula)
        return function

    def draw(self) -> Inputs:
        inputs = [self.normal(*self.shape) for _ in range(self.differentiated)]
        if self.formula is _cross_entropy:
            inputs.append(torch.randint(self.shape[1], self.shape[:1], device=self.device))
        if self.backward:
            inputs.append(torch.randn_like(self.formula(*inputs)))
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


def row_cases(device: str, backward: bool) -> Iterator[Case]:
    for formula, (rows, *rest) in SHAPES:
        shape = (_HOST_ROWS if device == "cpu" else rows, *rest)
        yield Rows("rows", device, torch.bfloat16, backward, formula, shape)
