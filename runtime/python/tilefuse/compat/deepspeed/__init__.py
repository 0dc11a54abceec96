"""The transformer layers of `deepspeed.ops.transformer`."""

from ._inference import DeepSpeedInferenceConfig, DeepSpeedTransformerInference
from ._training import DeepSpeedTransformerConfig, DeepSpeedTransformerLayer

__all__ = [
    "DeepSpeedInferenceConfig",
    "DeepSpeedTransformerConfig",
    "DeepSpeedTransformerInference",
    "DeepSpeedTransformerLayer",
]
