"""Attention with score and mask functions."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import torch
from torch import Tensor

from .._errors import ArgumentError
from ..frontend import markers
from ..frontend.attend import Blocks, Sequences, attend
from ..frontend.heads import (
    dropout_or_none,
    run_in_own_layout,
    scale_or_none,
    swap,
    without_lengths,
)
from ..frontend.record.tape import RegionFunction
from ..frontend.trace.program import Program
from .cache import KVCache, Stored, append, first_problems
from .direct_attention import try_attention
from .sequences import check_offsets, check_status, store_status

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

ScoreMod: TypeAlias = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
MaskMod: TypeAlias = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def _combine_masks(first: MaskMod | None, second: MaskMod | None) -> MaskMod | None:
    if first is None or second is None:
        return first or second
    return lambda *at: first(*at) & second(*at)


def _unpack(block_mask: "BlockMask", q: Tensor, k: Tensor, is_ragged: bool) -> list[Any]:
    """Its function, and then the fields of `Blocks`."""
    from torch.nn.attention.flex_attention import BlockMask, noop_mask

    if not isinstance(block_mask, BlockMask):
        raise ArgumentError(f"attention: block_mask must be a BlockMask, got {type(block_mask)}")
    lengths = q.shape[-2], k.shape[-2]
    if not is_ragged and tuple(block_mask.seq_lengths) != lengths:
        made = f"block_mask was made for the lengths {tuple(block_mask.seq_lengths)}"
        raise ArgumentError(f"attention: {made}, but the query and the key have {lengths}")
    function = block_mask.mask_mod
    return [
        None if function is noop_mask else RegionFunction(function, q, False),
        tuple(block_mask.BLOCK_SIZE),
        block_mask.kv_num_blocks,
        block_mask.kv_indices,
        block_mask.full_kv_num_blocks,
        block_mask.full_kv_indices,
    ]


def _body(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_swapped: bool,
    score_mod: ScoreMod | None,
    mask_mod: MaskMod | None,
    scale: float | None,
    sinks: Tensor | None,
    dropout: float | None,
    enable_gqa: bool,
    return_lse: bool,
    query_offsets: Tensor | None = None,
    key_offsets: Tensor | None = None,
    return_status: bool = False,
    cache: Sequence[Any] | None = None,
    status: Any = None,
    scales: Sequence[Tensor | None] = (None, None, None),
    out_dtype: torch.dtype | None = None,
    block_mask: Sequence[Any] | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    query, key, value = swap(is_swapped, query, key, value)
    sequences = Sequences(query_offsets, key_offsets, None, None, *scales[1:])
    if cache is not None:
        stored, refused = append(Stored(*cache), key, value, key_offsets, not return_status)
        key, value = stored.keys, stored.find_values(value.shape[3])
        sequences = Sequences(query_offsets, None, *stored[2:])
    blocks = None
    if block_mask is not None:
        blocks = Blocks(*block_mask[1:])
        if mask_mod is not None and blocks.full_counts is not None:
            advice = "build the BlockMask from it"
            raise ArgumentError(f"attention: mask_mod would not count in full blocks; {advice}")
        mask_mod = _combine_masks(mask_mod, block_mask[0])
    result = attend(
        query,
        key,
        value,
        score=without_lengths(score_mod),
        mask=without_lengths(mask_mod),
        blocks=blocks,
        query_scale=scales[0],
        dtype=out_dtype,
        scale=scale,
        sinks=sinks,
        dropout=dropout,
        enable_gqa=enable_gqa,
        sequences=sequences,
        checked=cache is not None and not return_status,
    )
    problems = result.status
    if cache is not None:
        markers.update(cache[2], torch.where(result.status == 0, stored.lengths, cache[2]))
        problems = first_problems(refused, problems)
        markers.update(status, first_problems(status, problems))
    (output,) = swap(is_swapped, result.output)
    return output, result.lse if return_lse else None, problems if return_status else None


_ATTENTION = Program(_body, "attention", varying=("scale", "dropout"))


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor | None,
    *,
    score_mod: ScoreMod | None = None,
    mask_mod: MaskMod | None = None,
    scale: float | None = None,
    return_lse: Literal[False] = False,
    enable_gqa: bool = False,
    sinks: Tensor | None = None,
    dropout_p: float = 0.0,
    query_offsets: Tensor | None = None,
    key_offsets: Tensor | None = None,
    status: Tensor | None = None,
    cache: KVCache | None = None,
    block_mask: "BlockMask | None" = None,
    query_scale: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor: ...


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor | None,
    *,
    score_mod: ScoreMod | None = None,
    mask_mod: MaskMod | None = None,
    scale: float | None = None,
    return_lse: Literal[True],
    enable_gqa: bool = False,
    sinks: Tensor | None = None,
    dropout_p: float = 0.0,
    query_offsets: Tensor | None = None,
    key_offsets: Tensor | None = None,
    status: Tensor | None = None,
    cache: KVCache | None = None,
    block_mask: "BlockMask | None" = None,
    query_scale: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]: ...


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor | None,
    *,
    score_mod: ScoreMod | None = None,
    mask_mod: MaskMod | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    enable_gqa: bool = False,
    sinks: Tensor | None = None,
    dropout_p: float = 0.0,
    query_offsets: Tensor | None = None,
    key_offsets: Tensor | None = None,
    status: Tensor | None = None,
    cache: KVCache | None = None,
    block_mask: "BlockMask | None" = None,
    query_scale: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention on [batch, heads, length, dimension], with FlexAttention's functions.

    `score_mod(score, batch, head, query, key)` gives a new score, and
    `mask_mod(batch, head, query, key)` is true where the key is visible. Both may index tensors
    that they capture. The score is already multiplied by `scale`, a number that is by default one
    over the square root of the dimension. `sinks` has one more score for each query head, of a key
    whose value is zero. `enable_gqa` lets neighbouring query heads share a key head, and
    `dropout_p` drops probabilities.

    With `return_lse`, each row's log-sum-exp comes second: [batch, heads, length] in f32, or in f64
    for f64. It is differentiable. If `q` is a transposed view of [batch, length, heads, dimension],
    the output and the gradients are too. Autocast casts `q`, `k` and `v` as for a matmul.

    A side with offsets has its sequences packed into a batch of 1. With a `cache`, the key and
    value are appended to it, and the queries see all that it holds. Bad offsets, a full cache or a
    missing page give NaN, and are a `DataError` unless `status` is there to learn of them. A
    latent cache takes no value.

    With FlexAttention's `block_mask`, only its blocks are visited, and its own function counts in
    the partial ones. fp8 queries, keys and values are multiplied by their scales, and give
    `out_dtype`, which is bf16 by default.
    """
    scale, dropout = scale_or_none(scale), dropout_or_none(dropout_p)
    functions = [
        None if score_mod is None else RegionFunction(score_mod, q, True),
        None if mask_mod is None else RegionFunction(mask_mod, q, False),
    ]
    flags = bool(enable_gqa), bool(return_lse)
    scales = query_scale, key_scale, value_scale
    is_special = any(x is not None for x in (block_mask, out_dtype, *scales))
    if cache is not None and (key_scale is not None or value_scale is not None):
        raise ArgumentError("attention: a cache has its own key_scale and value_scale")
    if cache is not None:
        v = cache._find_value(k, v)
    if v is None:
        raise ArgumentError("attention: only a latent cache needs no value")
    if not is_special and all(
        x is None for x in (sinks, query_offsets, key_offsets, status, cache)
    ):
        given = [function for function in functions if function is not None]
        direct = try_attention(
            _ATTENTION.name, (q, k, v), scale, dropout, flags[0], False, given, flags[1]
        )
        if direct is not None:
            return direct  # type: ignore[no-any-return]
    options: list[Any] = [*functions, scale, sinks, dropout, *flags]
    is_packed = query_offsets is not None or key_offsets is not None
    if status is not None:
        if not is_packed and cache is None:
            raise ArgumentError("attention: status is for packed sequences and caches")
        check_status(status, q.shape[0] if query_offsets is None else query_offsets.shape[0] - 1)
    elif is_packed:
        check_offsets("query_offsets", query_offsets, q.shape[-2])
        check_offsets("key_offsets", key_offsets, k.shape[-2])
    if is_packed or cache is not None or is_special:
        options += [query_offsets, key_offsets, status is not None]
    if cache is not None:
        lengths = cache._expect(k, key_offsets, status)
        options += [cache._stored(), cache.status]
    if is_special:
        is_ragged = is_packed or cache is not None
        blocks = None if block_mask is None else _unpack(block_mask, q, k, is_ragged)
        options += [None, None] * (cache is None) + [scales, out_dtype, blocks]
    output, lse, problems = run_in_own_layout(_ATTENTION, (q, k, v), *options)
    if cache is not None:
        cache._remember(lengths)
    if status is not None:
        store_status(status, problems)
    return (output, lse) if return_lse else output
