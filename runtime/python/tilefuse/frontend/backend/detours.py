"""Calls that PyTorch runs slowly in some shapes, each with a faster way to the same result."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.nn import functional

from ..._private import FakeTensor
from .effects import Mode, example, tensors_in
from .shadow import hint, same

# The copies of a table's gradient are then at most an eighth of the gradient that arrives.
_FEWEST_REPEATS = 8


def _look_up(input: Tensor, weight: Tensor, *_: Any, **__: Any) -> Tensor:
    """Each row of indices gets a copy of the table's gradient, so that few atomics collide."""
    rows = input.reshape(-1, input.shape[-1], 1).long()
    tables = weight.to(torch.promote_types(weight.dtype, torch.float32)).expand(
        rows.shape[0], -1, -1
    )
    found = tables.gather(1, rows.expand(-1, -1, weight.shape[1]))
    return found.to(weight.dtype).view(*input.shape, -1)


def _is_small_table(
    result: Tensor,
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> bool:
    is_plain = padding_idx is None and max_norm is None and not (scale_grad_by_freq or sparse)
    repeats = input.ndim > 1 and hint(input.shape[-1]) >= _FEWEST_REPEATS * hint(weight.shape[0])
    return is_plain and repeats and result.requires_grad and result.is_floating_point()


def _project_patches(
    channels_first: bool,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *_: Any,
    **__: Any,
) -> Tensor:
    """A convolution whose windows tile its input is a matmul."""
    sides, rank = weight.shape[2:], weight.ndim - 2
    for axis, side in reversed(list(enumerate(sides, 2))):
        count = input.shape[axis] // side
        input = input.narrow(axis, 0, count * side).unflatten(axis, (count, side))
    patches = input.permute(0, *range(2, 2 + 2 * rank, 2), *range(1, 2 + 2 * rank, 2))
    projected = functional.linear(patches.flatten(1 + rank), weight.flatten(1), bias).movedim(-1, 1)
    # Later views rely on the strides that PyTorch gave the result.
    return projected.contiguous() if channels_first else projected


def _has_patches(
    result: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> bool:
    sides = weight.shape[2:]

    def matches(option: Any, wanted: Any) -> bool:
        each = option if isinstance(option, (tuple, list)) else [option] * len(sides)
        return not isinstance(option, str) and same(each, wanted)

    return (
        # In f32, a convolution may use TF32 where a matmul may not.
        result.dtype.itemsize == 2
        and input.ndim == weight.ndim
        and hint(math.prod(sides)) > 1
        and matches(stride, sides)
        and matches(padding, [0] * len(sides))
        and matches(dilation, [1] * len(sides))
        and same(groups, 1)
        and (result.is_contiguous() or result.movedim(1, -1).is_contiguous())
    )


def find_calls(graph: Graph, modes: dict[Node, Mode]) -> dict[Node, Callable[..., Any]]:
    """Each with a function that takes its arguments."""
    found: dict[Node, Callable[..., Any]] = {}
    for node in graph.nodes:
        is_convolution = node.target in (torch.conv1d, torch.conv2d, torch.conv3d)
        if not (is_convolution or node.target is functional.embedding) or modes[node].transforms:
            continue
        result = example(node)
        arguments: Any = map_arg((node.args, node.kwargs), example)
        args, kwargs = arguments
        if not all(
            type(x) is FakeTensor and hint(x.numel()) for x in tensors_in([result, arguments])
        ):
            continue
        if is_convolution and _has_patches(result, *args, **kwargs):
            found[node] = functools.partial(_project_patches, result.is_contiguous())
        elif not is_convolution and _is_small_table(result, *args, **kwargs):
            found[node] = _look_up
    return found
