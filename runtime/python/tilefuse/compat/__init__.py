"""Other libraries' interfaces, served by tilefuse's kernels."""

from typing import TYPE_CHECKING

from .. import _lazy

_MODULES = ["apex", "deepspeed", "megatron"]
if TYPE_CHECKING:
    from . import apex as apex
    from . import deepspeed as deepspeed
    from . import megatron as megatron
else:
    __getattr__, __dir__ = _lazy.attributes(__name__, {name: f".{name}" for name in _MODULES})
