"""PyTorch's functions that a trace takes whole, since their ATen ops differ by device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import ArgumentError
from .._sdpa import scaled_dot_product_attention
from . import markers


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not 0 <= p <= 1:
        raise ArgumentError(f"dropout: the probability must be between 0 and 1, but is {p}")
    if not training or p == 0:
        return input
    dropped: Tensor = markers.dropout(input, p)
    return input.copy_(dropped) if inplace else dropped


def _rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    # PyTorch's own checks the arguments and applies autocast. Its ops go unused.
    dtype = functional.rms_norm(input, list(normalized_shape), weight, eps).dtype
    if eps is None:
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    normalized: Tensor = markers.rms_norm(input.to(dtype), len(normalized_shape), weight, eps)
    return normalized


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    functional.dropout: _dropout,
    torch.dropout: lambda input, p, train: _dropout(input, p, train),
    functional.rms_norm: _rms_norm,
    torch.rms_norm: _rms_norm,
    functional.scaled_dot_product_attention: scaled_dot_product_attention,
}
