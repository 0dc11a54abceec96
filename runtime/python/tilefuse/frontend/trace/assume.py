"""Chooses what a trace may assume about a call."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..rules.inputs import NeedsConstant
from ..rules.passing import Passing
from ..rules.translate import Translation, translate
from ..rules.translator import find_region_nodes
from ..setting import Setting, isolated, read_modes
from .arguments import Example
from .capture import Trace
from .case import Traced
from .gradients import find_reached, find_refused

# Tracing changes some of PyTorch's global state.
_lock = threading.RLock()


class Tracer:
    def __init__(
        self, name: str, fixes_widths: bool, fixes_groups: bool, may_specialize: bool
    ) -> None:
        self._name = name
        self._fixes_widths = fixes_widths
        self._fixes_groups = fixes_groups
        self._may_specialize = may_specialize

    def run(self, body: Callable[..., Any], examples: list[Example]) -> Traced:
        with _lock, isolated(Setting(True, *read_modes()[1:4])):
            trace, translation, inputs = torch.compiler.disable(self._make)(body, examples)
        sources = [
            (0 if passing is Passing.SEED else inputs[position], passing)
            for position, passing in translation.arguments
        ]
        results: Any = trace.module.graph.output_node().args[0]
        return Traced(
            trace.condition(),
            translation.text,
            sources,
            list(trace.constants),
            translation.update_count,
            [place for place, x in enumerate(results) if x.meta["val"].dtype == torch.uint8],
            [(trace.inputs[place], why) for place, why in find_refused(trace.module.graph)],
            [sorted(trace.inputs[at] for at in each) for each in find_reached(trace.module.graph)],
            trace.structure,
        )

    def _make(
        self, body: Callable[..., Any], examples: list[Example]
    ) -> tuple[Trace, Translation, list[int]]:
        """The translation may be of another trace. The list has the examples of its inputs."""
        # Python may need real numbers, or even real sizes. If not, they make a better message.
        fixed = [example._replace(symbols=(None,) * len(example.symbols)) for example in examples]
        sized = [own if own.dtype else other for own, other in zip(examples, fixed, strict=True)]
        for attempt in [examples, sized][: 1 + (sized != examples)]:
            with contextlib.suppress(Exception):
                trace, translation = self._trace(body, attempt)
                general = self._generalize(body, attempt, translation)
                return trace, *(general or (translation, trace.inputs))
        trace, translation = self._trace(body, fixed)
        return trace, translation, trace.inputs

    def _trace(
        self, body: Callable[..., Any], examples: list[Example]
    ) -> tuple[Trace, Translation]:
        trace = Trace(body, examples)
        if self._fixes_widths:
            groups = _find_group_sizes(trace) if self._fixes_groups else set()
            trace.fix(_find_widths(trace) | groups)
        translation = self._translate(trace, examples, {})
        for position, passing in translation.arguments:
            if passing is Passing.AS_LENGTH and trace.values[trace.inputs[position]] < 0:
                raise ValueError("a negative number cannot be passed as a length")
        return trace, translation

    def _translate(self, trace: Trace, examples: list[Example], assumed: Any) -> Translation:
        names = [examples[index].name for index in trace.inputs]
        while True:
            try:
                return translate(trace.module, self._name, names, assumed, self._may_specialize)
            except NeedsConstant as needed:
                trace.fix(needed.symbols)

    def _generalize(
        self, body: Callable[..., Any], examples: list[Example], own: Translation
    ) -> tuple[Translation, list[int]] | None:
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
                    return self._translate(general, enlarged, narrowed.kept), general.inputs
        return None


def _enlargements(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """The examples with 2 for each size below that; then the same but for their last axes."""
    previous = list(examples)
    for spared in (0, 1):
        place, enlarged = 0, []
        for example in examples:
            sizes, symbols = list(example.numbers), list(example.symbols)
            for axis in range(len(sizes) - spared if example.dtype else 0):
                if sizes[axis] < 2:
                    sizes[axis], symbols[axis] = 2, (place + axis,)
            place += len(sizes)
            enlarged.append(example._replace(numbers=tuple(sizes), symbols=tuple(symbols)))
        if enlarged not in (previous, examples):
            yield enlarged
        previous = enlarged


def _list_symbols(tensor: Tensor) -> list[set[Any]]:
    sizes = [getattr(size, "node", None) for size in tensor.shape]
    return [size.expr.free_symbols if size else set() for size in sizes]


def _find_group_sizes(trace: Trace) -> set[Any]:
    """A group norm's row spans all axes but the first. Of a known size, it is read only once."""
    symbols: set[Any] = set()
    for node in trace.module.graph.nodes:
        example = node.meta.get("val")
        if node.meta.get("origin", [""])[0] == "group_norm" and isinstance(example, Tensor):
            symbols.update(*_list_symbols(example)[1:])
    return symbols


def _find_widths(trace: Trace) -> set[Any]:
    """Symbols that size only last axes, of floats that more than a region reads."""
    widths: set[Any] = set()
    lengths: set[Any] = set()
    in_regions = find_region_nodes(trace.module.graph)
    for node in trace.module.graph.nodes:
        example = node.meta.get("val")
        if node.op != "placeholder" or not isinstance(example, Tensor):
            continue
        symbols = _list_symbols(example)
        lengths.update(*symbols[:-1])
        if example.is_floating_point() and symbols and not in_regions.issuperset(node.users):
            widths |= symbols[-1]
    return widths - lengths
