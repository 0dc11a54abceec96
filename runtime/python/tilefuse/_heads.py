"""What the traced and the plain way to attention share. It imports nothing of the tracer."""

import torch
from torch import Tensor

from ._errors import ArgumentError

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
LARGEST_HEAD = 1024


def score_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def dropout_or_none(probability: float) -> float | None:
    if not 0 <= probability <= 1:
        raise ArgumentError(f"attention: dropout must be between 0 and 1, but is {probability}")
    return probability * 1.0 if probability > 0 else None


def scale_or_none(scale: float | None) -> float | None:
    if isinstance(scale, Tensor):
        raise ArgumentError("attention: scale must be a number; a score_mod can apply a tensor")
    return None if scale is None else torch.sym_float(scale)


def is_token_major(heads: Tensor) -> bool:
    return heads.stride(1) < heads.stride(2)


def swap(is_swapped: bool, *tensors: Tensor) -> list[Tensor]:
    return [tensor.transpose(1, 2) if is_swapped else tensor for tensor in tensors]


def is_eager() -> bool:
    """Whether a call runs now and once, as opposed to being recorded."""
    return not (torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack())


def is_readable(tensor: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and type(tensor) is Tensor
        and is_eager()
        and tensor.is_cpu
    )
