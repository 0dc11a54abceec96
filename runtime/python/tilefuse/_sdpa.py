"""PyTorch's `scaled_dot_product_attention`."""

from typing import Any

from torch import Tensor

from ._errors import ArgumentError
from ._heads import dropout_or_none, scale_or_none
from ._plain_attention import try_attention


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`, with tilefuse's kernels."""
    is_from_end = False
    # What `torch.nn.attention.bias` makes has no elements. That module is slow to import.
    if type(attn_mask).__name__ == "CausalBias":
        bias: Any = attn_mask
        if (bias.seq_len_q, bias.seq_len_kv) != (query.shape[-2], key.shape[-2]):
            raise ArgumentError("attention: the causal bias was made for other lengths")
        attn_mask, is_causal, is_from_end = None, True, bias.variant.name == "LOWER_RIGHT"
    heads, is_causal, enable_gqa = (query, key, value), bool(is_causal), bool(enable_gqa)
    dropout, scale = dropout_or_none(dropout_p), scale_or_none(scale)
    if attn_mask is None and not is_from_end:
        name = "scaled_dot_product_attention"
        plain = try_attention(name, heads, is_causal, scale, dropout, enable_gqa)
        if plain is not None:
            return plain
    # This import would be half of a plain first call.
    from ._traced_sdpa import run_traced

    return run_traced(heads, attn_mask, dropout, is_causal, is_from_end, scale, enable_gqa)
