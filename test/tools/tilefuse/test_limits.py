"""Sources beyond the stated limits get a quick refusal, and those at the limits are read."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tilefuse

TYPE = "tensor<4xf32>"


def graph(ops=0, arguments=1, name="f"):
    listed = ", ".join(f"%a{index}: {TYPE}" for index in range(arguments))
    body = "".join(f"%v{index} = arith.negf %a0 : {TYPE}\n" for index in range(ops))
    return f"func.func @{name}({listed}) -> {TYPE} {{\n{body}return %a0 : {TYPE}\n}}\n"


def aliases(count, definition):
    lines = (f"!t{index + 1} = {definition.format(f'!t{index}')}\n" for index in range(count))
    return "!t0 = f32\n" + "".join(lines) + graph()


def joined(count):
    names, types = ", ".join(["%x"] * count), ", ".join([TYPE] * count)
    result = f"tensor<{4 * count}xf32>"
    body = f"%y = fuse.concat {names} along 0 : {types} -> {result}"
    return f"func.func @f(%x: {TYPE}) -> {result} {{\n{body}\nreturn %y : {result}\n}}"


def chain(count, op, kind="tensor<?xf32>"):
    """`op` has braces for its operand and its type."""
    body = "".join(f"%v{at + 1} = {op.format(f'%v{at}', kind)}\n" for at in range(count))
    return f"func.func @f(%v0: {kind}) -> {kind} {{\n{body}return %v{count} : {kind}\n}}"


# Each makes a source of a size, and has the largest size that is allowed.
LIMITS = {
    "but the limit is 8 MiB": (lambda size: graph().ljust(size), 8 << 20),
    "more than 10000 ops": (lambda size: graph(ops=size - 2), 10000),
    "more than 1000 arguments and results": (lambda size: graph(arguments=size - 1), 1000),
    "more than 1000 operands": (joined, 1000),
    "more than 32 deep": (lambda size: chain(size, "fuse.slice {0}[::2] : {1} -> {1}"), 32),
    "more than 1000 characters": (lambda size: graph(name="f" * (size - 1)), 1000),
    "nest more than 64 deep": (lambda size: f"#a = {'[' * size}{']' * size}\n{graph()}", 64),
    "!t9 stands for more than 1000": (lambda size: aliases(size, "tuple<{0}, {0}>"), 8),
    "!t500 stands for more than 1000": (lambda size: aliases(size, "tuple<{0}>"), 499),
}


@pytest.mark.parametrize("message", LIMITS)
def test_limit(message):
    make, largest = LIMITS[message]
    assert list(tilefuse.compile(make(largest)))
    with pytest.raises(tilefuse.CompileError, match=message):
        tilefuse.compile(make(largest + 1))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (f"#a = affine_map<(d) -> ({'-' * 200_000}d)>\n", "no use for an affine_map"),
        ("#a = " + "[affine_set<(d): (d >= 0)>,\n" * 100_000, "no use for an affine_set"),
        (f"#a = {'9' * 2000} : i64\n", "more than 1000 characters"),
        (graph().replace("return %a0", "return %a0#4000000000"), "no op has a result #4000000000"),
        ("// a comment\r#a = " + "[" * 200_000 + "\n", "nest more than 64 deep"),
        (f"#a = array<i16000000: {'1, ' * 100_000}1>\n", "integers of more than 64 bits"),
    ],
    ids=["signs", "unbalanced", "digits", "result number", "after a carriage return", "bits"],
)
def test_text_that_would_exhaust_the_parser(source, message):
    with pytest.raises(tilefuse.CompileError, match=message):
        tilefuse.compile(source)


def test_a_long_chain_compiles_on_a_thread_with_little_stack():
    source, x = chain(2000, "arith.mulf {0}, {0} : {1}"), np.array([1, 0, -1], np.float32)
    usual = threading.stack_size(64 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            y = pool.submit(lambda: tilefuse.compile(source).f(x)).result()
    finally:
        threading.stack_size(usual)
    np.testing.assert_array_equal(y, [1, 0, 1])


def test_one_op_with_more_operands_than_a_kernel_takes():
    x = np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(tilefuse.compile(joined(1000)).f(x), np.tile(x, 1000))


def test_one_value_returned_more_often_than_a_kernel_stores():
    names, types = ", ".join(["%y"] * 200), ", ".join([TYPE] * 200)
    body = f"%y = arith.negf %x : {TYPE}\nreturn {names} : {types}"
    x = np.arange(4, dtype=np.float32)
    results = tilefuse.compile(f"func.func @f(%x: {TYPE}) -> ({types}) {{\n{body}\n}}").f(x)
    np.testing.assert_array_equal(results, [-x] * 200)


@pytest.mark.long
def test_a_kernel_with_too_many_parameters_falls_back_to_several():
    kind, count = f"tensor<{'?x' * 8}f32>", 260
    listed = ", ".join(f"%a{index}: {kind}" for index in range(count))
    body = "".join(
        f"%v{index} = arith.addf %{'v' if index > 1 else 'a'}{index - 1}, %a{index} : {kind}\n"
        for index in range(1, count)
    )
    source = f"func.func @f({listed}) -> {kind} {{\n{body}return %v{count - 1} : {kind}\n}}"
    terms = [np.full((1,) * 6 + (2, 3), index, np.float32) for index in range(count)]
    np.testing.assert_array_equal(tilefuse.compile(source).f(*terms), sum(terms))
