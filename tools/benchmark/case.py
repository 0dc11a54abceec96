"""What the suites describe and the runner measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

Inputs: TypeAlias = tuple[torch.Tensor, ...]
Results: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]
Contender: TypeAlias = Callable[..., Results]

COPY = "copy"
# These go through torch.compile, which takes seconds for each case.
COMPILED_PEERS = ("compile", "flex")


@dataclass(frozen=True)
class Case(ABC):
    suite: str
    device: str
    dtype: torch.dtype

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def title(self) -> str:
        return f"{self.suite}: {self.name}"

    @property
    def element(self) -> str:
        """The element type in a graph."""
        return {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}[self.dtype]

    @property
    @abstractmethod
    def peers(self) -> Sequence[str]:
        """The peers' names. The speed target is a ratio to the first."""

    @property
    @abstractmethod
    def unit(self) -> str: ...

    @abstractmethod
    def figure(self, seconds: float) -> float:
        """The time of one call, expressed in `unit`."""

    @property
    def rotated_bytes(self) -> int:
        """How much input to rotate through, so that none is still in the cache."""
        return 256 << 20

    @property
    def is_in_mean(self) -> bool:
        return True

    @abstractmethod
    def source(self, attributes: str) -> str:
        """A graph with the function `@f`, which carries `attributes`."""

    @abstractmethod
    def draw(self) -> Inputs:
        """Random arguments for the graph."""

    @abstractmethod
    def peer(self, name: str) -> Contender:
        """A peer that takes the same arguments."""

    @abstractmethod
    def error(self, inputs: Inputs, results: tuple[torch.Tensor, ...]) -> float:
        """The largest relative error of a row, against the plain formula."""

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=self.dtype, device=self.device)


def compile_afresh(function: Callable[..., Any]) -> Contender:
    """Forgets earlier cases first, or torch.compile would give up after a few shapes."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


def row_error(actual: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """The largest relative error of a row, or NaN if there is one."""
    return torch.max((actual - reference).norm(dim=-1) / reference.norm(dim=-1))
