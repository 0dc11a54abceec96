"""Swaps regions of Dynamo's graph for our calls, and hands the result to Inductor."""

import functools
import itertools
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._errors import Error
from ..._private import bypass_dispatcher, maybe_get_fake_mode, prepare_inductor
from ...graph.operators import launch_compiled
from . import cliffs, detours, effects, flex, layers, prepare
from .attention import Attention, find_softmaxes
from .effects import Mode, example, name_of, tensors_in
from .masks import Masks
from .region import Fuser, Left, Region
from .report import Explanation, Finding
from .rows import find_losses, find_rows
from .seeds import draw_seeds_together
from .shadow import Shadow
from .tail import compile_with_tail
from .terms import Terms
from .warmup import compiling_kernels

_log = logging.getLogger(__name__)
# Their first argument is a body that is differentiated like the graph around it.
_WRAPPERS = ("tag_activation_checkpoint", "wrap")


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The entry point. `mode` and `options` are Inductor's."""
    if torch.is_grad_enabled():
        # Inductor keeps dead buffers for reuse up to the peak that it expects, and does not know
        # our workspaces. PyTorch's allocator reuses freed memory anyway.
        options = {"allow_buffer_reuse": False, **(options or {})}
    bypass_dispatcher(torch.ops.tilefuse.launch.default, launch_compiled)
    inductor, its_settings = prepare_inductor(mode, options)
    with its_settings:
        rewrite(module)
    with compiling_kernels(module):
        return compile_with_tail(module, lambda: inductor(module, inputs))


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Calls the model once, and says what `torch.compile(backend="tilefuse")` fuses in that call.

    Like `torch._dynamo.explain`, it clears what `torch.compile` holds in memory.
    """
    findings: list[Finding] = []

    def note(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        findings.extend(rewrite(module))
        return module.forward

    torch.compiler.reset()
    try:
        torch.compile(model, backend=note)(*args, **kwargs)
    finally:
        torch.compiler.reset()
    return Explanation(
        tuple(x for x in findings if x.kernel), tuple(x for x in findings if not x.kernel)
    )


def rewrite(module: GraphModule, mode: Mode | None = None) -> list[Finding]:
    """Changes the graph in place, and says what it took and what it left."""
    graph, findings = module.graph, []
    examples = tensors_in([example(node) for node in graph.nodes])
    fake_mode = next(filter(None, map(maybe_get_fake_mode, examples)), None)
    if fake_mode is None:
        return []
    if gradients := [node for node in graph.nodes if node.target is torch.autograd.grad]:
        return [Finding.of("other", gradients, reason="the graph may need second derivatives")]
    modes = effects.find_modes(graph, mode or Mode.current())
    for node in graph.nodes:
        if node.op == "call_function" and name_of(node) in _WRAPPERS:
            body = getattr(module, str(node.all_input_nodes[0].target))
            findings += rewrite(body, modes[node])

    def inline(kind: str, calls: Mapping[Node, Callable[..., Any]]) -> None:
        for call, function in calls.items():
            try:
                prepare.inline(call, function, modes, fake_mode)
            except Exception as error:
                findings.append(Finding.of(kind, [call], reason=_explain_failure(error)))

    inline("attention", layers.find_calls(graph, modes))
    try:
        prepare.remove_updates(graph, modes)
        prepare.expose_casts(graph, modes)
        _Rewriter(Shadow(module, modes, fake_mode), findings, is_body=mode is not None).run()
        draw_seeds_together(graph)
        inline("other", detours.find_calls(graph, modes))
    except Exception as error:
        # Each step leaves a graph that computes what it did.
        findings.append(Finding.of("other", (), reason=_explain_failure(error)))
    graph.lint()
    module.recompile()
    return findings


def _explain_failure(error: Exception) -> str:
    _log.debug("some ops are left to Inductor", exc_info=error)
    return str(error) if isinstance(error, (Left, Error)) else f"internal error: {error!r}"


class _Rewriter:
    def __init__(self, shadow: Shadow, findings: list[Finding], is_body: bool) -> None:
        self._shadow, self._fuser, self._is_body = shadow, Fuser(shadow), is_body
        self._pure: set[Node] = set()
        self._findings = findings
        self._reported: set[Node] = set()

    def run(self) -> None:
        shadow = self._shadow
        self._remove_unused()
        for call in flex.find_calls(shadow):
            self._attempt("attention", [call], functools.partial(flex.match, shadow, call))
        masks = Masks(Terms(shadow))
        for softmax, product in find_softmaxes(shadow):
            nodes = [shadow.source[x] for x in (product, softmax)]
            self._attempt(
                "attention", nodes, functools.partial(Attention.match, masks, softmax, product)
            )
        self._remove_unused()
        for region in itertools.chain(
            find_losses(shadow, has_tail=not self._is_body), find_rows(shadow)
        ):
            self._attempt(
                region.kind, region.members, functools.partial(cliffs.check_rows, shadow, region)
            )
        self._remove_unused()
        self._findings += self._list_others()

    def _attempt(self, kind: str, nodes: Collection[Node], find: Callable[[], Region]) -> None:
        self._pure.update(self._shadow.ops)
        try:
            region = find()
            kernel, graph = self._fuser.fuse(region)
            self._pure.update(region.members)
            self._findings.append(Finding.of(kind, region.members, kernel=kernel, graph=graph))
        except Exception as error:
            # Whatever went wrong, the nodes are still there for Inductor.
            self._findings.append(Finding.of(kind, nodes, reason=_explain_failure(error)))
            self._reported.update(nodes)

    def _remove_unused(self) -> None:
        shadow, graph = self._shadow, self._shadow.module.graph
        self._pure.update(shadow.ops)
        for node in reversed(graph.nodes):
            if not node.users and (node in self._pure or effects.is_shape_query(node)):
                graph.erase_node(node)
                for op in shadow.ops.pop(node, ()):
                    shadow.source.pop(op, None)

    def _list_others(self) -> list[Finding]:
        shadow, others = self._shadow, dict[str, list[Node]]()
        for node in shadow.module.graph.nodes:
            if node in shadow.ops and node not in shadow.base:
                reason = "no norm, attention, rotary embedding, gate or dropout is next to them"
            else:
                reason = shadow.refusals.get(node, "")
            if reason and node not in self._reported and name_of(node) not in _WRAPPERS:
                others.setdefault(reason, []).append(node)
        return [Finding.of("other", nodes, reason=reason) for reason, nodes in others.items()]
