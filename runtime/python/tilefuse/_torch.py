"""Calls on PyTorch tensors."""

from typing import Any

import torch
from torch.autograd import forward_ad

from ._errors import Error
from ._framework import Framework
from ._signature import Signature


class Torch(Framework):
    def __init__(self, signature: Signature) -> None:
        if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            raise Error(f"tilefuse needs PyTorch 2.10 or later, and this is {torch.__version__}")
        super().__init__(signature)
        self._types: dict[int | None, torch.dtype] = {
            index: getattr(torch, result.dtype) for index, result in enumerate(signature.results)
        }
        self._is_differentiable = any(dtype.is_floating_point for dtype in self._types.values())
        self._types[None] = torch.uint8

    def accept(
        self, like: torch.Tensor, arguments: tuple[Any, ...], out: tuple[Any, ...] | None
    ) -> tuple[Any, ...]:
        # Looking at the level spares a slow search for tangents in every call.
        may_be_dual = getattr(forward_ad, "_current_level", 0) >= 0
        for position in self.signature.tensor_positions:
            tensor = arguments[position]
            if not isinstance(tensor, torch.Tensor) or tensor.is_neg() or may_be_dual:
                self._check(self.signature.argument_label(position), tensor)
        if out is not None:
            for index, tensor in enumerate(out):
                self._check(f"out[{index}]", tensor)
                if tensor.requires_grad and torch.is_grad_enabled():
                    raise self.signature.error(f"out[{index}] must not require a gradient")
            # Lets autograd notice if it had saved the old values.
            torch.autograd.graph.increment_version(out)
        self.follow_thread_count(like)
        return arguments

    def follow_thread_count(self, like: torch.Tensor) -> None:
        if like.is_cpu:
            self.use_threads(torch.get_num_threads())

    def needs_gradients(self, arguments: tuple[Any, ...]) -> bool:
        for position in self.signature.tensor_positions:
            if arguments[position].requires_grad:
                return self._is_differentiable and torch.is_grad_enabled()
        return False

    def allocate(self, like: torch.Tensor, shape: tuple[int, ...], index: int | None) -> Any:
        return like.new_empty(shape, dtype=self._types[index])

    def _check(self, label: str, tensor: object) -> None:
        if not isinstance(tensor, torch.Tensor):
            raise self.signature.wrong_kind(label, "a torch.Tensor", tensor)
        if tensor.is_neg():
            raise self.signature.error(f"{label} is a lazily negated view; pass its resolve_neg()")
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise self.signature.error(f"{label} has a tangent, but only reverse mode is supported")
