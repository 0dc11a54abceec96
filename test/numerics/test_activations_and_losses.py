"""What a GPU computes with cheaper instructions: quotients, sigmoids and cross-entropy."""

import pytest
import torch
from formulas import widen
from graphs import graph, label, tensor
from harness import build, launch
from layouts import bf16, f16, f32, normal
from torch.nn import functional


def all_finite(dtype):
    numbers = torch.arange(-(2**15), 2**15, dtype=torch.int32).short().view(dtype)
    return numbers[numbers.isfinite()]


def elementwise(dtype, body):
    """The body turns the f32 `%x` and `%y` into `%wide`."""
    return graph(
        "%a: !narrow, %b: !narrow",
        f"""%x = arith.extf %a : !narrow to !wide
        %y = arith.extf %b : !narrow to !wide
        {body}
        %out = arith.truncf %wide : !wide to !narrow""",
        "%out: !narrow",
        narrow=tensor(dtype, None),
        wide=tensor(f32, None),
    )


SWIGLU = """%rows = fuse.dim %a[0] : !narrow
    %unit = arith.constant 1.0 : f32
    %one = fuse.broadcast %unit sizes(%rows) : f32 -> !wide
    %negated = arith.negf %x : !wide
    %power = math.exp %negated : !wide
    %sum = arith.addf %power, %one : !wide
    %silu = arith.divf %x, %sum : !wide
    %wide = arith.mulf %silu, %y : !wide"""


@pytest.mark.parametrize("dtype", [bf16, f16], ids=label)
def test_quotients_of_any_magnitude(device, dtype):
    special = torch.tensor([0, -0.0, torch.inf, torch.nan], dtype=dtype)
    x = torch.cat([all_finite(dtype), special.repeat(4)])
    y = torch.cat([all_finite(dtype)[torch.randperm(len(x) - 16)], special.repeat_interleave(4)])
    function = build(elementwise(dtype, "%wide = arith.divf %x, %y : !wide"))
    (result,) = launch(device, function, [x, y], [x.shape])
    limits = torch.finfo(dtype)
    torch.testing.assert_close(
        result, x / y, rtol=limits.eps, atol=limits.tiny * limits.eps, equal_nan=True
    )
    assert (result.nan_to_num() != (x / y).nan_to_num()).sum() < len(x) / 1000


@pytest.mark.parametrize("dtype", [bf16, f16], ids=label)
def test_silu_of_every_number(device, dtype):
    x = all_finite(dtype)
    (result,) = launch(device, build(elementwise(dtype, SWIGLU)), [x, x * 0 + 1], [x.shape])
    limits = torch.finfo(dtype)
    expected = functional.silu(x.double())
    # Below -87, the sigmoid is subnormal in f32.
    floor = max(limits.tiny * limits.eps, 2e-36)
    torch.testing.assert_close(result.double(), expected, rtol=limits.eps * 0.51, atol=floor)


@pytest.mark.parametrize("dtype", [bf16, f16], ids=label)
@pytest.mark.parametrize("spread", [1, 60])
def test_swiglu(device, way, dtype, spread):
    def draw():
        return normal(5000, dtype=dtype) * spread, normal(5000, dtype=dtype)

    way(device, build(elementwise(dtype, SWIGLU)), draw, lambda a, b: functional.silu(widen(a)) * b)


PICKS = {
    "product": """%hot = arith.uitofp %is : !flags to !wide
        %chosen = arith.mulf %hot, %shifted : !wide""",
    "select": """%zero = arith.constant 0.0 : f32
        %zeros = fuse.broadcast %zero sizes(%rows) : f32 -> !wide
        %chosen = arith.select %is, %shifted, %zeros : !flags, !wide""",
}


def cross_entropy(width, dtype, pick):
    """A target that is no class counts no logit."""
    widening = (
        "fuse.reshape %logits : !logits ->" if dtype == f32 else "arith.extf %logits : !logits to"
    )
    return graph(
        "%logits: !logits, %targets: !targets",
        f"""%rows = fuse.dim %logits[0] : !logits
        %x = {widening} !wide
        %top = fuse.reduce max %x over [1] : !wide -> !column
        %tops = fuse.broadcast %top along [0] sizes(%rows) : !column -> !wide
        %shifted = arith.subf %x, %tops : !wide
        %powers = math.exp %shifted : !wide
        %sum = fuse.reduce sum %powers over [1] : !wide -> !column
        %log = math.log %sum : !column
        %classes = fuse.iota along 1 sizes(%rows) : !indices
        %wanted = fuse.broadcast %targets along [0] sizes(%rows) : !targets -> !indices
        %is = arith.cmpi eq, %wanted, %classes : !indices
        {PICKS[pick]}
        %logit = fuse.reduce sum %chosen over [1] : !wide -> !column
        %losses = arith.subf %log, %logit : !column
        %mean = fuse.reduce mean %losses over [0] : !column -> !total""",
        "%losses: !column, %mean: !total",
        logits=tensor(dtype, None, width),
        wide=tensor(f32, None, width),
        indices=tensor(torch.int64, None, width),
        flags=tensor(torch.bool, None, width),
        targets=tensor(torch.int64, None),
        column=tensor(f32, None),
        total=tensor(f32),
    )


@pytest.mark.parametrize("dtype", [bf16, f32], ids=label)
@pytest.mark.parametrize("width", [10, 1000, 50257], ids=str)
@pytest.mark.parametrize("pick", PICKS)
def test_cross_entropy(device, way, width, dtype, pick):
    outside = [-1, -100, width, 2**32 + 3, -(2**63), 2**63 - 1]
    targets = torch.tensor([0, 3, width // 2, width - 1, *outside])

    def formula(logits, targets):
        shifted = widen(logits) - widen(logits).amax(1, keepdim=True)
        losses = shifted.logsumexp(1) - (shifted * (torch.arange(width) == targets[:, None])).sum(1)
        return losses, losses.mean()

    def draw():
        return normal(len(targets), width, dtype=dtype) * 4, targets

    way(device, build(cross_entropy(width, dtype, pick)), draw, formula)


@pytest.mark.sanitizer
@pytest.mark.parametrize("width", [6000, 50257], ids=str)
def test_cross_entropy_of_logits_that_are_not_finite(device, width):
    """Whole threads, warps and workgroups see only minus infinity, or only tiny terms."""
    logits = normal(7, width, dtype=f32)
    logits[0, 1:] = logits[1, : width - 9] = logits[2] = -torch.inf
    logits[3, 77], logits[4, -1] = torch.inf, torch.nan
    logits[5, : width // 2] -= 1e4
    logits[6] += 1e6
    targets = torch.tensor([0, width - 1, 5, 5, 5, 5, 5])
    function = build(cross_entropy(width, f32, "select"))
    losses, _ = launch(device, function, [logits, targets], [targets.shape, ()])
    expected = functional.cross_entropy(logits.double(), targets, reduction="none")
    torch.testing.assert_close(losses, expected.float(), equal_nan=True)
