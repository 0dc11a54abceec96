"""Restates nodes of Dynamo's graph, with equal results, so that they do not split a region."""

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_arg

from ..._private import FakeTensor, enable_python_dispatcher
from .effects import (
    Mode,
    autocasting,
    example,
    is_from_torch,
    last_writes,
    name_of,
    storages,
    written_by,
)

_PURE_OPERATORS: dict[Any, Any] = {
    getattr(operator, f"i{name.strip('_')}"): getattr(operator, name)
    for name in "add sub mul truediv and_ or_".split()
}
_PURE_METHODS = {
    f"{name}_": name for name in "add sub mul div masked_fill clamp tanh rsqrt tril triu".split()
}
# Autocast lowers this many of their first arguments.
_LOWERED = {"linear": 1, "matmul": 2, "bmm": 2, "scaled_dot_product_attention": 3}


def remove_updates(graph: Graph, modes: dict[Node, Mode]) -> None:
    """Turns `scores += mask` into `scores = scores + mask`, if nothing else sees the change."""
    holders = defaultdict(list)
    for node in graph.nodes:
        for storage in storages(example(node)):
            holders[storage].append(node)
    for node in graph.nodes:
        pure = (_PURE_METHODS if node.op == "call_method" else _PURE_OPERATORS).get(node.target)
        old = node.args[0] if pure and node.op.startswith("call") else None
        if not (isinstance(old, Node) and isinstance(example(old), Tensor)):
            continue
        earlier = [x for storage in storages(example(old)) for x in holders[storage] if x < node]
        is_private = all(
            is_from_torch(x)
            and not written_by(x)
            and modes[x] == modes[node]
            and (x is old or not any(user > node for user in x.users))
            for x in earlier
        )
        if earlier and is_private and _keeps_form(node, pure):
            node.target = pure
            old.replace_all_uses_with(node, lambda user, node=node: user > node)  # type: ignore[misc]


def _keeps_form(node: Node, pure: Any) -> bool:
    (old, *arguments), options = map_arg((node.args, node.kwargs), example)
    if type(old) is not FakeTensor or not old.is_contiguous():
        return False
    with old.fake_mode, torch.no_grad():
        new = (getattr(Tensor, pure) if isinstance(pure, str) else pure)(old, *arguments, **options)
    return (
        new.dtype == old.dtype
        and statically_known_true(sym_eq(new.shape, old.shape))
        and new.is_contiguous()
    )


def expose_casts(graph: Graph, modes: dict[Node, Mode]) -> None:
    """Puts autocast's casts beside their sources, whose kernels can then write 16 bits."""
    casts: dict[tuple[Node, torch.dtype], Node] = {}
    written = last_writes(graph).keys()
    for node in graph.nodes:
        result = example(node)
        if not (is_from_torch(node) and isinstance(result, Tensor)) or "out" in node.kwargs:
            continue
        if dict(modes[node].autocast).get(result.device.type) != result.dtype:
            continue
        for position, source in enumerate(node.args[: _LOWERED.get(name_of(node), 0)]):
            value = example(source)
            is_wide = type(value) is FakeTensor and value.dtype == torch.float32
            if not (is_wide and is_from_torch(source) and modes[source] == modes[node]):
                continue
            if storages(value) & written:
                continue
            if (source, result.dtype) not in casts:
                with graph.inserting_after(source):
                    cast = graph.call_method("to", (source, result.dtype))
                with value.fake_mode, torch.set_grad_enabled(modes[node].has_gradients):
                    cast.meta = {**source.meta, "example_value": value.to(result.dtype)}
                casts[source, result.dtype], modes[cast] = cast, modes[node]
            node.update_arg(position, casts[source, result.dtype])


def inline(
    node: Node, function: Callable[..., Any], modes: dict[Node, Mode], fake_mode: Any
) -> None:
    """Puts the function's ops in the call's place. If it raises, the graph computes what it did."""
    graph, mode = node.graph, modes[node]
    # The tracer would take a whole shape for each of its sizes.
    sources = [x for x in node.all_input_nodes if not isinstance(example(x), torch.Size)]

    def run(*values: Any) -> Any:
        given = dict(zip(sources, values, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), lambda x: given.get(x, example(x)))
        return function(*args, **kwargs)

    gradients = torch.set_grad_enabled(mode.has_gradients)
    with gradients, fake_mode, enable_python_dispatcher(), autocasting(dict(mode.autocast)):
        body = make_fx(run, pre_dispatch=True)(*map(example, sources)).graph
        copies = dict(zip(body.find_nodes(op="placeholder"), sources, strict=True))
        with graph.inserting_before(node):
            results: Any = graph.graph_copy(body, copies)
        for copy in sorted(set(copies.values()) - set(sources)):
            args, kwargs = map_arg((copy.args, copy.kwargs), example)
            op: Any = copy.target
            copy.meta, modes[copy] = {**node.meta, "example_value": op(*args, **kwargs)}, mode
    if isinstance(results, Node):
        node.replace_all_uses_with(results)
    for part in list(node.users):
        assert part.target is operator.getitem
        part.replace_all_uses_with(results[part.args[1]])
        graph.erase_node(part)
    graph.erase_node(node)
