"""Makes the norms of a model run tilefuse's kernels.

A module keeps its class and its state, and gets a `forward` of its own. That runs a kernel for
the calls that are proven to be a norm, and the class's `forward` for all others.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from ..._errors import ArgumentError
from ..._private import FakeTensor, are_transforms_active, constant_result, may_have_tangents
from ...graph.dtypes import FLOATS
from ...ops.norm_graph import Recipe
from ...ops.norms import needs_portable_ops
from .formula import Place
from .plan import Plan, run_plan
from .proof import CONSTANTS, Proof, prove

_TENSOR_TYPES = (Tensor, torch.nn.Parameter, FakeTensor)


@dataclass
class PatchReport:
    """What `patch` did. The keys are names of modules, as in `named_modules`."""

    __module__ = "tilefuse"

    swapped: dict[str, str] = field(default_factory=dict)
    """The class of each one that now runs a kernel."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each other norm was left alone."""


@constant_result
def _is_transformed() -> bool:
    return needs_portable_ops() or are_transforms_active()


def _is_plain(value: Any) -> bool:
    return (
        type(value) in _TENSOR_TYPES
        and value.layout is torch.strided
        and not value.is_nested
        and (is_dynamo_compiling() or not value.is_neg())
    )


def _read_state(module: Module, proof: Proof) -> dict[str | None, Tensor] | None:
    """The module's tensors, if all that the proof rests on is still so."""
    for owner, name, function in proof.code:
        if getattr(owner, name, None) is not function:
            return None
    for name in proof.methods:
        if name in module.__dict__:
            return None
    # Dynamo fails at `!=` on a tuple that `_describe` gave.
    for name, expected in proof.constants:
        value = getattr(module, name, ...)
        if not (isinstance(value, CONSTANTS) and value == expected):
            return None
    tensors: dict[str | None, Tensor] = {}
    for name, dtype, shape in proof.tensors:
        value = getattr(module, name, None)
        if not (isinstance(value, Tensor) and value.dtype is dtype and value.shape == shape):
            return None
        tensors[name] = value
    return tensors


class FusedForward:
    """Serves the calls of one patched module."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.proofs: dict[tuple[type, torch.dtype, Place], Proof] = {}

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if len(arguments) + len(named) == 1:
            (input,) = arguments or named.values()
            result = self._try_kernel(input, named)
            if result is not None:
                return result
        return type(self.module).forward(self.module, *arguments, **named)

    def _try_kernel(self, input: Any, named: dict[str, Any]) -> Any:
        if not _is_plain(input) or _is_transformed() or may_have_tangents():
            return None
        place: Place = "cpu"
        if input.is_cuda:
            place = "cuda under autocast" if torch.is_autocast_enabled() else "cuda"
        elif not input.is_cpu:
            return None
        if is_dynamo_compiling():
            plan, *rest = self._describe(input.dtype, place)
            proof = Proof(plan and Plan(Recipe(*plan[0]), *plan[1:]), *rest)
            # Reading the state again has Dynamo guard it.
            tensors = _read_state(self.module, proof)
        else:
            proof, tensors = self._find_proof(input.dtype, place)
        plan = proof.plan
        if plan is None or tensors is None or (named and proof.keyword not in named):
            return None
        if input.shape[-len(plan.row) :] != (*plan.row,):
            return None
        for tensor in tensors.values():
            if not _is_plain(tensor) or tensor.device != input.device:
                return None
        return run_plan(plan, input, tensors.get(plan.weight), tensors.get(plan.bias))

    def _find_proof(self, dtype: torch.dtype, place: Place) -> tuple[Proof, Any]:
        module = self.module
        key = type(module), dtype, place
        proof = self.proofs.get(key)
        if proof is None or (tensors := _read_state(module, proof)) is None:
            proof = self.proofs[key] = prove(module, dtype, place)
            tensors = _read_state(module, proof)
        return proof, tensors

    @constant_result
    def _describe(self, dtype: torch.dtype, place: Place) -> tuple[Any, ...]:
        """The proof in plain tuples and without its code, as Dynamo takes a constant."""
        plan, *rest, _ = self._find_proof(dtype, place)[0]
        return plan and (tuple(plan.recipe), *plan[1:]), *rest, ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves out the proofs, since the class may have other code when this is loaded."""
        return FusedForward, (self.module,)


def _forward(self: Any, /, *arguments: Any, **named: Any) -> Any:
    return self._fused_forward(*arguments, **named)


@functools.cache
def _wrap(original: FunctionType) -> Callable[..., Any]:
    """`_forward`, in which `inspect` and TorchScript find the original's source and globals."""
    # Dynamo keeps what it compiles with the code object, and takes its globals to be fixed.
    return functools.wraps(original)(
        FunctionType(_forward.__code__.replace(), original.__globals__)
    )


def _is_ours(forward: object) -> bool:
    return getattr(forward, "__code__", None) == _forward.__code__


def _install(module: Module) -> Module:
    vars(module).update(
        forward=MethodType(_wrap(type(module).forward), module),
        _fused_forward=FusedForward(module),
        # Python's and DataParallel's shallow copies would keep the above bound to this module.
        __reduce_ex__=functools.partial(_reduce, module),
        _replicate_for_data_parallel=functools.partial(_replicate, module),
    )
    return module


def _drop_installed(state: dict[str, Any]) -> dict[str, Any]:
    """The state without what `_install` adds, though with a `forward` that has replaced ours."""
    own = ["_fused_forward", "__reduce_ex__", "_replicate_for_data_parallel"]
    own += ["forward"] * _is_ours(state.get("forward"))
    return {name: value for name, value in state.items() if name not in own}


def _restore(make: Callable[..., Module], arguments: tuple[Any, ...]) -> Module:
    return _install(make(*arguments))


def _reduce(module: Module, protocol: int) -> Any:
    reduced: Any = type(module).__reduce_ex__(module, protocol)
    if len(reduced) < 3 or not isinstance(reduced[2], dict) or "forward" not in reduced[2]:
        return reduced
    return _restore, reduced[:2], _drop_installed(reduced[2]), *reduced[3:]


def _replicate(module: Module) -> Module:
    replica: Module = type(module)._replicate_for_data_parallel(module)
    state = _drop_installed(vars(replica))
    vars(_install(replica)).update(state)
    return replica


def _is_norm(module: Module) -> bool:
    if isinstance(module, (torch.nn.LayerNorm, torch.nn.RMSNorm)):
        return True
    children = [name for name, _ in module.named_children() if name != "parametrizations"]
    return "norm" in type(module).__name__.lower() and not children


def _find_objection(module: Module) -> str:
    """Why a module would run no kernel on inputs of its own type. Empty if it would."""
    forward = vars(module).get("forward")
    if _is_ours(forward) or type(module).__module__.startswith("tilefuse."):
        return "it is tilefuse's already"
    if forward is not None:
        return "another library has wrapped it; patch the model before that"
    dtype = next((it.dtype for it in module.parameters() if it.dtype in FLOATS), torch.float32)
    return prove(module, dtype, "cpu").reason


def patch(model: Module) -> PatchReport:
    """Makes the LayerNorms and RMSNorms in `model` run fused kernels that round as they do.

    The modules stay the same objects, of the same classes and with the same state. Only
    `forward` changes, so `init_weights` and the meta device work too, and copies and pickles stay
    patched.

    It looks at PyTorch's two classes, their subclasses, and childless modules with "norm" in their
    class name. A module's code may branch on types and attributes, even ones that change. A module
    is skipped if it:

    - is gated, grouped or channels-first, or does anything else, such as `clamp` or `detach`;
    - branches on its input's values, shape or device;
    - reads a global variable, grad mode or a property, or changes some state.

    A dense tensor on the CPU or a GPU gets a kernel, with the original's result type and strides,
    also under autocast, `torch.compile`, `torch.export` and AOTInductor. The module's own code runs
    for nested tensors, DTensors and other subclasses; other devices; types, shapes or strides that
    no kernel matches; and forward mode, `torch.func`, TorchScript and ONNX export. Outside
    `torch.compile`, a backward pass with `create_graph=True` or batched gradients runs PyTorch's
    ops.

    Where the original saves a converted copy of its input, as Llama's does, an eager call saves a
    copy too, so `x += f(norm(x))` stays legal.
    """
    if not isinstance(model, Module):
        raise ArgumentError(f"patch: expected a torch.nn.Module, got {type(model).__name__}")
    report = PatchReport()
    objections = {it: _find_objection(it) for it in model.modules() if _is_norm(it)}
    for name, module in model.named_modules(remove_duplicate=False):
        if objections.get(module):
            report.skipped[name] = f"{type(module).__name__}: {objections[module]}"
        elif module in objections:
            report.swapped[name] = type(_install(module)).__name__
    return report
