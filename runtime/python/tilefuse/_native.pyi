from collections.abc import Callable
from typing import Any, TypeAlias

# Name, DLPack type code, bits, shape (None for a scalar), role and origin.
RawParameter: TypeAlias = tuple[str, int, int, tuple[int, ...] | None, int, int]
# Index in its module, name, arguments and results.
RawFunction: TypeAlias = tuple[int, str, tuple[RawParameter, ...], tuple[RawParameter, ...]]

def compile(source: bytes, name: bytes, /) -> tuple[object, tuple[RawFunction, ...]]: ...
def differentiate(
    module: object, index: int, wanted: bytes, flags: int, /
) -> tuple[RawFunction, RawFunction]: ...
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
def set_thread_count(count: int, /) -> None: ...
def counters() -> tuple[int, int, int]: ...
def version() -> str: ...
