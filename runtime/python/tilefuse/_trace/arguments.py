"""Splits a call's arguments into what a trace assumes, and tensors and numbers that may differ."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .tape import RegionFunction, Tape

_CONSTANTS = {type(None), bool, str, torch.dtype, torch.device, torch.SymBool}
# Positions are 32 bits wide, and a wider number must be known to compare rightly with them.
_LARGEST_VARYING = (1 << 31) - 1


class Passing(IntEnum):
    """How a graph's argument is made from one of the call's tensors or numbers."""

    AS_IS = auto()
    # Sizes cannot depend on a scalar, so the number is the length of an empty tensor.
    AS_LENGTH = auto()
    SEED = auto()


class Example(NamedTuple):
    """A tensor or a number of a call."""

    name: str
    numbers: tuple[Any, ...]
    """A tensor's sizes, or the number itself."""
    symbols: tuple[int | None, ...]
    """For each of those, None if the trace may assume it. Else the place, among all examples'
    numbers, of the first that is known to be equal."""
    dtype: torch.dtype | None = None
    device: torch.device | None = None
    captured: int | None = None
    """The `id` of the real tensor, if the function finds it by itself."""


def _is_leaf(value: Any) -> bool:
    kind = type(value)
    if kind is float:
        return math.isfinite(value) and (value != 0 or math.copysign(1, value) > 0)
    if kind is int:
        return bool(abs(value) <= _LARGEST_VARYING)
    return isinstance(value, (Tensor, torch.SymInt, torch.SymFloat))


class Arguments:
    __slots__ = ("key", "leaves", "numbers", "objects", "tapes")

    def __init__(self, values: Sequence[Any]) -> None:
        self.key: list[Any] = []
        self.leaves: list[Any] = []
        """The tensors and numbers."""
        self.numbers: list[Any] = []
        """The same, with each tensor replaced by its sizes."""
        self.objects: list[Any] = []
        """Whatever else may hold tensors and numbers."""
        self.tapes: list[Tape] = []
        self.add(values)

    def add(self, values: Iterable[Any]) -> None:
        key = self.key
        for value in values:
            kind = type(value)
            if kind in _CONSTANTS:
                key.append(bool(value) if kind is torch.SymBool else value)
            elif isinstance(value, Tensor):
                shape = value.shape
                key.append((value.dtype, len(shape), value.device))
                self.leaves.append(value)
                self.numbers += shape
            elif kind is RegionFunction:
                tape = Tape(value)
                self.tapes.append(tape)
                key.append((tape.result, *tape.steps))
                self.add(tape.leaves)
            elif _is_leaf(value):
                key.append(int if kind is int or kind is torch.SymInt else float)
                self.leaves.append(value)
                self.numbers.append(value)
            elif kind is int or kind is float:
                key.append((kind, repr(value)))
            elif kind is dict:
                key.append((kind, *value))
                self.add(value.values())
            elif kind is tuple or kind is list or kind is torch.Size:
                key.append((kind, len(value)))
                self.add(value)
            else:
                key.append(object)
                self.objects.append(value)

    def rebuild(self, values: Sequence[Any], find: Callable[[int], Any]) -> list[Any]:
        """The same values around other leaves, which `find` gives in turn.

        It is told which of the values each belongs to.
        """
        tapes = iter(self.tapes)

        def replace(owner: int, value: Any) -> Any:
            kind = type(value)
            if kind is RegionFunction:
                tape = next(tapes)
                return functools.partial(tape.replay, replace(owner, tape.leaves), tape.result)
            if _is_leaf(value):
                return find(owner)
            if kind is dict:
                return {name: replace(owner, item) for name, item in value.items()}
            if kind is tuple or kind is list or kind is torch.Size:
                return (list if kind is list else tuple)([replace(owner, item) for item in value])
            return value

        return [replace(owner, value) for owner, value in enumerate(values)]
