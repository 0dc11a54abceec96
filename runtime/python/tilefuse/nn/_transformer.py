"""A whole transformer layer."""

import functools
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.types import Device

from .._errors import ArgumentError
from ..ops.norms import check_probability
from ._layer import Affine, Options, Weights, check_heads, run_layer
from ._layer_graphs import ACTIVATIONS

if TYPE_CHECKING:
    from ..ops.cache import KVCache

_NORMS = ("layer_norm", "rms_norm")


class TransformerLayer(torch.nn.Module):
    """Self-attention and an MLP, each with its norm, dropout and residual connection.

    The parameters are `NAME_weight` and `NAME_bias`, for `attention_norm`, `qkv`, `projection`,
    `mlp_norm`, `up` and `down`. Matrices are laid out as in `torch.nn.Linear`. The rows of `qkv`
    are all query heads, then key heads, then value heads.

    Under autocast it computes in autocast's type, and keeps its residual in the input's.

    Args:
        intermediate_size: the width inside the MLP, by default 4 times `hidden_size`.
        pre_norm: normalise each block's input, rather than the sum that follows it.
        causal: hide later tokens.
        dropout: the probability of dropping an element of each block's output.
        attention_dropout: that of dropping an attention probability, by default `dropout`.
        bias: whether the four products and a LayerNorm have biases.
        memory_saving: the norms keep their outputs for the backward pass, instead of their inputs.
    """

    def __init__(
        self,
        hidden_size: int,
        heads: int,
        intermediate_size: int | None = None,
        *,
        norm: Literal["layer_norm", "rms_norm"] = "layer_norm",
        pre_norm: bool = True,
        eps: float = 1e-5,
        activation: Literal["gelu", "gelu_tanh", "relu", "silu"] = "gelu",
        causal: bool = False,
        dropout: float = 0.0,
        attention_dropout: float | None = None,
        bias: bool = True,
        memory_saving: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_heads("TransformerLayer", hidden_size, heads)
        for name, value, known in (("norm", norm, _NORMS), ("activation", activation, ACTIVATIONS)):
            if value not in known:
                raise ArgumentError(
                    f"TransformerLayer: {name}: expected one of {', '.join(known)}, got {value!r}"
                )
        self.hidden_size = hidden_size
        self.heads = heads
        self.intermediate_size = 4 * hidden_size if intermediate_size is None else intermediate_size
        self.norm = norm
        self.pre_norm = pre_norm
        self.eps = eps
        self.activation = activation
        self.causal = causal
        self.dropout = check_probability("TransformerLayer: dropout", dropout)
        self.attention_dropout = check_probability(
            "TransformerLayer: attention_dropout",
            dropout if attention_dropout is None else attention_dropout,
        )
        self.memory_saving = memory_saving

        def make(*shape: int) -> Parameter:
            return Parameter(torch.empty(shape, device=device, dtype=dtype))

        shapes = {
            "attention_norm": (hidden_size,),
            "qkv": (3 * hidden_size, hidden_size),
            "projection": (hidden_size, hidden_size),
            "mlp_norm": (hidden_size,),
            "up": (self.intermediate_size, hidden_size),
            "down": (hidden_size, self.intermediate_size),
        }
        for name, shape in shapes.items():
            has_bias = bias and (len(shape) == 2 or norm == "layer_norm")
            self.register_parameter(f"{name}_weight", make(*shape))
            self.register_parameter(f"{name}_bias", make(shape[0]) if has_bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As in BERT and GPT-2: matrices are drawn at 0.02, norms' weights are 1, and biases 0."""
        for name, parameter in self.named_parameters():
            if parameter.ndim == 2:
                torch.nn.init.normal_(parameter, std=0.02)
            else:
                torch.nn.init.constant_(parameter, name.endswith("_weight"))

    def forward(
        self, input: Tensor, mask: Tensor | None = None, *, cache: "KVCache | None" = None
    ) -> Tensor:
        """Takes and gives [batch, length, hidden_size].

        `mask` broadcasts to [batch, heads, length, length]. It is true where a key is visible,
        or holds floats to add to the scores. A causal layer applies both. For padding, pass
        `keep[:, None, None, :]`.

        With a `cache`, the input continues the sequences that it holds, and is added to it. The
        mask's last two axes then go by position in the sequence, up to the cache's capacity. Each
        layer needs a cache of its own, and such a call has no gradient.
        """
        weights = [
            Affine(getattr(self, f"{name}_weight"), getattr(self, f"{name}_bias"))
            for name in Weights._fields
        ]
        dropouts = (self.dropout, self.attention_dropout) if self.training else (0.0, 0.0)
        options = Options(
            self.heads,
            self.norm,
            self.pre_norm,
            self.eps,
            self.activation,
            self.causal,
            *dropouts,
            self.memory_saving,
        )
        if cache is None:
            return run_layer(input, mask, Weights(*weights), options)
        # It brings in the tracer, which training never needs.
        from ._cached import attend_over

        attend = functools.partial(attend_over, cache)
        return run_layer(input, mask, Weights(*weights), options, attend)

    def extra_repr(self) -> str:
        names = "norm pre_norm eps activation causal dropout attention_dropout".split()
        options = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{self.hidden_size}, {self.heads}, {self.intermediate_size}, {options}"
