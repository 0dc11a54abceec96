"""Runs a function on fake tensors of symbolic sizes, and keeps the ATen ops that it calls."""

import contextlib
import functools
import operator
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy.printers import PythonPrinter

from .._errors import CompileError
from . import decompositions, markers
from .arguments import Example
from .origin import current_line
from .substitutes import SUBSTITUTES

_READS_VALUES = (
    symbolic_shapes.GuardOnDataDependentSymNode,
    torch._subclasses.fake_tensor.DataDependentOutputException,
    torch._subclasses.fake_tensor.DynamicOutputShapeException,
)
_local = threading.local()
markers.register_fakes()


@contextlib.contextmanager
def standing_for(line: object) -> Iterator[None]:
    """Blames ops on this line, while they are replayed from a recording."""
    _local.line = line
    try:
        yield
    finally:
        _local.line = None


@contextlib.contextmanager
def isolated(autocast: Sequence[tuple[str, torch.dtype]]) -> Iterator[None]:
    """Puts aside the modes of the caller, which may be autograd, a compiler or another tracer."""
    default_device, keys = torch.get_default_device(), torch._C.DispatchKey
    included, excluded = (
        functools.reduce(operator.or_, map(torch._C.DispatchKeySet, side))
        for side in (
            (keys.BackendSelect, keys.ADInplaceOrView),
            [key for name, key in keys.__members__.items() if name.startswith("Autocast")],
        )
    )
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(_disable_current_modes())
        enter(temporarily_clear_interpreter_stack())
        for _ in range(torch._C._len_torch_function_stack()):
            enter(torch.overrides._pop_mode_temporarily())
        enter(torch._C._EnableTorchFunction())
        enter(torch._guards.tracing(None))
        enter(torch.inference_mode(False))
        enter(torch._C._ForceDispatchKeyGuard(included, excluded))
        for device_type, dtype in autocast:
            enter(torch.autocast(device_type, dtype, cache_enabled=False))
        if default_device.type != "cpu":
            enter(default_device)
        yield


def _refusal(name: str, reason: str) -> CompileError:
    line = getattr(_local, "line", None) or current_line()
    return CompileError(f"cannot fuse {name}: {reason}" + (f"\n{line}" if line else ""))


def _is_in_place(name: str) -> bool:
    return name == "__setitem__" or bool(
        re.fullmatch(r"[a-z]\w*_|__i(add|sub|mul|\w*div|pow)__", name)
    )


class _Observer(TorchFunctionMode):
    """Sees each call as the user wrote it."""

    def __init__(self, captured: Mapping[int, torch.Tensor]) -> None:
        super().__init__()
        self._captured = captured
        self._has_gradients = False

    def _stand_in(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        tensor = self._captured.get(id(tensor), tensor)
        if not torch._subclasses.fake_tensor.is_fake(tensor):
            raise _refusal(name, "one of its tensors has an unknown source; make it an argument")
        return tensor

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "overloadpacket", func).__name__.strip("_")
        if not torch._C._is_fwd_grad_enabled():
            raise _refusal(name, "it is in an autograd.Function, whose backward would be ignored")
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda tensor: self._stand_in(name, tensor), (args, kwargs or {})
        )
        try:
            with markers.IndexByPositions() if func in SUBSTITUTES else contextlib.nullcontext():
                result = SUBSTITUTES.get(func, func)(*args, **kwargs)
        except _READS_VALUES:
            raise _refusal(name, "Python would need the values in a tensor") from None
        if torch.is_grad_enabled():
            self._has_gradients |= isinstance(result, torch.Tensor)
        elif self._has_gradients and _is_in_place(func.__name__):
            raise _refusal(name, "autograd would skip an update in place under no_grad")
        else:
            result = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, result)

        origin = name, getattr(_local, "line", None) or current_line()
        mode = get_proxy_mode()
        for node in reversed(mode.tracer.graph.nodes) if mode else ():
            if "origin" in node.meta or node.op == "placeholder":
                break
            node.meta["origin"] = origin
        return result


class _FakeMode(FakeTensorMode):
    # PyTorch would allocate on the GPU, which a capture of a CUDA graph forbids.
    avoid_device_init = True


class _GuardPrinter(PythonPrinter):
    def __init__(self, places: Mapping[Any, int]) -> None:
        super().__init__()
        self._places = places

    def _print_Symbol(self, expr: Any) -> str:
        return f"n[{self._places[expr]}]"

    def _print_Float(self, expr: Any) -> str:
        return repr(float(expr))


class Trace:
    """`function` gets one value for each example, and may return any tree of tensors."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[Example]) -> None:
        self._examples = examples
        self._shapes = symbolic_shapes.ShapeEnv(
            duck_shape=False, allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False
        )
        self.numbers: list[Any] = []
        """The numbers of all examples, symbolic where they may differ between calls."""
        self._places: dict[Any, int] = {}
        self._conditions: list[str] = []
        with _FakeMode(shape_env=self._shapes):
            self.values = [self._make_value(example) for example in examples]
            self.inputs = [i for i, x in enumerate(self.values) if not isinstance(x, (int, float))]
            traced = dispatch_functionalize(self._observe(function), FunctionalTensorMode())
            self.module = make_fx(traced, decompositions.TABLE)(
                [self.values[i] for i in self.inputs]
            )

    def _make_value(self, example: Example) -> Any:
        first = len(self.numbers)
        for number, symbol in zip(example.numbers, example.symbols, strict=True):
            place = len(self.numbers)
            if symbol is None:
                self._conditions.append(f"n[{place}] == {number!r}")
            elif symbol < place:
                self._conditions.append(f"n[{place}] == n[{symbol}]")
                number = self.numbers[symbol]
            else:
                number = self._make_symbol(number, is_size=example.dtype is not None)
            self.numbers.append(number)
        if example.dtype is None:
            return self.numbers[-1]
        return torch.empty(self.numbers[first:], dtype=example.dtype, device=example.device)

    def _make_symbol(self, number: Any, is_size: bool) -> Any:
        place, shapes = len(self.numbers), self._shapes
        source = ConstantSource(f"n{place}")
        create = shapes.create_symbol if is_size else shapes.create_unspecified_symbol
        symbol = create(number, source, symbolic_shapes.DimDynamic.DYNAMIC)
        self._places[symbol] = place
        if is_size:
            self._conditions.append(f"n[{place}] > 1")
        wrap = shapes.create_symintnode if isinstance(number, int) else shapes.create_symfloatnode
        return wrap(symbol, hint=number, source=source)

    def _observe(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(inputs: Sequence[Any]) -> list[torch.Tensor]:
            given = dict(zip(self.inputs, inputs, strict=True))
            values = [given.get(i, value) for i, value in enumerate(self.values)]
            pairs = list(zip(self._examples, values, strict=True))
            captured = {example.captured: x for example, x in pairs if example.captured}
            with (
                _Observer(captured),
                markers.IndexByPositions(),
                markers.tracing(),
            ):
                returned = function(*values)
            for example, value in pairs:
                if isinstance(value, torch.Tensor) and _was_written(value):
                    raise CompileError(f"cannot fuse an update of '{example.name}' in place")
            leaves, self.structure = pytree.tree_flatten(returned)
            self.constants = {i: x for i, x in enumerate(leaves) if not isinstance(x, torch.Tensor)}
            if any(leaf is not None for leaf in self.constants.values()):
                raise CompileError(
                    "a fused function must return tensors, and nothing else but None"
                )
            results = [captured.get(id(x), x) for x in leaves if x is not None]
            devices = {example.device for example in self._examples}
            for device in {result.device for result in results} - devices:
                raise CompileError(f"cannot fuse a result on {device}, where no argument is")
            return results

        return run

    def fix(self, symbols: set[Any]) -> None:
        """Makes the trace hold for these symbols' present values only."""
        for symbol in symbols:
            number = self.numbers[self._places[symbol]]
            number.node.pytype(number)

    def present_ops(self) -> list[Any]:
        """The ops on tensors, with the present values in place of symbols."""
        known: dict[torch.fx.Node, Any] = {}
        ops: list[Any] = []
        for node in self.module.graph.nodes:
            example = node.meta.get("val")
            if isinstance(example, (torch.SymInt, torch.SymFloat, torch.SymBool)):
                known[node] = example.node.hint
                continue
            known[node] = f"%{len(ops)}"
            operands = torch.fx.map_arg((node.args, node.kwargs), known.__getitem__)
            # As text, since a NaN is not equal to itself.
            ops.append(None if node.op == "placeholder" else (node.target, repr(operands)))
        return ops

    def symbol_values(self, numbers: Mapping[int, int]) -> dict[Any, int]:
        """The same values, by their symbols instead of their places."""
        return {symbol: numbers[at] for symbol, at in self._places.items() if at in numbers}

    def condition(self) -> str:
        """Python that tells from a call's numbers, `n`, whether it would give the same trace."""
        printer = _GuardPrinter(self._places)
        guards = [f"({printer.doprint(guard.expr)})" for guard in self._shapes.guards]
        return " and ".join(dict.fromkeys([*self._conditions, *guards, "True"]))


def _was_written(tensor: Any) -> bool:
    private: Any = torch
    private._sync(tensor)
    return bool(
        private._functionalize_has_data_mutation(tensor.elem)
        or private._functionalize_has_metadata_mutation(tensor.elem)
    )


class Replay(torch.fx.Interpreter):
    """Runs a graph that Dynamo made, whose nodes know their lines."""

    def run_node(self, n: torch.fx.Node) -> Any:
        self.extra_traceback = False
        stack = n.stack_trace or ""
        with standing_for(stack[stack.rfind('  File "') :].rstrip()):
            return super().run_node(n)

    def call_method(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target == "item" and not isinstance(args[0], torch.Tensor):
            return args[0]
        return super().call_method(target, args, kwargs)
