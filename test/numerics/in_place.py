"""Runs functions that update arguments in place."""

import re

from accuracy import locate
from buffers import Output, as_bits
from harness import as_tuple, build, fail, guarding, inspect


def run(device, source, *arguments):
    """Returns the results on the host. Only the updated arguments may change."""
    function = build(source)
    updated = re.findall(r'fuse.updates = "(\w+)"', source)
    guarded = {}
    for position, (parameter, value) in enumerate(zip(function.arguments, arguments, strict=True)):
        if parameter.name in updated:
            guarded[position] = Output(value, device)
            as_bits(guarded[position].tensor).copy_(as_bits(value))
    others = [None if position in guarded else value for position, value in enumerate(arguments)]
    with guarding(device, others) as values:
        for position, output in guarded.items():
            values[position] = output.tensor
        results = as_tuple(function(*values))
    for position, output in guarded.items():
        inspect(function.arguments[position].name, output, must_be_written=False)
        assert any(result is output.tensor for result in results)
    return [result.cpu() for result in results]


def assert_same_bits(results, expected):
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        wrong = as_bits(result) != as_bits(wanted)
        if wrong.any():
            fail(f"result {index}: unequal: {locate(wrong)}")
