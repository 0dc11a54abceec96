"""PyTorch modules that run tilefuse's kernels."""

# An exported program can only be loaded once its operators are registered.
from .. import _ops  # noqa: F401
from ._norms import LayerNorm, RMSNorm
from ._transformer import TransformerLayer

__all__ = ["LayerNorm", "RMSNorm", "TransformerLayer"]
