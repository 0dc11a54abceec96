"""An attention implementation for Hugging Face Transformers."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, NoReturn, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._errors import ArgumentError
from .._private import constant_result
from ..frontend.attend import attend
from ..frontend.heads import dropout_or_none, scale_or_none
from ..frontend.record.tape import RegionFunction
from ..frontend.sdpa import dense_reader, stretched_axes
from ..frontend.trace.program import Program

__all__ = ["register"]

# Models pass on all of their callers' keywords. These ask Transformers' own kernels for the
# probabilities, for sparse attention, or for a paged cache.
_UNSUPPORTED = frozenset(
    "output_attentions indices block_indices block_table cache_seqlens k_cache v_cache read_index "
    "write_index".split()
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
        self.visible_keys = self.padding
        # A static cache has more slots than the mask has tokens.
        if self.padding is not None and self.padding.shape[1] < shape[3]:
            self.visible_keys = pad(self.padding, (0, shape[3] - self.padding.shape[1]))
        # The positions that the first layer saw, and the documents that it found in them.
        self.packing: tuple[Tensor, tuple[Tensor, Tensor]] | None = None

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
    window: tuple[int, int],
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
    if window[0] >= 0:
        tests.append(lambda b, h, q, k, queries, keys: k >= q + (keys - queries) - window[0])
    if window[1] >= 0:
        tests.append(lambda b, h, q, k, queries, keys: k <= q + (keys - queries) + window[1])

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


def _broadcast_keys(visible: Tensor, key: Tensor) -> Tensor:
    batch, _, keys, _ = key.shape
    if visible.shape[1] < keys or (visible.shape[0] != 1 and visible.shape[0] != batch):
        raise ArgumentError(
            f"attention_mask: {list(visible.shape)} does not cover {batch} x {keys} keys"
        )
    return visible if visible.shape[0] == batch else visible.expand(batch, -1)


def _sequence_ids(offsets: Tensor, heads: Tensor) -> Tensor:
    tokens = torch.arange(heads.shape[0] * heads.shape[2], device=heads.device)
    return torch.bucketize(tokens, offsets.to(tokens), right=True).view(heads.shape[0], -1)


def _find_documents(
    positions: Tensor, mask: _Mask | None, query: Tensor, key: Tensor
) -> tuple[Tensor, Tensor]:
    """Numbers the document of each query and key, by the rules of `flash_attention_2`.

    A document starts wherever the lowest position recurs, unless there is padding. Cached tokens
    belong to the first. The host reads no value, so input that is not packed is one document.
    """
    if mask is not None and mask.packing is not None and mask.packing[0] is positions:
        return mask.packing[1]
    batch, _, queries, _ = query.shape
    keys = key.shape[2]
    starts = positions == positions.amin(1, keepdim=True)
    if mask is not None and mask.padding is not None:
        starts = starts & mask.padding.all()
    counts = starts.to(query.device).cumsum(1, dtype=torch.int32)
    ids = (counts - counts[:, :1]).expand(batch, -1)
    cached = keys - queries if mask is None else mask.query_offset - mask.key_offset
    nearest_query = (torch.arange(keys, device=query.device) - cached).clamp(0, queries - 1)
    documents = ids, ids[:, nearest_query]
    # Dynamo allows no side effect in a checkpointed layer.
    if mask is not None and not torch.compiler.is_compiling():
        mask.packing = positions, documents
    return documents


def _may_be_packed(positions: object, query: Tensor, key: Tensor, is_causal: bool) -> bool:
    """Cross attention and vision towers get the text's positions too, so shapes must fit."""
    batch, _, queries, _ = query.shape
    if not isinstance(positions, Tensor) or positions.ndim != 2 or queries < 2:
        return False
    if positions.shape[1] != queries or (positions.shape[0] != 1 and positions.shape[0] != batch):
        return False
    # Transformers splits the rows of a larger batch only in a decoder.
    return is_causal or (batch == 1 and queries == key.shape[2])


@constant_result
def _is_unsupported(keyword: str, model_file: str) -> bool:
    """Whatever a model's own attention function names can change its result."""
    eager = getattr(sys.modules.get(model_file), "eager_attention_forward", None)
    return keyword in _UNSUPPORTED or (
        eager is not None and keyword in inspect.signature(eager).parameters
    )


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | _Mask | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | tuple[int, int] | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    position_ids: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name, given in others.items():
        is_set = given is not None and given is not False
        if is_set and _is_unsupported(name, type(module).forward.__module__):
            raise ArgumentError(f"tilefuse cannot honour '{name}'; use another attn_implementation")
    function, offsets, padding, dense = None, (), None, [position_bias]
    if isinstance(attention_mask, _Mask):
        function = RegionFunction(attention_mask.function, query, False)
        offsets = attention_mask.query_offset, attention_mask.key_offset  # type: ignore[assignment]
        if attention_mask.visible_keys is not None:
            padding = _broadcast_keys(attention_mask.visible_keys, key)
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
    elif not isinstance(attention_mask, Tensor) and _may_be_packed(
        position_ids, query, key, bool(is_causal)
    ):
        sequence_ids = _find_documents(cast(Tensor, position_ids), attention_mask, query, key)
    # As in flash-attn: how far a query sees to the left and to the right, or -1 for no limit.
    if sliding_window is None or attention_mask is not None:
        sliding_window = -1, -1
    elif not isinstance(sliding_window, tuple):
        sliding_window = sliding_window - 1, sliding_window - 1

    shape = *query.shape[:3], key.shape[2]
    output = _ATTENTION(
        *[heads.transpose(1, 2) for heads in (query, key, value)],
        function,
        offsets,
        padding,
        [(tensor, stretched_axes(tensor, shape)) for tensor in dense if tensor is not None],
        sequence_ids,
        # A mask has this and the window already.
        bool(is_causal) and attention_mask is None,
        sliding_window,
        softcap or None,
        scale_or_none(scaling),
        s_aux,
        dropout_or_none(dropout),
    )
    return output, None


def register() -> None:
    """Makes `attn_implementation="tilefuse"` available to all models.

    It honours `scaling`, `dropout`, `softcap`, `s_aux`, `position_bias`, `cu_seq_lens_q`,
    `cu_seq_lens_k`, `is_causal`, `sliding_window` and a 4D mask. It raises `ArgumentError` for
    `output_attentions`, the arguments of sparse attention and paged caches, and any other that the
    model's `eager_attention_forward` takes. All others pass, as with `eager`.

    As with `flash_attention_2`, a document starts wherever the lowest of the `position_ids` recurs,
    unless the batch has padding or a 4D mask. In a decoder that holds for each row of a larger
    batch too. The host never waits for the positions.
    """
    from transformers import AttentionInterface, AttentionMaskInterface, __version__

    # Older ones give a mask function other arguments.
    if [int(part) for part in __version__.split(".")[:2]] < [5, 4]:
        raise ImportError(f"tilefuse needs Transformers 5.4 or later, but found {__version__}")
    AttentionInterface.register("tilefuse", _attention)
    AttentionMaskInterface.register("tilefuse", _make_mask)
