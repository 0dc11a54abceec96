"""Finds or makes the case for a call that no earlier one serves."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._errors import ArgumentError
from .arguments import Arguments, Example
from .case import Case
from .shelf import Shelf

if TYPE_CHECKING:
    from .program import Program


def _hint(number: Any) -> Any:
    """The present value of a number that `torch.compile` keeps symbolic."""
    if isinstance(number, (int, float)):
        return number
    return 2 if number.node.hint is None else number.node.hint


class Family:
    """The cases of calls that differ only in sizes and numbers."""

    def __init__(
        self, program: "Program", key: tuple[Any, ...], autocast: Sequence[tuple[str, torch.dtype]]
    ) -> None:
        self.cases: list[Case] = []
        self._program = program
        self._key = key
        self._autocast = autocast
        self._first: dict[int, Any] = {}
        self._changed: set[int] = set()

    def add(self, values: Sequence[Any], arguments: Arguments) -> Case:
        examples = self._describe(values, arguments)
        if all(example.dtype is None for example in examples):
            raise ArgumentError(f"{self._program.name} needs at least one tensor")

        def body(*leaves: Any) -> Any:
            rest = iter(leaves)
            return self._program.body(*arguments.rebuild(values, lambda _: next(rest)))

        shelf = Shelf(self._program, self._key, examples, arguments.numbers)
        traced = shelf.find()
        if traced is None:
            # This imports Dynamo, which takes seconds.
            from .assume import Tracer

            traced = Tracer(self._program, self._autocast).run(body, examples)
            shelf.add(traced)
        case = Case(traced, arguments.leaves)
        # Under `torch.compile`, this tells PyTorch what the trace assumes.
        if not case.holds(arguments.numbers):
            raise AssertionError(f"a trace of {self._program.name} does not fit its own call")
        self.cases.append(case)
        return case

    def _describe(self, values: Sequence[Any], arguments: Arguments) -> list[Example]:
        owners: list[int] = []
        arguments.rebuild(values, owners.append)
        parameters, leaves = self._program.parameters, arguments.leaves
        names = [parameters[min(owner, len(parameters) - 1)] for owner in owners]
        places = itertools.count()
        shared: dict[Any, int] = {}

        def choose_symbol(number: Any, varies: bool) -> int | None:
            place = next(places)
            if not isinstance(number, (int, float)):
                return shared.setdefault(number.node.expr, place)
            return place if varies else None

        examples = []
        for index, (leaf, name) in enumerate(itertools.zip_longest(leaves, names)):
            if isinstance(leaf, Tensor):
                if leaf.layout != torch.strided or leaf.is_nested:
                    raise ArgumentError(f"{self._program.name}: {name} must be a dense tensor")
                sizes = tuple(map(_hint, leaf.shape))
                symbols = tuple(choose_symbol(size, _hint(size) > 1) for size in leaf.shape)
                captured = None if name else id(leaf)
                example = name or "captured", sizes, symbols, leaf.dtype, leaf.device, captured
                examples.append(Example(*example))
                continue
            if self._first.setdefault(index, _hint(leaf)) != _hint(leaf):
                self._changed.add(index)
            varies = index in self._changed or name in self._program.varying
            examples.append(Example(name, (_hint(leaf),), (choose_symbol(leaf, varies),)))
        return examples
