"""Layer norm, RMSNorm and softmax alone: widths, types, layouts and hard numbers."""

import functools

import pytest
import torch
from formulas import NORMS, layer_norm, rms_norm, softmax
from graphs import add_norm_graph, graph, label, norm_graph, tensor
from harness import build, check, expect, launch, wait
from layouts import FLOATS, WRITABLE, bf16, broadcast, contiguous, f16, f32, f64, misaligned, normal

cases = functools.partial(pytest.mark.parametrize, ids=label)

WIDTHS = [1, 2, 3, 7, 8, 24, 33, 64, 128, 200, 768, 1023, 1024, 1536, 1600, 2520, 4096, 5120]
WIDTHS += [8192, 12288, 16384, 16392, 25600, 32768, 65536, 100003, 262144, 2**20]


def check_norm(device, way, op, shape, dtype, *, layout=contiguous, out_layout=contiguous, **types):
    """Unless told otherwise, a norm has a weight, and a layer norm a bias too."""
    types.setdefault("weight", None if op == "softmax" else dtype)
    types.setdefault("bias", types["weight"] if op == "layer_norm" else None)
    axes = types.get("axes", 1)
    affine = {name: types[name] for name in ("weight", "bias") if types[name]}

    def draw():
        parameters = [normal(*shape[-axes:], dtype=element) for element in affine.values()]
        return [layout(value) for value in (normal(*shape, dtype=dtype, mean=0.5), *parameters)]

    def formula(x, *parameters):
        if op == "softmax":
            return softmax(x.flatten(-axes)).view(x.shape)
        return NORMS[op](x, **dict(zip(affine, parameters, strict=True)), axes=axes)

    declared = (None,) * (len(shape) - axes) + shape[-axes:]
    source = norm_graph(op, declared, dtype, **types)
    # A row of one or two numbers normalises to constants, so its gradient cancels.
    terms = [1.0] if way is not check and shape[-1] <= 2 else []
    return way(device, source, draw, formula, out_layout=out_layout, terms=terms)


@cases("op", NORMS)
@cases("width", WIDTHS)
def test_width(device, way, op, width):
    dtype = [bf16, f32, f16][(WIDTHS.index(width) + list(NORMS).index(op)) % 3]
    check_norm(device, way, op, (min(301, 2**18 // width + 3), width), dtype)


@pytest.mark.long
@cases("dtype", FLOATS)
@cases("op", NORMS)
@cases("width", WIDTHS)
def test_every_width_in_every_type(device, way, op, width, dtype):
    check_norm(device, way, op, (min(67, 2**18 // width + 2), width), dtype)


@pytest.mark.sanitizer
@cases("width", [5, 128, 1023, 1600, 16384, 65536, 2**19 + 8])
def test_partly_filled_tiles(device, way, width):
    check_norm(device, way, "layer_norm", (3, width), bf16)


@cases("rows", [1, 2, 31, 255, 1000, 65536, 65537 * 2])
def test_row_count(device, way, rows):
    check_norm(device, way, "rms_norm", (rows, 16), bf16)


@cases("width", [768, 4096, 32768])
def test_more_rows_than_fit_the_chip_at_once(device, way, width):
    check_norm(device, way, "rms_norm", (2**22 // width + 1, width), bf16)


@cases("result", [f16, bf16, f32])
@cases("weight", [f16, bf16, f32])
@cases("dtype", [f16, bf16, f32])
def test_mixed_types(device, way, dtype, weight, result):
    check_norm(device, way, "layer_norm", (19, 320), dtype, weight=weight, result=result)


@cases("op", NORMS)
@cases("width", [5, 1000, 70000])
def test_float64(device, way, op, width):
    check_norm(device, way, op, (5, width), f64)


@cases("dtype, weight, bias, result", [(f64, bf16, f32, f16), (f16, f64, bf16, f32)])
def test_float64_mixed_with_narrow_types(device, way, dtype, weight, bias, result):
    check_norm(device, way, "layer_norm", (9, 96), dtype, weight=weight, bias=bias, result=result)


@cases("dtype, result", [(bf16, f32), (f32, f16)])
def test_softmax_changes_type(device, way, dtype, result):
    check_norm(device, way, "softmax", (9, 1000), dtype, result=result)


@cases("op", ["rms_norm", "layer_norm"])
@cases("weight, bias", [(None, None), (f32, None), (None, f32), (bf16, f32)])
def test_optional_weight_and_bias(device, way, op, weight, bias):
    check_norm(device, way, op, (21, 256), bf16, weight=weight, bias=bias)


@cases("op", NORMS)
@cases("shape, axes", [((5, 7, 24), 2), ((3, 2, 4, 5, 6), 3), ((40, 64), 2), ((777,), 1)])
def test_trailing_axes(device, way, op, shape, axes):
    check_norm(device, way, op, shape, f16, axes=axes)


@cases("layout", [*WRITABLE, broadcast])
@cases("shape, axes", [((37, 512), 1), ((3, 5, 6, 40), 2)])
def test_input_layout(device, way, layout, shape, axes):
    check_norm(device, way, "layer_norm", shape, bf16, layout=layout, axes=axes)


@cases("layout", WRITABLE)
def test_output_layout(device, way, layout):
    check_norm(device, way, "layer_norm", (37, 512), bf16, out_layout=layout)


@pytest.mark.sanitizer
@cases("width", [1023, 40000])
def test_misaligned_throughout(device, way, width):
    check_norm(device, way, "rms_norm", (5, width), f16, layout=misaligned, out_layout=misaligned)


def test_heads_within_packed_rows(device, way):
    def draw():
        x = normal(2048, 48, 128, dtype=bf16)[:, :32]
        assert x.stride() == (6144, 128, 1)
        return x

    way(device, norm_graph("rms_norm", (None, 32, 128), bf16), draw, rms_norm)


def test_static_row_count(device, way):
    way(device, norm_graph("layer_norm", (13, 72), f32), lambda: normal(13, 72), layer_norm)


def test_epsilon_given_at_run_time(device, way):
    body = "%y = fuse.rms_norm %x epsilon(%epsilon : f32) : !x"
    source = graph("%x: !x, %epsilon: f32", body, "%y: !x", x=tensor(f32, None, 64))
    for epsilon in (0, 0.25, 4.0):
        way(
            device,
            source,
            lambda epsilon=epsilon: (normal(70, 64), epsilon),
            lambda x, epsilon: rms_norm(x, epsilon=epsilon),
        )


@cases("op", ["rms_norm", "layer_norm"])
@cases("width", [128, 3584, 16384, 65536])
def test_residual_add(device, way, op, width):
    way(
        device,
        add_norm_graph(op, width, bf16),
        lambda: (*(normal(11, width, dtype=bf16) for _ in range(2)), normal(width, dtype=bf16)),
        lambda x, residual, weight: (NORMS[op](x + residual, weight), x + residual),
    )


@pytest.mark.sanitizer
@cases("op", NORMS)
def test_no_rows(device, way, op):
    result, *parameter_gradients = check_norm(device, way, op, (3, 0, 2520), bf16)
    assert result.shape == (3, 0, 2520)
    assert not any(gradient.any() for gradient in parameter_gradients)


# The error here is that of the mean, one number a row, so a draw needs as many rows as a pool.
@cases("shape", [(5, 4), (16, 4096), (16, 2**18)])
def test_variance_does_not_cancel(device, way, shape):
    source = norm_graph("layer_norm", (None, shape[1]), f32)
    way(device, source, lambda: normal(*shape, mean=2000), layer_norm)


def test_squares_do_not_overflow_float16(device):
    x, weight = torch.full([3, 1024], 300, dtype=f16), normal(1024, dtype=f16)
    function = build(norm_graph("rms_norm", (None, 1024), f16, weight=f16))
    (y,) = launch(device, function, [x, weight], [x.shape])
    assert torch.equal(y, weight.expand_as(y))


def test_constant_row_with_tiny_epsilon_gives_the_bias(device):
    x = torch.full([3, 768], 268.75, dtype=f16)
    weight, bias = normal(768, dtype=f16), normal(768, dtype=f16)
    source = norm_graph("layer_norm", (None, 768), f16, weight=f16, bias=f16, epsilon=1e-12)
    (y,) = launch(device, build(source), [x, weight, bias], [x.shape])
    assert torch.equal(y, bias.expand_as(y))


@cases("width", [1536, 1531])
def test_padding_stays_out_of_the_statistics(device, way, width):
    source = norm_graph("layer_norm", (None, width), f32)
    way(device, source, lambda: normal(9, width, mean=5), layer_norm)


@cases("mean, spread", [(-1e4, 1), (1e4, 1), (0, 100), (0, 1e30)])
def test_softmax_of_extreme_values(device, mean, spread):
    source = norm_graph("softmax", (None, 1001), f32)
    check(device, source, lambda: normal(9, 1001, mean=mean, spread=spread), softmax)


@cases("width", [100, 300000])
def test_softmax_of_minus_infinity(device, width):
    def draw():
        x = normal(4, width)
        x[0], x[1, :-1], x[2, 1:] = -torch.inf, -torch.inf, -torch.inf
        return x

    check(device, norm_graph("softmax", (None, width), f32), draw, softmax)


@cases("op", NORMS)
def test_nan_stays_in_its_row(device, op):
    def draw():
        x = normal(64, 40)
        x[5, 39] = torch.nan
        return x

    check(device, norm_graph(op, (None, 40), f32), draw, NORMS[op])


@cases("op", NORMS)
@cases("width", [96, 1600])
def test_bits_do_not_depend_on_the_batch(device, op, width):
    function = build(norm_graph(op, (None, width), f32))
    x = normal(4096, width).to(device)
    whole, chunks = function(x), [function(chunk) for chunk in x.split(255)]
    single = function(x[-1:])
    wait(device)
    assert torch.equal(whole.cpu(), torch.cat([chunk.cpu() for chunk in chunks]))
    assert torch.equal(whole[-1:].cpu(), single.cpu())
    expect(single, NORMS[op], [x[-1:]])


@cases("op", ["layer_norm", "rms_norm"])
@cases("width", [96, 1600, 4096, 16384])
def test_gradients_bits_do_not_depend_on_the_batch(device, op, width):
    """On a GPU, 5 rows take another kernel than 130."""
    function = build(norm_graph(op, (None, width), f32, weight=f32))
    x, incoming, weight = normal(130, width), normal(130, width), normal(width)

    def gradient(rows):
        leaves = [it.to(device).detach().requires_grad_() for it in (x[:rows], weight)]
        return torch.autograd.grad(function(*leaves), leaves, incoming[:rows].to(device))[0].cpu()

    assert torch.equal(gradient(130)[:5], gradient(5))


def test_one_workgroup_sums_few_rows_as_a_cluster_sums_many(device):
    function = build("""
        !rows = tensor<?x4096xbf16>
        !row = tensor<4096xbf16>
        func.func @f(%x: !rows, %weight: !row, %bias: !row, %residual: !rows)
            -> (!rows, !rows) {
          %sum = arith.addf %x, %residual : !rows
          %y = fuse.layer_norm %sum weight(%weight : !row) bias(%bias : !row) epsilon(1.0e-5)
              : !rows
          return %y, %sum : !rows, !rows
        }""")
    x, residual, incoming = normal(3, 130, 4096).to(device, bf16)
    parameters = normal(2, 4096).to(device, bf16)

    def gradient(rows):
        leaves = [it.detach().requires_grad_() for it in (x[:rows], *parameters)]
        results = function(*leaves, residual[:rows])
        return torch.autograd.grad(results, leaves, [incoming[:rows]] * 2)[0].cpu()

    assert torch.equal(gradient(130)[:100], gradient(100))


def test_a_norm_beside_a_sum_keeps_its_bits_when_the_sum_has_few_rows(device):
    function = build("""
        !terms = tensor<?x64xf32>
        !rows = tensor<?x512xf32>
        func.func @f(%terms: !terms, %x: !rows) -> (tensor<64xf32>, !rows) {
          %sum = fuse.reduce sum %terms over [0] : !terms -> tensor<64xf32>
          %y = fuse.rms_norm %x epsilon(1.0e-5) : !rows
          return %sum, %y : tensor<64xf32>, !rows
        }""")
    terms, x = normal(129, 64).to(device), normal(16, 512).to(device)
    assert torch.equal(function(terms[:128], x)[1], function(terms, x)[1])
