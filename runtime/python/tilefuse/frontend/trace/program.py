"""A Python function that runs as one graph, with a cache of its traces."""

import inspect
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, cast

import torch
from torch.compiler import is_dynamo_compiling
from torch.fx import GraphModule

from ... import _private
from ..._private import constant_result, is_deterministic, pytree
from ...graph.recording import recording
from .. import markers
from ..setting import autocast_types
from .arguments import Arguments
from .case import Case
from .family import Definition, Family
from .subgraph import Subgraph

_MOST_FAMILIES = 1024


class Program:
    def __init__(
        self,
        body: Callable[..., Any],
        name: str,
        *,
        varying: Collection[str] = (),
        fixes_widths: bool = False,
        parameters: Sequence[str] | None = None,
    ) -> None:
        """`body` runs only to be traced, so it must depend on nothing but its arguments. They go
        by position, and are named by `parameters` or its signature.

        A number is a constant of the graph until a call changes it, unless its argument is one
        of `varying`.
        """
        self.body = body
        self.name = name
        self.fixes_widths = fixes_widths
        self.parameters = parameters or list(inspect.signature(body).parameters)
        self._definition = Definition(body, name, self.parameters, varying, fixes_widths)
        self._families: dict[tuple[Any, ...], Family] = {}

        def subgraph(*values: Any) -> Any:
            _start_indexing()
            results = body(*values)
            _stop_indexing()
            # Dynamo must see results like the real ones: contiguous, and no views.
            return pytree.tree_map(_fresh, results)

        subgraph.program = self  # type: ignore[attr-defined]
        self._subgraph = subgraph

    def __call__(self, *values: Any) -> Any:
        if is_dynamo_compiling():
            _introduce_to_dynamo()
            return (_FUSED if self.fixes_widths else _FUSED_AT_ANY_WIDTH)(self._subgraph, *values)
        if markers.is_tracing():
            return self.body(*values)
        return self.run(values)

    def run(self, values: Sequence[Any]) -> Any:
        if recording.tape is not None:
            return recording.tape.call(self.body, values)
        case, leaves = self.find(values)
        return case.run(leaves)

    def find(
        self, values: Sequence[Any], find_names: Callable[[], Mapping[int, str]] = dict
    ) -> tuple[Case, list[Any]]:
        """The trace that holds for these arguments, and their tensors and numbers."""
        arguments = Arguments(values)
        modes = autocast_types(), torch.get_default_dtype(), is_deterministic(), self.fixes_widths
        key = (*arguments.key, modes, arguments.is_symbolic)
        family = self._families.get(key)
        if family is None:
            if len(self._families) == _MOST_FAMILIES:
                self._families.clear()
            family = self._families[key] = Family(self._definition, key)
        for case in family.cases:
            if case.holds(arguments.numbers):
                return case, arguments.leaves
        return family.add(values, arguments, find_names()), arguments.leaves


@constant_result
def _introduce_to_dynamo() -> None:
    markers.register_fakes()
    _private.trace_as_subgraphs((_FUSED, _FUSED_AT_ANY_WIDTH))


@constant_result
def _start_indexing() -> None:
    """A `with` would count as a side effect."""
    _private.push_while_dynamo_traces(markers.IndexByPositions())


@constant_result
def _stop_indexing() -> None:
    _private.pop_mode(markers.IndexByPositions)


def _fresh(result: Any) -> Any:
    is_tensor = isinstance(result, torch.Tensor)
    return result.clone(memory_format=torch.contiguous_format) if is_tensor else result


class _Fused(_private.HigherOrderOperator):
    """Has Dynamo turn a body into a graph, with all that it captures as arguments.

    Dynamo's guards then decide what the body depends on. Running that graph traces it like any
    other body, so later stages never see this operator.
    """

    def __init__(self, name: str, fixes_widths: bool) -> None:
        super().__init__(name)  # type: ignore[no-untyped-call]
        self._fixes_widths = fixes_widths
        self._programs: weakref.WeakKeyDictionary[Any, tuple[Subgraph, Program]] = (
            weakref.WeakKeyDictionary()
        )

    def __call__(self, module: Any, *operands: Any, **_: Any) -> Any:
        if not isinstance(module, torch.fx.GraphModule):
            # Dynamo gave up on the body, and broke its graph here.
            return torch.compiler.disable(module.program)(*operands)
        if module not in self._programs:
            subgraph = Subgraph(cast(GraphModule, weakref.proxy(module)))
            program = Program(subgraph.run, "fused", fixes_widths=self._fixes_widths)
            self._programs[module] = subgraph, program
        subgraph, program = self._programs[module]
        return program(*subgraph.find_inputs(operands))


_FUSED = _Fused("tilefuse_fused", True)
_FUSED_AT_ANY_WIDTH = _Fused("tilefuse_fused_at_any_width", False)
