"""Chooses what a trace may assume about a call, and runs the graph that comes of it."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .._attend import is_readable
from .._errors import ArgumentError
from .._generated import from_source
from .._random import draw_seed
from .arguments import Arguments
from .capture import Example, Trace, isolated
from .graph import NeedsConstant, Passing
from .regions import find_region_nodes
from .translate import Translation, translate

if TYPE_CHECKING:
    from .program import Program

# Tracing changes some of PyTorch's global state.
_lock = threading.RLock()


class Case:
    """A graph, and the calls that it serves."""

    def __init__(self, trace: Trace, translation: Translation, leaves: Sequence[Any]) -> None:
        self.holds = trace.condition()
        self.text = translation.text
        self._function = from_source(translation.text)
        self._structure, self._nones = trace.structure, list(trace.constants)
        self._count = self._structure.num_leaves - len(self._nones)
        self._is_flat = not (self._nones or translation.update_count) and self._structure in (
            pytree.tree_structure(0),
            pytree.tree_structure((0,) * max(self._structure.num_leaves, 2)),
        )
        devices = [leaf.device for leaf in leaves if isinstance(leaf, Tensor)]
        device = next((device for device in devices if device.type != "cpu"), devices[0])
        self._sources: list[tuple[int, Callable[[Any], Tensor] | None]] = []
        for position, passing in translation.arguments:
            place = 0 if passing is Passing.SEED else trace.inputs[position]
            self._sources.append((place, _adapter(passing, leaves[place], device)))

    def run(self, leaves: Sequence[Any]) -> Any:
        results = self._function(
            *[adapt(leaves[place]) if adapt else leaves[place] for place, adapt in self._sources]
        )
        if self._is_flat:
            return results
        listed = (
            list(results[: self._count]) if isinstance(results, tuple) else [results][: self._count]
        )
        for place in self._nones:
            listed.insert(place, None)
        return pytree.tree_unflatten(listed, self._structure)


def _adapter(passing: Passing, leaf: Any, device: torch.device) -> Callable[[Any], Tensor] | None:
    if passing is Passing.SEED:
        return lambda _: draw_seed(device)
    if passing is Passing.AS_LENGTH:
        return lambda number: torch.empty((number, 0), dtype=torch.int8, device=device)
    if isinstance(leaf, Tensor) and leaf.is_cpu and leaf.ndim == 0 and leaf.device != device:
        return lambda number: _move_number(number, device)
    return None


def _move_number(number: Tensor, device: torch.device) -> Tensor:
    """A copy from the host would wait for the device, which a CUDA graph's capture forbids."""
    if is_readable(number) and not number.requires_grad:
        return torch.full((), number.item(), dtype=number.dtype, device=device)
    return number.to(device)


def _hint(number: Any) -> Any:
    """The present value of a number that `torch.compile` keeps symbolic."""
    if isinstance(number, (int, float)):
        return number
    return 2 if number.node.hint is None else number.node.hint


class Family:
    """The cases of calls that differ only in sizes and numbers."""

    def __init__(self, program: "Program", autocast: Sequence[tuple[str, torch.dtype]]) -> None:
        self.cases: list[Case] = []
        self._program = program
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

        with _lock, isolated(self._autocast):
            trace, translation = torch.compiler.disable(self._make)(body, examples)
        case = Case(trace, translation, arguments.leaves)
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

    def _make(self, body: Callable[..., Any], examples: list[Example]) -> tuple[Trace, Translation]:
        # Python may need real numbers, or even real sizes. If not, they make a better message.
        fixed = [example._replace(symbols=(None,) * len(example.symbols)) for example in examples]
        sized = [own if own.dtype else other for own, other in zip(examples, fixed, strict=True)]
        for attempt in [examples, sized][: 1 + (sized != examples)]:
            with contextlib.suppress(Exception):
                trace, translation = self._trace(body, attempt)
                # No guard records a test of a number's type, which a symbol fails.
                is_unsure = self._program.reads_state and attempt != sized
                if is_unsure and trace.present_ops() != Trace(body, sized).present_ops():
                    continue
                return trace, self._generalize(body, attempt, translation)
        return self._trace(body, fixed)

    def _trace(
        self, body: Callable[..., Any], examples: list[Example]
    ) -> tuple[Trace, Translation]:
        trace = Trace(body, examples)
        if self._program.fixes_widths:
            trace.fix(_find_widths(trace))
        translation = self._translate(trace, examples, {})
        for position, passing in translation.arguments:
            if passing is Passing.AS_LENGTH and trace.values[trace.inputs[position]] < 0:
                raise ValueError("a negative number cannot be passed as a length")
        return trace, translation

    def _translate(self, trace: Trace, examples: list[Example], assumed: Any) -> Translation:
        names = [examples[index].name for index in trace.inputs]
        while True:
            try:
                return translate(trace.module, self._program.name, names, assumed)
            except NeedsConstant as needed:
                trace.fix(needed.symbols)

    def _generalize(
        self, body: Callable[..., Any], examples: list[Example], own: Translation
    ) -> Translation:
        """Finds a graph that leaves open the sizes that are now 0 or 1.

        A trace must assume those, since they may broadcast. But if a trace at larger sizes comes
        to the same text once the present ones are put in, its graph serves this call too.
        """
        numbers = [(number, example.dtype) for example in examples for number in example.numbers]
        places = {place: size for place, (size, dtype) in enumerate(numbers) if dtype and size < 2}
        for enlarged in _enlargements(examples):
            with contextlib.suppress(Exception):
                general, _ = self._trace(body, enlarged)
                narrowed = self._translate(general, enlarged, general.symbol_values(places))
                if narrowed.text == own.text:
                    return self._translate(general, enlarged, narrowed.kept)
        return own


def _enlargements(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """The examples with 2 for each size below that; then the same but for their last axes."""
    previous = list(examples)
    for spared in (0, 1):
        place, enlarged = 0, []
        for example in examples:
            sizes, symbols = list(example.numbers), list(example.symbols)
            for axis in range(len(sizes) - spared if example.dtype else 0):
                if sizes[axis] < 2:
                    sizes[axis], symbols[axis] = 2, place + axis
            place += len(sizes)
            enlarged.append(example._replace(numbers=tuple(sizes), symbols=tuple(symbols)))
        if enlarged not in (previous, examples):
            yield enlarged
        previous = enlarged


def _find_widths(trace: Trace) -> set[Any]:
    """Symbols that size only last axes, of floats that more than a region reads."""
    widths: set[Any] = set()
    lengths: set[Any] = set()
    in_regions = find_region_nodes(trace.module.graph)
    for node in trace.module.graph.nodes:
        example = node.meta.get("val")
        if node.op != "placeholder" or not isinstance(example, Tensor):
            continue
        sizes = [getattr(size, "node", None) for size in example.shape]
        symbols: list[set[Any]] = [size.expr.free_symbols if size else set() for size in sizes]
        lengths.update(*symbols[:-1])
        if example.is_floating_point() and symbols and not in_regions.issuperset(node.users):
            widths |= symbols[-1]
    return widths - lengths
