"""The graphs of a transformer layer's activation, rotary embedding and attention."""

import math
from collections.abc import Callable

import torch

from .._generated import element_type, generated, tensor_type
from .._row_graph import RowGraph, Value, working_type

_SWAP = "order [0, 2, 1, 3]"
_CAUSAL = "arith.cmpi sle, %key, %query : i32"


def _gelu(graph: RowGraph, x: Value) -> Value:
    error = graph.apply("math.erf", graph.apply("arith.mulf", x, math.sqrt(0.5)))
    return graph.apply("arith.mulf", x, graph.apply("math.fma", error, 0.5, 0.5))


def _gate(graph: RowGraph, x: Value, exponent: Value) -> Value:
    """x / (1 + exp(exponent))"""
    return graph.apply(
        "arith.divf", x, graph.apply("arith.addf", graph.apply("math.exp", exponent), 1)
    )


def _gelu_tanh(graph: RowGraph, x: Value) -> Value:
    # (1 + tanh(u)) / 2 is the sigmoid of 2u.
    slope = -2 * math.sqrt(2 / math.pi)
    factor = graph.apply("math.fma", graph.apply("arith.mulf", x, x), slope * 0.044715, slope)
    return _gate(graph, x, graph.apply("arith.mulf", x, factor))


def _relu(graph: RowGraph, x: Value) -> Value:
    # A maximum would pass half of the gradient at 0, where PyTorch passes none.
    zero = graph.spread(0)
    is_off = graph.add(f"arith.cmpf ole, {x.name}, {zero}", x.shape, torch.bool)
    operands = f"{is_off.name}, {zero.name}, {x.name}"
    return graph.add(f"arith.select {operands} : {is_off.type}, {x.type}", x.shape, x.dtype)


ACTIVATIONS: dict[str, Callable[[RowGraph, Value], Value]] = {
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "relu": _relu,
    "silu": lambda graph, x: _gate(graph, x, graph.apply("arith.negf", x)),
}


@generated
def activation_function(name: str, width: int, dtype: torch.dtype, bias: torch.dtype | None) -> str:
    """The function takes [tokens, width], and the bias if there is one."""
    graph = RowGraph(1, (width,), dtype, working_type(name, input=dtype, bias=bias))
    x = graph.spread(graph.input)
    if bias is not None:
        x = graph.apply("arith.addf", x, graph.argument("bias", (width,), bias))
    return graph.text(name, graph.cast(ACTIVATIONS[name](graph, x), dtype))


def _write_regions(
    score_type: torch.dtype, conditions: list[str], mask: Value | None, row: str = "%query"
) -> str:
    """`conditions` are ops that give an i1. `row` indexes the mask's third axis."""
    score, regions = element_type(score_type), ""
    start = """(%batch, %head, %query, %key) {
        %distance = arith.subi %query, %key : i32
        %new = arith.subi %query, %cached : i32"""
    if mask is not None:
        positions = zip(("%batch", "%head", row, "%key"), mask.shape or (), strict=True)
        indices = ", ".join("%zero" if size else position for position, size in positions)
        read = f"fuse.read %mask[{indices}] : {mask.type}"
        if mask.dtype == torch.bool:
            conditions = [*conditions, read]
        else:
            if mask.dtype != score_type:
                op = "extf" if mask.dtype.itemsize < score_type.itemsize else "truncf"
                read += f"\n%term = arith.{op} %read : {element_type(mask.dtype)} to {score}"
            term = "%read" if mask.dtype == score_type else "%term"
            regions += f"""score{start.replace("(", "(%score, ")}
                %read = {read}
                %biased = arith.addf %score, {term} : {score}
                fuse.yield %biased : {score}
              }} """
    if conditions:
        regions += f"mask{start}\n%all0 = {conditions[0]}\n"
        for index, condition in enumerate(conditions[1:], 1):
            regions += f"%holds{index} = {condition}\n"
            regions += f"%all{index} = arith.andi %all{index - 1}, %holds{index} : i1\n"
        regions += f"fuse.yield %all{len(conditions) - 1} : i1\n}}"
    return regions


def _declare_mask(dtype: torch.dtype | None, varies: tuple[bool, ...]) -> Value | None:
    return (
        None if dtype is None else Value("%mask", tuple(None if it else 1 for it in varies), dtype)
    )


def _declare_heads(heads: int, dimension: int, dtype: torch.dtype) -> str:
    return f"""
        !rows = {tensor_type((None, None, heads, dimension), dtype)}
        !heads = {tensor_type((None, heads, None, dimension), dtype)}"""


@generated
def attention_function(
    heads: int,
    dimension: int,
    dtype: torch.dtype,
    causal: bool,
    drops: bool,
    mask_type: torch.dtype | None,
    mask_varies: tuple[bool, ...],
) -> str:
    """From packed [batch, length, 3 * heads, dimension] to [batch, length, heads, dimension].

    Then come dropout's probability and seed, and a mask of four axes, which has size 1 along
    those that `mask_varies` does not mark.
    """
    score_type = working_type("attention", input=dtype)
    arguments, dropout, mask = "", "", _declare_mask(mask_type, mask_varies)
    if drops:
        probability = Value("%probability", None, score_type)
        arguments += f", {probability}, %seed: tensor<i64>"
        dropout = f"dropout({probability}) seed(%seed : tensor<i64>)"
    if mask is not None:
        arguments += f", {mask}"
    parts = "".join(
        f"""
          %{name}_rows = fuse.slice %qkv[:, :, {i * heads}:{(i + 1) * heads}, :] : !packed -> !rows
          %{name} = fuse.transpose %{name}_rows {_SWAP} : !rows -> !heads"""
        for i, name in enumerate("qkv")
    )
    return f"""{_declare_heads(heads, dimension, dtype)}
        !packed = {tensor_type((None, None, 3 * heads, dimension), dtype)}
        func.func @attention(%qkv: !packed{arguments}) -> !rows {{{parts}
          %zero = arith.constant 0 : i32
          %cached = arith.constant 0 : i32
          %out = fuse.attention %q, %k, %v {dropout} : !heads, !heads, !heads -> !heads
            {_write_regions(score_type, [_CAUSAL] * causal, mask)}
          %context = fuse.transpose %out {_SWAP} : !heads -> !rows
          return %context : !rows
        }}"""


@generated
def continuation_function(
    heads: int,
    dimension: int,
    dtype: torch.dtype,
    causal: bool,
    is_local: bool,
    mask_type: torch.dtype | None,
    mask_varies: tuple[bool, ...],
) -> str:
    """Attention of the last tokens over all, each as [batch, length, heads, dimension].

    After the query, key and value come the scale, the window's size and any mask.
    """
    scale = Value("%scale", None, working_type("attention", input=dtype))
    mask = _declare_mask(mask_type, mask_varies)
    conditions = [_CAUSAL] * causal + ["arith.cmpi slt, %distance, %window : i32"] * is_local
    swaps = "\n".join(
        f"%{it} = fuse.transpose %{it}_rows {_SWAP} : !rows -> !heads" for it in "qkv"
    )
    return f"""{_declare_heads(heads, dimension, dtype)}
        func.func @attention(%q_rows: !rows, %k_rows: !rows, %v_rows: !rows, {scale},
                             %window: i32{"" if mask is None else f", {mask}"}) -> !rows {{
          {swaps}
          %zero = arith.constant 0 : i32
          %sequences = fuse.dim %q_rows[0] : !rows
          %query_count = fuse.dim %q_rows[1] : !rows
          %key_count = fuse.dim %k_rows[1] : !rows
          %past = arith.subi %key_count, %query_count : i64
          %cached = arith.trunci %past : i64 to i32
          %length = arith.trunci %key_count : i64 to i32
          %lengths = fuse.broadcast %length sizes(%sequences) : i32 -> tensor<?xi32>
          %out = fuse.attention %q, %k, %v lengths(%lengths : tensor<?xi32>) scale({scale})
              : !heads, !heads, !heads -> !heads
            {_write_regions(scale.dtype, conditions, mask, "%new")}
          %context = fuse.transpose %out {_SWAP} : !heads -> !rows
          return %context : !rows
        }}"""


@generated
def rotation_function(
    heads: int, dimension: int, width: int, interleaved: bool, dtype: torch.dtype
) -> str:
    """Takes [batch, length, heads, dimension], and cosines and sines of [length, width / 2]."""
    return f"""{_declare_heads(heads, dimension, dtype)}
        !table = tensor<?x{width // 2}xf32>
        func.func @rotate(%rows: !rows, %cos: !table, %sin: !table) -> !rows {{
          %x = fuse.transpose %rows {_SWAP} : !rows -> !heads
          %y = fuse.rotary %x tables(%cos, %sin : !table) {"interleaved" * interleaved} : !heads
          %rotated = fuse.transpose %y {_SWAP} : !heads -> !rows
          return %rotated : !rows
        }}"""
