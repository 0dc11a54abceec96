"""The graph of a norm, with whatever is fused before it."""

from typing import NamedTuple

import torch

from ._function import Function
from ._generated import generated, tensor_type
from ._module import compile
from ._row_graph import RowGraph, Value, working_type


class Recipe(NamedTuple):
    """What to compute, apart from which tensors are given."""

    op: str
    """"layer_norm", "rms_norm", or "add" for no norm at all."""
    zero_centered: bool = False
    rounded_type: torch.dtype | None = None
    """What the normalised value is rounded to before it meets the weight."""
    out_dtype: torch.dtype | None = None
    returns_sum: bool = False
    """Whether what was normalised is a second result."""
    memory_saving: bool = False


def _write_sum(
    graph: RowGraph, input_bias: torch.dtype | None, drops: bool, residual: torch.dtype | None
) -> Value:
    value = graph.input
    if input_bias is not None:
        value = graph.apply("arith.addf", value, graph.argument("shift", graph.row, input_bias))
    if drops:
        probability = graph.argument("probability", None, graph.working)
        seed = graph.argument("seed", (), torch.int64)
        offset = graph.argument("offset", None, torch.int64)
        value = graph.spread(value)
        clauses = f"probability({probability}) seed({seed}) offset({offset})"
        text = f"fuse.dropout {value.name} {clauses} : {value.type}"
        value = graph.add(text, graph.shape, graph.working)
    if residual is not None:
        value = graph.apply("arith.addf", value, graph.argument("residual", graph.shape, residual))
    return value


def _write_norm(
    graph: RowGraph,
    recipe: Recipe,
    x: Value,
    weight: torch.dtype | None,
    bias: torch.dtype | None,
    out_dtype: torch.dtype,
) -> Value:
    parameters = {
        name: graph.argument(name, graph.row, dtype)
        for name, dtype in (("weight", weight), ("bias", bias))
        if dtype is not None
    }
    if recipe.zero_centered and weight is not None:
        row = tensor_type(graph.row, graph.working)
        one = graph.add(f"arith.constant dense<1.0> : {row}", graph.row, graph.working)
        wide = graph.cast(parameters["weight"], graph.working)
        parameters["weight"] = graph.add(f"arith.addf {one.name}, {wide}", graph.row, wide.dtype)
    epsilon = graph.argument("eps", None, graph.working)
    axes = list(range(len(graph.shape) - len(graph.row), len(graph.shape)))

    def write(clauses: dict[str, Value], dtype: torch.dtype) -> Value:
        given = "".join(f"{name}({value}) " for name, value in clauses.items())
        types = f"{x.type} -> {tensor_type(graph.shape, dtype)}"
        text = f"fuse.{recipe.op} {x.name} over {axes} {given}epsilon({epsilon}) : {types}"
        return graph.add(text, graph.shape, dtype)

    if recipe.rounded_type is None:
        return write(parameters, out_dtype)
    y = write({}, recipe.rounded_type)
    for name, value in parameters.items():
        y = graph.apply("arith.mulf" if name == "weight" else "arith.addf", y, value)
    return graph.cast(y, out_dtype)


@generated
def norm_function(
    rank: int,
    row: tuple[int, ...],
    input: torch.dtype,
    input_bias: torch.dtype | None,
    drops: bool,
    residual: torch.dtype | None,
    weight: torch.dtype | None,
    bias: torch.dtype | None,
    *fields: object,
) -> Function:
    """The function takes, where present: the input, its bias, dropout's probability, seed and
    offset, the residual, the weight, the bias and epsilon. `fields` are those of a `Recipe`.
    """
    recipe = Recipe(*fields)  # type: ignore[arg-type]
    working = working_type(
        recipe.op,
        input=input,
        input_bias=input_bias,
        residual=residual,
        weight=weight,
        bias=bias,
        out_dtype=recipe.out_dtype,
    )
    graph = RowGraph(rank - len(row), row, input, working)
    total = _write_sum(graph, input_bias, drops, residual)
    summed = torch.promote_types(input, residual or input)
    results = []
    # Only a sum that the caller gets is rounded, and the norm then sees the same value.
    if recipe.returns_sum or recipe.op == "add":
        total = graph.cast(total, summed)
        results.append(total)
    if recipe.op != "add":
        out_dtype = recipe.out_dtype or summed
        results.insert(0, _write_norm(graph, recipe, total, weight, bias, out_dtype))
    (function,) = compile(graph.text(recipe.op, *results), memory_saving=recipe.memory_saving)
    return function
