"""Other libraries' interfaces, served by tilefuse's kernels."""

from typing import TYPE_CHECKING

from .. import _lazy

__all__ = ["apex", "deepspeed", "flash_attn", "megatron", "transformers"]
if TYPE_CHECKING:
    from . import apex, deepspeed, flash_attn, megatron, transformers
else:
    __getattr__, __dir__ = _lazy.attributes(__name__, {name: f".{name}" for name in __all__})
