"""Splits a call's arguments into what a trace assumes, and tensors and numbers that may differ."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import ArgumentError
from ..record.tape import CONSTANTS, RegionFunction, Tape, as_number, may_vary


class Example(NamedTuple):
    """A tensor or a number of a call."""

    name: str
    numbers: tuple[Any, ...]
    """A tensor's sizes, or the number itself."""
    symbols: tuple[tuple[int, ...] | None, ...]
    """For each of those, None if the trace may assume it. Else the places, among all examples'
    numbers, of those whose product it is. That is its own place, unless it repeats earlier ones."""
    dtype: torch.dtype | None = None
    device: torch.device | None = None
    order: tuple[int, ...] | None = None
    """The axes from the outermost in memory, if they matter and are not in their own order."""
    multiple: int = 1
    """A number is this many times the product of its factors."""


def find_order(tensor: Tensor) -> tuple[int, ...] | None:
    """It decides which reshapes of a tensor, and of what is computed from it, are views."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_contiguous():
        return None
    # As present values, so that nothing is assumed of a symbolic one.
    strides = [n if isinstance(n, int) else n.node.hint or 1 for n in tensor.stride()]
    moved = iter(sorted((i for i, n in enumerate(strides) if n), key=lambda i: -strides[i]))
    order = tuple(next(moved) if stride else axis for axis, stride in enumerate(strides))
    return None if list(order) == sorted(order) else order


class Arguments:
    __slots__ = ("key", "leaves", "numbers", "tapes")

    def __init__(self, values: Sequence[Any]) -> None:
        self.key: list[Any] = []
        self.leaves: list[Any] = []
        """The tensors and numbers."""
        self.numbers: list[Any] = []
        """The same, with each tensor replaced by its sizes."""
        self.tapes: dict[Tape, int] = {}
        """Each with the place of its first leaf."""
        self.add(values)

    @property
    def is_symbolic(self) -> bool:
        """Whether one of PyTorch's compilers has left an integer open."""
        return torch.SymInt in map(type, self.numbers)

    def add(self, values: Iterable[Any]) -> None:
        key = self.key
        for value in values:
            kind = type(value)
            if kind in CONSTANTS:
                key.append(value)
            elif isinstance(value, Tensor):
                shape = value.shape
                key.append((value.dtype, len(shape), value.device))
                self.leaves.append(value)
                self.numbers += shape
            elif kind is RegionFunction or kind is Tape:
                tape = value if kind is Tape else value.record()
                self.tapes[tape] = len(self.leaves)
                key.append(tape.key)
                self.add(tape.leaves)
                if kind is Tape:
                    key += [find_order(x) for x in tape.leaves if isinstance(x, Tensor)]
            elif _is_varying_number(value):
                key.append(int if kind is int or kind is torch.SymInt else float)
                self.leaves.append(value)
                self.numbers.append(value)
            elif kind is int or kind is float:
                key.append((kind, repr(value)))
            elif kind is dict:
                key.append((kind, *value))
                self.add(value.values())
            elif isinstance(value, (tuple, list)):
                key.append((kind, len(value)))
                self.add(value)
            elif (number := as_number(value)) is not None:
                self.add((number,))
            else:
                raise ArgumentError(f"expected a tensor or a number, got {kind}")


def _is_varying_number(value: Any) -> bool:
    kind = type(value)
    if kind is float or kind is int:
        return may_vary(value)
    return kind is torch.SymInt or kind is torch.SymFloat


def rebuild(value: Any, find: Callable[[], Any]) -> Any:
    """The same value around other leaves, which `find` gives in turn."""
    kind = type(value)
    if kind in CONSTANTS:
        return value
    if kind is RegionFunction or kind is Tape:
        tape = value if kind is Tape else value.record()
        return functools.partial(tape.replay, rebuild(tape.leaves, find))
    if isinstance(value, Tensor) or _is_varying_number(value):
        return find()
    if kind is dict:
        return {name: rebuild(item, find) for name, item in value.items()}
    if isinstance(value, (tuple, list)):
        make = getattr(kind, "_make", list if isinstance(value, list) else tuple)
        return make([rebuild(item, find) for item in value])
    return value if kind is int or kind is float else rebuild(as_number(value), find)
