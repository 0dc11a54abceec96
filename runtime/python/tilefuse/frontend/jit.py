"""`@tilefuse.jit`."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from .deferred import Deferred

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result", covariant=True)


class Jitted(Protocol[_Arguments, _Result]):
    """What `jit` returns: a function with one more attribute."""

    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result: ...

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., _Result]: ...

    def mlir(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> str:
        """The graph that a call with these arguments would run."""


@overload
def jit(
    function: Callable[_Arguments, _Result], /, *, dynamic_width: bool = False
) -> Jitted[_Arguments, _Result]: ...


@overload
def jit(
    *, dynamic_width: bool = False
) -> Callable[[Callable[_Arguments, _Result]], Jitted[_Arguments, _Result]]: ...


def jit(function: Callable[..., Any] | None = None, /, *, dynamic_width: bool = False) -> Any:
    """Fuses a function of elementwise ops, shape ops, reductions, norms, dropout and attention.

    Unless `dynamic_width` is set, the size of a tensor's last axis is compiled in, and for the
    first eight static shapes so are all of a group norm's but the batch. Other sizes are not.
    `function.mlir(...)` takes the same arguments and gives the graph.

    The function runs at every call. Its tensors have their real sizes, strides and `requires_grad`,
    but are of a subclass, and every op gives a new object. One that outlives the call becomes a
    real tensor. It may return tensors alone or in lists, tuples and dictionaries.
    """
    if function is None:
        return functools.partial(jit, dynamic_width=dynamic_width)

    program = Deferred(function, fixes_widths=not dynamic_width)

    @functools.wraps(function, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        return program(*args, kwargs)

    def mlir(*args: Any, **kwargs: Any) -> str:
        return program.find_text((*args, kwargs))

    cast(Any, jitted).mlir = mlir
    return jitted
