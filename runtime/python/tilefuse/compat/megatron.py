"""The norms of Megatron-LM and Megatron-DeepSpeed.

Results have the input's type and are not views, which the pipeline schedule needs in order to
free them. `sequence_parallel` only marks the parameters, since Megatron sums their gradients.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import nn

__all__ = ["MixedFusedLayerNorm", "RMSNorm"]


class MixedFusedLayerNorm(nn.LayerNorm):
    """One kernel serves every width, so `no_persist_layer_norm` has no effect."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        no_persist_layer_norm: bool = True,
        sequence_parallel: bool = False,
        apply_layernorm_1p: bool = False,
        mem_efficient_ln: bool = True,
    ) -> None:
        super().__init__(
            normalized_shape,
            eps,
            zero_centered=apply_layernorm_1p,
            memory_saving=mem_efficient_ln,
            sequence_parallel=sequence_parallel,
        )
        self.no_persist_layer_norm = no_persist_layer_norm

    @property
    def apply_layernorm_1p(self) -> bool:
        return self.zero_centered

    @property
    def mem_efficient_ln(self) -> bool:
        return self.memory_saving

    def _choose_types(self, input: Tensor, summed: torch.dtype) -> tuple[None, None]:
        return None, None


class RMSNorm(nn.RMSNorm):
    """Rounds the normalised value to the input's type before the weight, as the original does."""

    def __init__(self, dim: int, eps: float = 1e-6, sequence_parallel: bool = False) -> None:
        super().__init__(dim, eps, round_before_weight=True, sequence_parallel=sequence_parallel)

    def _choose_types(self, input: Tensor, summed: torch.dtype) -> tuple[torch.dtype, None]:
        return summed, None
