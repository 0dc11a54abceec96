"""LayerNorm and RMSNorm as modules."""

import copy
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.types import Device

from ..ops.norm_fallback import add_with_pytorch, normalize_with_pytorch
from ..ops.norm_graph import Recipe
from ..ops.norms import (
    autocast_output_type,
    check_probability,
    default_eps,
    draw_dropout,
    list_sizes,
    normalize,
)


class Norm(torch.nn.Module):
    """What both norms add to PyTorch's modules, which make the parameters."""

    if TYPE_CHECKING:  # TorchScript would hold the attributes to these types.
        _op: str
        normalized_shape: tuple[int, ...]
        eps: Any
        weight: Tensor
        bias: Tensor

    # PyTorch's constructors already register and reset the parameters.
    dropout = 0.0
    zero_centered = False
    round_before_weight = False
    out_dtype: torch.dtype | None = None
    memory_saving = False
    sequence_parallel = False

    # TorchScript gives a method one result type, so a caller's `norm(...)` picks one of these two.
    __overloads__ = {"forward": ["_script_norm", "_script_add_norm"]}  # noqa: RUF012
    __constants__ = [*torch.nn.LayerNorm.__constants__, "_op"]  # noqa: RUF012

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.forward is not Norm.forward:
            cls.__overloads__ = {}

    def _configure(self, **options: Any) -> None:
        check_probability(f"{type(self).__name__}: dropout", options["dropout"])
        vars(self).update(options)
        self.reset_parameters()
        self._mark_parameters()

    def reset_parameters(self) -> None:
        for name, parameter in self._parameters.items():
            if parameter is not None:
                torch.nn.init.constant_(parameter, name == "weight" and not self.zero_centered)

    def _mark_parameters(self) -> None:
        for parameter in self.parameters():
            is_marked = self.sequence_parallel or getattr(parameter, "sequence_parallel", False)
            parameter.sequence_parallel = is_marked  # type: ignore[attr-defined]

    # A parameter loses its mark when it is replaced, leaves the meta device or is copied.
    def register_parameter(self, name: str, param: Parameter | None) -> None:
        super().register_parameter(name, param)
        self._mark_parameters()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Norm":
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._mark_parameters()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._mark_parameters()

    def _choose_types(
        self, input: Tensor, summed: torch.dtype
    ) -> tuple[torch.dtype | None, torch.dtype | None]:
        """`Recipe.rounded_type` and `Recipe.out_dtype`, given the type of what is normalised."""
        # TorchScript compiles this too, and sees that a value is not None only in a local.
        out_dtype = self.out_dtype
        if self.round_before_weight:
            weight = self.weight
            if weight is not None:
                wider = torch.promote_types(summed, weight.dtype)
                return summed, wider if out_dtype is None else out_dtype
        if out_dtype is None:
            return None, autocast_output_type(self._op, input)
        return None, out_dtype

    @overload
    def forward(self, input: Tensor, residual: None = None) -> Tensor: ...
    @overload
    def forward(self, input: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]: ...
    def forward(self, input: Tensor, residual: Tensor | None = None) -> Any:
        """The norm of `dropout(input) + residual`. With a residual, that sum comes second."""
        adds = residual is not None
        summed = (
            input.dtype if residual is None else torch.promote_types(input.dtype, residual.dtype)
        )
        rounded_type, out_dtype = self._choose_types(input, summed)
        return normalize(
            Recipe(self._op, self.zero_centered, rounded_type, out_dtype, adds, self.memory_saving),
            input,
            self.normalized_shape,
            self.weight,
            self.bias if self._op == "layer_norm" else None,
            default_eps(input) if self.eps is None else self.eps,
            residual,
            draw_dropout(self.dropout, self.training, input),
        )

    def __prepare_scriptable__(self) -> "Norm":
        """A norm that is scripted by itself has no caller to pick, and needs a real `forward`."""
        is_root = sys._getframe(2).f_code.co_name == "call_prepare_scriptable_func"
        if not (is_root and self.__overloads__):
            return self
        twin = copy.copy(self)
        vars(twin).update(__overloads__={}, forward=twin._script_forward)
        return twin

    @property
    def _script_overloads(self) -> None:
        """Has them compiled. With `torch.jit.export`, a trace would compile them, and all hooks."""
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            self._script_norm(torch.empty(0))
            self._script_add_norm(torch.empty(0), torch.empty(0))

    def _script_forward(
        self, input: Tensor, residual: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        if residual is None:
            return self._script_norm(input)
        return self._script_add_norm(input, residual)

    def _script_norm(self, input: Tensor, residual: None = None) -> Tensor:
        return self._script_add_norm(input, None)[0]

    def _script_add_norm(self, input: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        dropout = float(self.dropout) if self.training else 0.0
        adding = Recipe(self._op, returns_sum=residual is not None)
        total, summed = add_with_pytorch(adding, input, residual, dropout, None)
        rounded_type, out_dtype = self._choose_types(input, summed)
        recipe = Recipe(
            self._op, self.zero_centered, rounded_type, summed if out_dtype is None else out_dtype
        )
        bias = self.bias if hasattr(self, "bias") else None
        eps = default_eps(input) if self.eps is None else float(self.eps)
        row = list(self.normalized_shape)
        return normalize_with_pytorch(recipe, total, row, self.weight, bias, eps), total

    def extra_repr(self) -> str:
        options = "dropout zero_centered round_before_weight out_dtype memory_saving"
        chosen = [name for name in [*options.split(), "sequence_parallel"] if getattr(self, name)]
        return ", ".join([super().extra_repr(), *(f"{it}={getattr(self, it)}" for it in chosen)])


class LayerNorm(Norm, torch.nn.LayerNorm):  # type: ignore[misc]
    """`torch.nn.LayerNorm`, with the same state dict, and options of its own.

    Args:
        dropout: the probability with which training drops inputs, before any residual is added.
        zero_centered: scale by `1 + weight`, added in f32, and start the weight at 0.
        round_before_weight: round the normalised value to the input's type first, as Llama does.
            The result then has the wider of the input's and the weight's type.
        out_dtype: the type of the normalised result.
        memory_saving: keep the output for the backward pass, instead of the input.
        sequence_parallel: set that attribute of the parameters, by which Megatron sums gradients.
            DTensor needs no option.
    """

    _op = "layer_norm"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dropout: float = 0.0,
        zero_centered: bool = False,
        round_before_weight: bool = False,
        out_dtype: torch.dtype | None = None,
        memory_saving: bool = False,
        sequence_parallel: bool = False,
    ) -> None:
        super().__init__(list_sizes(normalized_shape), eps, elementwise_affine, bias, device, dtype)
        self._configure(
            dropout=dropout,
            zero_centered=zero_centered,
            round_before_weight=round_before_weight,
            out_dtype=out_dtype,
            memory_saving=memory_saving,
            sequence_parallel=sequence_parallel,
        )


class RMSNorm(Norm, torch.nn.RMSNorm):  # type: ignore[misc]
    """`torch.nn.RMSNorm`, with the same state dict, and the options of `LayerNorm`."""

    _op = "rms_norm"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dropout: float = 0.0,
        zero_centered: bool = False,
        round_before_weight: bool = False,
        out_dtype: torch.dtype | None = None,
        memory_saving: bool = False,
        sequence_parallel: bool = False,
    ) -> None:
        super().__init__(list_sizes(normalized_shape), eps, elementwise_affine, device, dtype)
        self._configure(
            dropout=dropout,
            zero_centered=zero_centered,
            round_before_weight=round_before_weight,
            out_dtype=out_dtype,
            memory_saving=memory_saving,
            sequence_parallel=sequence_parallel,
        )
