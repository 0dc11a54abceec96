"""What the frozen files hold, for the tests and for the script that writes them."""

from pathlib import Path

import tilefuse
import torch
from tilefuse import nn
from tilefuse.compat import apex, deepspeed, megatron

INPUTS = Path(__file__).parent / "Inputs"
GRAPHS = sorted((INPUTS / "graphs").glob("*.mlir"))
BUNDLED_GRAPH = INPUTS / "bundles/graph.mlir"
WIDTH = 8


def make_deepspeed_layer():
    config = deepspeed.DeepSpeedTransformerConfig(1, WIDTH, 12, 2, 0.0, 0.0, 1, 0.02)
    return deepspeed.DeepSpeedTransformerLayer(config)


def make_deepspeed_inference():
    config = deepspeed.DeepSpeedInferenceConfig(WIDTH, 12, 2, 1, return_tuple=False)
    return deepspeed.DeepSpeedTransformerInference(config)


LAYERS = {
    "LayerNorm": lambda: nn.LayerNorm(WIDTH),
    "RMSNorm": lambda: nn.RMSNorm(WIDTH, zero_centered=True),
    "TransformerLayer": lambda: nn.TransformerLayer(WIDTH, 2, 12),
    "TransformerLayer.llama": lambda: nn.TransformerLayer(
        WIDTH, 2, 12, norm="rms_norm", activation="silu", causal=True, bias=False
    ),
    "apex.FusedLayerNorm": lambda: apex.FusedLayerNorm(WIDTH),
    "apex.FusedRMSNorm": lambda: apex.FusedRMSNorm(WIDTH),
    "apex.MixedFusedLayerNorm": lambda: apex.MixedFusedLayerNorm(WIDTH),
    "apex.MixedFusedRMSNorm": lambda: apex.MixedFusedRMSNorm(WIDTH),
    "apex.FastLayerNorm": lambda: apex.FastLayerNorm(WIDTH),
    "megatron.MixedFusedLayerNorm": lambda: megatron.MixedFusedLayerNorm(
        WIDTH, apply_layernorm_1p=True
    ),
    "megatron.RMSNorm": lambda: megatron.RMSNorm(WIDTH),
    "deepspeed.DeepSpeedTransformerLayer": make_deepspeed_layer,
    "deepspeed.DeepSpeedTransformerInference": make_deepspeed_inference,
}


@torch.no_grad()
def run_layer(layer, x):
    return layer.eval()(x)


def run_graphs(path, tensors):
    """Takes the arguments by `FUNCTION/NAME`, and gives the results by `FUNCTION->NAME`."""
    results = {}
    for function in tilefuse.compile(path):
        given = [(it, tensors[f"{function.name}/{it.name}"].clone()) for it in function.arguments]
        made = function(*(value.item() if it.shape is None else value for it, value in given))
        made = made if isinstance(made, tuple) else (made,)
        for parameter, value in zip(function.results, made, strict=True):
            results[f"{function.name}->{parameter.name}"] = value
    return results
