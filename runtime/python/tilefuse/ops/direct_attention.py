"""Attention whose graph needs no trace. Every unusual or wrong call is left to the traced path."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..frontend.direct import write_region
from ..frontend.heads import LARGEST_HEAD, is_token_major, swap
from ..frontend.record.tape import RegionFunction, Tape
from ..graph.autocast import autocast_type
from ..graph.block import Operand, Value
from ..graph.builder import Graph, Region
from ..graph.dtypes import FLOATS, score_type
from ..graph.generated import from_source
from ..graph.modes import is_eager
from ..graph.seeds import draw_seed
from ..graph.torch_calls import PLAIN_TYPES

_SWAP = 0, 2, 1, 3
_MOST_KNOWN = 1024
_CAPTURED = (torch.bool, torch.int8, torch.int16, torch.int32, torch.int64, *FLOATS)


class _Options(NamedTuple):
    name: str
    dtype: torch.dtype
    dim: int
    value_dim: int
    is_swapped: bool
    is_causal: bool
    is_scaled: bool
    drops: bool
    with_lse: bool
    splits_keys: bool


class _Known(NamedTuple):
    function: Callable[..., Any] | None
    """None if the functions need a trace."""
    constants: dict[int, Any]
    """The leaves that are numbers and have never changed, by their places."""


_known: dict[tuple[Any, ...], _Known] = {}


def _build(options: _Options, tapes: Sequence[Tape], constants: dict[int, Any]) -> str:
    graph, wide = Graph(), score_type(options.dtype)

    def swapped(x: Value) -> Value:
        return graph.transpose(x, _SWAP) if options.is_swapped else x

    def add_heads(name: str, dim: int) -> Value:
        shape = tuple(f"{name} {axis}" for axis in range(3))
        return swapped(graph.argument(name, options.dtype, (*shape, dim)))

    def add_leaf(place: int, leaf: Any) -> Operand:
        if isinstance(leaf, Tensor):
            shape = tuple(f"captured {place} {axis}" for axis in range(leaf.ndim))
            return graph.argument("captured", leaf.dtype, shape)
        if place in constants:
            return leaf  # type: ignore[no-any-return]
        dtype = torch.int64 if type(leaf) is int else torch.float64
        return replace(graph.argument("number", dtype), is_weak=True)

    def write(tape: Tape, leaves: Sequence[Operand], region: Region) -> Value:
        is_score = len(tape.arguments) == 5
        result = write_region(graph, region.block, tape, leaves, region[2 - is_score : 6])  # type: ignore[arg-type]
        if (result.dtype == torch.bool) == is_score:
            raise TypeError("the traced path has the message")
        return region.block.convert(result, wide) if is_score else result

    heads = [add_heads(name, options.dim) for name in ("query", "key")]
    heads.append(add_heads("value", options.value_dim))
    clauses: dict[str, Any] = {"with_lse": options.with_lse}
    places = itertools.count()
    for tape in tapes:
        leaves = [add_leaf(next(places), leaf) for leaf in tape.leaves]
        keyword = "score" if len(tape.arguments) == 5 else "mask"
        clauses[keyword] = functools.partial(write, tape, leaves)
    if options.is_causal:
        clauses["mask"] = lambda at: at.block.compare("le", at.key, at.query)
    if options.is_scaled:
        clauses["scale"] = graph.argument("scale", wide)
    if options.drops:
        clauses["dropout"] = graph.argument("dropout", wide)
        clauses["seed"] = graph.argument("seed", torch.int64, ())
    output, *lse = graph.attention(*heads, **clauses)
    schedule = "decoding = 1" * options.splits_keys
    return graph.finish(options.name, [swapped(output), *lse], schedule=schedule)


def _repays_split_k(query: Tensor, key: Tensor) -> bool:
    """The limits that the compiler's `decodesDense` puts on sizes, which our graph leaves open."""
    batch, heads, length, _ = query.shape
    return (
        key.shape[2] >= max(1024, batch * heads * length)
        and batch * heads * -(-length // 64) <= 64
        and query.is_cuda
        and query.itemsize == 2
    )


def _is_plain(tensor: Tensor, device: torch.device) -> bool:
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and tensor.device == device
    )


def _is_usual(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> bool:
    for tensor in (query, key, value):
        if type(tensor) is not Tensor or not _is_plain(tensor, query.device):
            return False
        if tensor.ndim != 4 or tensor.dtype != query.dtype:
            return False
    (batch, heads, length, dim), keys, values = query.shape, key.shape, value.shape
    return (
        query.dtype in FLOATS
        and autocast_type(query) in (None, query.dtype)
        # Decoding has a graph of its own.
        and length != 1
        and (batch, dim) == (keys[0], keys[3])
        and keys[:3] == values[:3]
        and (enable_gqa or heads == keys[1])
        and 0 < dim <= LARGEST_HEAD
        and 0 < values[3] <= LARGEST_HEAD
    )


def _describe(leaf: Any, device: torch.device) -> Any:
    """What a graph assumes of a leaf. None if a trace must see it."""
    if not isinstance(leaf, Tensor):
        return type(leaf) if type(leaf) in (int, float) else None
    is_usual = _is_plain(leaf, device) and leaf.dtype in _CAPTURED
    return (leaf.dtype, leaf.ndim) if is_usual else None


def _find(
    options: _Options, tapes: Sequence[Tape], leaves: list[Any], device: torch.device
) -> _Known:
    kinds = [_describe(leaf, device) for leaf in leaves]
    key = options, *[(tape.arguments, tape.key) for tape in tapes], *kinds
    known = _known.get(key)
    if known is None:
        constants = {at: leaf for at, leaf in enumerate(leaves) if not isinstance(leaf, Tensor)}
    elif known.function is None or all(leaves[at] == it for at, it in known.constants.items()):
        return known
    else:
        constants = {at: it for at, it in known.constants.items() if leaves[at] == it}
    text = None
    if None not in kinds:
        with contextlib.suppress(Exception):
            text = _build(options, tapes, constants)
    if len(_known) == _MOST_KNOWN:
        _known.clear()
    known = _known[key] = _Known(text and from_source(text), constants)  # type: ignore[arg-type]
    return known


def try_attention(
    name: str,
    heads: tuple[Tensor, Tensor, Tensor],
    scale: float | None,
    dropout: float | None,
    enable_gqa: bool,
    is_causal: bool = False,
    functions: Sequence[RegionFunction] = (),
    with_lse: bool = False,
) -> Any:
    """The output, with the log-sum-exp if it is asked for, or None. `name` is for messages."""
    if not (is_eager() and _is_usual(*heads, enable_gqa)):
        return None
    query, key, value = heads
    is_swapped, device = is_token_major(query), query.device
    flags = is_swapped, is_causal, scale is not None, dropout is not None, with_lse
    splits_keys = not is_causal and _repays_split_k(query, key)
    options = _Options(name, query.dtype, query.shape[3], value.shape[3], *flags, splits_keys)
    tapes = [function.record() for function in functions]
    leaves = [leaf for tape in tapes for leaf in tape.leaves]
    function, constants = _find(options, tapes, leaves, device)
    if function is None:
        return None
    rest = [leaf for at, leaf in enumerate(leaves) if at not in constants]
    rest += [] if scale is None else [scale]
    rest += [] if dropout is None else [dropout, draw_seed(device)]
    results = function(*swap(is_swapped, *heads), *rest)
    if with_lse:
        return *swap(is_swapped, results[0]), results[1]
    return swap(is_swapped, results)[0]
