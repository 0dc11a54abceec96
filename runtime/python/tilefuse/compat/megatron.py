"""The norms of Megatron Core, Megatron-LM and Megatron-DeepSpeed.

A LayerNorm gives the input's type, or the weight's 16 bits for an f32 input. Autocast changes no
result's type.

Results are not views, which the pipeline schedule needs in order to free them. `sequence_parallel`
only marks the parameters, since Megatron sums their gradients.

The backward pass always uses the input. Megatron asks for the memory-saving mode by default, and
in that mode a weight of 0 would never train.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import nn
from .._errors import ArgumentError

__all__ = ["FusedLayerNorm", "MixedFusedLayerNorm", "RMSNorm"]


class _LayerNorm(nn.LayerNorm):
    def _choose_types(
        self, input: Tensor, summed: torch.dtype
    ) -> tuple[torch.dtype | None, torch.dtype | None]:
        # With an f32 residual stream, Megatron's norm is what returns to the model's 16 bits.
        is_narrowed = summed == torch.float32 and self.weight.element_size() == 2
        return None, self.weight.dtype if is_narrowed else summed


class MixedFusedLayerNorm(_LayerNorm):
    """One kernel serves every width, whatever `no_persist_layer_norm` is."""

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
            sequence_parallel=sequence_parallel,
        )
        self.no_persist_layer_norm = no_persist_layer_norm
        self._mem_efficient_ln = mem_efficient_ln

    @property
    def apply_layernorm_1p(self) -> bool:
        return self.zero_centered

    @property
    def mem_efficient_ln(self) -> bool:
        return self._mem_efficient_ln


class FusedLayerNorm(_LayerNorm):
    """Megatron Core's. Its settings are those of `config`, a `TransformerConfig`."""

    def __init__(
        self,
        config: Any,
        hidden_size: int | Sequence[int],
        eps: float = 1e-5,
        persist_layer_norm: bool = True,
        zero_centered_gamma: bool = False,
        normalization: str = "LayerNorm",
    ) -> None:
        for given in (config.normalization, normalization):
            if given != "LayerNorm":
                raise ArgumentError(f"FusedLayerNorm: normalization must be LayerNorm, got {given}")
        if zero_centered_gamma and not config.layernorm_zero_centered_gamma:
            raise ArgumentError(
                "FusedLayerNorm: Megatron would ignore zero_centered_gamma; "
                "set config.layernorm_zero_centered_gamma"
            )
        super().__init__(
            hidden_size,
            eps,
            zero_centered=config.layernorm_zero_centered_gamma,
            sequence_parallel=config.sequence_parallel,
        )
        self.config = config
        self.hidden_size = torch.Size(self.normalized_shape)
        self.persist_layer_norm = config.persist_layer_norm

    @property
    def zero_centered_gamma(self) -> bool:
        return self.zero_centered


class RMSNorm(nn.RMSNorm):
    """Rounds to the input's type before the weight, so the result has the wider of the two.

    As in Megatron, `config` is there only so that all norms can be built alike.
    """

    def __init__(
        self, dim: int, eps: float = 1e-6, sequence_parallel: bool = False, config: object = None
    ) -> None:
        super().__init__(dim, eps, round_before_weight=True, sequence_parallel=sequence_parallel)
