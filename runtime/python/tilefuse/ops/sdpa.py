"""PyTorch's `scaled_dot_product_attention`."""

from torch import Tensor

from ..frontend import sdpa
from ..frontend.trace.program import Program
from .direct_attention import try_attention

_PROGRAM = Program(sdpa.body, "scaled_dot_product_attention", varying=("scale", "dropout"))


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
    """`torch.nn.functional.scaled_dot_product_attention`, with tilefuse's kernels.

    Leading axes broadcast. `attn_mask` may be boolean, a float that gets a gradient, or a bias from
    `torch.nn.attention.bias`. `is_causal` is aligned to the top left, and combines with a mask.
    It takes fp8, but no nested tensors.
    """
    heads = query, key, value
    call = sdpa.read_call(query, key, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    if call.attn_mask is None and not call.is_from_end:
        options = call.scale, call.dropout, call.enable_gqa, call.is_causal
        direct: Tensor | None = try_attention(_PROGRAM.name, heads, *options)
        if direct is not None:
            return direct
    return sdpa.run(_PROGRAM, heads, call)
