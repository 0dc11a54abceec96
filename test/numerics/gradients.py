"""Holds a function's gradients to the accuracy rule, against PyTorch's autograd."""

import functools

import torch
from accuracy import locate
from buffers import POISON, as_bits
from graphs import with_schedule
from harness import as_tuple, build, fail, guarding, hold_to_rule, result_types
from layouts import contiguous, normal


def backpropagate(function, wanted, arriving, *values):
    """`values` are the arguments, then a gradient for each result numbered in `arriving`."""
    arguments, incoming = list(values[: -len(arriving)]), values[-len(arriving) :]
    for position in wanted:
        arguments[position] = arguments[position].detach().requires_grad_()
    results = as_tuple(function(*arguments))
    pairs = [(results[i], value) for i, value in zip(arriving, incoming, strict=True)]
    pairs = [(result, value.to(result.dtype)) for result, value in pairs if result.requires_grad]
    results, incoming = zip(*pairs, strict=True)
    leaves = [arguments[position] for position in wanted]
    return torch.autograd.grad(results, leaves, incoming, materialize_grads=True)


def float_tensors(parameters):
    return [i for i, p in enumerate(parameters) if "float" in p.dtype and p.shape is not None]


def with_parts(source):
    """Forces a split reduction, which a GPU would not use for so few rows."""
    return source if "attributes" in source else with_schedule(source, "parts = 65536")


def check_gradients(
    device, function, draw, formula, *, out_layout=contiguous, terms=(), wanted=None, arriving=None
):
    """The counterpart of `harness.check`. `out_layout` lays out the incoming gradients.

    `wanted` numbers the arguments that get a gradient, and `arriving` the results
    at which one arrives; both are by default all float tensors.
    """
    if isinstance(function, str):
        function = build(with_parts(function) if torch.rand(()) < 0.6 else function)
    wanted = wanted or float_tensors(function.arguments)
    arriving = arriving or float_tensors(function.results)
    labels = [f"gradient of {function.arguments[position].name}" for position in wanted]
    shapes = []

    def draw_all():
        arguments = as_tuple(draw())
        if not shapes:
            shapes.extend(result.shape for result in as_tuple(formula(*arguments)))
        types = result_types(function)
        return [*arguments, *(out_layout(normal(*shapes[i], dtype=types[i])) for i in arriving)]

    def run(values, _):
        with guarding(device, values) as guarded:
            gradients = backpropagate(function, wanted, arriving, *guarded)
        gradients = [gradient.cpu() for gradient in gradients]
        for label, gradient, position in zip(labels, gradients, wanted, strict=True):
            assert gradient.dtype == values[position].dtype
            unwritten = as_bits(gradient) == POISON
            if unwritten.any():
                fail(f"{label}: unwritten: {locate(unwritten)}")
        return gradients

    reference = functools.partial(backpropagate, formula, wanted, arriving)
    return hold_to_rule(draw_all, run, reference, terms, labels)
