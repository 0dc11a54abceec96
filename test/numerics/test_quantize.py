"""8-bit floats, and quantisation to them and to i8."""

from pathlib import Path

import pytest
import torch
from buffers import as_bits
from formulas import rms_norm, saturate
from graphs import graph, label, tensor
from harness import expect
from in_place import assert_same_bits, run
from layouts import bf16, f16, f32, f64, misaligned, normal, transposed

e4m3, e5m2 = torch.float8_e4m3fn, torch.float8_e5m2
FLOAT8 = [e4m3, e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples" / "serving"


def largest(dtype):
    return 127 if dtype == torch.int8 else torch.finfo(dtype).max


def every_value(dtype):
    return torch.arange(256).to(torch.uint8).view(dtype)


def cast(op, source, result):
    body = f"%y = arith.{op} %x : !x to !y"
    return graph("%x: !x", body, "%y: !y", x=tensor(source, None), y=tensor(result, None))


def narrowed(x, dtype):
    """With the one NaN that every target gives."""
    nan = 0x7F if dtype in (e4m3, e5m2) else -0x80
    return as_bits(saturate(x, dtype)).masked_fill(x.isnan(), nan).view(dtype)


@pytest.mark.parametrize("wide", [f16, bf16, f32], ids=label)
@pytest.mark.parametrize("dtype", FLOAT8, ids=label)
def test_narrowing_is_exact(device, dtype, wide):
    """Every 16-bit value; in f32, every f16 and both of its neighbours."""
    x = torch.arange(1 << 16).to(torch.int16).view(f16 if wide == f32 else wide)
    if wide == f32:
        x = torch.cat([(as_bits(x.float()) + step).view(f32) for step in (-1, 0, 1)])
    assert_same_bits(run(device, cast("truncf", wide, dtype), x), [narrowed(x, dtype)])


@pytest.mark.parametrize("dtype", FLOAT8, ids=label)
def test_narrowing_from_f64_rounds_once(device, dtype):
    values = every_value(dtype).double()
    values = values[values.isfinite() & (values > 0)].unique()
    middles = (values[:-1] + values[1:]) / 2
    x = torch.cat([middles * (1 - 2**-40), middles * (1 + 2**-40)])
    expected = torch.cat([values[:-1], values[1:]]).to(dtype)
    assert_same_bits(run(device, cast("truncf", f64, dtype), x), [expected])


@pytest.mark.parametrize("wide", [f16, bf16, f32], ids=label)
@pytest.mark.parametrize("dtype", FLOAT8, ids=label)
def test_widening_is_exact(device, dtype, wide):
    for x in every_value(dtype), every_value(dtype)[1:]:
        (y,) = run(device, cast("extf", dtype, wide), x)
        expected = x.to(wide)
        assert torch.equal(y.isnan(), expected.isnan())
        assert_same_bits([y[~y.isnan()]], [expected[~y.isnan()]])


def quantize(shape, dtype, clause="", scales=None, *, wide=bf16, scale=None):
    return graph(
        "%x: !x" + (f", %s: {scale}" if scale else ""),
        f"%y, %scales = fuse.quantize %x {clause} : !x -> !y, {scales}"
        if scales
        else f"%y = fuse.quantize %x scale(%s : {scale}) {clause} : !x -> !y",
        "%y: !y" + (f", %scales: {scales}" if scales else ""),
        x=tensor(wide, *shape),
        y=tensor(dtype, *shape),
    )


@pytest.mark.parametrize("dtype", [*FLOAT8, torch.int8], ids=label)
def test_given_scale_saturates(device, dtype):
    x = normal(5, 72, dtype=bf16, spread=largest(dtype) / 8)
    x[0, :9] = torch.tensor([torch.inf, -torch.inf, torch.nan, 1e30, 0, -0.0, 0.125, 0.375, -0.625])
    scaled = x.float() * 4
    expected = saturate(scaled, dtype) if dtype == torch.int8 else narrowed(scaled, dtype)
    assert_same_bits(run(device, quantize([None, 72], dtype, scale="f32"), x, 0.25), [expected])


def test_given_scale_for_each_head(device):
    x, scales = normal(2, 3, 5, 16, dtype=f16), torch.rand(3) / 100
    source = quantize([None, None, None, 16], e4m3, "along [1]", wide=f16, scale=tensor(f32, None))
    expected = saturate(x.float() * (1 / scales)[:, None, None], e4m3)
    assert_same_bits(run(device, source, x, scales), [expected])


def quantize_groups(x, dtype, group):
    groups = x.float().unflatten(-1, (-1, group))
    scales = (groups.abs().amax(-1) / largest(dtype)).clamp(min=2**-126)
    return saturate(groups * (1 / scales)[..., None], dtype).flatten(-2), scales


@pytest.mark.parametrize("dtype", [e4m3, torch.float8_e4m3fnuz, torch.int8], ids=label)
@pytest.mark.parametrize(
    ("declared", "width", "group"),
    [(1023, 1023, None), (None, 2500, None), (7168, 7168, 128), (None, 96, 32), (30, 30, 3)],
)
def test_computed_scales(device, dtype, declared, width, group):
    x = normal(5, width, dtype=bf16) * torch.tensor([1, 0, 1e-38, 1e30, 7], dtype=bf16)[:, None]
    y, scales = quantize_groups(x, dtype, group or width)
    source = (
        quantize(
            [None, declared],
            dtype,
            f"group({group})",
            tensor(f32, None, declared and width // group),
        )
        if group
        else quantize([None, declared], dtype, scales=tensor(f32, None))
    )
    assert_same_bits(run(device, source, x), [y, scales if group else scales[:, 0]])


@pytest.mark.parametrize("layout", [misaligned, transposed])
def test_strided_input(device, layout):
    x = layout(normal(7, 256, dtype=bf16))
    source = quantize([None, 256], e5m2, "group(128)", tensor(f32, None, 2))
    assert_same_bits(run(device, source, x), quantize_groups(x, e5m2, 128))


def test_nan_spoils_only_its_own_group(device):
    x = normal(2, 64, dtype=bf16)
    x[1, 40] = torch.nan
    y, scales = run(device, quantize([None, 64], e4m3, "group(32)", tensor(f32, None, 2)), x)
    assert scales.isnan().tolist() == [[False, False], [False, True]]
    assert torch.equal(y.float().isnan(), scales.isnan().repeat_interleave(32, 1))


def test_norm_with_a_residual_in_place(device):
    source = (EXAMPLES / "add_rms_norm_fp8.mlir").read_text().replace("@add_rms_norm_fp8", "@f")
    x, residual, weight = (normal(*shape, dtype=bf16) for shape in [(9, 4096), (9, 4096), (4096,)])
    y, scales, total = run(device, source, x, residual, weight)
    assert_same_bits([total], [x + residual])
    expect(
        scales,
        lambda total, weight: rms_norm(total, weight, epsilon=1e-6).abs().amax(1) / 448,
        [total, weight],
    )
    # Each element is a nearest one, but for f32's rounding on the way.
    exact = rms_norm(total.double(), weight, epsilon=1e-6) / scales[:, None]
    best = (saturate(exact, e4m3).double() - exact).abs()
    assert ((y.double() - exact).abs() <= best + 1e-5 * exact.abs()).all()
