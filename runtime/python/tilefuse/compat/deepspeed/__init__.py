"""The transformer layers of `deepspeed.ops.transformer`."""

from ._training import DeepSpeedTransformerConfig, DeepSpeedTransformerLayer

__all__ = ["DeepSpeedTransformerConfig", "DeepSpeedTransformerLayer"]
