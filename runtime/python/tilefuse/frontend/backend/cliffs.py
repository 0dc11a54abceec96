"""Work that PyTorch is known to run faster on a GPU. Each check raises Left with the reason."""

from collections.abc import Sequence
from typing import Any

import torch

from ..heads import LARGEST_HEAD
from .effects import example, tensors_in
from .region import Left, Region
from .rows import NORMS
from .shadow import REDUCTIONS, Shadow, count_elements, hint, op_name, value
from .terms import Term

_LARGEST_TUNED_HEAD = 256
_SHORTEST_BIASED = 64
_WIDEST_ROW, _WIDEST_LOGITS = 65536, 262144
_VECTOR = 8


def _major_capability(device: torch.device) -> int | None:
    is_cuda = torch.cuda.is_available() and not torch.version.hip
    return torch.cuda.get_device_capability(device)[0] if is_cuda else None


def check_heads(device: torch.device, dtype: torch.dtype, dimensions: Sequence[Any]) -> None:
    largest = LARGEST_HEAD if device.type == "cpu" else _LARGEST_TUNED_HEAD
    if max(map(hint, dimensions)) > largest:
        raise Left(f"its heads are larger than {largest}")
    if device.type != "cpu" and dtype.itemsize > 2:
        raise Left("on a GPU, only 16-bit attention is sure to be faster than PyTorch's")


def check_builtin(device: torch.device, keys: Any, score: Term) -> None:
    """For `scaled_dot_product_attention`, which has fused kernels of PyTorch's."""
    if device.type == "cpu":
        return
    reads = [term for term in score.walk() if term.op == "read"]
    if not reads and _major_capability(device) == 10:
        raise Left("on sm_100, PyTorch's plain attention has faster matrix instructions")
    has_bias = any(x.dtype.is_floating_point and {"query", "key"} <= x.needs for x in reads)
    # Only Hopper has small tiles.
    if has_bias and hint(keys) < _SHORTEST_BIASED and _major_capability(device) != 9:
        raise Left("PyTorch is faster for short sequences with a dense bias")


def _shares_logits(shadow: Shadow, region: Region) -> bool:
    read = {shadow.owner(x) for member in region.members for x in member.all_input_nodes}
    logits = max(read.difference(region.members), key=count_elements)
    return example(logits).requires_grad and any(
        not region.runs_last
        if other.op == "output"
        else any(x.requires_grad for x in tensors_in(example(other)))
        for other in set(shadow.readers(logits)).difference(region.members)
    )


def check_rows(shadow: Shadow, region: Region) -> Region:
    results = tensors_in([example(node) for node in region.results])
    if results[0].is_cpu:
        return region
    if any(result.dtype == torch.float64 for result in results):
        raise Left("f64 is slow on a GPU")
    if region.kind in ("gate", "dropout") and any(result.requires_grad for result in results):
        raise Left("without a norm, Inductor is as fast in training on a GPU")
    if region.kind == "loss" and _shares_logits(shadow, region):
        raise Left("its logits have another gradient, which Inductor adds in the same pass")
    widest = _WIDEST_LOGITS if region.kind == "loss" else _WIDEST_ROW
    for op in (op for member in region.members for op in shadow.ops[member]):
        if op_name(op) in (*NORMS, *REDUCTIONS):
            rows = value(op.args[0])
            if hint(rows.shape[-1]) > widest:
                raise Left(f"rows longer than {widest} do not stay on the chip")
            if region.kind == "loss" and rows.ndim > 1 and hint(rows.shape[-1]) % _VECTOR:
                raise Left(f"its classes are no multiple of {_VECTOR}, so loads would be narrow")
    return region
