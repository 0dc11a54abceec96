"""What the suites describe and the runner measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import tilefuse
import torch

Inputs: TypeAlias = tuple[torch.Tensor, ...]
Results: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]
Contender: TypeAlias = Callable[..., Results]
Call: TypeAlias = Callable[[], tuple[torch.Tensor, ...]]

DTYPES = {"cuda": [torch.bfloat16], "cpu": [torch.float32, torch.bfloat16]}
DROPOUT = 0.1
COPY = "copy"
# tilefuse itself, in PyTorch's deterministic mode.
DETERMINISTIC = "deterministic"
# These take seconds to compile for each case.
COMPILED_PEERS = ("compile", "flex", "flash4", "quack", "liger")


@dataclass(frozen=True)
class Case(ABC):
    family: str
    device: str
    dtype: torch.dtype
    backward: bool

    @property
    def suite(self) -> str:
        return "host-" * (self.device == "cpu") + self.family + "-backward" * self.backward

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
    def unit(self) -> str:
        return "µs"

    def figure(self, seconds: float) -> float:
        """The time of one call, expressed in `unit`."""
        return seconds * 1e6

    @property
    def rotated_bytes(self) -> int:
        """How much input to rotate through, so that none is still in the cache."""
        return 256 << 20

    @property
    def is_in_mean(self) -> bool:
        return True

    @property
    def clock(self) -> Literal["graph", "stream", "host"]:
        """What is timed on a GPU: a CUDA graph's replay, plain calls, or only enqueueing them."""
        return "graph"

    @abstractmethod
    def build(self, attributes: str, inputs: Inputs) -> Contender:
        """Compiles tilefuse's contender. `attributes` may hold a schedule."""

    @abstractmethod
    def draw(self) -> Inputs:
        """Random arguments for the graph, then for a backward case its results' gradients."""

    @property
    def differentiated(self) -> int:
        """How many of the first arguments get a gradient in a backward case."""
        return 1

    @property
    def result_count(self) -> int:
        return 1

    def arguments(self, inputs: Inputs) -> Inputs:
        if not self.backward:
            return inputs
        leaves = (tensor.detach().requires_grad_() for tensor in inputs[: self.differentiated])
        return (*leaves, *inputs[self.differentiated : -self.result_count])

    def bind(self, contender: Contender, inputs: Inputs) -> Call:
        """The work to time. A backward case runs its forward pass here, once."""
        arguments = self.arguments(inputs)
        if not self.backward:
            return lambda: as_tuple(contender(*arguments))
        result, leaves = contender(*arguments), arguments[: self.differentiated]
        incoming = inputs[-self.result_count :]
        return lambda: torch.autograd.grad(result, leaves, incoming, retain_graph=True)

    @abstractmethod
    def peer(self, name: str) -> Contender:
        """A peer that takes the same arguments."""

    def inputs_for(self, name: str, inputs: Inputs) -> Inputs:
        """The same values in the types that a contender needs. Converting them is not timed."""
        return inputs

    def is_checked(self, name: str) -> bool:
        """False for a peer that is a yardstick, and computes something else."""
        return name != COPY

    @property
    def tolerance(self) -> float:
        """The most `error` of a right result. Rounding to bfloat16 alone gives about 0.002."""
        return {torch.bfloat16: 2e-2, torch.float32: 1e-4}[self.dtype]

    @abstractmethod
    def error(self, inputs: Inputs, results: tuple[torch.Tensor, ...]) -> float:
        """The largest relative error of a part of the results, against the plain formula."""

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=self.dtype, device=self.device)


@dataclass(frozen=True)
class GraphCase(Case):
    @abstractmethod
    def source(self, attributes: str) -> str:
        """A graph with the function `@f`, which carries `attributes`."""

    def build(self, attributes: str, inputs: Inputs) -> Contender:
        function = tilefuse.compile(self.source(attributes)).f
        function.prepare(*self.arguments(inputs))
        return function


def as_tuple(results: Results) -> tuple[torch.Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def bind_step(contender: Contender, leaves: Inputs, incoming: Inputs) -> Call:
    """Both passes. Gives the results, and then the gradients."""

    def step() -> tuple[torch.Tensor, ...]:
        results = as_tuple(contender(*leaves))
        gradients = torch.autograd.grad(results, leaves, incoming)
        return (*(result.detach() for result in results), *gradients)

    return step


def compile_afresh(function: Callable[..., Any]) -> Contender:
    """Forgets earlier cases first, or torch.compile would give up after a few shapes."""
    from torch._functorch import config

    # A backward pass that reuses its saved tensors' memory cannot be repeated.
    config.donated_buffer = False
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


def row_error(actual: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """The largest relative error of a row, or NaN if there is one."""
    return torch.max((actual - reference).norm(dim=-1) / reference.norm(dim=-1))


def largest_error(results: Sequence[torch.Tensor], references: Sequence[torch.Tensor]) -> float:
    errors = [row_error(*pair) for pair in zip(results, references, strict=True)]
    return torch.stack(errors).max().item()
