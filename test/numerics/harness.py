"""Runs a compiled function and holds its results to the accuracy rule."""

import functools
import time

import pytest
import tilefuse
import torch
from accuracy import find_fault, locate, ranges
from buffers import POISON, Input, Output, as_bits
from layouts import contiguous, f32, f64

MOST_DRAWS = 16
POOLED_ELEMENTS = 4096


class HangError(Exception):
    """The device did not finish its work."""


@functools.cache
def build(source):
    """Compiles source that defines one function, `@f`."""
    return tilefuse.compile(source).f


def wait(device):
    """Waits for the current stream, but not for ever."""
    if device == "cpu":
        return
    done = torch.cuda.Event()
    done.record()
    deadline = time.monotonic() + wait.seconds
    while not done.query():
        if time.monotonic() > deadline:
            raise HangError(f"the kernel still runs after {wait.seconds} s")
        time.sleep(1e-4)


wait.seconds = 10


def fail(message):
    pytest.fail(message, pytrace=False)


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def retype(arguments, dtype):
    return [
        value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value
        for value in arguments
    ]


def result_types(function):
    return [getattr(torch, result.dtype) for result in function.results]


def launch(device, function, arguments, shapes, out_layout=contiguous):
    """Runs once between guards, and returns the results on the host."""
    inputs = [Input(value, device) if torch.is_tensor(value) else value for value in arguments]
    outputs = [
        Output(out_layout(torch.empty(shape, dtype=dtype)), device)
        for shape, dtype in zip(shapes, result_types(function), strict=True)
    ]
    function(
        *(value.tensor if isinstance(value, Input) else value for value in inputs),
        out=tuple(output.tensor for output in outputs),
    )
    wait(device)

    results = []
    for index, output in enumerate(outputs):
        result, strays = output.fetch()
        if strays:
            fail(
                f"result {index}: canary hit at element offsets {ranges(strays)} of "
                f"{list(result.shape)} with strides {list(output.like.stride())}"
            )
        unwritten = as_bits(result) == POISON
        # An integer result may equal the poison by right. The comparison finds the others.
        if result.is_floating_point() and unwritten.any():
            fail(f"result {index}: unwritten: {locate(unwritten)}")
        results.append(result)
    for index, value in enumerate(inputs):
        if isinstance(value, Input) and value.changed():
            fail(f"argument {index} was written to")
    return results


def baseline_errors(formula, arguments, references, types):
    """How far PyTorch's ordinary precision lands from the reference."""
    plain = as_tuple(formula(*arguments))
    errors = [
        value.to(dtype).double() - reference.double()
        for value, dtype, reference in zip(plain, types, references, strict=True)
    ]
    if f64 in types:
        # A float64 baseline is the reference itself. Its own error is estimated
        # as that of float32, scaled by the ratio of the two precisions.
        ratio = torch.finfo(f64).eps / torch.finfo(f32).eps
        for index, value in enumerate(as_tuple(formula(*retype(arguments, f32)))):
            if types[index] == f64 and not errors[index].any():
                errors[index] = (value.double() - references[index]) * ratio
    return errors


def compare(draws, terms=()):
    """Applies the rule to draws of (results, references, baseline errors)."""
    for index in range(len(draws[0][0])):
        pooled = [
            torch.stack([part[index] for part in parts]) for parts in zip(*draws, strict=True)
        ]
        if fault := find_fault(*pooled, terms[index] if index < len(terms) else None):
            fail(f"result {index}: {fault}")


def expect(results, formula, arguments):
    """Checks results that the caller computed itself."""
    results = [result.cpu() for result in as_tuple(results)]
    arguments = [value.cpu() if torch.is_tensor(value) else value for value in arguments]
    references = as_tuple(formula(*retype(arguments, f64)))
    assert [result.shape for result in results] == [value.shape for value in references]
    types = [result.dtype for result in results]
    compare([(results, references, baseline_errors(formula, arguments, references, types))])


def check(device, function, draw, formula, *, out_layout=contiguous, terms=()):
    """Checks a function, or the source of one, against `formula` in float64.

    `draw` makes fresh arguments on the host; small cases are drawn many times.
    `formula` computes in its arguments' types, so it is reference and baseline.
    `terms` has, for results that may cancel to zero, the size of the terms summed.
    Returns the results of the last draw.
    """
    if isinstance(function, str):
        function = build(function)
    types = result_types(function)
    draws, elements = [], 0
    while len(draws) < MOST_DRAWS and elements < POOLED_ELEMENTS:
        arguments = as_tuple(draw())
        references = as_tuple(formula(*retype(arguments, f64)))
        results = launch(device, function, arguments, [r.shape for r in references], out_layout)
        draws.append((results, references, baseline_errors(formula, arguments, references, types)))
        elements += references[0].numel() or POOLED_ELEMENTS
    compare(draws, terms)
    return results
