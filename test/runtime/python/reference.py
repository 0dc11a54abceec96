"""Plain formulas, and a comparison of results and gradients with them."""

import contextlib
import math

import tilefuse
import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves


def draw(*shapes, device="cpu", dtype=torch.float64):
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def draw_heads(batch=2, heads=2, queries=19, keys=23, key_heads=None, **options):
    key = batch, key_heads or heads, keys, 8
    return draw((batch, heads, queries, 8), key, key, **options)


def at_all_positions(function, scores, takes_score):
    """Applies a score or mask function as FlexAttention's own reference does."""
    for axis in reversed(range(4)):
        dims = [0 if other == axis else None for other in range(4)]
        function = torch.vmap(function, in_dims=(*[0] * takes_score, *dims))
    positions = [torch.arange(size, device=scores.device) for size in scores.shape]
    with TransformGetItemToIndex():
        return function(*[scores] * takes_score, *positions)


def attention(query, key, value, score_mod=None, mask_mod=None, scale=None, sinks=None):
    """Gives the output and the log-sum-exp."""
    key, value = (x.repeat_interleave(query.shape[1] // key.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if score_mod:
        scores = at_all_positions(score_mod, scores, True)
    if mask_mod:
        scores = scores.masked_fill(~at_all_positions(mask_mod, scores, False), -math.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:3], 1)], -1)
    is_empty = (scores == -math.inf).all(-1, keepdim=True)
    scores = scores.masked_fill(is_empty, 0)
    probabilities = scores.softmax(-1).masked_fill(is_empty, 0)[..., : key.shape[2]]
    return probabilities @ value, scores.logsumexp(-1).masked_fill(is_empty[..., 0], -math.inf)


def assert_same(actual, expected, inputs=(), **tolerances):
    """Compares two trees of tensors, and the gradients that they give to `inputs`."""
    assert_close(actual, expected, equal_nan=True, **tolerances)
    inputs = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
    pairs = zip(tree_leaves(actual), tree_leaves(expected), strict=True)
    pairs = [pair for pair in pairs if pair[1] is not None and pair[1].requires_grad]
    if inputs and pairs:
        incoming = [torch.randn_like(wanted) for _, wanted in pairs]
        ours, theirs = (
            torch.autograd.grad(side, inputs, incoming, is_kept, materialize_grads=True)
            for side, is_kept in zip(zip(*pairs, strict=True), (False, True), strict=True)
        )
        assert_close(ours, theirs, **tolerances)


@contextlib.contextmanager
def compiles_nothing():
    """Not even a kernel that another test has left in the cache is looked for."""
    before = tilefuse.stats()
    yield
    after = tilefuse.stats()
    assert (after["compiles"], after["cache_hits"]) == (before["compiles"], before["cache_hits"])
    assert after["launches"] > before["launches"]
