"""The back end finds attention however it is written, and leaves what only looks like it."""

import math

import pytest
import torch
import torch.nn.functional as F
from comparing import assert_near, draw, randomized, widened, with_gradients
from compiling import Compiled
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

B, H, L, D = 2, 4, 10, 16
HEADS = B, H, L, D


def positions(q):
    key = torch.arange(q.shape[-2], device=q.device)
    return key[:, None], key


def causal(q):
    query, key = positions(q)
    return key <= query


def repeat(x, count=2):
    return x[:, :, None].expand(-1, -1, count, -1, -1).flatten(1, 2)


def plain(q, k, v):
    return (q @ k.mT / math.sqrt(D)).softmax(-1) @ v


def einsum(q, k, v):
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * 0.25
    return torch.einsum("bhqk,bkhd->bqhd", F.softmax(scores, dim=-1), v)


def keys_first(q, k, v):
    return torch.einsum("...kq,...kd->...qd", (k @ q.mT * 0.25).softmax(-2), v)


def grouped_einsum(q, k, v):
    scores = torch.einsum("bgrqd,bgkd->bgrqk", q.unflatten(1, (2, 2)), k) * 0.25
    return torch.einsum("bgrqk,bgkd->bgrqd", scores.softmax(-1), v)


def merged_heads(q, k, v, bias):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    scores = torch.bmm(q, k.transpose(1, 2)).view(B, H, L, L) * 0.25 + bias
    return torch.bmm(scores.view(B * H, L, L).softmax(-1), v)


def baddbmm(q, k, v, bias):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    scores = torch.baddbmm(bias, q, k.mT, beta=0.5, alpha=0.25).view(B, H, L, L)
    weights = scores.masked_fill(~causal(q), -math.inf).softmax(-1)
    return torch.bmm(weights.view(B * H, L, L), v)


def in_place(q, k, v, bias):
    scores = q @ k.mT
    scores *= 0.25
    scores += bias
    scores.masked_fill_(~causal(q), -math.inf)
    return scores.softmax(-1) @ v


def triangle(q, k, v):
    hidden = torch.ones(L, L, dtype=torch.bool, device=q.device).triu(1)
    return (q @ k.mT * 0.25).masked_fill(hidden, -math.inf).softmax(-1) @ v


def added_triangle(q, k, v):
    mask = torch.full((L, L), -math.inf, dtype=q.dtype, device=q.device).triu(1)
    return (q @ k.mT * 0.25 + mask).softmax(-1) @ v


def capped_window(q, k, v):
    query, key = positions(q)
    scores = torch.tanh(q @ k.mT / 3) * 3
    return torch.where((query - key).abs() < 3, scores, -1e30).softmax(-1) @ v


def alibi(q, k, v, slopes):
    query, key = positions(q)
    return (q @ k.mT * 0.25 + slopes[:, None, None] * (key - query)).softmax(-1) @ v


def shifted(q, k, v):
    scores = q @ k.mT * 0.25
    return (scores - scores.amax(-1, keepdim=True).detach()).softmax(-1) @ v


def sinks(q, k, v, sink):
    scores = torch.cat([q @ k.mT * 0.25, sink.view(1, H, 1, 1).expand(B, H, L, 1)], -1)
    return scores.softmax(-1)[..., :-1] @ v


def product_as_bias(q, k, v, a, b):
    bias = torch.baddbmm(a[..., :1], a, b.mT, alpha=0.1)
    return F.scaled_dot_product_attention(q, k, v, bias)


FEWER = B, 2, L, D
FORMS = {
    "plain": (plain, [HEADS] * 3),
    "no batch": (plain, [(L, D)] * 3),
    "no heads": (plain, [(B, L, D)] * 3),
    "five axes": (plain, [(2, 3, 2, L, D)] * 3),
    "one query": (plain, [(B, H, 1, D), HEADS, HEADS]),
    "other lengths": (plain, [(B, H, 3, D), HEADS, (B, H, L, 8)]),
    "one key head": (plain, [HEADS, (B, 1, L, D), (B, 1, L, D)]),
    "one key head and few queries": (plain, [(B, H, 2, D), (B, 1, L, D), (B, 1, L, D)]),
    "keys shared by the batch": (plain, [HEADS, (H, L, D), (H, L, D)]),
    "queries shared by the batch": (plain, [(1, H, L, D), HEADS, HEADS]),
    "repeated": (lambda q, k, v: plain(q, repeat(k), repeat(v)), [HEADS, FEWER, FEWER]),
    "tiled": (
        lambda q, k, v: plain(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1)),
        [HEADS, FEWER, FEWER],
    ),
    "one tensor": (lambda x: plain(x, x, x), [HEADS]),
    "einsum": (einsum, [(B, L, H, D)] * 3),
    "keys first": (keys_first, [HEADS] * 3),
    "grouped einsum": (grouped_einsum, [HEADS, FEWER, FEWER]),
    "merged heads": (merged_heads, [HEADS] * 3 + [(B, 1, L, L)]),
    "baddbmm": (baddbmm, [HEADS] * 3 + [(B * H, 1, L)]),
    "in place": (in_place, [HEADS] * 3 + [(H, L, L)]),
    "triangle": (triangle, [HEADS] * 3),
    "added triangle": (added_triangle, [HEADS] * 3),
    "capped window": (capped_window, [HEADS] * 3),
    "alibi": (alibi, [HEADS] * 3 + [(H,)]),
    "shifted": (shifted, [HEADS] * 3),
    "sinks": (sinks, [HEADS] * 3 + [(H,)]),
    "implicit einsum": (
        lambda q, k, v: torch.einsum(
            "...ij,...jk", torch.einsum("...id,...jd", q, k).softmax(-1), v
        ),
        [HEADS] * 3,
    ),
    "sdpa": (F.scaled_dot_product_attention, [(B, H, 64, D)] * 3 + [(64, 64)]),
    "sdpa, causal and grouped": (
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, enable_gqa=True, scale=0.1),
        [(B, H, 7, D), FEWER, FEWER],
    ),
}


def compare(function, shapes, device, *others, **options):
    """A GPU takes only 16-bit attention."""
    tensors = draw(device, *shapes, dtype=torch.float32 if device == "cpu" else torch.float16)
    wide = widened(tensors)
    compiled = Compiled(lambda *x: function(*x), **options)
    expected = with_gradients(function(*wide, *others), wide)
    actual = with_gradients(compiled(*tensors, *others), tensors)
    # Between its ops, a function in 16 bits rounds more often than one kernel does.
    assert_near(actual, expected, None if device == "cpu" else torch.bfloat16)
    return compiled


@pytest.mark.parametrize("name", FORMS)
def test_form_becomes_one_call(name, device):
    compiled = compare(*FORMS[name], device)
    assert compiled.fused() == {"attention": 1}, compiled.reasons()
    assert not compiled.left_ops() & {"softmax", "matmul", "einsum", "bmm"}


@pytest.mark.parametrize("name", ["triangle", "added triangle", "capped window"])
def test_mask_of_positions_is_not_stored(name):
    (text,) = compare(*FORMS[name], "cpu").texts("attention")
    assert "mask(" in text
    assert "fuse.read" not in text


@pytest.mark.parametrize("name", ["repeated", "grouped einsum", "sdpa, causal and grouped"])
def test_repeated_heads_are_not_copied(name):
    compiled = compare(*FORMS[name], "cpu")
    assert "fuse.broadcast" not in compiled.texts("attention")[0]
    assert compiled.left_ops() == set()


@pytest.mark.parametrize("fill", [-math.inf, torch.finfo(torch.float32).min, -1e4])
@pytest.mark.parametrize("how", ["filled", "added", "given", "sdpa", "twice"])
def test_rows_that_see_no_key_are_as_in_pytorch(how, fill):
    def attend(q, k, v, keep, given):
        hidden, scores = ~(keep & causal(q)), q @ k.mT * 0.25
        bias = torch.where(hidden, fill, 0.0)
        if how == "sdpa":
            return F.scaled_dot_product_attention(q, k, v, bias)
        if how == "twice":
            scores = scores.masked_fill(~causal(q), fill) + torch.where(keep, 0.0, fill)
        elif how == "filled":
            scores = scores.masked_fill(hidden, fill)
        else:
            scores = scores + (given if how == "given" else bias)
        return scores.softmax(-1) @ v

    tensors, keep = draw("cpu", HEADS, HEADS, HEADS), torch.ones(B, 1, 1, L, dtype=torch.bool)
    keep[1, ..., :3] = False
    others = keep, torch.where(keep & causal(tensors[0]), 0.0, fill)
    compiled = Compiled(attend)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        actual, expected = (
            with_gradients(f(*tensors, *others), tensors) for f in (compiled, attend)
        )
    assert compiled.fused() == {"attention": 1}
    # A score beside -1e4 keeps three digits.
    tolerance = 5e-3 if fill == -1e4 else 2e-5
    torch.testing.assert_close(actual[0], expected[0], atol=tolerance, rtol=0, equal_nan=True)
    # After a NaN in the output, no gradient of that sequence means anything.
    kept = ~expected[0].isnan().flatten(1).any(1)
    for got, wanted in zip(actual[1:], expected[1:], strict=True):
        torch.testing.assert_close(got[kept], wanted[kept], atol=tolerance, rtol=0)


def returns_weights(q, k, v):
    weights = (q @ k.mT).softmax(-1)
    return weights @ v, weights


def returns_scores(q, k, v):
    scores = q @ k.mT
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def mixes_heads(q, k, v):
    return (q @ k.mT).flip(1).softmax(-1) @ v


def detaches_weights(q, k, v):
    return (q @ k.mT).softmax(-1).detach() @ v + q + k


def weights_without_gradients(q, k, v):
    with torch.no_grad():
        weights = (q @ k.mT).softmax(-1)
    return weights @ v + q + k


def changes_keys(q, k, v):
    k = k.detach().clone() + 0 * k.detach()
    scores = q.detach() @ k.mT
    k.mul_(2)
    return scores.softmax(-1) @ v + q + k


LOOKALIKES = {
    "weights returned": returns_weights,
    "scores returned": returns_scores,
    "heads mixed": mixes_heads,
    "weights detached": detaches_weights,
    "weights without gradients": weights_without_gradients,
    "softmax over queries": lambda q, k, v: (q @ k.mT).softmax(-2) @ v,
    "softmax over heads": lambda q, k, v: (q @ k.mT).softmax(1) @ v,
    "scores transposed": lambda q, k, v: (q @ k.mT).mT.softmax(-1) @ v,
    "weights transposed": lambda q, k, v: (q @ k.mT).softmax(-1).mT @ v,
    "weights squared": lambda q, k, v: (q @ k.mT).softmax(-1).square() @ v,
    "heads swapped with the batch": lambda q, k, v: (
        (q @ k.mT)[:, :2].softmax(-1).transpose(0, 1) @ v[:, :2]
    ),
    "weights reshaped": lambda q, k, v: (
        (q @ k.mT).softmax(-1).view(H, B, L, L) @ v.view(H, B, L, D)
    ),
    "scores reshaped": lambda q, k, v: (q @ k.mT).view(H, B, L, L).softmax(-1) @ v.view(H, B, L, D),
    "scores detached": lambda q, k, v: (q @ k.mT).detach().softmax(-1) @ v + q + k,
    "two products": lambda q, k, v: (q @ k.mT + k @ q.mT).softmax(-1) @ v,
    "product as a bias": lambda q, k, v: product_as_bias(q, k, v, q[0], k[0]),
    "negative scale": lambda q, k, v: (q @ k.mT * -0.5).softmax(-1) @ v,
    "mask from the scores": lambda q, k, v: (
        ((s := q @ k.mT).masked_fill(s > 3, -math.inf)).softmax(-1) @ v
    ),
    "scores rounded": lambda q, k, v: (q @ k.mT).long().to(q.dtype).softmax(-1) @ v + q + k,
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_lookalike_keeps_its_meaning(name):
    compare(LOOKALIKES[name], [HEADS] * 3, "cpu")


def test_keys_that_change_later_are_read_in_time():
    tensors = [x.detach() for x in draw("cpu", HEADS, HEADS, HEADS)]
    assert_near([Compiled(changes_keys)(*tensors)], [changes_keys(*tensors)])


def test_used_probabilities_are_explained():
    compiled = compare(returns_weights, [HEADS] * 3, "cpu")
    assert compiled.reasons("attention") == ["its scores or probabilities are used elsewhere"]


def test_attentions_share_a_bias_in_any_order_and_mode():
    def attend(q, k, v, bias):
        bias = bias.permute(2, 0, 1)
        with torch.no_grad():
            frozen = (k @ q.mT + bias).softmax(-1) @ v
        first, second = ((x @ k.mT + bias).softmax(-1) for x in (q, v))
        return second @ q + frozen + first @ v

    assert compare(attend, [HEADS] * 3 + [(L, L, H)], "cpu").fused() == {"attention": 3}


@pytest.mark.parametrize("is_builtin", [False, True])
def test_dropout_has_one_mask_in_both_passes(is_builtin):
    def attend(q, k, v):
        if is_builtin:
            return F.scaled_dot_product_attention(q, k, v, dropout_p=0.25)
        return F.dropout((q @ k.mT * 0.25).softmax(-1), 0.25) @ v

    q, k = draw("cpu", (B, H, 32, D), (B, H, 32, D))
    # With these values, the output is the probabilities.
    v = torch.eye(32).repeat(B, H, 1, 1).requires_grad_()
    compiled = Compiled(attend, "aot_eager")
    output = compiled(q, k, v)
    kept = output != 0
    expected = ((q @ k.mT * 0.25).softmax(-1) * kept / 0.75) @ v
    assert_near(with_gradients(output, (q, k, v)), with_gradients(expected, (q, k, v)))
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.02)
    assert not torch.equal(compiled(q, k, v) != 0, kept)
    assert compiled.fused() == {"attention": 1}


def test_lengths_change_without_compiling():
    def attend(q, k, v):
        query = torch.arange(q.shape[2])[:, None] + (k.shape[2] - q.shape[2])
        scores = q @ repeat(k).mT * q.shape[-1] ** -0.5
        return scores.masked_fill(torch.arange(k.shape[2]) > query, -math.inf).softmax(-1) @ repeat(
            v
        )

    compiled = Compiled(attend, "aot_eager", dynamic=True)
    for batch, queries, keys in [(3, 5, 9), (5, 7, 20), (2, 11, 12)]:
        tensors = draw("cpu", (batch, H, queries, D), *[(batch, 2, keys, D)] * 2)
        assert_near(*(with_gradients(f(*tensors), tensors) for f in (compiled, attend)))
    assert (len(compiled.graphs), compiled.fused()) == (1, {"attention": 1})


def flex_reference(q, k, v, bias, visible):
    scores = torch.tanh(q @ repeat(k).mT * 0.25) + bias
    scores = scores.masked_fill(~visible, -math.inf)
    return scores.softmax(-1) @ repeat(v), scores.logsumexp(-1)


@pytest.mark.parametrize("blocks", ["none", "from a function", "listed"])
def test_flex_attention(blocks, device):
    length, dtype = 256, torch.float32 if device == "cpu" else torch.float16
    tensors = draw(device, (B, H, length, D), *[(B, 2, length, D)] * 2, (H, length), dtype=dtype)
    documents = torch.arange(length, device=device) // 200
    visible, block_mask = torch.ones(length, length, dtype=torch.bool, device=device), None

    def mask_mod(batch, head, query, key):
        return (key <= query) & (documents[query] == documents[key])

    if blocks != "none":
        visible = mask_mod(0, 0, *positions(tensors[0]))
        block_mask = create_block_mask(mask_mod, None, None, length, length, device)
    if blocks == "listed":
        # The first queries list the first keys as partial, and the others list them as full.
        counts, indices = (
            torch.tensor([[x]], dtype=torch.int32, device=device) for x in ([1, 0], [[0, 1]] * 2)
        )
        block_mask = BlockMask.from_kv_blocks(counts, indices, 1 - counts, indices, 128, mask_mod)
        visible[128:, :128], visible[128:, 128:] = True, False

    def attend(q, k, v, bias):
        def score_mod(score, batch, head, query, key):
            return torch.tanh(score) + bias[head, key]

        # PyTorch refuses gradients and the log-sum-exp on the CPU before any back end is asked.
        options = {"enable_gqa": True, "return_lse": device != "cpu"}
        return flex_attention(q, k, v, score_mod, block_mask, **options)

    compiled, wide = Compiled(attend), widened(tensors)
    expected = flex_reference(*wide[:3], wide[3][:, None], visible)
    if device == "cpu":
        assert_near([compiled(*[x.detach() for x in tensors])], expected[:1])
    else:
        actual = with_gradients(compiled(*tensors), tensors)
        assert_near(actual, with_gradients(expected, wide), torch.bfloat16)
    assert compiled.fused() == {"attention": 1}, compiled.reasons()


@pytest.mark.parametrize(
    ("kind", "masks", "is_training"),
    [
        # Half of the cases have every pair of values.
        pytest.param(kind, masks, bool(mode), marks=[pytest.mark.long] * ((i + j + mode) % 2))
        for i, kind in enumerate(["attention", "pre-norm", "post-norm"])
        for j, masks in enumerate(["none", "padding", "both"])
        for mode in range(2)
    ],
)
def test_pytorchs_own_layers(kind, masks, is_training):
    if kind == "attention":
        layer = torch.nn.MultiheadAttention(32, H, batch_first=True)
    else:
        options = {"batch_first": True, "norm_first": kind == "pre-norm"}
        activation = "gelu" if kind == "pre-norm" else "relu"
        layer = torch.nn.TransformerEncoderLayer(32, H, 48, 0.0, activation, **options)

    def run(x, padding, future):
        if kind == "attention":
            return layer(x, x, x, padding, attn_mask=future)[0]
        return layer(x, future, padding)

    compiled = Compiled(run, "aot_eager")
    randomized(layer).train(is_training)
    for length in (L, L + 3):
        (x,), at = draw("cpu", (B, length, 32)), torch.arange(length)
        padding = None if masks == "none" else at >= torch.tensor([[length], [4]])
        inputs = x, padding, at > at[:, None] if masks == "both" else None
        with torch.set_grad_enabled(is_training):
            results = [[function(*inputs)] for function in (compiled, run)]
        if is_training:
            results = [with_gradients(y, [x, *layer.parameters()]) for (y,) in results]
        assert_near(*results)
    assert compiled.fused()["attention"] == len(compiled.graphs), compiled.reasons()
    assert compiled.fused()["norm"] == (0 if kind == "attention" else 2 * len(compiled.graphs))


def test_sink_that_is_no_weight_may_be_hidden_too():
    def function(q, sinks):
        scores = (q @ q.mT).masked_fill(causal(q), -1e9)
        return torch.cat([scores, sinks.expand(B, H, L, 1)], -1).softmax(-1)[..., :-1] @ q

    compiled, q = Compiled(function), torch.randn(HEADS)
    sinks = torch.tensor([0, -math.inf, 1, -math.inf]).view(H, 1, 1)
    assert_near([compiled(q, sinks)], [function(q, sinks)])
    assert compiled.fused() == {"attention": 1}
