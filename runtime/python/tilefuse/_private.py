"""All that the package needs of PyTorch's private parts, which any release may change.

Whatever would import Dynamo or SymPy is imported where it is used, since that takes seconds.
"""

import contextlib
import functools
import operator
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as are_transforms_active
from torch._C import _get_deterministic_algorithms as is_deterministic
from torch._C import _is_any_autocast_enabled as is_any_autocast_enabled
from torch._C import _is_fwd_grad_enabled as is_forward_mode_enabled
from torch._C import _is_tracing as is_jit_tracing
from torch._C import _len_torch_dispatch_stack as count_dispatch_modes
from torch._C._functorch import is_legacy_batchedtensor as is_legacy_batched
from torch._C._functorch import maybe_current_level as transform_level
from torch._decomp import get_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor, maybe_get_fake_mode, unset_fake_temporarily
from torch.autograd import forward_ad
from torch.autograd.forward_ad import _set_fwd_grad_enabled as set_forward_mode
from torch.fx import Node
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode_stack,
)

__all__ = [
    "FakeTensor",
    "HigherOrderOperator",
    "OpOverload",
    "OpOverloadPacket",
    "are_transforms_active",
    "count_dispatch_modes",
    "enable_python_dispatcher",
    "get_decompositions",
    "is_any_autocast_enabled",
    "is_deterministic",
    "is_forward_mode_enabled",
    "is_jit_tracing",
    "is_legacy_batched",
    "maybe_get_fake_mode",
    "pytree",
    "set_forward_mode",
    "transform_level",
    "unset_fake_temporarily",
]

_Callable = TypeVar("_Callable", bound=Callable[..., Any])
_torch: Any = torch

make_wrapper = Tensor._make_wrapper_subclass
_USUAL_HANDLERS = (Tensor.__torch_function__.__func__, torch._C._disabled_torch_function_impl)  # type: ignore[attr-defined]


def default_device() -> torch.device | None:
    """Much faster than `torch.get_default_device`."""
    return _device.CURRENT_DEVICE


def may_have_tangents() -> bool:
    return forward_ad._current_level >= 0


def has_autocast_rule(op: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op, "AutocastCUDA"))


def apply_directly(function: type) -> Callable[..., Any]:
    """An `autograd.Function`'s `apply`, without the microseconds that serve `torch.func`."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply  # type: ignore[misc]
    return apply


def unwrap_transformed(tensor: Tensor) -> Tensor | None:
    """What a wrapper of `torch.func` holds."""
    functorch = torch._C._functorch
    return (
        functorch.get_unwrapped(tensor) if functorch.is_functorch_wrapped_tensor(tensor) else None
    )


@contextlib.contextmanager
def counting_flops(ops: Sequence[Any], count: Callable[[], int]) -> Iterator[None]:
    """A `FlopCounterMode` copies its formulas when it is made, perhaps before we are imported."""
    counters = [getattr(mode, "counter", None) for mode in _get_current_dispatch_mode_stack()]
    registries = [it.flop_registry for it in counters if hasattr(it, "flop_registry")]  # type: ignore[union-attr]
    added = [(registry, op) for registry in registries for op in ops if op not in registry]
    try:
        for registry, op in added:
            registry[op] = lambda *_, **__: count()
        yield
    finally:
        for registry, op in added:
            del registry[op]


def version(tensor: Tensor) -> int | None:
    """Counts the tensor's updates in place, if PyTorch does."""
    return None if tensor.is_inference() else tensor._version


def view_base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def redefines_ops(tensor: Tensor) -> bool:
    handler = type(tensor).__torch_function__
    return getattr(handler, "__func__", handler) not in _USUAL_HANDLERS


def become(stand_in: Tensor, tensor: Tensor) -> None:
    """Turns one Python object into a plain tensor, for all who refer to it."""
    stand_in.__class__ = Tensor
    _torch._C._swap_tensor_impl(stand_in, tensor.view_as(tensor))


def schemas(packet: Any) -> list[Any]:
    return [getattr(packet, overload)._schema for overload in packet.overloads()]


def schema(op: Any) -> Any:
    return op._schema


def namespace(op: Any) -> str:
    name: str = getattr(op, "overloadpacket", op)._qualified_op_name
    return name.partition("::")[0]


class DispatchMode(TorchDispatchMode):
    """One that does not import Dynamo."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """Puts aside the modes of the caller, which may be autograd, a compiler or another tracer."""
    from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

    keys = torch._C.DispatchKey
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
        yield


# Fake tensors and symbolic sizes.


def make_fake_mode(shapes: Any = None) -> Any:
    class FakeMode(torch._subclasses.FakeTensorMode):
        # PyTorch would allocate on the GPU, which a capture of a CUDA graph forbids.
        avoid_device_init = True

    return FakeMode(shape_env=shapes)


def needs_values(error: Exception) -> bool:
    """Whether a fake tensor raised this since it has no values."""
    from torch._subclasses import fake_tensor
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    kinds = fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException
    is_read_in_cpp = "its data is not allocated" in str(error)
    return is_read_in_cpp or isinstance(error, (*kinds, GuardOnDataDependentSymNode))


def make_symbol(shapes: Any, name: str, number: float, is_size: bool) -> Any:
    """A SymInt or a SymFloat that now has this value."""
    from torch._dynamo.source import ConstantSource
    from torch.fx.experimental.symbolic_shapes import DimDynamic

    source = ConstantSource(name)
    create = shapes.create_symbol if is_size else shapes.create_unspecified_symbol
    wrap = shapes.create_symintnode if isinstance(number, int) else shapes.create_symfloatnode
    return wrap(create(number, source, DimDynamic.DYNAMIC), hint=number, source=source)


def print_guards(shapes: Any, names: Mapping[Any, str]) -> list[str]:
    """What was assumed of the symbols, as Python."""
    from torch.utils._sympy.printers import PythonPrinter

    class Printer(PythonPrinter):
        def _print_Symbol(self, expr: Any) -> str:
            return names[expr]

        def _print_Float(self, expr: Any) -> str:
            return repr(float(expr))

    return [Printer().doprint(guard.expr) for guard in shapes.guards]


def append_expression(graph: torch.fx.Graph, symbols: Mapping[Any, Node], expression: Any) -> Node:
    """Adds the nodes that compute a SymPy expression from those of its symbols."""
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    proxies = {symbol: torch.fx.Proxy(node, tracer) for symbol, node in symbols.items()}
    node: Node = sympy_interp(PythonReferenceAnalysis, proxies, expression).node
    return node


def functionalize(function: Callable[..., Any]) -> Callable[..., Any]:
    from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize

    functional: Callable[..., Any] = dispatch_functionalize(function, FunctionalTensorMode())
    return functional


def was_written(tensor: Any) -> bool:
    """For an argument of a function that `functionalize` runs."""
    _torch._sync(tensor)
    return bool(
        _torch._functionalize_has_data_mutation(tensor.elem)
        or _torch._functionalize_has_metadata_mutation(tensor.elem)
    )


# Dynamo.


def constant_result(function: _Callable) -> _Callable:
    """`torch.compiler.assume_constant_result`, without the seconds that importing Dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def trace_as_subgraphs(operators: Sequence[HigherOrderOperator]) -> None:
    """Only the handler of `wrap` allows arguments to share memory, as parts of one QKV do."""
    from torch._dynamo.variables.higher_order_ops import _hop_name_to_variable_class as handlers

    for each in operators:
        handlers[each.__name__] = handlers["wrap"]


def push_while_dynamo_traces(mode: TorchFunctionMode) -> None:
    """Applies a mode to Dynamo's own fake tensors, until `pop_mode` or until Dynamo gives up."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    torch.overrides._push_mode(mode)
    InstructionTranslator.current_tx().output.add_cleanup_hook(lambda: pop_mode(type(mode)))


def pop_mode(kind: type) -> None:
    if isinstance(torch.overrides._get_current_function_mode(), kind):
        torch.overrides._pop_mode()


# Inductor.


def prepare_inductor(mode: str | None, options: Mapping[str, Any] | None) -> tuple[Any, Any]:
    """The back end that `torch.compile` would use, and a context with its settings."""
    from torch._inductor import config

    inductor = _torch._TorchCompileInductorWrapper(mode, options, None)
    return inductor, config.patch(inductor.config)


def bypass_dispatcher(op: OpOverload, function: Callable[..., Any]) -> None:
    """Inductor's Python code then calls `function` in place of `op`. PyTorch 2.10 has no hook."""
    from torch._inductor.codegen import wrapper
    from torch._inductor.virtualized import V

    alias = f"{namespace(op)}_{function.__name__}"

    def write_call(node: Any, write_line: Callable[[Any], None]) -> None:
        code = V.graph.wrapper_code
        code.add_import_once(f"from {function.__module__} import {function.__name__} as {alias}")
        node.python_kernel_name = alias
        write_line(wrapper.ExternKernelAllocLine(code, node))

    hooks = getattr(wrapper, "CUSTOM_EXTERN_KERNEL_CODEGEN", {})
    hooks[f"torch.ops.{op}"] = types.SimpleNamespace(python=write_call, cpp=None)


def wants_eager_randomness() -> bool:
    from torch._inductor import config

    return bool(config.fallback_random)
