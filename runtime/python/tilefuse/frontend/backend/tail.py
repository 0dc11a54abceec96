"""Runs a loss after Inductor's graph if its logits are returned too.

A compiled graph gets a gradient for each of its results. For logits that only the loss uses, that
is a tensor of zeros, which would be written, read and added. Autograd itself skips it.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .effects import example, written_by
from .shadow import Shadow, count_elements

# What follows a loss runs eagerly.
_MOST_OPS = 8


def _descendants(roots: Iterable[Node]) -> list[Node]:
    found, pending = set[Node](), list(roots)
    while pending:
        if (node := pending.pop()) not in found and node.op != "output":
            found.add(node)
            pending += node.users
    return sorted(found)


def can_run_last(shadow: Shadow, loss: Node, logits: Node) -> bool:
    """Whether only a few small ops depend on the loss, and nothing later would change them."""
    graph = shadow.module.graph
    followers = _descendants(loss.users)
    read = [example(x) for node in followers for x in node.all_input_nodes]
    return (
        len(followers) <= _MOST_OPS
        and all(x in shadow.ops and count_elements(x) < count_elements(logits) for x in followers)
        # A compiled graph can return nothing else, such as a shape.
        and all(isinstance(x, (torch.Tensor, torch.SymInt, torch.SymFloat)) for x in read)
        and shadow.modes[loss] == shadow.modes[graph.output_node()]
        and not any(written_by(node) for node in graph.nodes if node > loss)
    )


def compile_with_tail(
    module: GraphModule, compile: Callable[[], Callable[..., Any]]
) -> Callable[..., Any]:
    """Cuts the marked calls, and what depends on them, off the graph that `compile` gets."""
    graph, output = module.graph, module.graph.output_node()
    moved = _descendants(node for node in graph.nodes if node.meta.get("runs_last"))
    if not moved:
        return compile()
    read = dict.fromkeys(x for node in (*moved, output) for x in node.all_input_nodes)
    arguments = graph.find_nodes(op="placeholder")
    handed = [x for x in read if x not in moved and x.op != "placeholder"]
    passed = [at for at, argument in enumerate(arguments) if argument in read]

    rest = Graph()
    copies = {x: rest.placeholder(x.name) for x in (*handed, *(arguments[at] for at in passed))}
    for node in (*moved, output):
        copies[node] = rest.node_copy(node, copies.__getitem__)
    output.args = (tuple(handed),)
    for node in reversed(moved):
        graph.erase_node(node)
    module.recompile()
    head, tail = compile(), GraphModule({}, rest).forward
    return lambda *inputs: tail(*head(*inputs), *[inputs[at] for at in passed])
