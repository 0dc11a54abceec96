"""Runs a compiled function and holds its results to the accuracy rule."""

import contextlib
import functools
import os
import time
import zlib
from unittest import mock

import instruction_sets
import pytest
import tilefuse
import torch
from accuracy import find_fault, locate, ranges
from buffers import POISON, Input, Output, as_bits
from graphs import with_schedule
from layouts import contiguous, f32, f64
from tilefuse.graph.torch_calls import Torch

MOST_DRAWS = 16
# Draws are pooled until the largest result has this many elements, and the smallest that many.
POOLED_ELEMENTS = 4096
FEWEST_ELEMENTS = 32


class HangError(Exception):
    """The device did not finish its work."""


def build(source):
    """Compiles source that defines one function, `@f`."""
    return build_for(source, os.environ.get(instruction_sets.VARIABLE))


@functools.cache
def build_for(source, _instruction_set):
    """A function keeps the host code of its first call."""
    # Cases are short, and so would all run one of a plan's main loops. Each gets only one, by lot.
    if "fuse.attention" in source and "attributes" not in source:
        is_small = int(zlib.crc32(source.encode()) % 3 == 0)
        source = with_schedule(source, f"small_tiles = {is_small}, five_matmuls = 0")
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


def inspect(label, output, must_be_written=True):
    """Returns a guarded result on the host, once its canaries and poison are in order."""
    result, strays = output.fetch()
    if strays:
        fail(
            f"{label}: canary hit at element offsets {ranges(strays)} of "
            f"{list(result.shape)} with strides {list(output.like.stride())}"
        )
    # An integer result may equal the poison by right. The comparison finds the others.
    if must_be_written and result.is_floating_point():
        unwritten = as_bits(result) == POISON
        if unwritten.any():
            fail(f"{label}: unwritten: {locate(unwritten)}")
    return result


@contextlib.contextmanager
def guarding(device, values):
    """Gives `values` on the device, and guards them and all that tilefuse allocates."""
    inputs = [Input(value, device) if torch.is_tensor(value) else value for value in values]
    allocated = []

    def allocate(framework, like, shape, index):
        signature = framework.signature
        result = None if index is None else signature.results[index]
        name, dtype = (result.name, result.dtype) if result else ("workspace", "uint8")
        output = Output(torch.empty(shape, dtype=getattr(torch, dtype)), device)
        allocated.append((f"{signature.name}'s {name}", output))
        return output.tensor.detach()

    with mock.patch.object(Torch, "allocate", allocate):
        yield [value.tensor if isinstance(value, Input) else value for value in inputs]
    wait(device)
    for label, output in allocated:
        inspect(label, output, must_be_written=False)
    for index, value in enumerate(inputs):
        if isinstance(value, Input) and value.changed():
            fail(f"input {index} was written to")


@contextlib.contextmanager
def raises_data_error(device, message):
    with pytest.raises(tilefuse.DataError, match=message):  # noqa: PT012
        yield
        tilefuse.synchronize(device)


def launch(device, function, arguments, shapes, out_layout=contiguous):
    """Runs once between guards, and returns the results on the host."""
    outputs = [
        Output(out_layout(torch.empty(shape, dtype=dtype)), device)
        for shape, dtype in zip(shapes, result_types(function), strict=True)
    ]
    with guarding(device, arguments) as guarded:
        function(*guarded, out=tuple(output.tensor for output in outputs))
    return [inspect(f"result {index}", output) for index, output in enumerate(outputs)]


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


def hold_to_rule(draw, run, formula, terms=(), labels=None, most_draws=MOST_DRAWS):
    """Compares `run(arguments, shapes)` with `formula(*arguments)`, pooling small cases."""
    draws = []
    while len(draws) < most_draws:
        arguments = as_tuple(draw())
        references = as_tuple(formula(*retype(arguments, f64)))
        results = run(arguments, [value.shape for value in references])
        assert [result.shape for result in results] == [value.shape for value in references]
        types = [result.dtype for result in results]
        draws.append((results, references, baseline_errors(formula, arguments, references, types)))
        sizes = [len(draws) * result.numel() or POOLED_ELEMENTS for result in results]
        if max(sizes) >= POOLED_ELEMENTS and min(sizes) >= FEWEST_ELEMENTS:
            break

    for index in range(len(results)):
        pooled = [
            torch.stack([part[index] for part in parts]) for parts in zip(*draws, strict=True)
        ]
        if fault := find_fault(*pooled, terms[index] if index < len(terms) else None):
            fail(f"{labels[index] if labels else f'result {index}'}: {fault}")
    return results


def expect(results, formula, arguments):
    """Checks results that the caller computed itself."""
    results = [result.detach().cpu() for result in as_tuple(results)]
    arguments = [value.detach().cpu() if torch.is_tensor(value) else value for value in arguments]
    hold_to_rule(lambda: arguments, lambda *_: results, formula, most_draws=1)


def check(device, function, draw, formula, *, out_layout=contiguous, terms=()):
    """Checks a function, or the source of one, against `formula` in float64.

    `draw` makes fresh arguments on the host; small cases are drawn many times.
    `formula` computes in its arguments' types, so it is reference and baseline.
    `terms` has, for results that may cancel to zero, the size of the terms summed.
    Returns the results of the last draw.
    """
    if isinstance(function, str):
        function = build(function)
    run = functools.partial(launch, device, function, out_layout=out_layout)
    return hold_to_rule(draw, run, formula, terms)
