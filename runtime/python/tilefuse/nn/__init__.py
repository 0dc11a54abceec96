"""PyTorch modules that run tilefuse's kernels."""

from ._norms import LayerNorm, RMSNorm
from ._transformer import TransformerLayer

__all__ = ["LayerNorm", "RMSNorm", "TransformerLayer"]
