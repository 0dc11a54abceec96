"""Records what a score or mask function does in one call, in a few microseconds.

The function really runs each time, on stand-ins that only note the ops. So the recording is right
whatever Python state the function reads, and two functions that do the same share a graph.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._errors import ArgumentError, CompileError
from .._heads import score_type
from . import markers
from .origin import Line, current_line

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)
_known_types: dict[tuple[Any, ...], torch.dtype] = {}


class RegionFunction:
    """A user's `score_mod` or `mask_mod`, as an argument of a `Program`."""

    def __init__(self, function: Callable[..., Any], query: Tensor, takes_score: bool) -> None:
        if not callable(function):
            raise ArgumentError(f"attention: expected a function, got {type(function)}")
        self.function = function
        self.query = query
        self.takes_score = takes_score

    def __call__(self, *arguments: Tensor) -> Any:
        return self.function(*arguments)


def _call_method(receiver: Any, name: str, *arguments: Any, **options: Any) -> Any:
    return getattr(receiver, name)(*arguments, **options)


class Tape:
    """A step is a function and its encoded arguments. Tensors and numbers are leaves.

    In the encoding, an int counts the function's arguments and then the steps' results. One that
    is negative names a leaf.
    """

    def __init__(self, region: RegionFunction) -> None:
        self.query = region.query
        self.types = [score_type(region.query.dtype)] * region.takes_score
        self.types += [torch.int32] * 4
        self.steps: list[tuple[Any, ...]] = []
        self.leaves: list[Any] = []
        self._lines: list[Line | None] = []
        self._tensors: dict[int, int] = {}
        result = region.function(*[Term(self, index) for index in range(len(self.types))])
        self.result = self._encode(result)

    def _encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is Term and value._tape is self:
            return value._index
        if kind in _NUMBERS or (isinstance(value, Tensor) and id(value) not in self._tensors):
            self.leaves.append(value)
            self._tensors[id(value)] = -len(self.leaves)
            return -len(self.leaves)
        if isinstance(value, Tensor):
            return self._tensors[id(value)]
        if isinstance(value, (tuple, list)):
            return list if kind is list else tuple, *map(self._encode, value)
        if kind is slice:
            return slice, *map(self._encode, (value.start, value.stop, value.step))
        if kind.__module__ == "numpy" and value.ndim == 0:
            return self._encode(value.item())
        if kind is Term or kind.__hash__ is None:
            _refuse(f"it cannot compute with this {kind.__qualname__}")
        return None, value

    def record(self, function: Any, arguments: Sequence[Any], options: Any = None) -> "Term":
        named = self._encode(tuple(options.items())) if options else (tuple,)
        self.steps.append((function, named, *map(self._encode, arguments)))
        self._lines.append(current_line())
        return Term(self, len(self.types) + len(self.steps) - 1)

    def replay(self, leaves: Sequence[Any], result: Any, *arguments: Tensor) -> Any:
        from .capture import standing_for

        values = list(arguments)

        def decode(code: Any) -> Any:
            if isinstance(code, int):
                return values[code] if code >= 0 else leaves[-code - 1]
            kind, *parts = code
            if kind is None:
                return parts[0]
            return slice(*map(decode, parts)) if kind is slice else kind(map(decode, parts))

        for (function, named, *codes), line in zip(self.steps, self._lines, strict=True):
            with standing_for(line):
                values.append(function(*map(decode, codes), **dict(decode(named))))
        return decode(result)

    def find_type(self, index: int) -> torch.dtype:
        if index < len(self.types):
            return self.types[index]
        kinds = [(x.dtype, x.ndim) if isinstance(x, Tensor) else type(x) for x in self.leaves]
        key = index, torch.get_default_dtype(), *self.types, *self.steps, *kinds
        if key not in _known_types:
            _known_types[key] = self.example(index).dtype
        return _known_types[key]

    def example(self, index: int) -> Any:
        """A fake tensor like the one that a term stands for."""
        markers.register_fakes()
        with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
            leaves = [mode.from_tensor(x) if isinstance(x, Tensor) else x for x in self.leaves]
            arguments = [torch.empty((), dtype=x, device=self.query.device) for x in self.types]
            with markers.IndexByPositions():
                return self.replay(leaves, index, *arguments)


def _refuse(reason: str) -> NoReturn:
    raise CompileError(f"cannot fuse this score or mask function: {reason}\n{current_line() or ''}")


class Term:
    """Stands for a score, a position, or a tensor that is computed from them."""

    __slots__ = ("_index", "_tape")
    # NumPy's numbers then leave their arithmetic to this class.
    __array_ufunc__ = None
    __hash__ = object.__hash__

    def __init__(self, tape: Tape, index: int) -> None:
        self._tape = tape
        self._index = index

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, args: Any = (), kwargs: Any = None
    ) -> "Term":
        pending = [*args, *kwargs.values()] if kwargs else [*args]
        while type(value := pending.pop()) is not Term:
            if isinstance(value, (tuple, list)):
                pending += value
        return value._tape.record(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        tape = self._tape
        if name == "device":
            return tape.query.device
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("item", "tolist", "numpy"):
            self.__bool__()
        if name == "dtype":
            return tape.find_type(self._index)
        if name in ("shape", "ndim", "size", "dim", "numel", "is_floating_point"):
            return getattr(tape.example(self._index), name)
        if not callable(getattr(Tensor, name)):
            return tape.record(getattr, (self, name))
        return lambda *args, **kwargs: tape.record(_call_method, (self, name, *args), kwargs)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self.shape[0]))

    def __getitem__(self, index: Any) -> "Term":
        return self._tape.record(operator.getitem, (self, index))

    def __bool__(self) -> NoReturn:
        _refuse("Python cannot know a score or a position; use &, |, ~ and torch.where")


def _add_operator(name: str, is_reflected: bool = False) -> None:
    function = getattr(operator, f"__{name}__")

    def method(self: Term, *other: Any) -> Term:
        return self._tape.record(function, (*other, self) if is_reflected else (self, *other))

    setattr(Term, f"__{'r' * is_reflected}{name}__", method)


for _name in "neg pos abs invert eq ne lt le gt ge".split():
    _add_operator(_name)
for _name in "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split():
    _add_operator(_name)
    _add_operator(_name, is_reflected=True)
