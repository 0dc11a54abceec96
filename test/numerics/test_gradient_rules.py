"""Each rule of differentiation against central differences, in float64."""

import math

import pytest
import tilefuse
import torch
from graphs import graph, norm_graph, tensor
from harness import as_tuple, build
from layouts import f16, f32, f64

ROW = tensor(f64, None)


def uniform(*shape, low=-1.0, high=1.0):
    return torch.empty(shape, dtype=f64).uniform_(low, high)


def check_slopes(device, function, *arguments):
    """Compares the whole Jacobian, for every float tensor."""
    if isinstance(function, str):
        function = build(function)
    arguments = [
        value.to(device).requires_grad_(value.is_floating_point())
        if torch.is_tensor(value)
        else value
        for value in arguments
    ]
    assert torch.autograd.gradcheck(function, arguments, atol=1e-7, rtol=1e-6, nondet_tol=1e-12)


def get_gradients(device, function, *arguments):
    """Those of the sum of all results."""
    leaves = [value.to(device).requires_grad_() for value in arguments]
    results = as_tuple(function(*leaves))
    gradients = torch.autograd.grad(results, leaves, [torch.ones_like(r) for r in results])
    return [gradient.cpu() for gradient in gradients]


def elementwise(ops, arity, dtype=f64):
    """Each op has operands and a result of its own, and one compilation serves them all."""
    operands = [[f"%x{index}_{place}" for place in range(arity)] for index in range(len(ops))]
    lines = []
    for index, (op, names) in enumerate(zip(ops, operands, strict=True)):
        text = "{0} to [{1}, {2}]" if op == "math.clampf" else ", ".join(["{}"] * arity)
        lines.append(f"%y{index} = {op} {text.format(*names)} : !row")
    return graph(
        ", ".join(f"{name}: !row" for names in operands for name in names),
        "\n".join(lines),
        ", ".join(f"%y{index}: !row" for index in range(len(ops))),
        row=tensor(dtype, None),
    )


def math_ops(names):
    return [f"math.{name}" for name in names.split()]


EXTREMA = ["arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf"]
# The ops, and the range of each operand.
ELEMENTWISE = {
    "signs": (["arith.negf", "math.absf", "math.cbrt"], [(-2, 2)]),
    "steps": (math_ops("floor ceil round roundeven trunc"), [(-3, 3)]),
    "exponentials": (math_ops("exp exp2 expm1 erf erfc"), [(-2, 2)]),
    "logarithms": (math_ops("log log2 log10 log1p sqrt rsqrt"), [(0.2, 3)]),
    "circular": (math_ops("sin cos tan asin acos atan"), [(-0.9, 0.9)]),
    "hyperbolic": (math_ops("sinh cosh tanh asinh atanh"), [(-0.9, 0.9)]),
    "acosh": (["math.acosh"], [(1.1, 4)]),
    "arithmetic": (["arith.addf", "arith.subf", "arith.mulf"], [(-2, 2), (-2, 2)]),
    "quotients": (["arith.divf", "arith.remf"], [(-5, 5), (0.5, 2)]),
    "extrema": (EXTREMA, [(-1, 1), (-1, 1)]),
    "quadrants": (math_ops("copysign atan2"), [(-2, 2), (-2, 2)]),
    "powf": (["math.powf"], [(0.2, 3), (-2, 2)]),
    "ternary": (math_ops("fma clampf"), [(-2, 2), (-1, -0.3), (0.3, 1)]),
}


@pytest.mark.parametrize("family", ELEMENTWISE)
def test_elementwise(device, family):
    ops, ranges = ELEMENTWISE[family]
    values = [uniform(9, low=low, high=high) for _ in ops for low, high in ranges]
    check_slopes(device, elementwise(ops, len(ranges)), *values)


def test_select_square_and_integer_power(device):
    body = """
        %less = arith.cmpf olt, %a, %b : !row
        %square = arith.mulf %a, %a : !row
        %power = math.fpowi %b, %n : !row, tensor<?xi32>
        %whole = arith.fptosi %a : !row to tensor<?xi32>
        %steps = arith.sitofp %whole : tensor<?xi32> to !row
        %picked = arith.select %less, %square, %power : tensor<?xi1>, !row
        %y = arith.mulf %picked, %steps : !row"""
    source = graph("%a: !row, %b: !row, %n: tensor<?xi32>", body, "%y: !row", row=ROW)
    a = torch.tensor([-1.5, 2.5, 1.5, 2.7, 3.1, 1.2], dtype=f64)
    b = torch.tensor([0.5, -1.5, 0.0, 0.7, 0.0, 1.9], dtype=f64)
    check_slopes(device, source, a, b, torch.tensor([2, 3, 0, -2, 1, 5]).int())


def test_corners_follow_pytorch(device):
    a = torch.tensor([1.0, 2.0, 0.0, math.nan], dtype=f64)
    b = torch.tensor([1.0, 3.0, -1.0, 4.0], dtype=f64)
    da, db = get_gradients(device, build(elementwise(["arith.maxnumf"], 2)), a, b)
    assert (da.tolist(), db.tolist()) == ([0.5, 0, 1, 0], [0.5, 1, 0, 1])
    (slope,) = get_gradients(device, build(elementwise(["math.absf"], 1)), a[:3] - 1)
    assert slope.tolist() == [0, 1, -1]
    base, exponent = torch.zeros(2, dtype=f64), torch.tensor([0.0, 2.0], dtype=f64)
    slopes = get_gradients(device, build(elementwise(["math.powf"], 2)), base, exponent)
    assert not torch.cat(slopes).any()


def test_equal_maxima_share_the_gradient(device):
    body = "%y = fuse.reduce max %x over [0] : !row -> tensor<f64>"
    function = build(graph("%x: !row", body, "%y: tensor<f64>", row=ROW))
    (slope,) = get_gradients(device, function, torch.tensor([3.0, 1.0, 3.0], dtype=f64))
    assert slope.tolist() == [0.5, 0, 0.5]


def test_a_minimum_is_found_again_after_a_sum_that_is_needed_twice(device):
    """The forward pass saves all means, and uses one of them in another loop."""
    function = build("""
        !rows = tensor<12x256xf32>
        !terms = tensor<1x256x8xf32>
        func.func @f(%x: !rows, %scales: !terms) -> tensor<1x256xf32> {
          %sum = fuse.reduce sum %x over [1] : !rows -> tensor<12xf32>
          %sums = fuse.broadcast %sum along [0] : tensor<12xf32> -> !rows
          %shifted = arith.addf %x, %sums : !rows
          %row = fuse.slice %shifted[2:3, :] : !rows -> tensor<1x256xf32>
          %copies = fuse.broadcast %row along [0, 1] : tensor<1x256xf32> -> !terms
          %terms = arith.mulf %copies, %scales : !terms
          %least = fuse.reduce min %terms over [2] : !terms -> tensor<1x256xf32>
          return %least : tensor<1x256xf32>
        }""")
    for _ in range(8):
        _, slopes = get_gradients(device, function, torch.randn(12, 256), torch.randn(1, 256, 8))
        assert slopes.count_nonzero(dim=2).tolist() == [[1] * 256]


def test_an_overflow_that_is_divided_away_gives_no_nan(device):
    body = """
        %decay = math.exp %x : !row
        %y = arith.divf %x, %decay : !row"""
    function = build(graph("%x: !row", body, "%y: !row", row=tensor(f32, None)))
    assert get_gradients(device, function, torch.tensor([200.0]))[0].item() == 0


def test_16_bit_slopes_round_once(device):
    """The forward's tanh rounds to 1 here, which as a slope's input would give 0."""
    x = torch.tensor([4.5], dtype=f16)
    (slope,) = get_gradients(device, build(elementwise(["math.tanh"], 1, f16)), x)
    assert slope.item() == pytest.approx(1 - math.tanh(4.5) ** 2, rel=2e-3)


N = None
# The op, the types of %x and %y, and the shape of %x. %n is the size of its first axis.
ONE_TENSOR = {
    **{
        f"{kind}_{len(axes)}": (f"fuse.reduce {kind} %x over {axes}", (N, 3, N), kept, (2, 3, 4))
        for kind in ["sum", "mean", "max", "min"]
        for axes, kept in [([2], (N, 3)), ([0, 2], (3,))]
    },
    "softmax": ("fuse.softmax %x", (N, 5), (N, 5), (3, 5)),
    "broadcast": ("fuse.broadcast %x along [1] sizes(%n)", (N,), (2, N, 3), (4,)),
    "stretch": ("fuse.broadcast %x sizes(%n)", (N, 1, 1), (2, N, 3, 1), (4, 1, 1)),
    "reshape": ("fuse.reshape %x", (N, N, 6), (N, 3), (2, 3, 6)),
    "transpose": ("fuse.transpose %x order [2, 0, 1]", (N, 3, 4), (4, N, 3), (2, 3, 4)),
    "slice": ("fuse.slice %x[1:, 2:5]", (N, 6), (N, 3), (3, 6)),
    "slice_from_the_end": ("fuse.slice %x[-2:, :-1]", (N, N), (2, N), (4, 3)),
    "strided_slice": ("fuse.slice %x[1::3, ::2]", (N, 5), (N, 3), (6, 5)),
    "slice_by_a_size": ("fuse.slice %x[:, %n:]", (N, 6), (N, N), (2, 6)),
    "empty_slice": ("fuse.slice %x[:, 2:2]", (N, 3), (N, 0), (2, 3)),
}


@pytest.mark.parametrize("name", ONE_TENSOR)
def test_op_on_one_tensor(device, name):
    op, before, after, shape = ONE_TENSOR[name]
    body = f"%n = fuse.dim %x[0] : !x\n%y = {op} : !x -> !y"
    source = graph("%x: !x", body, "%y: !y", x=tensor(f64, *before), y=tensor(f64, *after))
    check_slopes(device, source, uniform(*shape))


def test_concat(device):
    body = "%y = fuse.concat %a, %b, %a along 1 : !a, !b, !a -> !y"
    types = {"a": tensor(f64, N, 2), "b": tensor(f64, 3, N), "y": tensor(f64, 3, N)}
    source = graph("%a: !a, %b: !b", body, "%y: !y", **types)
    check_slopes(device, source, uniform(3, 2), uniform(3, 4))


@pytest.mark.parametrize(
    ("op", "before", "after", "shape"),
    [
        ("fuse.gather %x[%ids] along 1", (2, N, 3), (2, N, 2, 3), (2, 4, 3)),
        ("fuse.scatter_add %x[%ids] along 1", (2, N, 2, 3), (2, 4, 3), (2, 3, 2, 3)),
    ],
    ids=["gather", "scatter_add"],
)
def test_indices_that_repeat_or_miss(device, op, before, after, shape):
    types = {"x": tensor(f64, *before), "y": tensor(f64, *after), "ids": tensor(torch.int64, N, 2)}
    source = graph("%x: !x, %ids: !ids", f"%y = {op} : !x, !ids -> !y", "%y: !y", **types)
    check_slopes(device, source, uniform(*shape), torch.tensor([[0, 3], [3, -1], [4, 3]]))


@pytest.mark.parametrize("op", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize("memory_saving", [False, True])
def test_norm_over_two_axes(device, op, memory_saving):
    source = norm_graph(op, (N, 2, N), f64, weight=f64, bias=f64, axes=2)
    function = tilefuse.compile(source, memory_saving=memory_saving).f
    check_slopes(device, function, uniform(3, 2, 3), uniform(2, 3) + 2, uniform(2, 3))


@pytest.mark.parametrize("count", [4, 3], ids=["mean", "not_the_mean"])
def test_only_a_centred_row_sums_to_zero(device, count):
    body = f"""
        %count = arith.constant dense<{count}.0> : tensor<2xf64>
        %sum = fuse.reduce sum %x over [1] : !x -> tensor<2xf64>
        %share = arith.divf %sum, %count : tensor<2xf64>
        %shares = fuse.broadcast %share along [0] : tensor<2xf64> -> !x
        %rest = arith.subf %x, %shares : !x
        %y = fuse.rms_norm %rest epsilon(1.0e-3) : !x"""
    check_slopes(device, graph("%x: !x", body, "%y: !x", x=tensor(f64, 2, 4)), uniform(2, 4) + 1)


def test_memory_saving_still_finds_a_maximum(device):
    """A recovered value is rounded, and would not equal the maximum that was saved."""
    body = """
        %normed = fuse.rms_norm %x epsilon(1.0e-3) : !x
        %peak = fuse.reduce max %x over [1] : !x -> !row"""
    source = graph("%x: !x", body, "%normed: !x, %peak: !row", x=tensor(f64, N, 4), row=ROW)
    check_slopes(device, tilefuse.compile(source, memory_saving=True).f, uniform(16, 4))


def test_unused_and_returned_arguments(device):
    source = graph("%a: !row, %b: !row", "", "%a: !row, %a: !row", row=ROW)
    gradients = get_gradients(device, build(source), uniform(2), uniform(3))
    assert [gradient.tolist() for gradient in gradients] == [[2, 2], [0, 0, 0]]


def attention(arguments="", clauses="", regions=""):
    return graph(
        "%q: !heads, %k: !heads, %v: !heads" + arguments,
        f"""%out, %lse = fuse.attention %q, %k, %v {clauses}
            : !heads, !heads, !heads -> !heads, !lse {regions}""",
        "%out: !heads, %lse: !lse",
        heads=tensor(f64, N, N, N, 2),
        lse=tensor(f64, N, N, N),
        row=ROW,
    )


def draw_heads():
    return uniform(1, 2, 3, 2), uniform(1, 1, 4, 2), uniform(1, 1, 4, 2)


def test_score_region_with_captured_tensors(device):
    score = """score(%score, %batch, %head, %query, %key) {
        %distance = arith.subi %query, %key : i32
        %near = fuse.read %table[%distance] : !row
        %own = fuse.read %table[%head] : !row
        %gain = fuse.read %gains[] : tensor<f64>
        %moved = math.fma %score, %own, %near : f64
        %capped = math.tanh %moved : f64
        %new = arith.divf %capped, %gain : f64
        fuse.yield %new : f64
    }"""
    source = attention(", %table: !row, %gains: tensor<f64>", regions=score)
    check_slopes(device, source, *draw_heads(), uniform(2), uniform() + 2)


EARLIER_KEYS = """mask(%batch, %head, %query, %key) {
    %visible = arith.cmpi slt, %key, %query : i32
    fuse.yield %visible : i1
}"""
SINKS = attention(", %sinks: !row", "sinks(%sinks : !row)", EARLIER_KEYS)


def test_sinks_and_a_row_that_sees_no_key(device):
    check_slopes(device, SINKS, *draw_heads(), uniform(2))


def test_sinks_alone_have_a_gradient(device):
    heads = [value.to(device) for value in draw_heads()]
    check_slopes(device, lambda sinks: build(SINKS)(*heads, sinks), uniform(2))


def test_attention_with_sinks_feeds_another(device):
    clauses = "sinks(%sinks : !row) : !heads, !heads, !heads -> !heads"
    source = graph(
        "%q: !heads, %k: !heads, %v: !heads, %sinks: !row",
        f"""%first = fuse.attention %q, %k, %v {clauses}
            %second = fuse.attention %first, %first, %first {clauses}""",
        "%second: !heads",
        heads=tensor(f64, N, N, N, 2),
        row=ROW,
    )
    check_slopes(device, source, *draw_heads(), uniform(2))


def test_sinks_save_no_second_output(device):
    shapes = [(1, 2, 50, 2)] * 3 + [(2,)]
    leaves, saved = [uniform(*shape).to(device).requires_grad_() for shape in shapes], []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        results = build(SINKS)(*leaves)
    others = {it.data_ptr() for it in saved} - {it.data_ptr() for it in (*leaves, *results)}
    assert len(others) == 1, "only the statistics"


def test_sink_of_minus_infinity_changes_nothing(device):
    heads = [value.to(device) for value in draw_heads()]
    sinks = torch.full([2], -math.inf, dtype=f64, device=device)
    plain = build(attention(regions=EARLIER_KEYS))
    torch.testing.assert_close(build(SINKS)(*heads, sinks), plain(*heads))
    *gradients, of_sinks = get_gradients(device, lambda *v: build(SINKS)(*v)[0], *heads, sinks)
    torch.testing.assert_close(gradients, get_gradients(device, lambda *v: plain(*v)[0], *heads))
    assert not of_sinks.any()
