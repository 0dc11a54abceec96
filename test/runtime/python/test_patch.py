"""`patch` knows a norm by what it computes."""

import copy
import importlib
import pickle

import pytest
import tilefuse
import torch
from comparing import randomized
from torch import nn

BF16, F32 = torch.bfloat16, torch.float32


def from_transformers(family, name):
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    return getattr(module, name)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("llama", "LlamaRMSNorm"),
        ("gemma2", "Gemma2RMSNorm"),
        ("gpt_oss", "GptOssRMSNorm"),
        ("t5", "T5LayerNorm"),
        ("cohere", "CohereLayerNorm"),
    ],
)
def test_each_family_keeps_its_rounding_and_types(device, family, name):
    original = randomized(from_transformers(family, name)(40, eps=1e-3)).to(device)
    model = nn.Sequential(copy.deepcopy(original))
    assert tilefuse.patch(model) == tilefuse.PatchReport(swapped={"0": name})
    model = pickle.loads(pickle.dumps(model))
    for input_type, weight_type in [(BF16, F32), (BF16, BF16)]:
        x = torch.randn(3, 50, 40, device=device, dtype=input_type) * 0.1 + 0.05
        before = tilefuse.stats()["launches"]
        actual, expected = model.to(weight_type)(x), original.to(weight_type)(x)
        assert tilefuse.stats()["launches"] == before + 1
        assert actual.dtype == expected.dtype
        assert torch.isclose(actual, expected, rtol=1e-5, atol=1e-6).float().mean() > 0.995


class DerivedNorm(nn.LayerNorm):
    pass


def test_only_norms_that_autocast_widened_are_widened(device, monkeypatch):
    norms = [DerivedNorm(8), from_transformers("cohere", "CohereLayerNorm")(8)]
    model = nn.Sequential(*norms).to(device, BF16)
    assert len(tilefuse.patch(model).swapped) == 2
    x, expected = torch.randn(2, 8, device=device, dtype=BF16), [F32, BF16]
    with torch.autocast(device, BF16):
        if device == "cpu":
            monkeypatch.setattr("tilefuse.nn._norms.autocast_output_type", lambda *_: F32)
        else:
            assert [norm(x).dtype for norm in norms] == expected
        assert [norm(x).dtype for norm in model] == expected


def test_parameters_hooks_modes_and_sharing_are_kept():
    shared = randomized(nn.LayerNorm(8, bias=False))
    model = nn.Sequential(shared, nn.Sequential(nn.RMSNorm(8, elementwise_affine=False), shared))
    model.append(randomized(from_transformers("llama", "LlamaRMSNorm")(8))).eval()
    hook = model[2].register_forward_hook(lambda module, arguments, y: -y)
    x, parameters = torch.randn(2, 8), list(model.parameters())
    expected, keys, state = model(x), list(model.state_dict()), torch.get_rng_state()

    assert list(tilefuse.patch(model).swapped) == ["0", "1.0", "1.1", "2"]
    assert torch.equal(torch.get_rng_state(), state)
    assert isinstance(model[0], tilefuse.nn.LayerNorm)
    assert model[0] is model[1][1]
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert list(model.state_dict()) == keys
    assert not model[2].training
    assert model[2].variance_epsilon == 1e-6
    torch.testing.assert_close(model(x), expected)
    hook.remove()
    torch.testing.assert_close(model(x), -expected)

    again = tilefuse.patch(model)
    assert (again.swapped, len(again.skipped)) == ({}, 4)


class ChannelsFirstNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class OutsideEpsilonNorm(nn.RMSNorm):
    def forward(self, x):
        return (x / (x.float().square().mean(-1, True).sqrt() + self.eps) * self.weight).to(x.dtype)


class GatedNorm(nn.RMSNorm):
    def forward(self, x, gate=None):
        return super().forward(x if gate is None else x * gate)


class NoisyNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(nn.functional.dropout(x, 0.1, self.training))


def wrapped():
    norm = nn.LayerNorm(8)
    norm.forward = lambda x: x
    return norm


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: ChannelsFirstNorm(8), "fails on a probe"),
        (lambda: OutsideEpsilonNorm(8, 1e-5), "does not compute"),
        (lambda: NoisyNorm(8).eval(), "does not compute"),
        (lambda: GatedNorm(8), "more than an input"),
        (lambda: nn.GroupNorm(1, 8), "fails on a probe"),
        (lambda: nn.BatchNorm1d(8), "its state"),
        (wrapped, "wrapped"),
    ],
)
def test_look_alikes_are_skipped_with_a_reason(make, reason):
    model = nn.Sequential(norm := make())
    report = tilefuse.patch(model)
    assert not report.swapped
    assert reason in report.skipped["0"]
    assert model[0] is norm


def test_a_model_on_the_meta_device_is_patched():
    with torch.device("meta"):
        model = nn.Sequential(from_transformers("gemma2", "Gemma2RMSNorm")(8))
        assert tilefuse.patch(model).swapped
    assert model[0].zero_centered
    assert model[0].weight.is_meta
