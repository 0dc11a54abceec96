"""Compiles fused norm and attention graphs, and runs them on PyTorch or NumPy arrays."""

from typing import TypedDict

from . import _native
from ._errors import ArgumentError, CompileError, DeviceError, Error
from ._function import Function
from ._module import Module, compile
from ._signature import Parameter

__all__ = [
    "ArgumentError",
    "CompileError",
    "DeviceError",
    "Error",
    "Function",
    "Module",
    "Parameter",
    "Stats",
    "compile",
    "stats",
]
__version__: str = _native.version()


class Stats(TypedDict):
    """Counts since the process started."""

    compiles: int
    cache_hits: int
    launches: int


def stats() -> Stats:
    """Returns how many variants were compiled or found in a cache, and how many calls ran."""
    compiles, cache_hits, launches = _native.counters()
    return Stats(compiles=compiles, cache_hits=cache_hits, launches=launches)
