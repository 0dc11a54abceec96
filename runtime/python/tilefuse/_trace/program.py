"""A Python function that runs as one graph, with a cache of its traces."""

import inspect
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.compiler import is_dynamo_compiling
from torch.utils import _pytree as pytree

from .._generated import constant_result
from . import markers
from .arguments import Arguments
from .case import Case
from .family import Family
from .state import StateReader

_MOST_FAMILIES = 1024


class Program:
    def __init__(
        self,
        body: Callable[..., Any],
        name: str,
        *,
        varying: Collection[str] = (),
        reads_state: bool = False,
        fixes_widths: bool = False,
        parameters: Sequence[str] | None = None,
    ) -> None:
        """`body` takes positional arguments, which are named by `parameters` or its signature.

        A number is a constant of the graph until a call changes it, unless its argument is one
        of `varying`. With `reads_state`, the body's closure and globals may change.
        """
        self.body = body
        self.name = name
        self.varying = varying
        self.reads_state = reads_state
        self.fixes_widths = fixes_widths
        self.parameters = parameters or list(inspect.signature(body).parameters)
        self._roots = [body] * reads_state
        self._state = StateReader()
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
        case, leaves = self.find(values)
        return case.run(leaves)

    def find(self, values: Sequence[Any]) -> tuple[Case, list[Any]]:
        """The trace that holds for these arguments, and their tensors and numbers."""
        arguments = Arguments(values)
        if self._roots or arguments.objects:
            strings = [part for part in arguments.key if type(part) is str]
            state, tensors = self._state.read(self._roots + arguments.objects + strings)
            arguments.key += state
            arguments.add(tensors)
        autocast = torch._C._is_any_autocast_enabled() and _autocast_types(arguments.leaves)
        modes = autocast, torch.get_default_dtype(), torch._C._get_deterministic_algorithms()
        key = (*arguments.key, modes)
        family = self._families.get(key)
        if family is None:
            if len(self._families) == _MOST_FAMILIES:
                self._families.clear()
            family = self._families[key] = Family(self, key, autocast or ())
        for case in family.cases:
            if case.holds(arguments.numbers):
                return case, arguments.leaves
        return family.add(values, arguments), arguments.leaves


@constant_result
def _introduce_to_dynamo() -> None:
    """Only the handler of `wrap` allows arguments to share memory, as parts of one QKV do."""
    from torch._dynamo.variables import higher_order_ops as handlers

    markers.register_fakes()
    for operator in (_FUSED, _FUSED_AT_ANY_WIDTH):
        handlers._hop_name_to_variable_class[operator.__name__] = handlers.WrapHigherOrderVariable


@constant_result
def _start_indexing() -> None:
    """Runs while Dynamo traces, for its fake tensors. A `with` would count as a side effect."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    torch.overrides._push_mode(markers.IndexByPositions())
    # Dynamo may give up on the body.
    InstructionTranslator.current_tx().output.add_cleanup_hook(_stop_indexing)


@constant_result
def _stop_indexing() -> None:
    if isinstance(torch.overrides._get_current_function_mode(), markers.IndexByPositions):
        torch.overrides._pop_mode()


def _fresh(result: torch.Tensor | None) -> torch.Tensor | None:
    return None if result is None else result.clone(memory_format=torch.contiguous_format)


def _autocast_types(leaves: Sequence[Any]) -> tuple[tuple[str, torch.dtype], ...]:
    devices = {leaf.device.type for leaf in leaves if isinstance(leaf, torch.Tensor)} - {"meta"}
    enabled = filter(torch.is_autocast_enabled, sorted(devices))
    return tuple((device, torch.get_autocast_dtype(device)) for device in enabled)


class _Fused(HigherOrderOperator):
    """Has Dynamo turn a body into a graph, with all that it captures as arguments.

    Running that graph traces it like any other body, so later stages never see this operator.
    """

    def __init__(self, name: str, fixes_widths: bool) -> None:
        super().__init__(name)  # type: ignore[no-untyped-call]
        self._fixes_widths = fixes_widths
        self._programs: weakref.WeakKeyDictionary[Any, Program] = weakref.WeakKeyDictionary()

    def __call__(self, subgraph: Any, *operands: Any, **_: Any) -> Any:
        if not isinstance(subgraph, torch.fx.GraphModule):
            # Dynamo gave up on the body, and broke its graph here.
            return torch.compiler.disable(subgraph.program)(*operands)
        if subgraph not in self._programs:
            from .capture import Replay

            module: Any = weakref.proxy(subgraph)
            self._programs[subgraph] = Program(
                lambda *values: Replay(module).run(*values),
                "fused",
                fixes_widths=self._fixes_widths,
                parameters=[f"x{index}" for index in range(len(operands))],
            )
        # Dynamo passes a float that it has not fixed as a tensor, for the graph to read.
        inputs = subgraph.graph.find_nodes(op="placeholder")
        return self._programs[subgraph](
            *[x.item() if _is_float(node) else x for node, x in zip(inputs, operands, strict=True)]
        )


def _is_float(node: torch.fx.Node) -> bool:
    example = node.meta.get("example_value")
    return (
        isinstance(example, torch.Tensor)
        and example.dtype == torch.float64
        and bool(node.users)
        and all(user.target == "item" for user in node.users)
    )


_FUSED = _Fused("tilefuse_fused", True)
_FUSED_AT_ANY_WIDTH = _Fused("tilefuse_fused_at_any_width", False)
