"""Keys and values that are kept between the steps of generation."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._errors import ArgumentError, DataError
from ..frontend import markers
from ..frontend.attend import check_integers
from ..frontend.trace.program import Program
from ..graph.autocast import lower_precision
from ..graph.dtypes import FLOATS, is_float8
from ..graph.modes import is_eager, is_readable
from ..graph.torch_calls import synchronize
from .sequences import check_offsets, check_status, store_status

_PROBLEMS = {
    1: "its length would be negative or above the capacity",
    2: "it needs a page that the cache does not have",
    3: "the offsets decrease or leave their tensor",
}


class Stored(NamedTuple):
    """A cache's tensors. A latent one has no `values`: they are the first columns of its keys."""

    keys: Tensor
    values: Tensor | None
    lengths: Tensor
    table: Tensor | None = None
    key_scale: Tensor | None = None
    value_scale: Tensor | None = None

    def find_values(self, dimension: int) -> Tensor:
        return self.keys[..., :dimension] if self.values is None else self.values


def append(
    cache: Stored, key: Tensor, value: Tensor, offsets: Tensor | None, checked: bool
) -> tuple[Stored, Tensor]:
    """For the body of a `Program`. Writes keys and values, and gives new lengths and a status.

    With `checked`, a status other than 0 is a `DataError`.
    """
    check_integers("lengths", cache.lengths)
    check_integers("the table of pages", cache.table, 2)
    check_integers("offsets", offsets)
    tokens, batch = [], cache.lengths.shape[0] if offsets is None else 1
    caches = [old for old in (cache.keys, cache.values) if old is not None]
    for name, new, old, scale in zip(
        ("key", "value"), (key, value), caches, cache[4:], strict=False
    ):
        wanted = [batch, old.shape[1], *key.shape[2:3], old.shape[3]]
        if list(new.shape) != wanted:
            raise ArgumentError(
                f"the cache needs a {name} of shape {wanted}, got {list(new.shape)}"
            )
        if scale is not None and not is_float8(old.dtype):
            raise ArgumentError(f"{name}_scale is for an fp8 cache, but this one holds {old.dtype}")
        if not is_float8(new.dtype):
            (new,) = lower_precision(new)
        if new.dtype != old.dtype and (scale is None or new.dtype not in FLOATS):
            raise ArgumentError(f"the cache holds {old.dtype}, but the {name} is {new.dtype}")
        tokens.append(new if new.dtype == old.dtype else markers.quantize(new, scale, old.dtype))
    *contents, lengths, status = markers.append(
        tokens, caches, cache.lengths, cache.table, offsets, checked
    )
    for old, new in zip(caches, contents, strict=True):
        markers.update(old, new)
    values = None if cache.values is None else contents[1]
    return Stored(contents[0], values, lengths, *cache[3:]), status


def first_problems(earlier: Tensor, later: Tensor) -> Tensor:
    return torch.where(earlier == 0, later, earlier)


def check_room(cache: Stored, tokens: int, offsets: Tensor | None = None) -> None:
    """Refuses an append before it writes, if the host can read the tensors without waiting."""
    check_offsets("offsets", offsets, tokens)
    if not all(x is None or is_readable(x) for x in (cache.lengths, cache.table, offsets)):
        return
    check_integers("lengths", cache.lengths)
    check_integers("the table of pages", cache.table, 2)
    pages, _, page_size, _ = cache.keys.shape
    lengths = cache.lengths.tolist()
    counts = [tokens] * len(lengths) if offsets is None else offsets.diff().tolist()
    capacity = page_size * (1 if cache.table is None else cache.table.shape[1])
    for sequence, (length, count) in enumerate(zip(lengths, counts, strict=False)):
        if not 0 <= length <= capacity - count:
            raise _full(sequence, length, count, capacity)
        if count and cache.table is not None and sequence < len(cache.table):
            first, last = length // page_size, (length + count - 1) // page_size
            used = cache.table[sequence, first : last + 1].tolist()
            if not 0 <= min(used) <= max(used) < pages:
                wrong = next(page for page in used if not 0 <= page < pages)
                raise DataError(f"sequence {sequence} needs page {wrong} of a cache of {pages}")


def _full(sequence: int, length: int, count: int, capacity: int) -> DataError:
    room = f"holds {length} of {capacity} tokens"
    return DataError(f"the cache has no room for {count} more: sequence {sequence} {room}")


def _append_body(
    cache: Sequence[Tensor],
    status: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: Tensor | None,
    return_status: bool,
) -> Tensor | None:
    old = Stored(*cache)
    new, problems = append(old, key, value, offsets, not return_status)
    markers.update(old.lengths, new.lengths)
    markers.update(status, first_problems(status, problems))
    return problems if return_status else None


def _positions_body(lengths: Tensor, tokens: int, offsets: Tensor | None) -> Tensor:
    if offsets is None:
        return lengths[:, None] + torch.arange(tokens, dtype=torch.int32, device=lengths.device)
    check_integers("offsets", offsets)
    positions: Tensor = markers.packed_positions(lengths, offsets, tokens)
    return positions


_APPEND = Program(_append_body, "append")
_POSITIONS = Program(_positions_body, "positions", varying=("tokens",))


class KVCache:
    """One layer's keys and values, for `batch_size` sequences of up to `capacity` tokens each.

    `tilefuse.attention(..., cache=cache)` appends to it and attends over it. With `page_size`,
    the tokens lie in pages that `table` names. Each sequence has pages of its own, unless `pages`
    gives the size of a pool; the table then starts as -1, and is the caller's to fill. A `latent`
    cache holds only keys, whose first `value_dim` columns are the values.

    An eager call without `status=` refuses a bad step before it writes anything, if the host can
    know: on the CPU, and on a GPU while it has counted every token itself.

    Attributes:
        keys, values: [sequences, key heads, capacity, dimension], or with pages
            [pages, key heads, page size, dimension].
        table: int32 [sequences, most pages], or None without pages.
        lengths: each sequence's tokens in use, as int32. Lower one to take tokens back.
        key_scale, value_scale: with an fp8 `dtype`, one f32 for each head, at first 1; else None.
            Wider tokens are divided by it, and saturate. A latent cache has only `key_scale`,
            which serves both.
        status: each sequence's first problem since its reset, or 0. It is 1 for a bad length or a
            full cache, 2 for a missing page, and 3 for bad offsets.
    """

    __module__ = "tilefuse"

    def __init__(
        self,
        batch_size: int,
        key_heads: int,
        capacity: int,
        head_dim: int,
        *,
        value_dim: int | None = None,
        page_size: int | None = None,
        pages: int | None = None,
        latent: bool = False,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        sizes = [batch_size, key_heads, capacity, head_dim, value_dim, page_size, pages]
        if not all(size is None or (isinstance(size, int) and size > 0) for size in sizes):
            raise ArgumentError(f"KVCache: all sizes must be positive integers, got {sizes}")
        if pages and not page_size:
            raise ArgumentError("KVCache: pages needs a page_size")
        value_dim = value_dim or head_dim
        if latent and value_dim > head_dim:
            raise ArgumentError("KVCache: a latent cache's value_dim cannot exceed its head_dim")
        self.latent = bool(latent)
        dtype = dtype or torch.get_default_dtype()
        if not dtype.is_floating_point:
            raise ArgumentError(f"KVCache: expected a float type, got {dtype}")
        # Tensors made in inference mode would not count their changes.
        with torch.inference_mode(False):
            self.lengths = torch.zeros(batch_size, dtype=torch.int32, device=device)
            self.status = torch.zeros_like(self.lengths)
            self.table: Tensor | None = None
            rows = batch_size
            if page_size:
                most = -(-capacity // page_size)
                rows = pages or batch_size * most
                own = torch.arange(batch_size * most, dtype=torch.int32, device=device)
                self.table = (own.fill_(-1) if pages else own).reshape(batch_size, most).clone()
            shape = rows, key_heads, page_size or capacity
            self.keys = torch.zeros(*shape, head_dim, dtype=dtype, device=device)
            self.values = (
                self.keys[..., :value_dim] if latent else self.keys.new_zeros(*shape, value_dim)
            )
            self.key_scale, self.value_scale = (
                self.lengths.new_ones(key_heads, dtype=torch.float32) if is_float8(dtype) else None
                for _ in range(2)
            )
            if latent:
                self.value_scale = None
        self._value_dim = value_dim
        self._count: tuple[Tensor, int, list[int]] | None = None
        self._is_replayed = False
        self._remember([0] * batch_size)

    @property
    def capacity(self) -> int:
        """The most tokens that a sequence can hold. Pages round it up."""
        return self.keys.shape[2] * (1 if self.table is None else self.table.shape[1])

    def __repr__(self) -> str:
        pages = "" if self.table is None else f" in pages of {self.keys.shape[2]}"
        size = f"{len(self.lengths)} x {self.capacity} tokens{pages}"
        return f"<tilefuse.KVCache of {size}, {self.keys.dtype} on {self.keys.device}>"

    def append(
        self,
        key: Tensor,
        value: Tensor | None = None,
        *,
        offsets: Tensor | None = None,
        status: Tensor | None = None,
    ) -> None:
        """Adds [batch, heads, tokens, dimension], or [1, ...] packed by `offsets`.

        A sequence without room is a `DataError`, unless `status` is there to learn of it.
        """
        value = self._find_value(key, value)
        lengths = self._expect(key, offsets, status)
        problems = _APPEND(self._stored(), self.status, key, value, offsets, status is not None)
        self._remember(lengths)
        if status is not None:
            store_status(status, problems)

    def positions(self, tokens: int, *, offsets: Tensor | None = None) -> Tensor:
        """Where the next tokens will go, as [batch, tokens] or, packed, as [1, tokens]."""
        positions: Tensor = _POSITIONS(self.lengths, tokens, offsets)
        return positions

    def reset(self, sequences: int | Sequence[int] | Tensor | None = None) -> None:
        """Empties these sequences, or all of them, and clears their status."""
        known = self._known_lengths()
        if isinstance(sequences, int):
            sequences = [sequences]
        for tensor in (self.lengths, self.status):
            if sequences is None or isinstance(sequences, Tensor):
                tensor[slice(None) if sequences is None else sequences] = 0
            else:
                for sequence in sequences:
                    tensor[sequence].zero_()
        if sequences is None:
            self._remember([0] * len(self.lengths))
        elif known and not isinstance(sequences, Tensor):
            for sequence in sequences:
                known[sequence] = 0
            self._remember(known)

    def check(self) -> None:
        """Waits for the device, and raises `DataError` if `status` reports a problem."""
        for sequence, status in enumerate(self.status.tolist()):
            if status:
                # The caller hears of it here, so the next call must not raise it again.
                with contextlib.suppress(DataError):
                    synchronize(self.status.device)
                raise DataError(f"sequence {sequence} of the cache failed: {_PROBLEMS[status]}")

    def _stored(self) -> tuple[Tensor | None, ...]:
        # One tensor cannot be updated as two arguments.
        values = None if self.latent else self.values
        value_scale = self.key_scale if self.latent else self.value_scale
        return self.keys, values, self.lengths, self.table, self.key_scale, value_scale

    def _find_value(self, key: Tensor, value: Tensor | None) -> Tensor:
        if self.latent and value is not None:
            raise ArgumentError("a latent cache takes its values from the keys; pass None for them")
        if self.latent and self.value_scale is not None:
            raise ArgumentError("a latent cache has no value_scale; its key_scale serves both")
        if not self.latent and value is None:
            raise ArgumentError("only a latent cache needs no value")
        return key[..., : self._value_dim] if value is None else value

    def _expect(
        self, key: Tensor, offsets: Tensor | None, status: Tensor | None
    ) -> list[int] | None:
        """Refuses new tokens that the host knows not to fit. Gives the new lengths, if known."""
        if status is not None:
            check_status(status, self.lengths.shape[0])
            return None
        if not is_eager() or not isinstance(key, Tensor) or key.ndim != 4:
            return None
        check_room(Stored(*self._stored()), key.shape[2], offsets)  # type: ignore[arg-type]
        known, count = self._known_lengths(), key.shape[2]
        if known is None or offsets is not None:
            return None
        if max(known) + count > self.capacity and self.table is not None:
            # The count is too high if a missing page has made a kernel refuse tokens.
            known = self.lengths.tolist()
        if max(known) + count > self.capacity:
            raise _full(known.index(max(known)), max(known), count, self.capacity)
        return [length + count for length in known]

    def _known_lengths(self) -> list[int] | None:
        """The lengths as the host has counted them, if nothing else has changed them since."""
        if not is_eager() or self._count is None or self.lengths.is_inference():
            return None
        tensor, version, lengths = self._count
        return lengths if tensor is self.lengths and version == tensor._version else None

    def _remember(self, lengths: list[int] | None) -> None:
        if not is_eager():
            return
        # A replay changes the lengths behind the host's back.
        if self.lengths.is_cuda and torch.cuda.is_current_stream_capturing():
            self._is_replayed = True
        self._count = None
        if lengths is not None and not (self._is_replayed or self.lengths.is_inference()):
            self._count = self.lengths, self.lengths._version, lengths
