"""Other libraries' interfaces, served by tilefuse's kernels."""

from typing import TYPE_CHECKING

from .. import _lazy

_MODULES: list[str] = []
if not TYPE_CHECKING:
    __getattr__, __dir__ = _lazy.attributes(__name__, {name: f".{name}" for name in _MODULES})
