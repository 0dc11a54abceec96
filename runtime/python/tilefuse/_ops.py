"""The two operators through which PyTorch's compilers and dispatch modes see any function.

`tilefuse::call` is a call as the user made it. It decomposes, with its gradient, into
`tilefuse::launch`es, each of which runs the function or one half of a derived pair.
Both carry the graph's source, so a cached or exported program needs nothing from the
process that made it.
"""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ._errors import ArgumentError
from ._function import Description, Function
from ._module import compile
from ._torch import Torch


def _identify_build() -> str:
    """Keys PyTorch's caches, since another build may save other tensors for a backward pass."""
    with (Path(__file__).parent / "lib" / "libtilefuse.so.0").open("rb") as library:
        # The first page holds the linker's build id.
        return hashlib.sha256(library.read(4096)).hexdigest()[:16]


_BUILD = _identify_build()
_OPERANDS = "Tensor[] tensors, SymInt[] integers, float[] floats, str build"
_library = torch.library.Library("tilefuse", "DEF")
for _schema in (
    "call(str source, str name, bool memory_saving",
    "launch(str source, str name, str stage",
):
    _library.define(f"{_schema}, {_OPERANDS}) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])

_KINDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "t": ("a torch.Tensor", (torch.Tensor,)),
    "i": ("an integer", (int, torch.SymInt)),
    "f": ("a number", (int, float, torch.SymInt, torch.SymFloat)),
}


def _split(name: str, kinds: str, arguments: Sequence[Any]) -> tuple[list[Any], ...]:
    """Sorts arguments into the operators' three lists."""
    lists: dict[str, list[Any]] = {"t": [], "i": [], "f": []}
    for position, (kind, value) in enumerate(zip(kinds, arguments, strict=True)):
        expected, types = _KINDS[kind]
        if not isinstance(value, types):
            raise ArgumentError(f"{name}: argument {position}: expected {expected}")
        if kind == "f":
            value = torch.sym_float(value)
        elif isinstance(value, bool):
            value = int(value)
        lists[kind].append(value)
    return lists["t"], lists["i"], lists["f"]


def _join(kinds: str, lists: Sequence[Any]) -> tuple[Any, ...]:
    rest = dict(zip("tif", map(iter, lists), strict=False))
    return tuple([next(rest[kind]) for kind in kinds])


def record(description: Description, *arguments: Any) -> Any:
    """Calls a function as one node of the graph that is being traced."""
    source, name, memory_saving, kinds = description
    lists = _split(name, kinds, arguments)
    results = torch.ops.tilefuse.call.default(source, name, memory_saving, *lists, _BUILD)
    return results[0] if len(results) == 1 else tuple(results)


def dispatch(function: Torch, arguments: Sequence[Any]) -> tuple[torch.Tensor, ...]:
    """Launches through PyTorch's dispatcher, and records no gradient."""
    source, name, stage = function.address
    lists = _split(name, function.signature.kinds, arguments)
    with torch.no_grad():
        return tuple(torch.ops.tilefuse.launch.default(source, name, stage, *lists, _BUILD))


@functools.cache
def _find_function(source: str, name: str, memory_saving: bool) -> Function:
    function: Function = getattr(compile(source, memory_saving=memory_saving), name)
    return function


@functools.cache
def _find_stage(source: str, name: str, stage: str) -> Torch:
    function = _find_function(source, name, False)
    return function._autograd.find_stage(stage) if stage else Torch(function._signature)


def _call(source: str, name: str, memory_saving: bool, *lists: Any) -> list[torch.Tensor]:
    function = _find_function(source, name, memory_saving)
    return list(function._run(_join(function._signature.kinds, lists), None, True))


def _launch(source: str, name: str, stage: str, *lists: Any) -> list[torch.Tensor]:
    function = _find_stage(source, name, stage)
    return list(function.launch(lists[0][0], _join(function.signature.kinds, lists), None, True))


def _launch_without_data(source: str, name: str, stage: str, *lists: Any) -> list[torch.Tensor]:
    from ._sizes import result_shapes

    function = _find_stage(source, name, stage)
    shapes = result_shapes(function.signature, _join(function.signature.kinds, lists))
    return [function.allocate(lists[0][0], tuple(shape), i) for i, shape in enumerate(shapes)]


_library.impl("call", _call, "CompositeImplicitAutograd")
_library.impl("launch", _launch, "CompositeExplicitAutograd")
_library.impl("launch", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("tilefuse::launch", _launch_without_data, lib=_library)
