"""Draws a graph's seeds for dropout together, since Inductor launches a kernel for each draw."""

import torch
from torch.fx import Graph, Node

from ...graph.seeds import SEED_LIMIT
from .effects import example

# Inductor copies a saved view that is not aligned to 16 bytes.
_SPACING = 2


def draw_seeds_together(graph: Graph) -> None:
    """Grad mode must not divide them, since a checkpoint runs its function in both."""
    groups: dict[torch.device, list[Node]] = {}
    for node in graph.find_nodes(op="call_function", target=torch.randint):
        if node.meta.get("is_seed"):
            groups.setdefault(example(node).device, []).append(node)
    for first, *later in groups.values():
        if not later:
            continue
        shape = (_SPACING * (1 + len(later)),)
        with graph.inserting_before(first):
            seeds = graph.call_function(torch.randint, (SEED_LIMIT, shape), first.kwargs)
        seeds.meta["example_value"] = example(first).new_empty(shape)
        for index, node in enumerate((first, *later)):
            with graph.inserting_before(node):
                seed = graph.call_function(torch.select, (seeds, 0, _SPACING * index))
            seed.meta["example_value"] = example(node)
            node.replace_all_uses_with(seed)
            graph.erase_node(node)
