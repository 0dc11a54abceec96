"""The norms of apex and Megatron."""

import inspect
import pickle

import pytest
import tilefuse
import torch
from comparing import assert_near, draw, randomized, saved_storages, widened, with_gradients
from tilefuse.compat import apex, megatron
from torch.nn import functional

BF16, F32 = torch.bfloat16, torch.float32
APEX_MODULES = {
    apex.FusedLayerNorm: (functional.layer_norm, BF16),
    apex.FusedRMSNorm: (functional.rms_norm, BF16),
    apex.MixedFusedLayerNorm: (functional.layer_norm, F32),
    apex.MixedFusedRMSNorm: (functional.rms_norm, F32),
    apex.FastLayerNorm: (functional.layer_norm, F32),
}


def check(norm, formula, device, dtype):
    norm = randomized(norm, 0.1).to(device)
    leaves = [*draw(device, (3, 5, 40), dtype=BF16), *norm.parameters()]
    y, saved = saved_storages(lambda: norm(leaves[0]))
    assert (y.dtype, y._base) == (dtype, None)
    wide = widened(leaves)
    assert_near(with_gradients(y, leaves), with_gradients(formula(*wide), wide), BF16)
    assert torch.equal(pickle.loads(pickle.dumps(norm))(leaves[0]), y)
    return leaves[0].data_ptr() in saved


@pytest.mark.parametrize("kind", APEX_MODULES)
@pytest.mark.parametrize("efficient", [False, True])
def test_apex_modules(device, kind, efficient):
    op, dtype = APEX_MODULES[kind]
    norm = kind(40, memory_efficient=efficient)
    assert list(norm.state_dict()) == ["weight", "bias"][: 1 + (op is functional.layer_norm)]
    keeps_input = check(norm, lambda x, *rest: op(x, [40], *rest, eps=1e-5), device, dtype)
    assert keeps_input != efficient
    with torch.autocast(device, torch.float16):
        assert norm(torch.ones(2, 40, device=device)).dtype == torch.float16


@pytest.mark.parametrize("name", [name for name in apex.__all__ if name.islower()])
def test_apex_functions(device, name):
    is_rms = "rms" in name
    names = ["weight", "bias"][: ("affine" in name) * (2 - is_rms)]
    function = getattr(apex, name)
    expected_names = ["input", *names, "normalized_shape", "eps", "memory_efficient"]
    assert list(inspect.signature(function).parameters) == expected_names
    x = torch.randn(3, 5, 40, device=device, dtype=BF16) * 1e-3
    parameters = draw(device, *[(40,)] * len(names))
    y = function(x, *parameters, (40,))
    assert y.dtype == (F32 if "mixed" in name else BF16)
    op = functional.rms_norm if is_rms else functional.layer_norm
    assert_near([y], [op(x.float(), [40], *parameters, eps=1e-6)])


def test_apex_without_parameters():
    x = torch.randn(7, 4, 6)
    norm = apex.FusedLayerNorm(x.shape[1:], elementwise_affine=False)
    assert (norm.weight, norm.bias) == (None, None)
    assert_near([norm(x)], [functional.layer_norm(x, [4, 6])])
    with pytest.raises(tilefuse.ArgumentError, match="needs a weight"):
        apex.MixedFusedRMSNorm(8, elementwise_affine=False)


@pytest.mark.parametrize("plus_one", [False, True])
def test_megatron_layer_norm(device, plus_one):
    norm = megatron.MixedFusedLayerNorm(40, 1e-5, False, True, plus_one)
    assert norm.weight.eq(not plus_one).all()

    def formula(x, weight, bias):
        return functional.layer_norm(x, [40], weight + plus_one, bias)

    assert not check(norm, formula, device, BF16)
    assert all(parameter.sequence_parallel for parameter in norm.parameters())
    with torch.autocast(device, BF16):
        assert norm(torch.ones(2, 40, device=device, dtype=BF16)).dtype == BF16


def test_megatron_rms_norm(device):
    norm = megatron.RMSNorm(40, sequence_parallel=True)
    check(norm, lambda x, weight: functional.rms_norm(x, [40], weight, 1e-6), device, BF16)
    assert norm.weight.sequence_parallel


def test_megatrons_pipeline_may_free_the_output(device):
    norm, (x,) = megatron.MixedFusedLayerNorm(40).to(device), draw(device, (3, 5, 40))
    y, incoming = norm(x), torch.randn_like(x)
    (expected,) = torch.autograd.grad(norm(x), x, incoming)
    y.data = y.new_empty(1)
    # Megatron too calls the engine itself, which does not compare the shapes.
    torch.autograd.Variable._execution_engine.run_backward(
        (y,), (incoming,), False, False, (), allow_unreachable=True, accumulate_grad=True
    )
    assert torch.equal(x.grad, expected)


@pytest.mark.parametrize("kind", [apex.MixedFusedLayerNorm, apex.FastLayerNorm, megatron.RMSNorm])
def test_they_compile_whole(kind):
    norm, x = kind(40), torch.randn(3, 5, 40, dtype=BF16)
    compiled = torch.compile(norm, backend="aot_eager", fullgraph=True, dynamic=True)
    assert torch.equal(compiled(x), norm(x))
