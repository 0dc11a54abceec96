"""Attention with no mask but the causal one, whose graph needs no tracer.

Importing PyTorch's tracer takes longer than compiling the kernel. Every unusual or wrong call is
left to the traced path.
"""

import torch
from torch import Tensor

from ._autocast import autocast_type
from ._generated import element_type, generated, tensor_type
from ._heads import FLOATS, LARGEST_HEAD, is_eager, is_token_major, score_type, swap
from ._random import draw_seed

_CAUSAL = """
    mask(%batch, %head, %row, %column) {
      %visible = arith.cmpi sle, %column, %row : i32
      fuse.yield %visible : i1
    }"""


@generated
def _function(
    name: str,
    dtype: torch.dtype,
    dim: int,
    value_dim: int,
    is_swapped: bool,
    is_causal: bool,
    is_scaled: bool,
    drops: bool,
) -> str:
    keys, values = (tensor_type((None, None, None, size), dtype) for size in (dim, value_dim))
    heads = {"%query": keys, "%key": keys, "%value": values}
    number = element_type(score_type(dtype))
    arguments = [f"{head}: {kind}" for head, kind in heads.items()]
    arguments += [f"%scale: {number}"] * is_scaled
    arguments += [f"%dropout: {number}", "%seed: tensor<i64>"] * drops
    clauses = f" scale(%scale : {number})" * is_scaled
    clauses += f" dropout(%dropout : {number}) seed(%seed : tensor<i64>)" * drops
    lines = []

    def transpose(value: str, kind: str) -> str:
        if not is_swapped:
            return value
        lines.append(f"{value}.t = fuse.transpose {value} order [0, 2, 1, 3] : {kind} -> {kind}")
        return f"{value}.t"

    operands = ", ".join([transpose(*head) for head in heads.items()])
    types = f"{', '.join(heads.values())} -> {values}"
    lines.append(f"%output = fuse.attention {operands}{clauses} : {types}{_CAUSAL * is_causal}")
    result = transpose("%output", values)
    body = "".join(f"  {line}\n" for line in [*lines, f"return {result} : {values}"])
    return f"func.func @{name}({', '.join(arguments)}) -> {values} {{\n{body}}}\n"


def _is_usual(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> bool:
    for tensor in (query, key, value):
        if type(tensor) is not Tensor or tensor.layout != torch.strided or tensor.is_nested:
            return False
        if tensor.ndim != 4 or tensor.dtype != query.dtype or tensor.device != query.device:
            return False
    (batch, heads, length, dim), keys, values = query.shape, key.shape, value.shape
    return (
        query.dtype in FLOATS
        and autocast_type(query) in (None, query.dtype)
        # Decoding has a graph of its own.
        and length != 1
        and (batch, dim) == (keys[0], keys[3])
        and keys[:3] == values[:3]
        and (enable_gqa or heads == keys[1])
        and 0 < dim <= LARGEST_HEAD
        and 0 < values[3] <= LARGEST_HEAD
    )


def try_attention(
    name: str,
    heads: tuple[Tensor, Tensor, Tensor],
    is_causal: bool,
    scale: float | None,
    dropout: float | None,
    enable_gqa: bool,
) -> Tensor | None:
    """`name` is the function's in messages."""
    if not (is_eager() and _is_usual(*heads, enable_gqa)):
        return None
    query, _, value = heads
    is_swapped = is_token_major(query)
    options = is_swapped, is_causal, scale is not None, dropout is not None
    function = _function(name, query.dtype, query.shape[3], value.shape[3], *options)
    numbers: list[object] = [] if scale is None else [scale]
    if dropout is not None:
        numbers += dropout, draw_seed(query.device)
    output: Tensor = function(*swap(is_swapped, *heads), *numbers)
    return swap(is_swapped, output)[0]
