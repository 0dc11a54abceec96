"""PyTorch's `scaled_dot_product_attention`, and dense masks."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._attend import (
    FLOATS,
    attend,
    describe_shapes,
    dropout_or_none,
    run_in_own_layout,
    scale_or_none,
    swap,
)
from ._errors import ArgumentError
from ._plain_attention import try_attention
from ._trace.program import Program


def stretched_axes(tensor: Tensor | None, shape: tuple[int, ...]) -> tuple[bool, ...]:
    """Which axes of a dense mask or bias are broadcast to this shape of the scores.

    A call works this out before its trace, to which a batch of one is then like any other.
    """
    if tensor is None:
        return ()
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"attention: a mask must be a torch.Tensor, got {type(tensor)}")
    wanted = (1,) * (tensor.ndim - len(shape)) + tuple(shape[max(len(shape) - tensor.ndim, 0) :])
    return tuple([bool(n == 1 and m != 1) for n, m in zip(tensor.shape, wanted, strict=True)])


def dense_reader(
    tensor: Tensor, stretched: tuple[bool, ...], shape: tuple[int, ...]
) -> Callable[..., Tensor]:
    """Reads a tensor that broadcasts to scores of this shape, whose batch may have many axes."""
    sizes = list(zip(tensor.shape[::-1], shape[::-1], stretched[::-1], strict=False))[::-1]
    if tensor.ndim > len(shape) or not all(known or n == m or n == 1 for n, m, known in sizes):
        given = f"{list(tensor.shape)} does not broadcast to the scores' {list(shape)}"
        raise ArgumentError(f"attention: the mask's shape {given}")
    is_read = [not known and bool(n == m) for n, m, known in sizes]

    def read(batch: Tensor, head: Tensor, query: Tensor, key: Tensor, *_: Tensor) -> Tensor:
        indices = [head, query, key]
        for size in shape[-4:0:-1]:
            indices.insert(0, batch % size)
            batch = batch // size
        indices = [batch, *indices][len(indices) + 1 - tensor.ndim :]
        return tensor[tuple([x if used else 0 for x, used in zip(indices, is_read, strict=True)])]

    return read


def _scaled_dot_product_body(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_swapped: bool,
    attn_mask: Tensor | None,
    stretched: tuple[bool, ...],
    dropout: float | None,
    is_causal: bool,
    is_from_end: bool,
    scale: float | None,
    enable_gqa: bool,
) -> tuple[Tensor, None]:
    query, key, value = swap(is_swapped, query, key, value)
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        need = f"at least {2 + enable_gqa} axes are needed"
        raise ArgumentError(f"attention: {need}; got {describe_shapes(query, key, value)}")
    # Key heads that several query heads share are not repeated.
    own = -3 if enable_gqa else -2
    batch = _broadcast([tensor.shape[:own] for tensor in (query, key, value)])
    if batch is None:
        raise ArgumentError(f"attention: cannot broadcast {describe_shapes(query, key, value)}")
    heads = [tensor.expand(*batch, *tensor.shape[own:]) for tensor in (query, key, value)]
    if enable_gqa and key.shape[-3] != value.shape[-3]:
        heads[1:] = [x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in heads[1:]]
    rows = heads[0].shape[:-1]
    heads = [x.reshape(math.prod(x.shape[:-3]), *(1, *x.shape)[-3:]) for x in heads]

    score = padding = None
    if attn_mask is not None:
        if attn_mask.dtype != torch.bool and attn_mask.dtype not in FLOATS:
            raise ArgumentError(f"attention: a mask must be bool or float, not {attn_mask.dtype}")
        read = dense_reader(attn_mask, stretched, (*rows, key.shape[-2]))
        if attn_mask.dtype == torch.bool:
            padding = read
        else:
            score = lambda old, *positions: old + read(*positions)  # noqa: E731

    def causal(*positions: Tensor) -> Tensor:
        _, _, row, column, queries, keys = positions
        is_past = column <= (row + (keys - queries) if is_from_end else row)
        return is_past if padding is None else is_past & padding(*positions)

    mask = causal if is_causal else padding
    output = attend(*heads, score=score, mask=mask, scale=scale, dropout=dropout).output
    return swap(is_swapped, output.reshape(*rows, value.shape[-1]))[0], None


def _broadcast(shapes: list[torch.Size]) -> list[int] | None:
    result = [1] * max([len(shape) for shape in shapes])
    for shape in shapes:
        for axis in range(-len(shape), 0):
            if result[axis] == 1:
                result[axis] = shape[axis]
            elif shape[axis] != 1 and shape[axis] != result[axis]:
                return None
    return result


_SCALED_DOT_PRODUCT = Program(
    _scaled_dot_product_body, "scaled_dot_product_attention", varying=("scale", "dropout")
)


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
    stretched: tuple[bool, ...] = ()
    is_from_end = False
    # What `torch.nn.attention.bias` makes has no elements. That module is slow to import.
    if type(attn_mask).__name__ == "CausalBias":
        bias: Any = attn_mask
        if (bias.seq_len_q, bias.seq_len_kv) != (query.shape[-2], key.shape[-2]):
            raise ArgumentError("attention: the causal bias was made for other lengths")
        attn_mask, is_causal, is_from_end = None, True, bias.variant.name == "LOWER_RIGHT"
    heads, is_causal, enable_gqa = (query, key, value), bool(is_causal), bool(enable_gqa)
    dropout, scale = dropout_or_none(dropout_p), scale_or_none(scale)
    if attn_mask is not None:
        stretched = stretched_axes(attn_mask, (*query.shape[:-1], *key.shape[-2:-1]))
    elif not is_from_end:
        plain = try_attention(
            _SCALED_DOT_PRODUCT.name, heads, is_causal, scale, dropout, enable_gqa
        )
        if plain is not None:
            return plain
    options = attn_mask, stretched, dropout, is_causal, is_from_end, scale, enable_gqa
    output: Tensor = run_in_own_layout(_SCALED_DOT_PRODUCT, heads, *options)[0]
    return output
