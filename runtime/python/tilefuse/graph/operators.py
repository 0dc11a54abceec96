"""What the operators run. Importing this registers them."""

import functools
from typing import Any

import torch

from .._private import count_dispatch_modes
from .autograd import Differentiable as Differentiable
from .dispatch import BUILD, join, library, record_update, split
from .signature import Description, compile_source
from .sizes import result_shapes


def record(description: Description, *arguments: Any) -> Any:
    """Adds a call to the graph that is being traced."""
    source, name, memory_saving, kinds, ties = description
    if any(tie is not None for tie in ties):
        results = record_update(source, name, kinds, ties, arguments)
    else:
        lists = split(name, kinds, arguments)
        results = torch.ops.tilefuse.call.default(source, name, memory_saving, *lists, BUILD)
    return results[0] if len(results) == 1 else tuple(results)


@functools.cache
def find_function(
    source: str, name: str, stage: str, memory_saving: bool = False
) -> Differentiable:
    """The function that has this `Signature.address`."""
    if stage:
        earlier, _, last = stage.rpartition("/")
        return find_function(source, name, earlier).find_stage(last)
    text = source.encode().decode("unicode_escape").encode(errors="replace")
    signature = next(it for it in compile_source(text, b"<source>") if it.name == name)
    return Differentiable(signature, memory_saving)


def _call(source: str, name: str, memory_saving: bool, *lists: Any) -> list[torch.Tensor]:
    function = find_function(source, name, "", memory_saving)
    return list(function.run(lists[0][0], join(function.signature.kinds, lists), None, True))


def _launch(source: str, name: str, stage: str, *lists: Any) -> list[torch.Tensor]:
    function = find_function(source, name, stage)
    return list(function.launch(lists[0][0], join(function.signature.kinds, lists), None, True))


def launch_compiled(source: str, name: str, stage: str, *lists: Any) -> Any:
    """Stands for `tilefuse::launch` in Inductor's code, whose tensors are plain."""
    if count_dispatch_modes():
        return torch.ops.tilefuse.launch.default(source, name, stage, *lists)
    return _launch(source, name, stage, *lists)


def allocate(source: str, name: str, stage: str, *lists: Any) -> list[torch.Tensor]:
    """The results that update no argument."""
    function = find_function(source, name, stage)
    signature = function.signature
    return [
        function.allocate(lists[0][0], tuple(shape), index)
        for index, shape in enumerate(result_shapes(signature, join(signature.kinds, lists)))
        if signature.results[index].updates is None
    ]


def _update(source: str, name: str, results: list[Any], read: Any, *scalars: Any) -> None:
    function = find_function(source, name, "")
    signature, rest = function.signature, iter(read or ())
    tied = {it.updates: result for it, result in zip(signature.results, results, strict=True)}
    tensors = [tied[i] if i in tied else next(rest) for i in signature.tensor_positions]
    function.launch(results[0], join(signature.kinds, [tensors, *scalars]), tuple(results), True)


library.impl("call", _call, "CompositeImplicitAutograd")
library.impl(
    "allocate",
    lambda source, name, *lists: allocate(source, name, "", *lists),
    "CompositeImplicitAutograd",
)
for _name, _real, _fake in (("launch", _launch, allocate), ("update", _update, lambda *_: None)):
    library.impl(_name, _real, "CompositeExplicitAutograd")
    library.impl(_name, torch.library.fallthrough_kernel, "Autograd")
    # `register_fake` would add 5 ms to every program's first call.
    library.impl(_name, _fake, "Meta")
