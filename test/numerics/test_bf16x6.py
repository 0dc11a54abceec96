"""f32 attention on Hopper's tensor cores, where each number is three bf16."""

import pytest
import torch
from attention_case import Attention
from gradients import check_gradients
from harness import launch
from layouts import f32, normal


@pytest.mark.sanitizer
@pytest.mark.parametrize(("dim", "v_dim"), [(20, 20), (64, 64), (128, 72)])
def test_dimensions(hopper, dim, v_dim):
    case = Attention("causal", f32, dim, v_dim, batch=1, key_heads=1, queries=150)
    case.check(hopper)
    case.check(hopper, way=check_gradients)


def attend_to_one_key(device, values):
    case = Attention("plain", f32, batch=1, heads=len(values), queries=3, keys=1, lse=False)
    q, k, v = case.draw()
    v[0, :, 0] = values
    return launch(device, case.function, [q, k, v], [q.shape])[0][0, :, 0]


def test_values_keep_every_bit(hopper):
    values = normal(4, 64, dtype=f32) * 2.0 ** torch.randint(-100, 120, (4, 64))
    values[0, :2] = torch.tensor([1, -1]) * torch.finfo(f32).max
    assert torch.equal(attend_to_one_key(hopper, values), values)


def test_values_that_are_not_finite(hopper):
    values = normal(1, 64, dtype=f32)
    values[0, :3] = torch.tensor([torch.inf, -torch.inf, torch.nan])
    actual = attend_to_one_key(hopper, values)
    torch.testing.assert_close(actual, values, rtol=0, atol=0, equal_nan=True)


def test_huge_scores_pick_the_same_key_in_both_passes(hopper):
    """One ulp between the passes' scores would turn a probability of 1 into 0 or infinity."""
    case = Attention("plain", f32, batch=1, heads=1, queries=70, lse=False)
    q, k, v = (it.to(hopper).requires_grad_() for it in case.draw())
    case.function(q * 1e6, k * 1e6, v).sum().backward()
    chosen = (q.double() @ k.double().mT).argmax(-1).flatten()
    assert torch.equal(v.grad[0, 0, :, 0], chosen.bincount(minlength=70).float())
