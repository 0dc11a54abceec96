"""Fused and score functions on the samples with which PyTorch tests its own ops.

An op gives PyTorch's values and gradients, or is refused with its line. Those in
Inputs/accepted_ops.txt must be accepted, and with --long, no other may be.
"""

import functools
import itertools
import math
import random
import warnings
from pathlib import Path

import pytest
import tilefuse
import torch
from torch.utils import _pytree as pytree

pytestmark = pytest.mark.filterwarnings("ignore")

ACCEPTED = (Path(__file__).parent / "Inputs/accepted_ops.txt").read_text().split()
F64 = torch.float64
OTHER_TYPES = (torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool)
# Their values are random or unspecified, or they need a GPU.
LEFT_OUT = ("empty", "dropout", "rand", "jiterator")
# In PyTorch, its slope is a sixth in f32 even for f64.
COARSER = {"nn.functional.hardsigmoid": torch.float32}


@functools.cache
def load_ops():
    with warnings.catch_warnings(), torch.random.fork_rng([]):
        warnings.simplefilter("ignore")
        from torch.testing._internal import common_utils
        from torch.testing._internal.common_methods_invocations import op_db
    # Each list of samples would search the stack's sources for a unittest case, and find none.
    common_utils.extract_test_fn = lambda: None
    # That import forbids the rest of the process to set the flags of cuDNN.
    vars(torch.backends.m)["__allow_nonbracketed_mutation_flag"] = True
    return {op.full_name: op for op in op_db if not any(it in op.name for it in LEFT_OUT)}


def list_samples(op, dtype):
    """Each as a function of its tensors, and those tensors."""
    if not op.supports_dtype(dtype, "cpu"):
        return
    has_gradients = dtype == F64 and op.supports_autograd
    for sample in op.sample_inputs("cpu", dtype, requires_grad=has_gradients):
        leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

        def function(*tensors, leaves=leaves, structure=structure, places=places):
            given = dict(zip(places, tensors, strict=True))
            filled = [given.get(at, leaf) for at, leaf in enumerate(leaves)]
            first, rest, named = pytree.tree_unflatten(filled, structure)
            return op.op(first, *rest, **named)

        if op.name in ("fmod", "remainder") and (sample.input / sample.args[0]).isinf().any():
            # Where the quotient overflows, PyTorch's vector code gives NaN for the remainder.
            continue
        is_random = sample.kwargs.get("dropout_p")
        if places and not is_random and all(leaves[at].layout == torch.strided for at in places):
            yield function, [leaves[at] for at in places], sample


def with_gradients(results, tensors):
    results = pytree.tree_leaves(results)
    outputs = [it for it in results if getattr(it, "requires_grad", False)]
    leaves = [it for it in tensors if it.requires_grad]
    if not (outputs and leaves):
        return results, [torch.zeros_like(it) for it in leaves]
    incoming = [torch.arange(it.numel()).view(it.shape).add(1).cos().to(it) for it in outputs]
    return results, torch.autograd.grad(outputs, leaves, incoming, materialize_grads=True)


def assert_same(op, actual, expected, tensors, sample):
    types = [it.dtype for it in (*tensors, *pytree.tree_leaves(expected)) if torch.is_tensor(it)]
    types.append(COARSER.get(op.full_name, torch.int64))
    spacing = max((torch.finfo(it).eps for it in types if it.is_floating_point), default=0)
    # The order of a sum differs, and so do the last bits of functions such as `exp`.
    tolerance = {0: 0, 2**-52: 1e-10, 2**-23: 2e-5}.get(spacing, 4 * spacing)
    for got, wanted in zip(*map(pytree.tree_leaves, (actual, expected)), strict=True):
        scale = (
            wanted.nan_to_num(0, 0, 0).abs().max()
            if getattr(wanted, "ndim", 0) and wanted.numel() and wanted.is_floating_point()
            else 1
        )
        torch.testing.assert_close(
            got,
            wanted,
            rtol=tolerance,
            atol=tolerance * max(float(scale), 1),
            equal_nan=True,
            msg=lambda text: f"{sample.summary()}\n{text}",
        )


def is_accepted(op, fused, function, tensors, sample, find_intermediates=lambda: ()):
    launches = tilefuse.stats()["launches"]
    try:
        expected = with_gradients(function(*tensors), tensors)
    except (RuntimeError, NotImplementedError):
        return False
    try:
        actual = with_gradients(fused(*tensors), tensors)
    except tilefuse.CompileError as error:
        assert 'test_opinfo.py", line' in str(error)  # noqa: PT017
        return False
    assert_same(op, actual, expected, [*tensors, *find_intermediates()], sample)
    return tilefuse.stats()["launches"] > launches


def check_fused(op, samples):
    """One function serves all samples, so the sizes and numbers that differ become symbolic."""
    fused = tilefuse.jit(lambda function, *tensors: function(*tensors))
    for function, tensors, sample in samples:
        yield is_accepted(op, functools.partial(fused, function), function, tensors, sample)


def check_score(op, samples):
    """Query i has one key, and the op's element i as its score. That is then its log-sum-exp."""
    for function, tensors, sample in samples:
        flat = [it.detach().flatten().clone() for it in torch.broadcast_tensors(*tensors)]
        flat = [it.requires_grad_(old.requires_grad) for it, old in zip(flat, tensors, strict=True)]
        if len(flat[0]) < 2:
            continue
        query = torch.zeros(1, 1, len(flat[0]), 8, dtype=F64)

        def finite(x):
            return torch.where(abs(x.to(F64)) < math.inf, x.to(F64), 7)

        def as_score(*flat, function=function, query=query):
            def score_mod(score, batch, head, i, j):
                return finite(function(*[it[i] for it in flat]))

            key = query[:, :, :1]
            return tilefuse.attention(query, key, key, score_mod=score_mod, return_lse=True)[1][
                0, 0
            ]

        def plain(*flat, function=function):
            return finite(function(*flat))

        def unwidened(function=function, flat=flat):
            return [function(*flat)]

        yield is_accepted(op, as_score, plain, flat, sample, unwidened)


def is_elementwise(op):
    # The weight of `prelu` goes along the channels.
    return type(op).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo") and "prelu" not in op.name


def find(name):
    if name not in load_ops():
        pytest.skip("this version of PyTorch has no such samples")
    return load_ops()[name]


@pytest.mark.parametrize("name", ACCEPTED)
def test_one_sample(name):
    op = find(name)
    samples = [*list_samples(op, F64)] or [*list_samples(op, torch.int64)]
    random.Random(name).shuffle(samples)
    assert any(check_fused(op, samples))
    if is_elementwise(op):
        any(check_score(op, samples))


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ACCEPTED)
def test_all_samples(name):
    op = find(name)
    for dtype in (F64, *OTHER_TYPES):
        samples = [*list_samples(op, dtype)]
        list(check_fused(op, samples))
        if is_elementwise(op):
            list(check_score(op, samples))


@pytest.mark.long
@pytest.mark.timeout(900)
def test_no_other_op_is_accepted():
    def accepts(op):
        return any(check_fused(op, itertools.islice(list_samples(op, F64), 6)))

    assert [name for name, op in load_ops().items() if name not in ACCEPTED and accepts(op)] == []
