"""Every arith and math op of a graph, element by element and on special values."""

import functools
import math
import operator

import numpy as np
import pytest
import torch
from accuracy import describe, differs
from graphs import graph, label, tensor
from harness import build, fail, launch
from layouts import FLOATS, bf16, f16, f32, f64

cases = functools.partial(pytest.mark.parametrize, ids=label)

WIDTH = 64
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]


def round_half_away(x):
    whole = x.trunc()
    return torch.where((x - whole).abs() >= 0.5, whole + x.sign(), whole)


UNARY = {
    "arith.negf": torch.neg,
    "math.absf": torch.abs,
    "math.ceil": torch.ceil,
    "math.floor": torch.floor,
    "math.round": round_half_away,
    "math.roundeven": torch.round,
    "math.trunc": torch.trunc,
    **{
        f"math.{name}": getattr(torch, name)
        for name in "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh erf".split()
    },
}
BINARY = {
    "arith.addf": torch.add,
    "arith.subf": torch.sub,
    "arith.mulf": torch.mul,
    "arith.divf": torch.div,
    # PyTorch's fmod gives NaN where the quotient overflows.
    "arith.remf": lambda x, y: torch.from_numpy(np.fmod(x.numpy(), y.numpy())),
    "arith.maximumf": torch.maximum,
    "arith.minimumf": torch.minimum,
    "arith.maxnumf": torch.fmax,
    "arith.minnumf": torch.fmin,
    "math.copysign": torch.copysign,
    "math.powf": torch.pow,
}
EXACT = "negf absf ceil floor round roundeven trunc addf subf mulf remf copysign".split()
EXACT += "maximumf minimumf maxnumf minnumf".split()


def float_samples(dtype, count=1):
    """Every combination of special values, then numbers of all sizes."""
    limits = torch.finfo(dtype)
    special = [0, 0.5, 1, 1.5, 2, 2.5, 3, 88, math.inf, limits.max, limits.tiny, limits.tiny / 4]
    special = torch.tensor([math.nan, *special, *(-0.0 - value for value in special)], dtype=f64)
    special = torch.stack(
        [grid.flatten() for grid in torch.meshgrid([special] * count, indexing="ij")]
    )
    ordinary = torch.randn(count, 4096, dtype=f64) * 3
    wide = ordinary * torch.empty_like(ordinary).uniform_(-20, 8).exp2()
    samples = torch.cat([special, ordinary, wide], 1)
    return samples[:, : samples.shape[1] // WIDTH * WIDTH].to(dtype).view(count, -1, WIDTH).unbind()


def integer_samples(dtype, count):
    limits = torch.iinfo(dtype)
    large = torch.randint(limits.min + 1, limits.max, [count, 16, WIDTH], dtype=dtype)
    small = torch.randint(-9, 10, [count, 16, WIDTH], dtype=dtype)
    return [torch.cat([large[i], small[i], (large, small)[i % 2][i]]) for i in range(count)]


def run(device, statements, arguments, result_types):
    """Each statement gives one result, from `%a`, `%b` and `%c` of type `!in`."""
    names = [f"%{name}: !in" for name in "abc"[: len(arguments)]]
    results = [f"%r{i}: {tensor(dtype, None, WIDTH)}" for i, dtype in enumerate(result_types)]
    body = "\n".join(f"%r{index} = {statement}" for index, statement in enumerate(statements))
    aliases = {"in": tensor(arguments[0].dtype, None, WIDTH)}
    function = build(graph(", ".join(names), body, ", ".join(results), **aliases))
    return launch(device, function, arguments, [arguments[0].shape] * len(statements))


def require(name, wrong, actual, reference, arguments):
    if wrong.any():
        given = ", ".join(f"{value[wrong][0].item():.9g}" for value in arguments)
        fail(f"{name}({given}) is {describe('wrong', wrong[None], actual[None], reference[None])}")


def check_exactly(device, expected, arguments):
    """`expected` maps statements to their results."""
    results = run(device, expected, arguments, [value.dtype for value in expected.values()])
    for (statement, reference), actual in zip(expected.items(), results, strict=True):
        require(statement, differs(actual, reference), actual, reference, arguments)


def check_function(device, op, formula, arguments):
    dtype = arguments[0].dtype
    operands = ", ".join(f"%{name}" for name in "abc"[: len(arguments)])
    (actual,) = run(device, [f"{op} {operands} : !in"], arguments, [dtype])
    reference = formula(*(value.double() for value in arguments))
    wrong = differs(actual, reference.to(dtype))
    if op.split(".")[1] not in EXACT:
        # A 16-bit result is a float32 one, rounded.
        limits, units = torch.finfo(dtype), 1 if dtype.itemsize == 2 else 4
        allowed = units * limits.eps * reference.abs().clamp(min=limits.tiny)
        wrong &= ~(reference.isfinite() & ((actual - reference).abs() <= allowed))
    require(op, wrong, actual, reference, arguments)


@cases("dtype", FLOATS)
@cases("op", UNARY)
def test_unary(device, op, dtype):
    check_function(device, op, UNARY[op], float_samples(dtype))


@pytest.mark.filterwarnings("ignore:invalid value encountered in fmod")
@cases("dtype", FLOATS)
@cases("op", BINARY)
def test_binary(device, op, dtype):
    check_function(device, op, BINARY[op], float_samples(dtype, 2))


@cases("dtype", [f16, bf16, f32])
def test_fma_rounds_once(device, dtype):
    a, b = (torch.randn(16, WIDTH).to(dtype) for _ in range(2))
    check_function(device, "math.fma", lambda a, b, c: a * b + c, [a, b, -(a * b)])


COMPARISONS = {name: getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge"]}


@cases("dtype", FLOATS)
def test_float_comparisons(device, dtype):
    a, b = arguments = float_samples(dtype, 2)
    unordered = a.isnan() | b.isnan()
    expected = {
        "arith.cmpf uno, %a, %b : !in": unordered,
        "arith.cmpf ord, %a, %b : !in": ~unordered,
    }
    for name, compare in COMPARISONS.items():
        expected[f"arith.cmpf o{name}, %a, %b : !in"] = compare(a, b) & ~unordered
        expected[f"arith.cmpf u{name}, %a, %b : !in"] = compare(a, b) | unordered
    for name in ["isnan", "isinf", "isfinite"]:
        expected[f"math.{name} %a : !in"] = getattr(a, name)()
    expected[f"arith.select %r0, %a, %b : {tensor(torch.bool, None, WIDTH)}, !in"] = a.where(
        unordered, b
    )
    check_exactly(device, expected, arguments)


def in_python(function, *arguments, unsigned=False, result=None):
    """Applies a function of unbounded integers to each element, and wraps the result."""
    bits = torch.iinfo(arguments[0].dtype).bits
    rows = zip(*(value.flatten().tolist() for value in arguments), strict=True)
    values = [function(*(x % 2**bits if unsigned else x for x in row)) for row in rows]
    if result is None:
        values = [(value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1) for value in values]
    return torch.tensor(values, dtype=result or arguments[0].dtype).view(arguments[0].shape)


def divide_towards_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@cases("dtype", INTEGERS)
def test_integer_arithmetic(device, dtype):
    a, b, c = integer_samples(dtype, 3)
    b, c = b.masked_fill(b == 0, 7), c.remainder(torch.iinfo(dtype).bits)
    signed = {
        **{
            f"{name}i": getattr(operator, f"__{name}__")
            for name in "add sub mul and or xor".split()
        },
        "divsi": divide_towards_zero,
        "remsi": lambda a, b: a - b * divide_towards_zero(a, b),
        "floordivsi": operator.floordiv,
        "ceildivsi": lambda a, b: -(-a // b),
        "maxsi": max,
        "minsi": min,
    }
    unsigned = {"divui": operator.floordiv, "remui": operator.mod, "maxui": max, "minui": min}
    expected = {
        f"arith.{name} %a, %b : !in": in_python(function, a, b, unsigned=name in unsigned)
        for name, function in (signed | unsigned).items()
    }
    expected["math.absi %a : !in"] = a.abs()
    expected["arith.shli %a, %c : !in"] = in_python(operator.lshift, a, c)
    expected["arith.shrsi %a, %c : !in"] = in_python(operator.rshift, a, c)
    expected["arith.shrui %a, %c : !in"] = in_python(operator.rshift, a, c, unsigned=True)
    for name, compare in COMPARISONS.items():
        for sign in [""] if name in ("eq", "ne") else "su":
            expected[f"arith.cmpi {sign}{name}, %a, %b : !in"] = in_python(
                compare, a, b, unsigned=sign == "u", result=torch.bool
            )
    check_exactly(device, expected, [a, b, c])


def test_division_by_zero_does_not_trap(device):
    a = torch.full([4, WIDTH], -(2**31), dtype=torch.int32)
    b = torch.tensor([[0], [-1], [2], [0]], dtype=torch.int32).repeat(1, WIDTH)
    ops = ["divsi", "remsi", "floordivsi", "ceildivsi"]
    results = run(device, [f"arith.{op} %a, %b : !in" for op in ops], [a, b], [torch.int32] * 4)
    assert [result[2, 0].item() for result in results] == [-(2**30), 0, -(2**30), -(2**30)]


def cast(op, dtype):
    return f"arith.{op} %a : !in to {tensor(dtype, None, WIDTH)}"


@cases("dtype", FLOATS)
def test_float_casts(device, dtype):
    (a,) = float_samples(dtype)
    if dtype == f64:
        # PyTorch rounds these twice on the way to 16 bits, which is exact from float32 values.
        a = a.float().double()
    expected = {
        cast("extf" if other.itemsize > dtype.itemsize else "truncf", other): a.to(other)
        for other in FLOATS
        if other.itemsize != dtype.itemsize
    }
    bits = INTEGERS[dtype.itemsize.bit_length() - 1]
    expected[cast("bitcast", bits)] = a.view(bits)
    check_exactly(device, expected, [a])


@cases("dtype", FLOATS)
def test_casts_to_integers(device, dtype):
    a = (torch.rand(16, WIDTH) * 200 - 100).to(dtype)
    check_exactly(device, {cast("fptosi", other): a.to(other) for other in INTEGERS}, [a])
    a = a.abs() * 2
    expected = {cast("fptoui", other): a.long().to(other) for other in INTEGERS}
    check_exactly(device, expected, [a])


@cases("dtype", [torch.bool, *INTEGERS])
def test_integer_casts(device, dtype):
    if dtype == torch.bool:
        a = torch.rand(16, WIDTH) < 0.5
        signed, unsigned = -a.long(), a.long()
    else:
        a = torch.randint(-100, 100, [16, WIDTH], dtype=dtype)
        signed = a.long()
        unsigned = signed if dtype.itemsize == 8 else signed % 2 ** (8 * dtype.itemsize)
    expected = {cast("sitofp", other): signed.to(other) for other in FLOATS}
    if dtype.itemsize < 8:
        expected |= {cast("uitofp", other): unsigned.double().to(other) for other in (f32, f64)}
    for other in INTEGERS:
        if dtype == torch.bool or other.itemsize > dtype.itemsize:
            expected[cast("extsi", other)] = signed.to(other)
            expected[cast("extui", other)] = unsigned.to(other)
        elif other != dtype:
            expected[cast("trunci", other)] = a.to(other)
    check_exactly(device, expected, [a])


@cases("dtype", [f16, bf16])
def test_each_16_bit_result_rounds_as_written(device, dtype):
    a, b, c = (torch.randn(64, WIDTH).to(dtype) for _ in range(3))
    expected = {
        "arith.mulf %a, %b : !in": a * b,
        "arith.addf %r0, %c : !in": a * b + c,
        "arith.subf %r1, %r0 : !in": a * b + c - a * b,
    }
    check_exactly(device, expected, [a, b, c])


def test_cast_down_and_up_is_kept(device):
    a = torch.randn(16, WIDTH)
    back = f"arith.extf %r0 : {tensor(bf16, None, WIDTH)} to !in"
    check_exactly(device, {cast("truncf", bf16): a.to(bf16), back: a.to(bf16).float()}, [a])
