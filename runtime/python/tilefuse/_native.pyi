from collections.abc import Callable
from typing import Any, TypeAlias

# Name, DLPack type code, bits, shape (None for a scalar), role, origin, and the argument updated.
RawParameter: TypeAlias = tuple[str, int, int, tuple[int, ...] | None, int, int, int, int]
# Index in its module, name, arguments and results.
RawFunction: TypeAlias = tuple[int, str, tuple[RawParameter, ...], tuple[RawParameter, ...]]
# An operation and its two operands: earlier steps, an argument and its axis, or a constant and 0.
RawStep: TypeAlias = tuple[str, int, int]
# The step that must be true, and a message of texts and steps.
RawCheck: TypeAlias = tuple[int, tuple[str | int, ...]]
# The steps, the checks, and the steps that give each result's extents.
RawSizes: TypeAlias = tuple[tuple[RawStep, ...], tuple[RawCheck, ...], tuple[tuple[int, ...], ...]]
# Gets the module, the index and the arguments of a call that is about to launch.
Observer: TypeAlias = Callable[[object, int, tuple[Any, ...]], None]

def compile(source: bytes, name: bytes, /) -> tuple[object, tuple[RawFunction, ...]]: ...
def differentiate(
    module: object, index: int, wanted: bytes, flags: int, /
) -> tuple[RawFunction, RawFunction]: ...
def sizes(module: object, index: int, /) -> RawSizes: ...
def call(
    module: object,
    index: int,
    arguments: tuple[Any, ...],
    out: tuple[Any, ...] | None,
    allocator: Callable[[Any, tuple[int, ...], int | None], Any],
    like: Any,
    launch: bool,
    /,
) -> tuple[Any, ...]: ...
def observe(observer: Observer | None, /) -> Observer | None: ...
def reload(module: object, /) -> None: ...
def find_traces(key: str, /) -> str: ...
def keep_traces(key: str, label: str, text: str, /) -> None: ...
def set_thread_count(count: int, /) -> None: ...
def counters() -> tuple[int, int, int]: ...
def version() -> str: ...
