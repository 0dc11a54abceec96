"""Finds or makes the case for a call that no earlier one serves."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import ArgumentError
from .arguments import Arguments, Example, find_order, rebuild
from .case import Case
from .shelf import Shelf

# After so many cases, a number that would only be faster as a constant is an argument.
_MOST_SPECIAL_CASES = 8


class Definition(NamedTuple):
    """What `Program` was told."""

    body: Callable[..., Any]
    name: str
    parameters: Sequence[str]
    varying: Collection[str]
    fixes_widths: bool


def _hint(number: Any) -> Any:
    """The present value of a number that `torch.compile` keeps symbolic."""
    if isinstance(number, (int, float)):
        return number
    return 2 if number.node.hint is None else number.node.hint


def _sample(numbers: Sequence[Any]) -> list[list[Any]]:
    """The numbers of this call, and of one in which each symbol is larger."""
    expressions = [x.node.expr if isinstance(x, torch.SymInt) else _hint(x) for x in numbers]
    symbols = set().union(*(getattr(x, "free_symbols", ()) for x in expressions))
    larger = {symbol: 1009 + 12 * at for at, symbol in enumerate(sorted(symbols, key=str))}
    other = [int(x.subs(larger)) if hasattr(x, "subs") else x for x in expressions]
    return [list(map(_hint, numbers)), other]


def _find_product(
    place: int, runs: Sequence[tuple[int, ...]], calls: Sequence[Sequence[Any]], may_scale: bool
) -> tuple[tuple[int, ...], int] | None:
    """Sizes of whose product a number has always been one multiple, as in `x.view(b * n, -1)`.

    That is only a guess at what will serve later calls. The case's condition checks it.
    """
    for run in sorted(runs, key=len):
        products = [math.prod(call[i] for i in run) for call in calls]
        multiple = calls[0][place] // max(products[0], 1) if may_scale else 1
        if [call[place] for call in calls] == [multiple * product for product in products]:
            return run, multiple
    return None


class Family:
    """The cases of calls that differ only in sizes and numbers."""

    def __init__(self, definition: Definition, key: tuple[Any, ...]) -> None:
        self.cases: list[Case] = []
        self._definition = definition
        self._key = key
        self._history: list[list[Any]] = []
        """The numbers of each call that needed a new case."""

    def add(self, values: Sequence[Any], arguments: Arguments, names: Mapping[int, str]) -> Case:
        """`names` has names for some leaves, by their `id`."""
        definition = self._definition
        examples = self._describe(values, arguments, names)
        if all(example.dtype is None for example in examples):
            raise ArgumentError(f"{definition.name} needs at least one tensor")

        def body(*leaves: Any) -> Any:
            return definition.body(*rebuild(values, iter(leaves).__next__))

        shelf = Shelf(definition.body, definition.name, self._key, examples, arguments.numbers)
        traced = shelf.find()
        if traced is None:
            # This imports Dynamo, which takes seconds.
            from .assume import Tracer

            may_specialize = len(self.cases) < _MOST_SPECIAL_CASES
            fixes_groups = may_specialize and not arguments.is_symbolic
            tracer = Tracer(definition.name, definition.fixes_widths, fixes_groups, may_specialize)
            traced = tracer.run(body, examples)
            shelf.add(traced)
        case = Case(traced, arguments.leaves)
        # Under `torch.compile`, this tells PyTorch what the trace assumes.
        if not case.holds(arguments.numbers):
            raise AssertionError(f"a trace of {definition.name} does not fit its own call")
        self.cases.append(case)
        return case

    def _name_leaves(self, values: Sequence[Any]) -> list[str]:
        parameters, names = self._definition.parameters, []
        for position, value in enumerate(values):
            names += [parameters[min(position, len(parameters) - 1)]] * len(
                Arguments([value]).leaves
            )
        return names

    def _describe(
        self, values: Sequence[Any], arguments: Arguments, names: Mapping[int, str]
    ) -> list[Example]:
        self._history.append([_hint(number) for number in arguments.numbers])
        fused = [tape for tape in arguments.tapes if not tape.arguments]
        read = {leaf for tape in fused if tape.reads_sizes for leaf in tape.find_sizes()}
        places = itertools.count()
        shared: dict[Any, int] = {}
        runs: list[tuple[int, ...]] = []

        def choose_symbol(number: Any, place: int, varies: bool) -> tuple[int, ...] | None:
            if not isinstance(number, (int, float)):
                return (shared.setdefault(number.node.expr, place),)
            return (place,) if varies else None

        examples = []
        owners = self._name_leaves(values)
        for index, (leaf, owner) in enumerate(zip(arguments.leaves, owners, strict=True)):
            name = names.get(id(leaf), owner)
            if isinstance(leaf, Tensor):
                if leaf.layout != torch.strided or leaf.is_nested:
                    raise ArgumentError(f"{self._definition.name}: {name} must be a dense tensor")
                own = [next(places) for _ in leaf.shape]
                ends = itertools.combinations(range(len(own) + 1), 2)
                runs += [tuple(own[start:stop]) for start, stop in ends]
                pairs = zip(leaf.shape, own, strict=True)
                symbols = tuple(choose_symbol(n, place, _hint(n) > 1) for n, place in pairs)
                sizes, order = tuple(map(_hint, leaf.shape)), find_order(leaf) if fused else None
                examples.append(Example(name, sizes, symbols, leaf.dtype, leaf.device, order))
                continue
            place = next(places)
            has_changed = len({call[place] for call in self._history}) > 1
            symbol = choose_symbol(leaf, place, has_changed or owner in self._definition.varying)
            is_size = type(leaf) is int and (has_changed or (index in read and leaf > 1))
            found = None
            if fused and is_size:
                found = _find_product(place, runs, self._history, has_changed)
            elif fused and symbol == (place,) and type(leaf) is torch.SymInt:
                found = _find_product(place, runs, _sample(arguments.numbers), True)
            symbol, multiple = found or (symbol, 1)
            examples.append(Example(name, (_hint(leaf),), (symbol,), multiple=multiple))
        return examples
