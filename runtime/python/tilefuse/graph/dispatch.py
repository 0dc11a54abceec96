"""The operators through which PyTorch's compilers and dispatch modes see any function.

`tilefuse::call` is a call as the user made it. It decomposes, with its gradient, into
`tilefuse::launch`es, each of which runs the function or one half of a derived pair.
A function that overwrites arguments is `tilefuse::allocate` and `tilefuse::update` instead,
because PyTorch cannot functionalise an operator that both mutates and returns a list.
All carry the graph's source, escaped to one line, so a cached or exported program needs
nothing from the process that made it.
"""

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .._errors import ArgumentError
from .._private import counting_flops
from .flops import count_flops
from .signature import Signature


def _identify_build() -> str:
    """Keys PyTorch's caches, since another build may save other tensors for a backward pass."""
    with (Path(__file__).parents[1] / "lib" / "libtilefuse.so.0").open("rb") as library:
        # The first page holds the linker's build id.
        return hashlib.sha256(library.read(4096)).hexdigest()[:16]


BUILD = _identify_build()
_OPERANDS = "Tensor[] tensors, SymInt[] integers, float[] floats, str build"
library = torch.library.Library("tilefuse", "DEF")
for _schema in (
    f"call(str source, str name, bool memory_saving, {_OPERANDS}) -> Tensor[]",
    f"launch(str source, str name, str stage, {_OPERANDS}) -> Tensor[]",
    f"allocate(str source, str name, {_OPERANDS}) -> Tensor[]",
    f"update(str source, str name, Tensor(a!)[] results, {_OPERANDS}) -> ()",
):
    library.define(_schema, tags=[torch.Tag.pt2_compliant_tag])

_KINDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "t": ("a torch.Tensor", (torch.Tensor,)),
    "i": ("an integer", (int, torch.SymInt)),
    "f": ("a number", (int, float, torch.SymInt, torch.SymFloat)),
}
_NOT_FINITE = ("inf", "-inf", "nan")


def split(name: str, kinds: str, arguments: Sequence[Any]) -> tuple[list[Any], ...]:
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
    return lists["t"], lists["i"], _encode_floats(lists["f"])


def _encode_floats(floats: list[Any]) -> list[Any]:
    """AOTInductor cannot load inf or NaN. So each becomes 0, and its position and code follow."""
    finite, rest = list(floats), []
    for position, value in enumerate(floats):
        # Unlike `math.isfinite`, this takes a symbolic float.
        if value - value != 0:
            finite[position] = 0.0
            rest += [float(position), float(_NOT_FINITE.index(str(value)))]
    return finite + rest


def _decode_floats(encoded: Sequence[Any], count: int) -> list[Any]:
    floats = list(encoded[:count])
    for index in range(count, len(encoded), 2):
        floats[int(encoded[index])] = float(_NOT_FINITE[int(encoded[index + 1])])
    return floats


def join(kinds: str, lists: Sequence[Any]) -> tuple[Any, ...]:
    # AOTInductor passes None for an empty list.
    tensors, integers, floats = lists[0] or (), lists[1] or (), lists[2] or ()
    if len(tensors) == len(kinds):
        return tuple(tensors)
    floats = _decode_floats(floats, kinds.count("f"))
    rest = {"t": iter(tensors), "i": iter(integers), "f": iter(floats)}
    return tuple([next(rest[kind]) for kind in kinds])


def record_update(
    source: str, name: str, kinds: str, ties: Sequence[int | None], arguments: Sequence[Any]
) -> list[torch.Tensor]:
    lists = split(name, kinds, arguments)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in lists[0]):
        raise ArgumentError(f"{name}: a function that updates in place has no gradient")
    fresh = iter(torch.ops.tilefuse.allocate.default(source, name, *lists, BUILD))
    results = [next(fresh) if tie is None else arguments[tie] for tie in ties]
    read = [it for i, it in enumerate(arguments) if kinds[i] == "t" and i not in ties]
    torch.ops.tilefuse.update.default(source, name, results, read, *lists[1:], BUILD)
    return results


def _dispatch(signature: Signature, arguments: Sequence[Any]) -> tuple[torch.Tensor, ...]:
    source, name, stage = signature.address
    if signature.updated_positions:
        ties = [result.updates for result in signature.results]
        return tuple(record_update(source, name, signature.kinds, ties, arguments))
    lists = split(name, signature.kinds, arguments)
    # A trace for `jit` takes a change of mode for the user's wish, and has no such tensors.
    with torch.no_grad() if any(x.requires_grad for x in lists[0]) else contextlib.nullcontext():
        return tuple(torch.ops.tilefuse.launch.default(source, name, stage, *lists, BUILD))


def dispatch(signature: Signature, arguments: Sequence[Any]) -> tuple[torch.Tensor, ...]:
    """Launches through PyTorch's dispatcher, and records no gradient."""
    if torch.compiler.is_dynamo_compiling():
        return _dispatch(signature, arguments)
    ops = torch.ops.tilefuse.launch, torch.ops.tilefuse.update
    with counting_flops(ops, functools.partial(count_flops, signature, arguments)):
        return _dispatch(signature, arguments)
