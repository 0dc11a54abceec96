"""Calls on PyTorch tensors."""

from typing import Any

import torch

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
        self._types[None] = torch.uint8

    def accept(
        self, like: torch.Tensor, arguments: tuple[Any, ...], out: tuple[Any, ...] | None
    ) -> tuple[Any, ...]:
        for position in self.signature.tensor_positions:
            tensor = arguments[position]
            if not isinstance(tensor, torch.Tensor) or tensor.requires_grad or tensor.is_neg():
                self._check(self.signature.argument_label(position), tensor)
        if out is not None:
            for index, tensor in enumerate(out):
                self._check(f"out[{index}]", tensor)
            # Lets autograd notice if it had saved the old values.
            torch.autograd.graph.increment_version(out)
        if like.is_cpu:
            self.use_threads(torch.get_num_threads())
        return arguments

    def allocate(self, like: torch.Tensor, shape: tuple[int, ...], index: int | None) -> Any:
        return like.new_empty(shape, dtype=self._types[index])

    def _check(self, label: str, tensor: object) -> None:
        if not isinstance(tensor, torch.Tensor):
            raise self.signature.wrong_kind(label, "a torch.Tensor", tensor)
        if tensor.requires_grad and torch.is_grad_enabled():
            raise self.signature.error(
                f"{label} requires a gradient, and only the forward pass is compiled; "
                "call under torch.no_grad(), or detach it"
            )
        if tensor.is_neg():
            raise self.signature.error(f"{label} is a lazily negated view; pass its resolve_neg()")
