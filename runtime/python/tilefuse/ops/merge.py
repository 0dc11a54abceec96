"""Joins attention over parts of the keys."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._errors import ArgumentError
from ..frontend.trace.program import Program


def _merge(outputs: Sequence[Tensor], lses: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    first = outputs[0]
    for output, lse in zip(outputs, lses, strict=True):
        if output.ndim == 0 or output.shape != first.shape or lse.shape != first.shape[:-1]:
            raise ArgumentError(
                f"merge_attention: each output must be {list(first.shape)}, and its lse the same"
                f" without the last axis; got {list(output.shape)} and {list(lse.shape)}"
            )
        if not (output.is_floating_point() and lse.is_floating_point()):
            given = f"{output.dtype} and {lse.dtype}"
            raise ArgumentError(f"merge_attention: expected floats, got {given}")
    output_type = functools.reduce(torch.promote_types, [output.dtype for output in outputs])
    wide = functools.reduce(torch.promote_types, [x.dtype for x in lses], torch.float32)
    wide = torch.promote_types(wide, output_type)

    peak = functools.reduce(torch.maximum, [lse.detach().to(wide) for lse in lses])
    is_empty = peak == -math.inf
    weights = [(lse.to(wide) - torch.where(is_empty, 0, peak)).exp() for lse in lses]
    total = torch.where(is_empty, 1, functools.reduce(torch.add, weights))
    # An empty part's output need never have been written.
    terms = [
        (weight / total)[..., None] * torch.where((lse == -math.inf)[..., None], 0, output).to(wide)
        for output, lse, weight in zip(outputs, lses, weights, strict=True)
    ]
    return functools.reduce(torch.add, terms).to(output_type), peak + total.log()


_MERGE = Program(_merge, "merge_attention", fixes_widths=True)


def merge_attention(outputs: Sequence[Tensor], lses: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The output and log-sum-exp over all keys, from those over disjoint parts of them.

    Outputs are [..., dimension] and their log-sum-exps [...]. A row whose log-sum-exp is minus
    infinity saw no key, and its output is ignored. Give `sinks` to one part only.
    """
    if len(outputs) != len(lses) or len(outputs) == 0:
        counts = f"{len(outputs)} outputs and {len(lses)} lses"
        raise ArgumentError(f"merge_attention: expected one or more pairs, got {counts}")
    output, lse = _MERGE(list(outputs), list(lses))
    return output, lse
