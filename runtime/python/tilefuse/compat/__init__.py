"""Other libraries' interfaces, served by tilefuse's kernels."""

from typing import TYPE_CHECKING

from .. import _lazy

_MODULES = ["apex", "deepspeed", "flash_attn", "megatron", "transformers"]
if TYPE_CHECKING:
    from . import apex as apex
    from . import deepspeed as deepspeed
    from . import flash_attn as flash_attn
    from . import megatron as megatron
    from . import transformers as transformers
else:
    __getattr__, __dir__ = _lazy.attributes(__name__, {name: f".{name}" for name in _MODULES})
