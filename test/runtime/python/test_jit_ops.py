"""Each op that `tilefuse.jit` takes gives PyTorch's results and gradients."""

import math

import pytest
import tilefuse
import torch
from reference import assert_same, draw
from torch.nn import functional as F

UNARY = (
    "abs acos asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor frac log1p neg "
    "reciprocal round sigmoid sign sin sinh square tan tanh trunc"
)
ACTIVATIONS = (
    "celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 "
    "selu silu softplus softshrink softsign tanhshrink"
)


def unary(x, y):
    small, positive = x.tanh() * 0.9, y.abs() + 1.5
    roots = [getattr(positive, name)() for name in "acosh log log2 log10 rsqrt sqrt".split()]
    return [getattr(small, name)() for name in UNARY.split()] + roots + [small.abs().logit()]


def activations(x, y):
    # Kinks and overflows are where derivatives differ.
    edges = torch.tensor([0, 6, -1, 1, 800, -800], dtype=x.dtype, device=x.device)
    x = x + (edges - x).detach() * (torch.arange(x.shape[-2], device=x.device) == 0)[:, None]
    x = torch.where((x - x.round()).abs() < 1e-9, x + (x.round() - x).detach(), x)
    each = [getattr(F, name)(x) for name in ACTIVATIONS.split()]
    return *each, F.gelu(x, approximate="tanh"), F.glu(y), x.clamp(0, 6), F.threshold(x, 1, 2)


def binary(x, y):
    return (
        torch.add(x, y, alpha=3) * torch.sub(x, 2, alpha=0.5) / (1 - y),
        torch.maximum(x, y) + torch.minimum(x, x) + torch.fmax(x, y) + torch.fmin(x, y),
        x % y + torch.fmod(x, 0.7) + x.detach() // y.detach() + x.div(y, rounding_mode="trunc"),
        x.abs() ** y + 2**x + x**2 + x**3 + x**-1 + x.abs() ** 0.5 + x.abs() ** 1.7 + x**0,
        torch.atan2(x, y) + torch.copysign(x, y) + torch.logaddexp(x, y) + x.lerp(y, 0.3),
        x.addcmul(x, y, value=2) + x.addcdiv(x, y) + x.clamp(y, y + 1) + x.clamp_max(0.2),
        torch.where(x > y, x, 0.5).masked_fill(y <= -1, -math.inf).nan_to_num(neginf=-3),
        (x >= 0) & ~(y < 0) | torch.logical_xor(x, y > 1) ^ x.log().isnan() & (x / 0).isfinite(),
    )


def integers(x, y):
    m, n = (x * 40).to(torch.int32), (y * 9).long() * 2 + 1
    return (
        m // n + m % n + m // -7 + m % -7 + torch.fmod(m, n) - abs(m) + m**2 + (-m).sign(),
        (m & 12 | n << 3) ^ ~m >> 1,
        m.to(torch.int8) * m.to(torch.int8) + (m > n),
        m.clamp(-5, 9).maximum(n) + m.sum(-1, keepdim=True) + (m > 0).sum() + m.amax(0),
        (m / n).half(),
        m.bfloat16() * 0.1 + x.half().float(),
    )


def reductions(x, y):
    return (
        x.sum(-1) + x.mean(2) + x.amax(-1) + x.amin(-1) + x.var(-1) + x.std(-1, correction=0),
        x.sum() + x.mean() + x.max() + x.min() + x.var() + x.sum((0, 1), keepdim=True),
        torch.var_mean(x, (1, 2), keepdim=True),
        x.logsumexp(-1) + x.norm(dim=-1) + x.norm(1, -1) + x.norm(math.inf, -1) + x.norm(3, -1),
        x.softmax(-1)
        + x.softmax(1)
        + x.log_softmax(-1)
        + F.normalize(x * (y[..., :1] > 0), dim=-1),
        (*x.relu().min(-1), *x.max(1, keepdim=True), x.argmax(-1), x.argmin()),
        (x > 1).any(-1) ^ (x > -1).all(-1) ^ (x > 9).any(),
    )


def norms(x, y):
    weight, bias = y[0, 0], y[1, 1]
    return (
        F.layer_norm(x, (6,), weight, bias, 1e-3) + F.layer_norm(x, x.shape[-1:]),
        F.rms_norm(x, (6,), weight) + torch.rms_norm(x, [6], eps=0.1),
    )


def shapes(x, y):
    first, second = x.chunk(2, -1)
    return (
        torch.cat([-second, first], -1) + x.flip(-1) + x.roll(2, -1) + x.roll(-1, 1),
        torch.stack(x.unflatten(-1, (3, 2)).unbind(-1)[::-1], -1).flatten(-2),
        x.permute(2, 0, 1).reshape(6, -1).t()[1:] + x[0, -1] + x[-1, 0, None, ::6],
        x[:, 1:, -4:-1] + y[:, :-1, ::2] + x[None].squeeze(0).narrow(1, 1, 1)[..., 3:],
        x.split([1, 5], -1)[0].expand(-1, -1, 4) + x[..., :2].repeat(1, 1, 2),
        F.pad(x, (1, -2, 0, 2), value=0.5).repeat_interleave(2, -1),
        x.tril(1) + x.triu() + torch.ones_like(x) + x.new_zeros(6) + torch.full_like(y, 2),
        x * torch.arange(1, 4, 0.5, device=x.device) / x.shape[1] + x.shape[0] ** -0.5,
    )


def indexing(x, y):
    ids = (y[..., 0] * 100).long() % 6
    table = x[0].T
    return (
        table[ids - 6] + F.embedding(ids, table, padding_idx=2) + table[ids[0, 0]],
        x[:, :, ids[0]] + x.index_select(-1, ids[1]) + x[..., [1, -1]].sum(-1, keepdim=True),
    )


def gathering(x, y):
    ids = (y * 100).long() % 3
    return x.gather(-1, ids) + x.gather(0, ids), x[ids[..., 0], ids[..., 1]] + x[ids[..., 2], :, 1][
        ..., :1
    ]


def updates_of_temporaries(x, y):
    z = torch.empty_like(x)
    z[..., ::2] = x[..., 1::2]
    z[..., 1::2] = -y[..., ::2]
    z[:, 0] *= 2
    z[..., 1:3].add_(1).neg_()
    z += y
    with torch.no_grad():
        scale = z.abs().amax(-1, keepdim=True)
    return z / scale + (x.round() - x).detach(), z.sum(-1).clone().zero_()


@pytest.mark.parametrize(
    "function",
    [
        unary,
        activations,
        binary,
        integers,
        reductions,
        norms,
        shapes,
        indexing,
        gathering,
        updates_of_temporaries,
    ],
)
def test_ops(device, function):
    jitted = tilefuse.jit(function)
    arguments = draw((3, 5, 6), (3, 5, 6), device=device)
    assert "%x: tensor<?x?x6xf64>" in jitted.mlir(*arguments)
    assert_same(jitted(*arguments), function(*arguments), arguments * (function is not integers))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types_round_after_each_op(device, dtype):
    def function(x, y):
        return (x * 0.1 + y) * y - x / 3, x > 0.1, x + y.float(), x * y[0, 0].float()

    arguments = draw((40, 16), (40, 16), device=device, dtype=dtype)
    # PyTorch multiplies by the reciprocal of a constant divisor on a GPU.
    expected = [x.to(device) for x in function(*(x.cpu() for x in arguments))]
    assert_same(tilefuse.jit(function)(*arguments), expected, atol=0, rtol=0)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("options", [{}, {"ignore_index": 2}, {"label_smoothing": 0.1}])
def test_cross_entropy(device, reduction, options):
    def loss(logits, labels):
        return F.cross_entropy(logits.tanh() * 3, labels, reduction=reduction, **options)

    (logits,) = draw((6, 40), device=device)
    labels = torch.tensor([0, 39, 2, options.get("ignore_index", -100), 7, 7], device=device)
    assert_same(tilefuse.jit(loss)(logits, labels), loss(logits, labels), [logits])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_quotients_and_remainders_jump_where_pytorchs_do(device, dtype):
    def function(x, y):
        return x.div(y, rounding_mode="trunc"), x // y, x // 0.3, x % y, x % 0.3, x.fmod(0.3)

    x, y = (torch.randn(2, 4000) * torch.tensor([[9], [1]])).to(dtype)
    expected = [it.to(device) for it in function(x, y)]
    assert_same(tilefuse.jit(function)(x.to(device), y.to(device)), expected, atol=0, rtol=0)
