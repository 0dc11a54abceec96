"""The graphs of a transformer layer's activation and attention."""

import math
from collections.abc import Callable

import torch

from .._generated import element_type, generated, tensor_type
from .._row_graph import RowGraph, Value, working_type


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
    score_type: torch.dtype, causal: bool, mask: Value | None, varies: tuple[bool, ...]
) -> str:
    positions = ("%batch", "%head", "%query", "%key")
    score, terms, regions = element_type(score_type), [], ""
    if causal:
        terms.append("%earlier = arith.cmpi sle, %key, %query : i32")
    if mask is not None:
        indices = ", ".join(
            it if used else "%zero" for it, used in zip(positions, varies, strict=True)
        )
        read = f"%read = fuse.read %mask[{indices}] : {mask.type}"
        if mask.dtype == torch.bool:
            terms.append(read)
        else:
            term = "%read"
            if mask.dtype != score_type:
                op = "extf" if mask.dtype.itemsize < score_type.itemsize else "truncf"
                read += f"\n%term = arith.{op} %read : {element_type(mask.dtype)} to {score}"
                term = "%term"
            regions += f"""score(%score, {", ".join(positions)}) {{
                {read}
                %biased = arith.addf %score, {term} : {score}
                fuse.yield %biased : {score}
              }} """
    if len(terms) == 2:
        terms.append("%both = arith.andi %earlier, %read : i1")
    if terms:
        body = "\n".join([*terms, f"fuse.yield {terms[-1].split()[0]} : i1"])
        regions += f"mask({', '.join(positions)}) {{\n{body}\n}}"
    return regions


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
    arguments, dropout, mask = "", "", None
    if drops:
        probability = Value("%probability", None, score_type)
        arguments += f", {probability}, %seed: tensor<i64>"
        dropout = f"dropout({probability}) seed(%seed : tensor<i64>)"
    if mask_type is not None:
        mask = Value("%mask", tuple(None if it else 1 for it in mask_varies), mask_type)
        arguments += f", {mask}"
    parts = "".join(
        f"""
          %{name}_rows = fuse.slice %qkv[:, :, {i * heads}:{(i + 1) * heads}, :] : !packed -> !rows
          %{name} = fuse.transpose %{name}_rows order [0, 2, 1, 3] : !rows -> !heads"""
        for i, name in enumerate("qkv")
    )
    return f"""
        !packed = {tensor_type((None, None, 3 * heads, dimension), dtype)}
        !rows = {tensor_type((None, None, heads, dimension), dtype)}
        !heads = {tensor_type((None, heads, None, dimension), dtype)}
        func.func @attention(%qkv: !packed{arguments}) -> !rows {{{parts}
          %zero = arith.constant 0 : i32
          %out = fuse.attention %q, %k, %v {dropout} : !heads, !heads, !heads -> !heads
            {_write_regions(score_type, causal, mask, mask_varies)}
          %context = fuse.transpose %out order [0, 2, 1, 3] : !heads -> !rows
          return %context : !rows
        }}"""
