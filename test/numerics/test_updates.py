"""Results that update an argument, and scatters, never change what a graph computes."""

import random
import re
from pathlib import Path

import pytest
import tilefuse
import torch
from formulas import rms_norm
from gradients import check_gradients
from graphs import graph, label, tensor
from harness import build, expect
from in_place import assert_same_bits, run
from layouts import WRITABLE, bf16, contiguous, f32, normal

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples" / "serving"
i32 = torch.int32


def check_as_without_updates(device, source, *arguments):
    results = run(device, source, *arguments)
    plain = re.sub(r' {fuse.updates = "\w+"}', "", source)
    assert_same_bits(results, run(device, plain, *arguments))
    return results


@pytest.mark.parametrize("layout", [contiguous, *WRITABLE])
def test_add_and_norm(device, layout):
    source = (EXAMPLES / "add_rms_norm_in_place.mlir").read_text()
    x, residual = (layout(normal(5, 4096, dtype=bf16)) for _ in range(2))
    weight = normal(4096, dtype=bf16)
    y, total = run(device, source.replace("@add_rms_norm_in_place", "@f"), x, residual, weight)
    assert_same_bits([total], [x + residual])
    expect(y, lambda total, weight: rms_norm(total, weight, epsilon=1e-6), [total, weight])


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ((None, 3), (70, 3)),
        ((1, 24), (1, 24)),
        ((None, 1023), (3, 1023)),
        ((None, None), (3, 2500)),
        ((None, 32768), (2, 32768)),
        ((None, 70000), (2, 70000)),
        ((None, 64), (0, 64)),
    ],
    ids=label,
)
def test_rows_that_are_read_again(device, declared, shape):
    source = graph(
        "%x: !x, %r: !x",
        """%sum = arith.addf %x, %r : !x
        %y = fuse.layer_norm %sum epsilon(1.0e-5) : !x
        %most = fuse.reduce max %r over [1] : !x -> !row""",
        "%y: !x, %sum: !x, %most: !row",
        updates=["x", "r"],
        x=tensor(f32, *declared),
        row=tensor(f32, declared[0]),
    )
    check_as_without_updates(device, source, normal(*shape), normal(*shape))


SQUARE = "tensor<96x96xf32>"
# Each has the arguments a and b, and gives y and z, which update them.
HAZARDS = {
    "swap": "%y = fuse.detach %b : !m\n%z = fuse.detach %a : !m",
    "transpose": """%y = fuse.transpose %a order [1, 0] : !m -> !m
        %z = arith.addf %y, %b : !m""",
    "each_reads_the_other": """%y = fuse.softmax %b over [0] : !m
        %z = fuse.softmax %a over [1] : !m""",
    "later_kernel_reads": """%y = fuse.softmax %a over [1] : !m
        %t = fuse.softmax %y over [0] : !m
        %z = arith.mulf %t, %a : !m""",
    "shifted": """%front = fuse.slice %a[:1, :] : !m -> tensor<1x96xf32>
        %back = fuse.slice %a[1:, :] : !m -> tensor<95x96xf32>
        %y = fuse.concat %back, %front along 0 : tensor<95x96xf32>, tensor<1x96xf32> -> !m
        %z = arith.negf %b : !m""",
    "not_an_input": "%y = math.exp %b : !m\n%z = arith.subf %a, %b : !m",
    "one_value_twice": "%y = arith.addf %a, %b : !m\n%z = arith.addf %a, %b : !m",
    "total": """%total = fuse.reduce sum %a over [0] : !m -> tensor<96xf32>
        %spread = fuse.broadcast %total : tensor<96xf32> -> !m
        %y = arith.subf %a, %spread : !m
        %z = arith.mulf %y, %b : !m""",
    "attention": """%q = fuse.reshape %a : !m -> !h
        %k = fuse.reshape %b : !m -> !h
        %out = fuse.attention %q, %k, %k : !h, !h, !h -> !h
        %y = fuse.reshape %out : !h -> !m
        %z = arith.negf %b : !m""",
}


@pytest.mark.parametrize("name", HAZARDS)
def test_hazards(device, name):
    source = graph(
        "%a: !m, %b: !m",
        HAZARDS[name],
        "%y: !m, %z: !m",
        updates=["a", "b"],
        m=SQUARE,
        h="tensor<1x3x96x32xf32>",
    )
    check_as_without_updates(device, source, normal(96, 96), normal(96, 96))


def test_arguments_trade_places(device):
    source = graph("%a: !m, %b: !m", "", "%b: !m, %a: !m, %a: !m", updates=["a", "b"], m=SQUARE)
    a, b = normal(96, 96), normal(96, 96)
    assert_same_bits(run(device, source, a, b), [b, a, a])


def test_statistic_that_a_whole_row_reads(device):
    source = graph(
        "%x: !x, %most: !row",
        """%before = fuse.broadcast %most along [0] : !row -> !x
        %y = arith.subf %x, %before : !x
        %own = fuse.reduce max %x over [1] : !x -> !row
        %new = arith.maximumf %own, %most : !row""",
        "%new: !row, %y: !x",
        updates=["most"],
        x=tensor(f32, 5, 4096),
        row=tensor(f32, 5),
    )
    x, most = normal(5, 4096), normal(5, mean=3)
    assert_same_bits(run(device, source, x, most), [x.amax(1).maximum(most), x - most[:, None]])


def test_counter(device):
    body = "%one = arith.constant dense<1> : !n\n%next = arith.addi %n, %one : !n"
    source = graph("%n: !n", body, "%next: !n", updates=["n"], n="tensor<i64>")
    assert run(device, source, torch.tensor(41))[0] == 42


def scattered(target, updates, *indices, axes):
    result = target.clone()
    front = result.movedim(axes, tuple(range(len(axes))))
    inside = torch.stack([(i >= 0) & (i < n) for i, n in zip(indices, front.shape, strict=False)])
    front[tuple(i[inside.all(0)].long() for i in indices)] = updates[inside.all(0)]
    return result


def scatter_graph(width, updates):
    return graph(
        "%target: !t, %x: !x, %i: !i, %j: !j",
        """%doubled = arith.addf %x, %x : !x
        %y = fuse.scatter %doubled into %target[%i, %j : !i, !j] along [0, 2] : !x into !t""",
        "%y: !t",
        updates=updates,
        t=tensor(f32, None, 3, None, width),
        x=tensor(f32, None, None, 3, width),
        i=tensor(torch.int8, None, None),
        j=tensor(torch.int64, None, None),
    )


def draw_scatter(width):
    """Distinct slices, some of them outside, and none at [0, :, 0], where padding would land."""
    places = torch.randperm(7 * 9)
    places = places[places != 1 * 9 + 1][:15].view(3, 5)
    i, j = (places // 9 - 1).to(torch.int8), places % 9 - 1
    j[0, 0] += 1 << 32
    return normal(5, 3, 7, width), normal(3, 5, 3, width), i, j


def double_and_scatter(target, x, i, j):
    return scattered(target, x + x, i, j, axes=(0, 2))


@pytest.mark.parametrize("updates", [["target"], []], ids=["in_place", "copying"])
@pytest.mark.parametrize("width", [1, 5, 64])
def test_scatter(device, width, updates):
    arguments = draw_scatter(width)
    results = run(device, scatter_graph(width, updates), *arguments)
    assert_same_bits(results, [double_and_scatter(*arguments)])


def test_scatter_gradient(device):
    check_gradients(device, scatter_graph(8, []), lambda: draw_scatter(8), double_and_scatter)


def test_scatter_of_single_elements_to_one_place(device):
    source = graph(
        "%target: !t, %x: !x",
        """%i = arith.constant dense<2> : tensor<50xi32>
        %y = fuse.scatter %x into %target[%i : tensor<50xi32>] along [0] : !x into !t""",
        "%y: !t",
        updates=["target"],
        t=tensor(f32, 4),
        x=tensor(f32, 50),
    )
    (y,) = run(device, source, torch.zeros(4), torch.arange(1.0, 51))
    assert y[2] in torch.arange(1.0, 51)
    assert y.count_nonzero() == 1


def draw_program(rng, ids):
    """Ops on square matrices that are exact, as source and as a function of the values so far."""
    steps = []
    for number in range(3, 3 + rng.randint(2, 6)):
        x, y = (rng.randrange(number) for _ in range(2))
        choices = [
            (f"arith.subf %v{x}, %v{y} : !m", lambda x, y: x - y),
            (f"fuse.transpose %v{x} order [1, 0] : !m -> !m", lambda x, _: x.T),
            (
                f"fuse.gather %v{x}[%ids] along 0 : !m, !ids -> !m",
                lambda x, _: x[ids % 25] * (ids < 25)[:, None] + 0,
            ),
            *3
            * [
                (
                    f"fuse.scatter %v{y} into %v{x}[%ids : !ids] along [0] : !m into !m",
                    lambda x, y: scattered(x, y, ids, axes=(0,)),
                )
            ],
        ]
        op, compute = rng.choice(choices)
        steps.append((f"%v{number} = {op}", compute, x, y))
    return steps


@pytest.mark.parametrize(
    "number", [*range(12), *(pytest.param(n, marks=pytest.mark.long) for n in range(12, 200))]
)
def test_random_programs(device, number):
    rng, ids = random.Random(number), torch.randperm(50)[:25]
    values = [normal(25, 25) for _ in range(3)]
    steps = draw_program(rng, ids)
    for _, compute, x, y in steps:
        values.append(compute(values[x], values[y]))
    returned = [len(values) - 1, *rng.choices(range(len(values)), k=3)]
    source = graph(
        "%v0: !m, %v1: !m, %v2: !m, %ids: !ids",
        "\n".join(line for line, *_ in steps),
        ",".join(f"%v{index}: !m" for index in returned),
        updates=rng.sample(["v0", "v1", "v2", None, None], 4),
        m=tensor(f32, None, None),
        ids=tensor(torch.int64, None),
    )
    assert_same_bits(run(device, source, *values[:3], ids), [values[index] for index in returned])


def test_shapes_must_match_at_launch():
    source = graph(
        "%a: !v, %b: !v", "%y = arith.negf %b : !v", "%y: !v", ["a"], v=tensor(f32, None)
    )
    a = torch.ones(3)
    with pytest.raises(tilefuse.Error, match="axis 0 of 'b' is 4, but must be 3"):
        build(source)(a, torch.ones(4))
    assert (a == 1).all()
