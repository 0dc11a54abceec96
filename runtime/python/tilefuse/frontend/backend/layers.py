"""Opens the calls behind `nn.MultiheadAttention` and its layers, which Dynamo keeps as one node."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

from ..._private import FakeTensor
from . import cliffs
from .effects import Mode, example, is_from_torch, name_of, tensors_in
from .region import Left

# The `mask_type` of a mask with one row for each sequence.
_PADDING = 1


def _attend(
    x: Tensor, heads: int, weights: tuple[Tensor, ...], mask: Tensor | None, mask_type: int | None
) -> tuple[Tensor, Tensor]:
    cliffs.check_heads(x.device, x.dtype, [x.shape[-1] // heads])
    packed = functional.linear(x, *weights[:2]).view(*x.shape[:2], 3, heads, -1)
    query, key, value = (packed[:, :, part].transpose(1, 2) for part in range(3))
    scores = query @ key.mT * int(query.shape[-1]) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _PADDING else mask
        scores = scores.masked_fill(hidden != 0, -math.inf)
    probabilities = scores.softmax(-1)
    merged = (probabilities @ value).transpose(1, 2).contiguous().flatten(2)
    return functional.linear(merged, *weights[2:]), probabilities


def _native_attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Any:
    _, heads, *weights, mask, _, averages, mask_type = rest
    if not (query is key is value):
        raise Left("it is no self-attention")
    output, probabilities = _attend(query, heads, tuple(weights), mask, mask_type)
    return output, probabilities.mean(1) if averages else probabilities


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    weights, (has_gelu, is_pre_norm, eps), (mask, mask_type) = rest[:4], rest[4:7], rest[15:]
    first_norm, second_norm, up, down = (rest[at : at + 2] for at in range(7, 15, 2))

    def attend(x: Tensor) -> Tensor:
        return _attend(x, heads, weights, mask, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation: Any = functional.gelu if has_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for block, (scale, shift) in ((attend, first_norm), (feed_forward, second_norm)):
        if is_pre_norm:
            x = x + block(functional.layer_norm(x, [width], scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, eps)
    return x


# The last two are PyTorch's paths for inference, in C++.
_BODIES: dict[str, Callable[..., Any]] = {
    "multi_head_attention_forward": functional.multi_head_attention_forward,
    "_native_multi_head_attention": _native_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}


def find_calls(graph: Graph, modes: dict[Node, Mode]) -> dict[Node, Callable[..., Any]]:
    """Each with a function that takes its arguments, and computes the same in plain ops."""
    return {
        node: _BODIES[name_of(node)]
        for node in graph.nodes
        if node.op == "call_function" and name_of(node) in _BODIES and is_from_torch(node)
        if not modes[node].transforms
        if all(type(x) is FakeTensor and not x.is_nested for x in tensors_in(example(node)))
    }
