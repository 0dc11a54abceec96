"""Calls of compiled functions in a trace, such as those behind `tilefuse.layer_norm`.

The callee's ops are copied into the graph under new names, so they fuse with those around them.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node

from .._generated import tensor_type
from .._ops import _find_function, _join
from .._signature import Parameter
from .origin import Unsupported
from .text import Value

if TYPE_CHECKING:
    from .translate import Translator

_VALUE = r"%[\w.$-]*[\w.$]"
_ALIAS = re.compile(r"^\s*(![\w.]+)\s*=\s*(.+?)\s*$", re.MULTILINE)
_FUNCTION = (
    r"@{name}\s*\((?P<header>.*?)\{{\s*?(?P<body>%.*?)?\b(func\.)?return\s(?P<results>[^:]*):"
)


def _parse(source: str, name: str) -> tuple[list[str], str, list[str]]:
    """The names of the arguments, the ops, and the names of the results."""
    source = re.sub(r"//.*", "", source.removeprefix("\ufeff").replace("\r", "\n"))
    for alias, meaning in reversed(_ALIAS.findall(source)):
        source = re.sub(rf"{re.escape(alias)}(?![\w.])", meaning, source)
    parts = re.search(_FUNCTION.format(name=name), source, re.DOTALL)
    if parts is None:
        raise Unsupported(f"the source of '{name}' must be in MLIR's usual, custom syntax")
    header, body, results = (parts[part] or "" for part in ("header", "body", "results"))
    return re.findall(_VALUE, header), body, re.findall(rf"{_VALUE}(?:#\d+)?", results)


def _declared_type(parameter: Parameter) -> str:
    return tensor_type(parameter.shape or (), getattr(torch, parameter.dtype))


def _retype(t: "Translator", name: str, source: str, target: str, like: Value) -> str:
    """Changes which sizes a type leaves open."""
    if source == target:
        return name
    is_open = [size == "?" for size in re.findall(r"(\?|\d+)x", target)]
    sizes = [t.graph.size(n).name for n, wanted in zip(like.axes, is_open, strict=True) if wanted]
    clause = f" sizes({', '.join(sizes)})" if sizes else ""
    return t.graph.write(f"fuse.reshape {name}{clause} : {source} -> {target}", like.dtype).name


def call(t: "Translator", node: Node, source: str, name: str, _: str, *lists: Any) -> list[Value]:
    function = _find_function(source, name, False)
    graph = t.graph
    parameters, body, returned = _parse(function._signature.source, name)
    operands: Sequence[Any] = _join(function._signature.kinds, lists)
    names = {}
    for own, parameter, operand in zip(parameters, function.arguments, operands, strict=True):
        if parameter.shape is None:
            names[own] = graph.convert(t.operand(operand), getattr(torch, parameter.dtype)).name
        else:
            names[own] = _retype(t, operand.name, operand.type, _declared_type(parameter), operand)
    prefix = f"%{name}{next(graph.names)}."

    def rename(text: str) -> str:
        return re.sub(_VALUE, lambda match: names.get(match[0], prefix + match[0][1:]), text)

    graph.lines += [line.removeprefix("  ") for line in rename(body).splitlines() if line.strip()]
    results = []
    for own, declared, example in zip(returned, function.results, node.meta["val"], strict=True):
        like = Value("", example.dtype, t.shape(example))
        result = _retype(t, rename(own), _declared_type(declared), like.type, like)
        results.append(Value(result, like.dtype, like.shape))
    return results
