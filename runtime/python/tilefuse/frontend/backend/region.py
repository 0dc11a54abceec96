"""Translates a part of the shadow, and puts a call of the result in Dynamo's graph."""

import operator
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.fx.node import map_arg

from ..._private import append_expression, enable_python_dispatcher
from ...graph.dispatch import BUILD
from ...graph.generated import from_source
from ...graph.seeds import SEED_LIMIT
from ..rules.inputs import NeedsConstant
from ..rules.passing import Passing
from ..rules.translate import Translation, translate
from .effects import autocasting, example, name_of, users_of
from .shadow import Shadow, ancestors, count_elements, hint, leaf, number, value


class Left(Exception):
    """Says why a region stays with Inductor."""


@dataclass
class Region:
    kind: str
    members: Collection[Node]
    """The nodes of Dynamo's graph that the call makes needless."""
    results: dict[Node, Tensor]
    """Those of them that others use, each with the shadow's tensor that replaces it."""
    runs_last: bool = False
    """Whether its call is left out of Inductor's graph, and follows that."""


def _memory_order(tensor: Tensor) -> list[int]:
    """The axes from the slowest to the fastest. Those of size 1 stay where they are."""
    axes = [axis for axis, size in enumerate(tensor.shape) if hint(size) != 1]
    ordered = iter(sorted(axes, key=lambda axis: -hint(tensor.stride(axis))))
    return [next(ordered) if axis in axes else axis for axis in range(tensor.ndim)]


def _has_strided_rows(tensor: Tensor) -> bool:
    return tensor.ndim > 0 and hint(tensor.shape[-1]) > 1 and hint(tensor.stride(-1)) > 1


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _find_parts(shadow: Shadow, read: Sequence[Node]) -> set[Node]:
    """The views that leave some of their tensor unread, as Q does of a packed projection.

    A region that took the whole tensor would write a whole gradient, mostly of zeros.
    """

    def size(node: Node) -> int:
        # A tuple of pieces is no cut yet.
        return count_elements(node) if isinstance(example(node), Tensor) else 0

    def is_first_cut(view: Node) -> bool:
        sizes = [size(view)]
        while view in shadow.base:
            view = shadow.base[view]
            sizes.append(size(view))
        return 0 < sizes[0] < sizes[-1] and all(x == 0 or x >= sizes[-1] for x in sizes[1:])

    cuts: dict[Node, set[Node]] = {}
    for view in filter(is_first_cut, read):
        cuts.setdefault(shadow.owner(view), set()).add(view)
    return {
        view
        for whole, views in cuts.items()
        if example(whole).requires_grad and sum(map(size, views)) < size(whole)
        for view in views
    }


class Fuser:
    def __init__(self, shadow: Shadow) -> None:
        self._shadow = shadow
        self._graph = shadow.module.graph
        self._symbols: dict[Any, Node] = {}
        for node in self._graph.find_nodes(op="placeholder"):
            if isinstance(example(node), torch.SymInt):
                self._symbols.setdefault(example(node).node.expr, node)
        self._emitted: dict[Node, Node] = {}

    def fuse(self, region: Region) -> tuple[str, str]:
        """Returns the graph's name and text. If it raises, Dynamo's graph computes what it did."""
        shadow, last = self._shadow, max(region.members)
        end = last.next
        self._emitted = {
            node: made
            for node, made in self._emitted.items()
            if shadow.modes.get(made) == shadow.modes[last] and made < end
        }
        self._mode = shadow.modes[last]
        # Later views rely on the strides that PyTorch gave each result.
        orders = [_memory_order(example(node)) for node in region.results]
        for node, order in zip(region.results, orders, strict=True):
            if not example(node).permute(order).is_contiguous():
                raise Left("its result has gaps in memory")
        with shadow.recording():
            pairs = zip(region.results.values(), orders, strict=True)
            roots = [shadow.node(tensor.permute(order)) for tensor, order in pairs]
        module, inputs = self._extract(roots, region.members)
        translation = self._translate(module, region.kind)
        # A profile then tells the kernels of different regions apart.
        name = f"{region.kind}_{zlib.crc32(translation.text.encode()):08x}"
        text = translation.text.replace(region.kind, name, 1)
        with self._graph.inserting_before(end):
            results = self._call(text, translation.arguments, inputs, region.kind != "attention")
            results.meta["runs_last"] = region.runs_last
            for index, (old, order) in enumerate(zip(region.results, orders, strict=True)):
                new = self._permute(self._node(operator.getitem, results, index), _inverse(order))
                if example(new).requires_grad and not example(old).requires_grad:
                    new = self._node(torch.detach, new)
                new.meta = dict(old.meta)
                self._redirect(old, new, end, region.members)
                shadow.replace(old, new)
        for member in region.members:
            shadow.ops.pop(member, None)
        return name, text

    def _extract(
        self, roots: Sequence[Node], members: Collection[Node]
    ) -> tuple[GraphModule, list[tuple[Node, list[int]]]]:
        """A graph of its own, and for each of its tensors the source and the order of axes."""
        shadow, parts = self._shadow, set[Node]()

        def is_inside(node: Node) -> bool:
            outer = shadow.outer.get(node)
            if node.target is leaf or node in shadow.outside or outer in parts:
                return False
            return outer is None or outer in members or outer in shadow.base

        reached = filter(None, map(shadow.outer.get, ancestors(roots, is_inside)))
        parts |= _find_parts(shadow, [x for x in reached if shadow.owner(x) not in members])
        graph, copies, inputs = Graph(), dict[Node, Any](), list[Any]()

        def add(node: Node, known: Any) -> Node:
            node.meta["val"] = known
            return node

        for node in _in_order_of_use(roots, set(filter(is_inside, ancestors(roots, is_inside)))):
            known = value(node)
            if node.target is number and not isinstance(known, torch.SymInt):
                copies[node] = guard_scalar(known)
            elif is_inside(node):
                copies[node] = graph.node_copy(node, copies.__getitem__)
            else:
                # A gradient then has the layout of its tensor.
                order = _memory_order(known)
                if order[-1:] != [known.ndim - 1] or 0 in map(hint, known.stride()):
                    order = list(range(known.ndim))
                given = add(graph.placeholder(f"x{len(inputs)}"), known.permute(order))
                undo = torch.ops.aten.permute.default
                copies[node] = add(graph.call_function(undo, (given, _inverse(order))), known)
                inputs.append((node, order))
        for index, symbol in enumerate(self._symbols.values()):
            add(graph.placeholder(f"n{index}"), example(symbol))
        graph.output([copies[root] for root in roots])
        return GraphModule({}, graph), inputs

    def _translate(self, module: GraphModule, name: str) -> Translation:
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        fixed: dict[Any, int] = {}
        while True:
            try:
                return translate(module, name, names, fixed)
            except NeedsConstant as needed:
                # This adds a guard, so Dynamo compiles again for another value.
                evaluate = self._shadow.fake_mode.shape_env.evaluate_expr
                fixed.update({symbol: int(evaluate(symbol)) for symbol in needed.symbols})

    def _call(
        self,
        text: str,
        arguments: Sequence[tuple[int, Passing]],
        inputs: Sequence[tuple[Node, list[int]]],
        has_rows: bool,
    ) -> Node:
        device, symbols = value(inputs[0][0]).device, list(self._symbols.values())
        tensors, integers = [], []
        for position, passing in arguments:
            if passing is Passing.SEED:
                tensors.append(self._node(torch.randint, SEED_LIMIT, (), device=device))
                tensors[-1].meta["is_seed"] = True
            elif position < len(inputs):
                node, order = inputs[position]
                tensor = self._permute(self._emit(node), order)
                # One such tensor would make all of a row kernel's accesses narrow.
                if has_rows and _has_strided_rows(example(tensor)):
                    tensor = self._node(torch.clone, tensor, memory_format=torch.contiguous_format)
                tensors.append(tensor)
            elif passing is Passing.AS_LENGTH:
                shape = symbols[position - len(inputs)], 0
                tensors.append(self._node(torch.empty, shape, dtype=torch.int8, device=device))
            else:
                integers.append(symbols[position - len(inputs)])
        function: Any = from_source(text)
        source, name, *_ = function._description
        # Running it on the examples also shows whether its gradient can be derived.
        call = torch.ops.tilefuse.call.default
        node = self._node(call, source, name, False, tensors, integers, [], BUILD)
        node.meta["is_region"] = True
        return node

    def _node(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        given, options = map_arg((args, kwargs), example)
        gradients = torch.set_grad_enabled(self._mode.has_gradients)
        with gradients, self._shadow.fake_mode, enable_python_dispatcher(), autocasting({}):
            result = target(*given, **options)
        node = self._graph.call_function(target, args, kwargs)
        node.meta["example_value"] = result
        return node

    def _permute(self, node: Node, order: list[int]) -> Node:
        return node if order == sorted(order) else self._node(torch.permute, node, order)

    def _emit(self, root: Node) -> Node:
        """Dynamo's node for one of the shadow's, which is added if there is none."""
        outer, emitted = self._shadow.outer, self._emitted

        def is_missing(node: Node) -> bool:
            return node not in outer and node not in emitted

        for node in filter(is_missing, ancestors([root], is_missing)):
            if node.target is number:
                emitted[node] = self._number(value(node))
            elif getattr(node.target, "namespace", "aten") in ("aten", "prims"):
                args, kwargs = map_arg((node.args, node.kwargs), self._emit)
                emitted[node] = self._node(node.target, *args, **kwargs)
                self._shadow.modes[emitted[node]] = self._mode
            else:
                raise Left(f"it needs a part of {name_of(self._shadow.source[node])} by itself")
        return outer.get(root) or emitted[root]

    def _number(self, known: Any) -> Any:
        if not isinstance(known, torch.SymInt) or known.node.expr.is_number:
            return guard_scalar(known)
        if not known.node.expr.free_symbols <= self._symbols.keys():
            return guard_scalar(known)
        node = append_expression(self._graph, self._symbols, known.node.expr)
        node.meta.setdefault("example_value", known)
        return node

    def _redirect(self, old: Node, new: Node, end: Node, members: Collection[Node]) -> None:
        """Gives `new` the later users of `old`. Views that came earlier are made again."""
        shadow = self._shadow
        for user in list(old.users):
            if user >= end:
                user.replace_input_with(old, new)
            elif shadow.base.get(user) is old and user not in members:
                view = self._graph.node_copy(user, lambda x: new if x is old else x)
                shadow.copy_view(user, view, new)
                self._redirect(user, view, end, members)
        for user in users_of(new):
            if shadow.base.get(user) is old:
                shadow.base[user] = new


def _in_order_of_use(roots: Sequence[Node], inside: set[Node]) -> list[Node]:
    """An order that only the structure decides, so that equal layers give equal text."""
    order: dict[Node, None] = {}
    pending = list(roots[::-1])
    while pending:
        node = pending[-1]
        missing = [x for x in node.all_input_nodes if x not in order] if node in inside else []
        pending += missing[::-1]
        if not missing:
            order[pending.pop()] = None
    return list(order)
