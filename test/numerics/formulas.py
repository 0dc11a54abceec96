"""The plain formulas, which compute in the precision of their arguments."""

import torch


def widen(tensor):
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def affine(value, weight, bias):
    if weight is not None:
        value = value * widen(weight)
    return value if bias is None else value + widen(bias)


def rms_norm(x, weight=None, bias=None, *, epsilon=1e-5, axes=1):
    """In float32 or wider, and not rounded."""
    x = widen(x)
    mean_square = x.square().mean(list(range(-axes, 0)), keepdim=True)
    return affine(x * (mean_square + epsilon).rsqrt(), weight, bias)


def layer_norm(x, weight=None, bias=None, *, epsilon=1e-5, axes=1):
    """In float32 or wider, and not rounded."""
    x = widen(x)
    centred = x - x.mean(list(range(-axes, 0)), keepdim=True)
    return rms_norm(centred, weight, bias, epsilon=epsilon, axes=axes)


def softmax(x):
    if x.dtype != torch.float64:
        return widen(x).softmax(-1)
    # PyTorch's op sums long rows too crudely to be a reference for float64 kernels.
    exponentials = (x - x.detach().amax(-1, keepdim=True)).exp()
    return exponentials / exponentials.sum(-1, keepdim=True)


NORMS = {"rms_norm": rms_norm, "layer_norm": layer_norm, "softmax": softmax}


def product(left, right):
    """Sums in float32 or wider and rounds once, as PyTorch does, but quickly on any CPU."""
    return (widen(left) @ widen(right)).to(left.dtype)


def read(tensor, *indices):
    """Indexes a tensor as a region does: zero outside it."""
    indices = torch.broadcast_tensors(*(torch.as_tensor(index).long() for index in indices))
    inside = torch.ones_like(indices[0], dtype=torch.bool)
    for index, size in zip(indices, tensor.shape, strict=True):
        inside &= (index >= 0) & (index < size)
    if not tensor.numel():
        return tensor.new_zeros(inside.shape)
    values = tensor[tuple(index * inside for index in indices)]
    return values.where(inside, tensor.new_zeros(()))


class Position:
    """The arguments of a region, as tensors that broadcast to the scores."""

    def __init__(self, batches, heads, queries, keys):
        self.batch = torch.arange(batches).view(-1, 1, 1, 1)
        self.head = torch.arange(heads).view(1, -1, 1, 1)
        self.query = torch.arange(queries).view(1, 1, -1, 1)
        self.key = torch.arange(keys).view(1, 1, 1, -1)
        self.query_length, self.key_length = queries, keys


def attention(
    q, k, v, *, scale=None, score=None, mask=None, weight=None, round_scores=True, at=None
):
    """Returns the output and the log-sum-exp. Keys that no query sees have no effect."""
    score_type = q.dtype if round_scores else widen(q).dtype
    k, v = (tensor.repeat_interleave(q.shape[1] // max(k.shape[1], 1), 1) for tensor in (k, v))
    at = at or Position(*q.shape[:3], k.shape[2])
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    visible = torch.tensor(True) if mask is None else mask(at)
    visible = visible.expand(*q.shape[:3], k.shape[2])
    if mask:
        is_seen = visible.any(2)[..., None]
        k, v = (tensor.where(is_seen, 0) for tensor in (k, v))
    scores = (widen(q) @ widen(k).mT * scale).to(score_type)
    if score:
        scores = score(widen(scores), at).to(score_type)
    scores = widen(scores).where(visible, -torch.inf)
    # Rows without a key are set aside first, or their gradients would be NaN.
    empty = scores.isneginf().all(-1, keepdim=True)
    scores = scores.masked_fill(empty, 0)
    weights = scores.softmax(-1).masked_fill(empty, 0)
    log_sum_exp = scores.logsumexp(-1).masked_fill(empty[..., 0], -torch.inf)
    if weight is not None:
        weights = weights * weight.to(weights.dtype)
    return product(weights.to(v.dtype), v), log_sum_exp


def rotary(x, cos, sin, positions=None, *, interleaved=False):
    """Of [batch, heads, tokens, dim]. In float32 or wider, and not rounded."""
    x, pairs = widen(x), cos.shape[1]
    positions = torch.arange(x.shape[2])[None] if positions is None else positions.long()
    exists = ((positions >= 0) & (positions < len(cos)))[:, None, :, None]
    cos, sin = (table[positions.clamp(0, len(cos) - 1)][:, None] * exists for table in (cos, sin))
    turning, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
    a, b = (turning[..., ::2], turning[..., 1::2]) if interleaved else turning.split(pairs, -1)
    turned = torch.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2)
    return torch.cat([turned.flatten(-2), rest], -1)


def saturate(x, dtype):
    """To the nearest value of an 8-bit type."""
    if dtype == torch.int8:
        return x.nan_to_num(0).round().clamp(-128, 127).to(dtype)
    largest = torch.finfo(dtype).max
    return x.float().clamp(-largest, largest).to(dtype)
