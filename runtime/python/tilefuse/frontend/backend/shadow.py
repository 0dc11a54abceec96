"""The ATen ops behind the nodes of Dynamo's graph.

Each node is run once more on fake tensors. If it is pure and all its ops have a rule, they are
kept in a second graph, the shadow. Any other node is a leaf there. Regions are found in the
shadow, where an op has one spelling, but they always replace whole nodes of Dynamo's graph.
"""

import contextlib
import logging
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    statically_known_true,
    sym_eq,
)
from torch.fx.node import map_aggregate, map_arg

from ..._private import DispatchMode, FakeTensor, enable_python_dispatcher, schema
from ...graph.dtypes import FLOATS
from .. import markers
from ..origin import op_name
from ..rules import elementwise, tensors
from ..trace import decompositions
from . import effects
from .effects import Mode, example, storages, tensors_in
from .products import SUBSTITUTES, contract

__all__ = ["op_name"]

_log = logging.getLogger(__name__)
aten = torch.ops.aten
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze")
COPIES = ("_to_copy", "convert_element_type", "clone", "alias")
REDUCTIONS = ("sum", "mean", "amax", "amin")
ELEMENTWISE = elementwise.RULES.keys()
COMPARISONS = elementwise.COMPARISONS
_TYPES = (*FLOATS, torch.bool, torch.int8, torch.int16, torch.int32, torch.int64)
# Only attention's matcher reads these.
_KEPT_WHOLE = (contract, aten._safe_softmax.default, aten.max.dim)
_REFUSED = (aten.view.dtype, aten.randint.default, aten.randint.low)
_NO_RULE = "tilefuse has no such ops"


def leaf() -> None:
    """Stands for a tensor that the shadow cannot see into."""


def number() -> None:
    """Stands for a number that differs between calls."""


def value(node: Any) -> Any:
    """The fake tensor or the symbolic number of a shadow's node."""
    return node.meta["val"] if isinstance(node, Node) else node


def same(left: Any, right: Any) -> bool:
    """Whether two sizes or shapes are equal in every call."""
    if isinstance(left, Sequence):
        return len(left) == len(right) and all(map(same, left, right))
    return statically_known_true(sym_eq(left, right))


def hint(size: Any) -> int:
    """The size in this call, or 0 if it depends on data."""
    return int(size.node.hint or 0 if isinstance(size, torch.SymInt) else size)


def count_elements(node: Node) -> int:
    """Of the largest tensor that one of Dynamo's nodes gives."""
    return max((hint(tensor.numel()) for tensor in tensors_in(example(node))), default=0)


def ancestors(roots: Iterable[Node], enters: Callable[[Node], bool]) -> list[Node]:
    """The roots and what they come from, in order. It stops at nodes that it may not enter."""
    found = set(roots)
    pending = list(found)
    while pending:
        node = pending.pop()
        fresh = set(node.all_input_nodes) - found if enters(node) else set()
        found |= fresh
        pending += fresh
    return sorted(found)


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) is FakeTensor
        and tensor.layout == torch.strided
        and tensor.dtype in _TYPES
        and tensor.device.type in ("cpu", "cuda")
        and not (tensor.is_neg() or free_unbacked_symbols(tensor))
        and not any(isinstance(size, int) and size == 0 for size in tensor.shape)
    )


class _Recorder(DispatchMode):
    def __init__(self, shadow: "Shadow") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._shadow = shadow

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if func.namespace == "prim" or name.startswith(("sym_", "is_contiguous")):
            return func(*args, **kwargs)
        if schema(func).is_mutable or func in _REFUSED:
            raise NotImplementedError
        if func not in _KEPT_WHOLE and func.namespace != "tilefuse_trace":
            has_rule = func.namespace in ("aten", "prims") and (
                name in ELEMENTWISE or name in tensors.RULES
            )
            if func in decompositions.TABLE or not has_rule:
                with self:
                    result = decompositions.TABLE.get(func, func.decompose)(*args, **kwargs)
                if result is not NotImplemented:
                    return result
            if not has_rule:
                raise NotImplementedError
        if name == "index" and any(x is not None and x.dtype == torch.bool for x in args[1]):
            raise NotImplementedError
        result = func(*args, **kwargs)
        self._shadow.add(func, args, kwargs, result)
        return result


class Shadow:
    def __init__(self, module: GraphModule, modes: dict[Node, Mode], fake_mode: Any) -> None:
        markers.register_fakes()
        self.module, self.modes, self.fake_mode = module, modes, fake_mode
        self.graph = Graph()
        self.outer: dict[Node, Node] = {}
        """For a shadow's node, the first of Dynamo's that has its value."""
        self.source: dict[Node, Node] = {}
        """For a shadow's node, the one of Dynamo's that it is part of."""
        self.ops: dict[Node, list[Node]] = {}
        """The shadow's nodes for each of Dynamo's that is no leaf."""
        self.base: dict[Node, Node] = {}
        """For each of Dynamo's nodes that is only a view, the argument whose memory it shares."""
        self.outside: set[Node] = set()
        """Shadow's nodes that PyTorch shall compute, though Dynamo's graph has none for them."""
        self._values: dict[Node, Any] = {}
        self._nodes: dict[int, Node] = {}
        self._added: list[Node] = []
        self._writes = effects.last_writes(module.graph)
        self.refusals = {node: why for node in module.graph.nodes if (why := self._visit(node))}
        """Why each of Dynamo's ops that is a leaf is one."""

    def node(self, tensor: Tensor) -> Node:
        return self._nodes[id(tensor)]

    def value_of(self, outer: Node) -> Any:
        """The shadow's tensors for one of Dynamo's nodes."""
        if outer not in self._values:
            given = example(outer)
            if not (isinstance(given, Tensor) and _is_plain(given)):
                if given is None or tensors_in(given):
                    raise NotImplementedError
                return given
            with self.fake_mode:
                self._values[outer] = tensor = given.detach()
            self.outer[self.add(leaf, (), {}, tensor)] = outer
        return self._values[outer]

    @contextlib.contextmanager
    def recording(self, autocast: Iterable[tuple[str, torch.dtype]] = ()) -> Iterator[None]:
        """Adds what is done to the shadow's tensors. Raises NotImplementedError if it cannot."""
        with (
            self.fake_mode,
            enable_python_dispatcher(),
            effects.autocasting(dict(autocast)),
            _Recorder(self),
        ):
            yield

    def add(self, target: Any, args: Sequence[Any], kwargs: Any, result: Any) -> Node:
        def wrap(argument: Any) -> Any:
            if isinstance(argument, SYMBOLIC):
                if free_unbacked_symbols(argument):
                    raise NotImplementedError
                return self.add(number, (), {}, argument)
            if isinstance(argument, Tensor) and id(argument) not in self._nodes:
                raise NotImplementedError
            return self.node(argument) if isinstance(argument, Tensor) else argument

        wrapped: Any = map_aggregate((tuple(args), kwargs), wrap)
        node = self.graph.create_node("call_function", target, wrapped[0], wrapped[1], name="n")
        node.meta["val"] = result
        self._added.append(node)
        if isinstance(result, Tensor):
            self._nodes[id(result)] = node
        elif isinstance(result, (tuple, list)):
            for index, item in enumerate(result):
                self.add(operator.getitem, (node, index), {}, item)
        return node

    def replace(self, old: Node, new: Node) -> None:
        """Notes that `new` now gives the value of Dynamo's node `old`."""
        self._values[new] = self.value_of(old)
        node = self.node(self._values[new])
        node.target, node.args, node.kwargs = leaf, (), {}
        self.outer[node], self.modes[new] = new, self.modes[old]

    def copy_view(self, old: Node, new: Node, base: Node) -> None:
        """Notes that `new` is the view `old`, made again from another node."""
        self._values[new], self.ops[new] = self._values[old], self.ops[old]
        self.base[new], self.modes[new] = base, self.modes[old]
        self.outer.update({node: new for node in self.ops[old] if self.outer.get(node) is old})

    def readers(self, node: Node) -> Iterator[Node]:
        """The nodes that read this one, directly or through views."""
        for user in effects.users_of(node):
            yield from self.readers(user) if self.base.get(user) is node else (user,)

    def owner(self, outer: Node) -> Node:
        """The node of Dynamo's graph of which this is a view, or itself."""
        while outer in self.base:
            outer = self.base[outer]
        return outer

    def obstacle(self, node: Node) -> str | None:
        """Why no region can take one of Dynamo's nodes, whatever it computes."""
        if self.modes[node].transforms:
            return "under a transform of torch.func, or after a switch to inference mode"
        touched = tensors_in([example(x) for x in (node, *node.all_input_nodes)])
        # A region reads its inputs late, and its backward pass may read its results too.
        if any(write and write >= node for write in map(self._writes.get, storages(touched))):
            return "an operand or a result is updated in place"
        if len({x.device for x in touched}) > 1 or not all(map(_is_plain, touched)):
            return "a tensor is empty, a subclass, on another device, or of an unsupported type"
        return None

    def _visit(self, node: Node) -> str | None:
        """Returns the reason if an op on tensors is a leaf."""
        if not (node.op.startswith("call") and tensors_in(example(node))):
            return None
        if not effects.is_from_torch(node) or "hook" in effects.name_of(node):
            return _NO_RULE
        if reason := self.obstacle(node):
            return reason
        try:
            self._lower(node)
        except Exception:
            # Whatever went wrong, PyTorch can still run the node.
            _log.debug("%s is a leaf", node.format_node(), exc_info=True)
            return _NO_RULE
        return None

    def _lower(self, node: Node) -> None:
        mode = self.modes[node]
        given = {argument: self.value_of(argument) for argument in node.all_input_nodes}
        self._added = []
        seen = dict(given)
        with self.recording(mode.autocast):
            for argument, tensor in given.items():
                is_tracked = isinstance(tensor, Tensor) and example(argument).requires_grad
                if is_tracked and not mode.has_gradients:
                    seen[argument] = tensor.detach()
            args, kwargs = map_arg((node.args, node.kwargs), seen.__getitem__)
            if node.target in SUBSTITUTES:
                result = SUBSTITUTES[node.target](example(node), *args, **kwargs)
            elif isinstance(node.target, str):
                result = getattr(args[0], node.target)(*args[1:], **kwargs)
            else:
                result = node.target(*args, **kwargs)
        # An op that returns its argument keeps the gradient, even under no_grad.
        result = next((given[x] for x in given if seen[x] is result), result)
        pairs = list(zip(tensors_in(result), tensors_in(example(node)), strict=True))
        nodes = [self.node(made) for made, _ in pairs]
        if not all(x.dtype == y.dtype and same(x.shape, y.shape) for x, y in pairs):
            raise NotImplementedError
        self._values[node], self.ops[node] = result, self._added
        self.source.update(dict.fromkeys(self._added, node))
        self._added = []
        if isinstance(result, Tensor):
            self.outer.setdefault(nodes[0], node)
        for argument, tensor in given.items():
            is_part = not isinstance(tensor, Tensor) and argument not in self.base
            if storages(result) <= storages(tensor) and not is_part:
                self.base[node] = argument
