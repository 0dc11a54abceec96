"""Functions whose graphs the package writes itself, in a form that Dynamo can trace."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from ._errors import ArgumentError
from ._function import Description, Function
from ._module import compile

_Key = ParamSpec("_Key")
_Callable = TypeVar("_Callable", bound=Callable[..., Any])

_ELEMENT_TYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e4m3fnuz: "f8E4M3FNUZ",
    torch.float8_e5m2: "f8E5M2",
    torch.float8_e5m2fnuz: "f8E5M2FNUZ",
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
}


def element_type(dtype: torch.dtype) -> str:
    if dtype not in _ELEMENT_TYPES:
        known = ", ".join(str(known).removeprefix("torch.") for known in _ELEMENT_TYPES)
        raise ArgumentError(f"{dtype} is not supported; the types are {known}")
    return _ELEMENT_TYPES[dtype]


def tensor_type(shape: Iterable[int | None], dtype: torch.dtype) -> str:
    """None stands for a size that each call chooses."""
    sizes = "".join("?x" if size is None else f"{size}x" for size in shape)
    return f"tensor<{sizes}{element_type(dtype)}>"


def constant_result(function: _Callable) -> _Callable:
    """`torch.compiler.assume_constant_result`, without the seconds that importing Dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def generated(build: Callable[_Key, str | Function]) -> Callable[_Key, Callable[..., Any]]:
    """Makes a writer of a graph's text give the function instead, once for equal arguments.

    They go by position, and under `torch.compile` they must be constants. The writer then runs
    as ordinary Python. One that needs options of `compile` returns the function itself.
    """

    @functools.cache
    def make(*key: Any) -> Function:
        made = build(*key)  # type: ignore[call-arg]
        (function,) = compile(made) if isinstance(made, str) else (made,)
        return function

    @constant_result
    def describe(*key: Any) -> Description:
        return make(*key)._description

    def get(*key: Any) -> Callable[..., Any]:
        if is_dynamo_compiling():
            from ._ops import record

            return functools.partial(record, describe(*key))
        return make(*key)

    return get  # type: ignore[return-value]


@generated
def _from_source(source: str, memory_saving: bool) -> Function:
    (function,) = compile(source, memory_saving=memory_saving)
    return function


def from_source(source: str, memory_saving: bool = False) -> Callable[..., Any]:
    """The only function of a graph's text."""
    return _from_source(source, memory_saving)
