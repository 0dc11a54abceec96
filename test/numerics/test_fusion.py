"""Graphs in which shape ops, reductions, norms and attention stand together."""

import functools

import pytest
import torch
from formulas import attention, layer_norm, read, rms_norm, softmax, widen
from graphs import graph, label, tensor
from harness import check
from layouts import bf16, contiguous, f16, f32, f64, misaligned, normal, token_major, transposed
from torch.nn import functional

cases = functools.partial(pytest.mark.parametrize, ids=label)

i32, i64 = torch.int32, torch.int64
EPSILON = "epsilon(1.0e-5)"


def normals(*shapes, dtype=f32, layout=contiguous):
    return lambda: [layout(normal(*shape, dtype=dtype)) for shape in shapes]


def test_one_plus_weight(device, way):
    source = graph(
        "%x: !x, %weight: !w",
        f"""%one = arith.constant dense<1.0> : !w
        %gain = arith.addf %weight, %one : !w
        %y = fuse.rms_norm %x weight(%gain : !w) {EPSILON} : !x""",
        "%y: !x",
        x=tensor(bf16, None, 2304),
        w=tensor(bf16, 2304),
    )
    way(device, source, normals((33, 2304), (2304,), dtype=bf16), lambda x, w: rms_norm(x, 1 + w))


@pytest.mark.sanitizer
@cases("layout", [contiguous, misaligned])
def test_scale_and_shift_for_each_batch(device, way, layout):
    source = graph(
        "%x: !x, %scale: !row, %shift: !row",
        f"""%batch = fuse.dim %x[0] : !x
        %tokens = fuse.dim %x[1] : !x
        %normal = fuse.layer_norm %x {EPSILON} : !x
        %scales = fuse.broadcast %scale along [0, 2] sizes(%batch, %tokens) : !row -> !x
        %shifts = fuse.broadcast %shift along [0, 2] sizes(%batch, %tokens) : !row -> !x
        %scaled = arith.mulf %normal, %scales : !x
        %y = arith.addf %scaled, %shifts : !x""",
        "%y: !x",
        x=tensor(f16, None, None, 1152),
        row=tensor(f16, None, 1152),
    )
    way(
        device,
        source,
        normals((3, 37, 1152), (3, 1152), (3, 1152), dtype=f16, layout=layout),
        lambda x, scale, shift: layer_norm(x).to(x.dtype) * scale[:, None] + shift[:, None],
    )


def test_gating(device, way):
    source = graph(
        "%x: !x, %gate: !x",
        f"""%rows = fuse.dim %x[0] : !x
        %unit = arith.constant 1.0 : f32
        %one = fuse.broadcast %unit sizes(%rows) : f32 -> !wide
        %g = arith.extf %gate : !x to !wide
        %minus = arith.negf %g : !wide
        %exp = math.exp %minus : !wide
        %divisor = arith.addf %one, %exp : !wide
        %silu = arith.divf %g, %divisor : !wide
        %normal = fuse.rms_norm %x {EPSILON} : !x -> !wide
        %gated = arith.mulf %normal, %silu : !wide
        %y = arith.truncf %gated : !wide to !x""",
        "%y: !x",
        x=tensor(bf16, None, 1000),
        wide=tensor(f32, None, 1000),
    )
    draw = normals((41, 1000), (41, 1000), dtype=bf16)
    way(device, source, draw, lambda x, gate: rms_norm(x) * functional.silu(widen(gate)))


@pytest.mark.sanitizer
def test_norm_of_each_head_in_packed_qkv(device, way):
    source = graph(
        "%qkv: !qkv, %q_weight: !w, %k_weight: !w",
        f"""%q_flat = fuse.slice %qkv[:, 0:512] : !qkv -> tensor<?x512xbf16>
        %k_flat = fuse.slice %qkv[:, 512:640] : !qkv -> tensor<?x128xbf16>
        %v = fuse.slice %qkv[:, -128:] : !qkv -> tensor<?x128xbf16>
        %q_heads = fuse.reshape %q_flat : tensor<?x512xbf16> -> !q
        %k_heads = fuse.reshape %k_flat : tensor<?x128xbf16> -> !k
        %q = fuse.rms_norm %q_heads weight(%q_weight : !w) {EPSILON} : !q
        %k = fuse.rms_norm %k_heads weight(%k_weight : !w) {EPSILON} : !k""",
        "%q: !q, %k: !k, %v: tensor<?x128xbf16>",
        qkv=tensor(bf16, None, 768),
        q=tensor(bf16, None, 8, 64),
        k=tensor(bf16, None, 2, 64),
        w=tensor(bf16, 64),
    )

    def formula(qkv, q_weight, k_weight):
        q, k, v = qkv.view(-1, 12, 64).split([8, 2, 2], 1)
        return rms_norm(q, q_weight), rms_norm(k, k_weight), v.flatten(1)

    way(device, source, normals((45, 768), (64,), (64,), dtype=bf16), formula)


def test_group_norm_by_reshaping(device, way):
    source = graph(
        "%x: !x, %weight: !w",
        f"""%rows = fuse.dim %x[0] : !x
        %groups = fuse.reshape %x : !x -> !groups
        %normal = fuse.layer_norm %groups {EPSILON} : !groups
        %joined = fuse.reshape %normal : !groups -> !x
        %weights = fuse.broadcast %weight along [1] sizes(%rows) : !w -> !x
        %y = arith.mulf %joined, %weights : !x""",
        "%y: !x",
        x=tensor(f32, None, 12, 35),
        groups=tensor(f32, None, 4, 105),
        w=tensor(f32, 12),
    )
    way(
        device,
        source,
        normals((7, 12, 35), (12,)),
        lambda x, weight: functional.group_norm(x, 4, weight),
    )


def norm_of(statements, shape, result, **aliases):
    """A graph that applies `statements` to `%x`, and normalises their `%moved`."""
    body = f"{statements}\n%y = fuse.rms_norm %moved {EPSILON} : !y"
    types = {"x": tensor(f32, *shape), "y": tensor(f32, *result), **aliases}
    return graph("%x: !x", body, "%y: !y, %moved: !y", **types)


MOVES = {
    "transpose_rows": (
        "%moved = fuse.transpose %x order [1, 0, 2] : !x -> !y",
        [(None, 5, 64), (5, None, 64)],
        lambda x: x.transpose(0, 1),
    ),
    "transpose_last": (
        "%moved = fuse.transpose %x order [0, 2, 1] : !x -> !y",
        [(None, 48, 20), (None, 20, 48)],
        lambda x: x.mT,
    ),
    "transpose_rotate": (
        "%moved = fuse.transpose %x order [2, 0, 1] : !x -> !y",
        [(None, 24, 3), (3, None, 24)],
        lambda x: x.permute(2, 0, 1),
    ),
    "merge_rows": (
        "%moved = fuse.reshape %x : !x -> !y",
        [(None, 6, 40), (None, 40)],
        lambda x: x.flatten(0, 1),
    ),
    "merge_columns": (
        "%moved = fuse.reshape %x : !x -> !y",
        [(None, 6, 40), (None, 240)],
        lambda x: x.flatten(1),
    ),
    "regroup": (
        "%moved = fuse.reshape %x : !x -> !y",
        [(None, 6, 10), (None, 4, 15)],
        lambda x: x.reshape(-1, 4, 15),
    ),
    "merge_after_transpose": (
        """%swapped = fuse.transpose %x order [0, 2, 1] : !x -> tensor<?x16x6xf32>
        %moved = fuse.reshape %swapped : tensor<?x16x6xf32> -> !y""",
        [(None, 6, 16), (None, 96)],
        lambda x: x.mT.flatten(1),
    ),
    "slice_with_step": (
        "%moved = fuse.slice %x[:, 1::2] : !x -> !y",
        [(None, 128), (None, 64)],
        lambda x: x[:, 1::2],
    ),
    "slice_at_odd_offset": (
        "%moved = fuse.slice %x[:, 3:67] : !x -> !y",
        [(None, 128), (None, 64)],
        lambda x: x[:, 3:67],
    ),
    "slice_rows": (
        "%moved = fuse.slice %x[2:-1:3, :] : !x -> !y",
        [(None, 64), (None, 64)],
        lambda x: x[2:-1:3],
    ),
    "slice_by_sizes": (
        """%rows = fuse.dim %x[0] : !x
        %two = arith.constant 2 : i64
        %half = arith.floordivsi %rows, %two : i64
        %moved = fuse.slice %x[%half:, :] : !x -> !y""",
        [(None, 64), (None, 64)],
        lambda x: x[len(x) // 2 :],
    ),
    "rotate_halves": (
        """%low = fuse.slice %x[:, :40] : !x -> tensor<?x40xf32>
        %high = fuse.slice %x[:, 40:] : !x -> tensor<?x40xf32>
        %minus = arith.negf %high : tensor<?x40xf32>
        %moved = fuse.concat %minus, %low along 1 : tensor<?x40xf32>, tensor<?x40xf32> -> !y""",
        [(None, 80), (None, 80)],
        lambda x: torch.cat([-x[:, 40:], x[:, :40]], 1),
    ),
    "concat_odd_widths": (
        """%first = fuse.slice %x[:, :1] : !x -> tensor<?x1xf32>
        %moved = fuse.concat %x, %first, %x along 1 : !x, tensor<?x1xf32>, !x -> !y""",
        [(None, 13), (None, 27)],
        lambda x: torch.cat([x, x[:, :1], x], 1),
    ),
    "concat_rows": (
        """%square = arith.mulf %x, %x : !x
        %moved = fuse.concat %x, %square along 0 : !x, !x -> !y""",
        [(None, 64), (None, 64)],
        lambda x: torch.cat([x, x * x]),
    ),
    "broadcast_an_axis_of_one": (
        """%rows = fuse.dim %x[0] : !x
        %moved = fuse.broadcast %x sizes(%rows) : !x -> !y""",
        [(None, 1, 32), (None, 5, 32)],
        lambda x: x.expand(-1, 5, -1),
    ),
}


@cases("layout", [contiguous, transposed])
@cases("move", MOVES)
def test_shape_op_before_a_norm(device, way, move, layout):
    statements, (shape, result), formula = MOVES[move]
    way(
        device,
        norm_of(statements, shape, result),
        normals([extent or 23 for extent in shape], layout=layout),
        lambda x: (rms_norm(formula(x)), formula(x)),
    )


@cases("move", MOVES)
def test_shape_op_after_a_norm(device, way, move):
    statements, (shape, result), formula = MOVES[move]
    source = graph(
        "%given: !x",
        f"%x = fuse.layer_norm %given {EPSILON} : !x\n{statements}",
        "%moved: !y",
        x=tensor(f32, *shape),
        y=tensor(f32, *result),
    )
    draw = normals([extent or 23 for extent in shape])
    way(device, source, draw, lambda x: formula(layer_norm(x)))


@pytest.mark.sanitizer
@cases("index_type", [i32, i64])
def test_embedding_and_norm(device, way, index_type):
    source = graph(
        "%table: !table, %ids: !ids",
        f"""%rows = fuse.gather %table[%ids] along 0 : !table, !ids -> !y
        %y = fuse.layer_norm %rows {EPSILON} : !y""",
        "%y: !y",
        table=tensor(bf16, None, 384),
        ids=tensor(index_type, None, None),
        y=tensor(bf16, None, None, 384),
    )

    def draw():
        ids = torch.randint(-3, 53, [3, 19], dtype=index_type)
        ids[0, 0], ids[0, 1] = torch.iinfo(index_type).max, torch.iinfo(index_type).min
        return normal(50, 384, dtype=bf16), ids

    columns = torch.arange(384)
    way(device, source, draw, lambda table, ids: layer_norm(read(table, ids[..., None], columns)))


def test_gather_columns_of_a_norm(device, way):
    source = graph(
        "%x: !x, %ids: !ids",
        """%normal = fuse.softmax %x : !x
        %y = fuse.gather %normal[%ids] along 1 : !x, !ids -> !y""",
        "%y: !y",
        x=tensor(f32, None, 100),
        ids=tensor(i32, 24),
        y=tensor(f32, None, 24),
    )
    way(
        device,
        source,
        lambda: (normal(31, 100), torch.randint(-5, 105, [24], dtype=i32)),
        lambda x, ids: read(softmax(x), torch.arange(31)[:, None], ids),
    )


def test_softmax_under_a_mask_of_positions(device, way):
    source = graph(
        "%x: !x, %scale: f32",
        """%rows = fuse.dim %x[0] : !x
        %row = fuse.iota along 0 sizes(%rows) : !index
        %column = fuse.iota along 1 sizes(%rows) : !index
        %keep = arith.cmpi sle, %column, %row : !index
        %lowest = arith.constant 0xFF800000 : f32
        %hidden = fuse.broadcast %lowest sizes(%rows) : f32 -> !x
        %scales = fuse.broadcast %scale sizes(%rows) : f32 -> !x
        %scaled = arith.mulf %x, %scales : !x
        %masked = arith.select %keep, %scaled, %hidden : !keep, !x
        %y = fuse.softmax %masked : !x""",
        "%y: !x, %keep: !keep",
        x=tensor(f32, None, 90),
        index=tensor(i32, None, 90),
        keep=tensor(torch.bool, None, 90),
    )
    keep = torch.ones(100, 90, dtype=torch.bool).tril()
    way(
        device,
        source,
        lambda: (normal(100, 90), 1.5),
        lambda x, scale: (softmax((x * scale).where(keep, -torch.inf)), keep),
    )


REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}


def reductions(dtype, shape, axes, kinds):
    kept = [extent for axis, extent in enumerate(shape) if axis not in axes]
    return graph(
        "%x: !x",
        "\n".join(f"%{kind} = fuse.reduce {kind} %x over {axes} : !x -> !y" for kind in kinds),
        ", ".join(f"%{kind}: !y" for kind in kinds),
        x=tensor(dtype, *shape),
        y=tensor(dtype, *kept),
    )


@cases(
    "dtype, shape, axes",
    [
        (bf16, (None, 1000), [1]),
        (f32, (None, 3), [1]),
        (f16, (None, 70001), [1]),
        (f64, (None, 130), [1]),
        (f32, (None, 7, 12), [1, 2]),
        (f32, (None, 33, 20), [1]),
        (bf16, (None, 96), [0]),
        (f32, (None, None), [1]),
        (f32, (None, 50), [0, 1]),
    ],
)
def test_reductions(device, way, dtype, shape, axes):
    way(
        device,
        reductions(dtype, shape, axes, REDUCTIONS),
        lambda: normal(*(extent or 37 for extent in shape), dtype=dtype, mean=-0.5),
        lambda x: [reduce(widen(x), axes) for reduce in REDUCTIONS.values()],
    )


@cases("dtype", [torch.int8, i32, i64])
def test_integer_reductions(device, dtype):
    check(
        device,
        reductions(dtype, (None, 77), [1], ["sum", "max", "min"]),
        lambda: torch.randint(-80, -1, [50, 77], dtype=dtype),
        lambda x: (x.sum(1).to(dtype), x.amax(1), x.amin(1)),
    )


def test_reductions_propagate_nan(device):
    def draw():
        x = normal(40, 300, mean=1)
        x[3, 0], x[5, 299], x[7, 100] = torch.nan, torch.nan, torch.inf
        return x

    source = reductions(f32, (None, 300), [1], REDUCTIONS)
    check(device, source, draw, lambda x: [reduce(x, 1) for reduce in REDUCTIONS.values()])


def test_reductions_of_nothing(device):
    check(
        device,
        reductions(f32, (None, None), [1], REDUCTIONS),
        lambda: normal(5, 0),
        lambda x: [x.new_full([5], value) for value in (0, torch.nan, -torch.inf, torch.inf)],
    )


@cases("width", [1, 100, 5000])
def test_width_given_at_run_time(device, way, width):
    source = graph(
        "%x: !x, %weight: !w",
        f"%y = fuse.layer_norm %x weight(%weight : !w) {EPSILON} : !x",
        "%y: !x",
        x=tensor(f32, None, None),
        w=tensor(f32, None),
    )
    way(device, source, normals((9, width), (width,)), layer_norm)


def test_norm_over_a_middle_axis(device, way):
    body = f"%y = fuse.layer_norm %x over [1] {EPSILON} : !x"
    source = graph("%x: !x", body, "%y: !x", x=tensor(f32, None, 48, None))
    way(device, source, normals((3, 48, 50)), lambda x: layer_norm(x.mT).mT)


@cases("width", [96, 4096, 200000])
def test_statistics_as_results(device, way, width):
    source = graph(
        "%x: !x",
        f"""%rows = fuse.dim %x[0] : !x
        %y = fuse.rms_norm %x {EPSILON} : !x
        %size = math.absf %y : !x
        %peak = fuse.reduce max %size over [1] : !x -> !row
        %peaks = fuse.broadcast %peak along [0] sizes(%rows) : !row -> !x
        %scaled = arith.divf %y, %peaks : !x""",
        "%scaled: !x, %peak: !row",
        x=tensor(f32, None, width),
        row=tensor(f32, None),
    )

    def formula(x):
        peak = rms_norm(x).abs().amax(1)
        return rms_norm(x) / peak[:, None], peak

    way(device, source, normals((5, width)), formula)


def test_norms_before_and_after_a_residual(device, way):
    source = graph(
        "%x: !x, %residual: !x",
        f"""%normal = fuse.rms_norm %x {EPSILON} : !x
        %sum = arith.addf %normal, %residual : !x
        %y = fuse.layer_norm %sum {EPSILON} : !x""",
        "%y: !x, %sum: !x",
        x=tensor(bf16, None, 3584),
    )

    def formula(x, residual):
        total = rms_norm(x).to(x.dtype) + residual
        return layer_norm(total), total

    way(device, source, normals((19, 3584), (19, 3584), dtype=bf16), formula)


def test_independent_norms(device, way):
    source = graph(
        "%a: !a, %b: !b",
        f"%x = fuse.rms_norm %a {EPSILON} : !a\n%y = fuse.softmax %b : !b",
        "%x: !a, %y: !b",
        a=tensor(f32, None, 64),
        b=tensor(f32, None, 333),
    )
    way(device, source, normals((70, 64), (9, 333)), lambda a, b: (rms_norm(a), softmax(b)))


def test_rows_then_columns(device, way):
    source = graph(
        "%x: !x",
        f"%rows = fuse.rms_norm %x {EPSILON} : !x\n%y = fuse.softmax %rows over [0] : !x",
        "%y: !x",
        x=tensor(f32, None, 72),
    )
    way(device, source, normals((130, 72)), lambda x: rms_norm(x).softmax(0))


def test_argument_and_repeated_value_as_results(device, way):
    body = "%y = fuse.softmax %x : !x"
    source = graph("%x: !x", body, "%x: !x, %y: !x, %y: !x", x=tensor(f32, None, 64))
    way(device, source, normals((70, 64)), lambda x: (x, softmax(x), softmax(x)))


CAUSAL = """mask(%b, %h, %query, %key) {
    %visible = arith.cmpi sle, %key, %query : i32
    fuse.yield %visible : i1
}"""


def attend_causally(q, k, v):
    return attention(q, k, v, mask=lambda at: at.key <= at.query)[0]


@pytest.mark.sanitizer
def test_attention_block_on_packed_qkv(device, way):
    parts = "\n".join(
        f"""%{name}_tokens = fuse.slice %heads[:, :, {4 * i}:{4 * i + 4}, :] : !heads -> !tokens
        %{name} = fuse.transpose %{name}_tokens order [0, 2, 1, 3] : !tokens -> !major"""
        for i, name in enumerate("qkv")
    )
    source = graph(
        "%qkv: !qkv, %residual: !x",
        f"""%batch = fuse.dim %qkv[0] : !qkv
        %length = fuse.dim %qkv[1] : !qkv
        %heads = fuse.reshape %qkv sizes(%batch, %length) : !qkv -> !heads
        {parts}
        %q_normal = fuse.rms_norm %q {EPSILON} : !major
        %k_normal = fuse.rms_norm %k {EPSILON} : !major
        %out = fuse.attention %q_normal, %k_normal, %v : !major, !major, !major -> !major {CAUSAL}
        %tokens = fuse.transpose %out order [0, 2, 1, 3] : !major -> !tokens
        %joined = fuse.reshape %tokens sizes(%batch, %length) : !tokens -> !x
        %sum = arith.addf %joined, %residual : !x
        %y = fuse.layer_norm %sum {EPSILON} : !x""",
        "%y: !x",
        qkv=tensor(bf16, None, None, 768),
        heads=tensor(bf16, None, None, 12, 64),
        tokens=tensor(bf16, None, None, 4, 64),
        major=tensor(bf16, None, 4, None, 64),
        x=tensor(bf16, None, None, 256),
    )

    def formula(qkv, residual):
        q, k, v = qkv.unflatten(2, [12, 64]).transpose(1, 2).chunk(3, 1)
        out = attend_causally(rms_norm(q).to(q.dtype), rms_norm(k).to(k.dtype), v)
        return layer_norm(out.transpose(1, 2).flatten(2) + residual)

    way(device, source, normals((2, 150, 768), (2, 150, 256), dtype=bf16), formula)


@cases("layout", [contiguous, token_major])
def test_two_attentions_in_a_row(device, way, layout):
    source = graph(
        "%q: !x, %k: !x, %v: !x",
        f"""%first = fuse.attention %q, %k, %v : !x, !x, !x -> !x {CAUSAL}
        %normal = fuse.rms_norm %first {EPSILON} : !x
        %second = fuse.attention %normal, %first, %v : !x, !x, !x -> !x""",
        "%second: !x, %first: !x",
        x=tensor(f16, None, None, None, 64),
    )

    def formula(q, k, v):
        first = attend_causally(q, k, v)
        return attention(rms_norm(first).to(q.dtype), first, v)[0], first

    way(device, source, normals(*[(2, 3, 140, 64)] * 3, dtype=f16, layout=layout), formula)


def test_attention_with_static_shapes_and_a_computed_bias(device, way):
    source = graph(
        "%x: !x, %logits: !bias",
        """%bias = fuse.softmax %logits : !bias
        %y = fuse.attention %x, %x, %x : !x, !x, !x -> !x
          score(%score, %b, %h, %query, %key) {
            %gain = fuse.read %bias[%h, %key] : !bias
            %new = arith.mulf %score, %gain : f32
            fuse.yield %new : f32
          }""",
        "%y: !x",
        x=tensor(bf16, 2, 3, 77, 64),
        bias=tensor(f32, 3, 77),
    )

    def formula(x, logits):
        return attention(x, x, x, score=lambda score, at: score * softmax(logits)[:, None])[0]

    way(
        device, source, lambda: (normal(2, 3, 77, 64, dtype=bf16), normal(3, 77, spread=4)), formula
    )


@cases("width, is_static", [(100, True), (4096, True), (1500, False), (30000, True)])
def test_much_arithmetic_gives_threads_a_smaller_share(device, way, width, is_static):
    steps = 50
    lines = [
        f"""%tanh{step} = math.tanh %x{step} : !x
        %step{step} = arith.mulf %tanh{step}, %rate : !x
        %x{step + 1} = arith.addf %x{step}, %step{step} : !x"""
        for step in range(steps)
    ]
    source = graph(
        "%x0: !x, %rate: !x",
        "\n".join([*lines, f"%y = fuse.rms_norm %x{steps} {EPSILON} : !x"]),
        "%y: !x",
        x=tensor(f32, None, width if is_static else None),
    )

    def formula(x, rate):
        for _ in range(steps):
            x = x + x.tanh() * rate
        return rms_norm(x)

    shape = 3, width
    way(
        device, source, lambda: [normal(*shape, dtype=f32), normal(*shape, dtype=f32) / 64], formula
    )
