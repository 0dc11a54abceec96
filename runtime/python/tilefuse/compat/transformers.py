"""An attention implementation for Hugging Face Transformers."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._attend import attend
from .._errors import ArgumentError
from .._heads import dropout_or_none, scale_or_none
from .._trace.program import Program
from .._trace.tape import RegionFunction
from .._traced_sdpa import dense_reader, stretched_axes

__all__ = ["register"]

# Models pass on all of their own arguments. These add nothing to what the mask says.
_IRRELEVANT = frozenset(
    "cache_position deterministic labels logits_to_keep max_length_k max_length_q "
    "num_items_in_batch output_hidden_states output_router_logits position_ids return_dict "
    "seq_idx shift_labels token_type_ids use_cache".split()
)


class _NoDenseMask(ArgumentError, AttributeError):
    """The second base lets `hasattr` answer no."""


class _Mask:
    """What a model gets in place of a dense mask, and hands on to its attention layers."""

    ndim = 4

    def __init__(
        self,
        shape: tuple[int, ...],
        function: Callable[..., Tensor],
        query_offset: int | Tensor,
        key_offset: int,
        padding: Tensor | None,
    ) -> None:
        self.shape = shape
        self.function = function
        # A static cache counts up in place, before the first layer reads this.
        self.query_offset = (
            query_offset.clone() if isinstance(query_offset, Tensor) else query_offset
        )
        self.key_offset = key_offset
        self.padding = None if padding is None else padding[:, key_offset:]

    @staticmethod
    def _refuse(*_: Any, **__: Any) -> NoReturn:
        raise _NoDenseMask(
            "this model computes with its attention mask, but tilefuse builds none; "
            "use another attn_implementation"
        )

    # A method of tensors, a function of PyTorch's, or an operator.
    __getattr__ = __torch_function__ = __getitem__ = __invert__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __and__ = __or__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse


def _make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    *,
    mask_function: Callable[..., Tensor],
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | _Mask | None = None,
    **_: Any,
) -> _Mask:
    # With a static cache, `generate` makes the mask and the model then asks for it again.
    if isinstance(attention_mask, _Mask):
        return attention_mask
    shape = batch_size, 1, q_length, kv_length
    return _Mask(shape, mask_function, q_offset, kv_offset, attention_mask)


def _body(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask_function: Callable[..., Tensor] | None,
    offsets: tuple[Any, ...],
    padding: Tensor | None,
    dense: list[tuple[Tensor, tuple[bool, ...]]],
    sequence_ids: tuple[Tensor, ...],
    is_causal: bool,
    window: int | None,
    softcap: float | None,
    scale: float | None,
    sinks: Tensor | None,
    dropout: float | None,
) -> Tensor:
    query, key, value = [heads.transpose(1, 2) for heads in (query, key, value)]
    biases: list[Callable[..., Tensor]] = []
    tests: list[Callable[..., Tensor]] = []
    for tensor, stretched in dense:
        read = dense_reader(tensor, stretched, (*query.shape[:3], key.shape[2]))
        (tests if tensor.dtype == torch.bool else biases).append(read)
    if mask_function is not None:
        tests.append(lambda b, h, q, k, *_: mask_function(b, h, q + offsets[0], k + offsets[1]))
    if padding is not None:
        tests.append(lambda b, h, q, k, *_: padding[b, k].bool())
    if sequence_ids:
        tests.append(lambda b, h, q, k, *_: sequence_ids[0][b, q] == sequence_ids[1][b, k])
    if is_causal:
        tests.append(lambda b, h, q, k, queries, keys: k <= q + (keys - queries))
    if window is not None:
        tests.append(lambda b, h, q, k, queries, keys: (q + (keys - queries) - k).abs() < window)

    def score(value: Tensor, *positions: Tensor) -> Tensor:
        if softcap is not None:
            value = softcap * torch.tanh(value / softcap)
        for bias in biases:
            value = value + bias(*positions)
        return value

    def mask(*positions: Tensor) -> Tensor:
        visible = tests[0](*positions)
        for test in tests[1:]:
            visible = visible & test(*positions)
        return visible

    result = attend(
        query,
        key,
        value,
        score=score if biases or softcap is not None else None,
        mask=mask if tests else None,
        scale=scale,
        sinks=sinks,
        dropout=dropout,
    )
    return result.output.transpose(1, 2)


_ATTENTION = Program(_body, "transformers_attention", varying=("offsets", "scale", "dropout"))


def _sequence_ids(offsets: Tensor, heads: Tensor) -> Tensor:
    tokens = torch.arange(heads.shape[0] * heads.shape[2], device=heads.device)
    return torch.bucketize(tokens, offsets.to(tokens), right=True).view(heads.shape[0], -1)


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | _Mask | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name, given in others.items():
        if not (given is None or given is False or name in _IRRELEVANT):
            raise ArgumentError(f"tilefuse cannot honour '{name}'; use another attn_implementation")
    function, offsets, padding, dense = None, (), None, [position_bias]
    if isinstance(attention_mask, _Mask):
        function = RegionFunction(attention_mask.function, query, False)
        offsets = attention_mask.query_offset, attention_mask.key_offset  # type: ignore[assignment]
        padding = attention_mask.padding
    elif attention_mask is not None:
        if not isinstance(attention_mask, Tensor) or attention_mask.ndim != 4:
            raise ArgumentError("a mask that the model makes itself must be a tensor with 4 axes")
        dense.append(attention_mask[..., : key.shape[2]])
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    sequence_ids: tuple[Tensor, ...] = ()
    if cu_seq_lens_q is not None:
        keys = cu_seq_lens_q if cu_seq_lens_k is None else cu_seq_lens_k
        sequence_ids = _sequence_ids(cu_seq_lens_q, query), _sequence_ids(keys, key)

    shape = *query.shape[:3], key.shape[2]
    output = _ATTENTION(
        *[heads.transpose(1, 2) for heads in (query, key, value)],
        function,
        offsets,
        padding,
        [(tensor, stretched_axes(tensor, shape)) for tensor in dense if tensor is not None],
        sequence_ids,
        # A mask has both already.
        bool(is_causal) and attention_mask is None,
        sliding_window if attention_mask is None else None,
        softcap or None,
        scale_or_none(scaling),
        s_aux,
        dropout_or_none(dropout),
    )
    return output, None


def register() -> None:
    """Makes `attn_implementation="tilefuse"` available to all models."""
    from transformers import AttentionInterface, AttentionMaskInterface, __version__

    # Older ones give a mask function other arguments.
    if [int(part) for part in __version__.split(".")[:2]] < [5, 4]:
        raise ImportError(f"tilefuse needs Transformers 5.4 or later, but found {__version__}")
    AttentionInterface.register("tilefuse", _attention)
    AttentionMaskInterface.register("tilefuse", _make_mask)
