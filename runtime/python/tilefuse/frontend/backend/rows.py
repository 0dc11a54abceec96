"""Finds the regions that become row kernels.

Nodes are visited in order, and each joins the groups that make its arguments. A group closes when a
node outside it reads one of its values. So its call can stand where its last member does.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch.fx import Node
from torch.nn import functional

from .effects import example, tensors_in, users_of
from .region import Region
from .shadow import (
    COPIES,
    ELEMENTWISE,
    REDUCTIONS,
    RESHAPES,
    Shadow,
    count_elements,
    op_name,
    value,
)
from .tail import can_run_last

NORMS = ("native_layer_norm", "rms_norm")
_VIEWS = (*RESHAPES, "expand", "permute", "slice", "select", "split", "split_with_sizes")
_OTHERS = ("leaf", "number", "getitem", "dropout")
_ACTIVATIONS = ("sigmoid", "erf", "tanh", "exp", "relu")
# As in `1 + weight.float()`, which is worth computing again for each row.
_CHEAP = (*COPIES, *_VIEWS, "add", "sub", "mul", "neg", "detach", "number")
_MOST_CHEAP = 3


@dataclass(eq=False)
class _Group:
    members: list[Node] = field(default_factory=list)
    size: int = 0
    """The elements of its largest tensor."""
    is_open: bool = True


def _is_along_rows(op: Node) -> bool:
    name = op_name(op)
    if name in REDUCTIONS:
        rank = value(op.args[0]).ndim
        given: list[int] = op.args[1] if len(op.args) > 1 else []  # type: ignore[assignment]
        axes = sorted(axis % rank for axis in given or ()) if rank else []
        return bool(axes) and axes == list(range(rank - len(axes), rank))
    if name == "cat":
        return op.args[1:] in ((-1,), (value(op).ndim - 1,))
    return name in ELEMENTWISE or name in (*NORMS, *_VIEWS, *_OTHERS)


def _is_fusable(shadow: Shadow, node: Node) -> bool:
    return (
        node in shadow.ops
        and all(x.ndim and x.is_floating_point() for x in tensors_in(example(node)))
        and any(tensors_in(example(argument)) for argument in node.all_input_nodes)
        and all(map(_is_along_rows, shadow.ops[node]))
    )


def _find_groups(shadow: Shadow) -> list[_Group]:
    groups: dict[Node, _Group] = {}

    def is_cheap(group: _Group, user: Node) -> bool:
        users = {x for member in group.members for x in shadow.readers(member)}
        return (
            len(group.members) <= _MOST_CHEAP
            and users <= {*group.members, user}
            and all(op_name(op) in _CHEAP for member in group.members for op in shadow.ops[member])
        )

    for node in shadow.module.graph.nodes:
        if node in shadow.base:
            continue
        read = [x for x in node.all_input_nodes if node in users_of(x)]
        feeding = dict.fromkeys(groups[x] for x in map(shadow.owner, read) if x in groups)
        own = _Group([node], max(map(count_elements, [node, *read])))
        is_fusable = _is_fusable(shadow, node)
        for group in feeding:
            # What is broadcast would be computed many times over.
            is_large = group.size >= count_elements(node) or (
                is_fusable and _has(shadow, [node], ("cat",))
            )
            if (
                is_fusable
                and group.is_open
                and shadow.modes[max(group.members)] == shadow.modes[node]
                and (is_large or is_cheap(group, node))
            ):
                own.members += group.members
                own.size = max(own.size, group.size)
            group.is_open = False
        if is_fusable:
            groups.update(dict.fromkeys(own.members, own))
    return sorted(set(groups.values()), key=lambda group: max(group.members))


def _has(shadow: Shadow, members: list[Node], names: tuple[str, ...]) -> bool:
    return any(op_name(op) in names for member in members for op in shadow.ops[member])


def _after(shadow: Shadow, members: list[Node], names: tuple[str, ...]) -> set[Node]:
    """The members that have such an op, and those that follow from them."""
    found: set[Node] = set()
    for member in members:
        if _has(shadow, [member], names) or found & set(map(shadow.owner, member.all_input_nodes)):
            found.add(member)
    return found


def _kind(shadow: Shadow, members: list[Node], size: int) -> str | None:
    if _has(shadow, members, NORMS):
        return "norm"
    if _has(shadow, members, REDUCTIONS):
        return "norm" if size in map(count_elements, _after(shadow, members, REDUCTIONS)) else None
    products = [
        [
            shadow.owner(x)
            for x in member.all_input_nodes
            if count_elements(x) == count_elements(member)
        ]
        for member in members
        if [op_name(op) for op in shadow.ops[member] if op_name(op) != "detach"] == ["mul"]
    ]
    views = [x for member in members for x in member.all_input_nodes if x in shadow.base]
    has_halves = any(count_elements(x) < count_elements(shadow.owner(x)) for x in views)
    if len(products) > 1 and has_halves and _has(shadow, members, ("cat",)):
        return "rotary"
    activated = _after(shadow, members, _ACTIVATIONS)
    for factors in products:
        gates = [x for x in factors if x in activated]
        if len(factors) == 2 and len(gates) == 1:
            return "gate"
    return "dropout" if _has(shadow, members, ("dropout",)) else None


def find_rows(shadow: Shadow) -> Iterator[Region]:
    for group in _find_groups(shadow):
        members = sorted(group.members)
        kind = _kind(shadow, members, group.size)
        used = [x for x in members if not set(shadow.readers(x)) <= set(members)]
        if kind and used and all(isinstance(example(x), torch.Tensor) for x in used):
            yield Region(kind, set(members), {x: shadow.value_of(x) for x in used})


def find_losses(shadow: Shadow, has_tail: bool) -> Iterator[Region]:
    """Cross-entropy over rows of logits, with the casts and scales that only it needs."""
    for node in list(shadow.module.graph.nodes):
        if node.target is not functional.cross_entropy or node not in shadow.ops:
            continue
        logits = node.kwargs.get("input") or node.args[0]
        if example(logits).ndim != 2:
            continue
        members = {node}
        while True:
            source = shadow.owner(logits)
            inputs = [x for x in source.all_input_nodes if count_elements(x)]
            if not (
                _is_fusable(shadow, source)
                and shadow.modes[source] == shadow.modes[node]
                and list(map(count_elements, inputs)) == [count_elements(source)]
                and all(op_name(op) in _CHEAP for op in shadow.ops[source])
                and set(shadow.readers(source)) <= members
            ):
                break
            members.add(source)
            logits = inputs[0]
        runs_last = (
            has_tail
            and example(logits).requires_grad
            and any(reader.op == "output" for reader in shadow.readers(source))
            and can_run_last(shadow, node, logits)
        )
        yield Region("loss", members, {node: shadow.value_of(node)}, runs_last)
