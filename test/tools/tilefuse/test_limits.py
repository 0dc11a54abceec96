"""Sources beyond the stated limits get a quick refusal, and those at the limits are read."""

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


# Each makes a source of a size, and has the largest size that is allowed.
LIMITS = {
    "but the limit is 8 MiB": (lambda size: graph().ljust(size), 8 << 20),
    "more than 10000 ops": (lambda size: graph(ops=size - 2), 10000),
    "more than 1000 arguments and results": (lambda size: graph(arguments=size - 1), 1000),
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
    ],
    ids=["signs", "unbalanced", "digits", "result number", "after a carriage return"],
)
def test_text_that_would_exhaust_the_parser(source, message):
    with pytest.raises(tilefuse.CompileError, match=message):
        tilefuse.compile(source)
