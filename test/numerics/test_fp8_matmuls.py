"""Attention whose matmuls run in e4m3, on Hopper."""

import functools

import pytest
import tilefuse
import torch
from attention_case import Attention
from graphs import label, with_schedule
from harness import build, launch, retype
from layouts import f32, f64, misaligned, token_major
from ragged_case import Ragged

E4M3 = torch.float8_e4m3fn
cases = functools.partial(pytest.mark.parametrize, ids=label)
# Bounds on the relative RMS error of an output whose terms cancel, by the number of fp8 matmuls.
# Rounding to p bits errs by at most 2^-p / sqrt(3), and bf16 rounds both P and the output.
BOUNDS = {1: 2**-8 * (2 / 3) ** 0.5, 2: 2**-4 / 3**0.5}


def in_fp8(source, matmuls, fields=""):
    for name in "qkv":
        start = source.index(f"!{name} = ")
        source = source[:start] + source[start:].replace("bf16", "f8E4M3FN", 1)
    return build(with_schedule(source, f"fp8_matmuls = {matmuls}{fields}"))


def run(device, function, case, arguments, layout=torch.clone):
    """Gives the output and its reference, once the log-sum-exp is right."""
    arguments = [*(layout(it.to(E4M3)) for it in arguments[:3]), *arguments[3:]]
    expected = case.formula(*retype(arguments, f64))
    out, lse = launch(device, function, arguments, [it.shape for it in expected])
    torch.testing.assert_close(lse.double(), expected[1], atol=2**-8, rtol=0)
    return out.double(), expected[0]


def require_near(results, matmuls):
    out, expected = results
    assert (out - expected).norm() <= BOUNDS[matmuls] * expected.norm()


@pytest.mark.sanitizer
@cases("matmuls", [1, 2])
@cases("dim, v_dim", [(128, 128), (64, 64), (32, 72), (192, 128)])
def test_dimensions(hopper, matmuls, dim, v_dim, simulated_kernels):
    case = Attention("causal", dim=dim, v_dim=v_dim, batch=1, key_heads=1, queries=270)
    function = in_fp8(case.source, matmuls)
    require_near(run(hopper, function, case, case.draw(), token_major), matmuls)
    assert hopper == "cuda" or ("_values" in simulated_kernels()) == (matmuls == 2)


@cases("variant", ["soft_cap", "alibi", "documents", "block_sparse", "nothing_visible"])
def test_regions(hopper, variant):
    case = Attention(variant, dim=128, batch=1, queries=150, keys=300)
    require_near(run(hopper, in_fp8(case.source, 2), case, case.draw()), 2)


def test_wide_values_stay_in_16_bits(hopper):
    case = Attention(dim=256, batch=1, heads=1)
    require_near(run(hopper, in_fp8(case.source, 2), case, case.draw()), 1)


def test_hidden_keys_hold_nan(hopper):
    case = Attention("key_flags", batch=1)
    q, k, v, keep = case.draw()
    for heads in (k, v):
        heads.masked_fill_(~keep[:, None, :, None], torch.nan)
    require_near(run(hopper, in_fp8(case.source, 2), case, [q, k, v, keep]), 1)


def test_misaligned(hopper):
    case = Attention(batch=1, heads=1)
    require_near(run(hopper, in_fp8(case.source, 2), case, case.draw(), misaligned), 2)


@cases("fields", ["", ", columns = 96"])
def test_packed(hopper, fields):
    case = Ragged([5, 0, 200, 129], [130, 7, 300, 0], "packed", "plain", heads=2, key_heads=1)
    require_near(run(hopper, in_fp8(case.source(), 2, fields), case, case.draw()), 2)


def test_one_visible_key_is_exact(hopper):
    """Each query picks its own key, so any mistake in the keys' order shows."""
    case = Attention("run_time_band", dim=128, batch=1, heads=1, queries=300)
    out, expected = run(hopper, in_fp8(case.source, 2), case, [*case.draw()[:3], 0])
    assert torch.equal(out, expected)


@cases("matmuls", [1, 2])
def test_the_error_stays_bounded_over_many_keys(hopper, matmuls):
    """Values of one sign would show terms that a narrow sum drops."""
    case = Attention(dim=32, batch=1, heads=1, queries=16, keys=65536)
    q, k, v = case.draw()
    function = in_fp8(case.source, matmuls, ", rows = 64")
    out, expected = run(hopper, function, case, [q, k, v + 2])
    assert ((out - expected) / expected).abs().max() < 2**-7


def test_a_large_shared_channel_costs_the_scores_no_more_than_the_manual_says(hopper):
    case = Attention(dim=128, batch=1, heads=1)
    q, k, v = case.draw()
    q[..., 0] = k[..., 0] = 16
    arguments = [it.to(E4M3) for it in (q, k, v)]
    expected = case.formula(*retype(arguments, f64))
    _, lse = launch(hopper, in_fp8(case.source, 1), arguments, [it.shape for it in expected])
    # The terms of one score, each of which may lose 2^-13 of 16 * 16.
    assert (lse - expected[1]).abs().max() < 128 * 2**-13 * 16 * 16 / 128**0.5


def test_a_prologue_quantises_the_queries(hopper, simulated_kernels):
    case = Attention("causal", dim=128, batch=1, heads=1)
    source = case.source.replace("%q: !q", "%wide: tensor<?x?x?x128xf32>").replace(
        "%out, %lse =", "%q = arith.truncf %wide : tensor<?x?x?x128xf32> to !q\n%out, %lse ="
    )
    q, k, v = case.draw()
    narrow = [it.to(E4M3) for it in (q, k, v)]
    expected = case.formula(*retype(narrow, f64))
    shapes = [it.shape for it in expected]
    out, _ = launch(hopper, in_fp8(source, 2), [q.to(f32), *narrow[1:]], shapes)
    require_near((out.double(), expected[0]), 2)
    assert hopper == "cuda" or len(simulated_kernels().splitlines()) == 2


def test_columns_must_suit_the_instruction(monkeypatch):
    monkeypatch.setenv("TILEFUSE_SIMULATE", "sm_90a")
    case = Attention()
    with pytest.raises(tilefuse.CompileError, match="a multiple of 32 columns for fp8"):
        run("cpu", in_fp8(case.source, 2, ", columns = 48"), case, case.draw())
