"""Hopper's backward pass of five matmuls, in which work tiles add to dQ in order."""

import functools
import zlib

import harness
import pytest
import test_attention_regions as regions
import test_dropout as dropout
import test_gradients as gradients
import test_packed_attention as packed
import test_sparse_attention as sparse
import tilefuse
import torch
from attention_case import Attention
from gradients import backpropagate, check_gradients
from graphs import label, with_schedule
from harness import guarding, wait
from layouts import bf16, f16, f32, misaligned, normal, token_major
from ragged_case import Ragged
from test_gqa_split import Split
from tilefuse.graph.torch_calls import Torch
from variants import VARIANTS, Variant

cases = functools.partial(pytest.mark.parametrize, ids=label)
# Without --long, the simulator takes these variants.
USUAL = {"causal", "window_by_head_and_batch", "checkerboard", "small_blocks", "soft_cap", "alibi"}


@functools.cache
def build_with_five(source, _instruction_set):
    # In the simulator one persistent workgroup takes every ticket, so half of the cases have many.
    fields = f"five_matmuls = 1, persistent = {zlib.crc32(source.encode()) % 2}"
    return tilefuse.compile(with_schedule(source, fields)).f


@pytest.fixture(autouse=True)
def five_matmuls(monkeypatch):
    monkeypatch.setattr(harness, "build_for", build_with_five)


@pytest.fixture
def hopper(hopper, simulated_kernels):
    yield hopper
    assert hopper == "cuda" or "_clear" in simulated_kernels()


@cases("dtype, dim", [(bf16, 128), pytest.param(f16, 64, marks=pytest.mark.long)])
@cases(
    "variant", [pytest.param(it, marks=[pytest.mark.long] * (it not in USUAL)) for it in VARIANTS]
)
def test_regions(hopper, variant, dtype, dim):
    case = Attention(variant, dtype, dim, key_heads=1, queries=333, keys=400)
    case.check(hopper, way=check_gradients)


@pytest.mark.sanitizer
@cases("dim, v_dim", [(8, 8), (64, 64), (40, 128), (72, 72), (128, 24)])
def test_dimensions(hopper, dim, v_dim):
    case = Attention("plain", f16, dim, v_dim, batch=1, keys=300, scale=0.1, layout=token_major)
    case.check(hopper, way=check_gradients)


@cases("empty", ["batch", "queries", "keys"])
def test_nothing_to_do(hopper, empty):
    gradients.test_attention_with_nothing_to_do(hopper, empty)


@cases("variant", ["plain", "causal"])
def test_a_group_that_is_no_power_of_two(hopper, variant):
    case = Attention(variant, dim=128, batch=1, heads=3, key_heads=1, queries=150, keys=200)
    case.check(hopper, way=check_gradients)


@pytest.mark.sanitizer
@cases("variant, heads", [("causal", 7), ("window_by_head_and_batch", 3), ("documents", 2)])
def test_a_group_adds_in_two_splits(hopper, variant, heads, simulated_kernels):
    case = Split(variant, dim=128, heads=heads, key_heads=1, keys=200)
    case.check(hopper, way=check_gradients)
    assert hopper == "cuda" or "_merge" in simulated_kernels()


def test_splits_share_one_sum_of_each_gradient(hopper, monkeypatch):
    def allocate(self, like, shape, index):
        workspaces.extend(shape * (index is None))
        return original(self, like, shape, index)

    workspaces, original = [], Torch.allocate
    monkeypatch.setattr(Torch, "allocate", allocate)
    values = [normal(1, heads, 128, 128, dtype=bf16).to(hopper) for heads in (4, 1, 1, 4)]
    case = Attention(dim=128, lse=False, schedule="split_k = 4")
    backpropagate(case.function, range(3), [0], *values)
    # In f32, dQ of four heads, dK and dV; then each row's terms.
    assert 0 < max(workspaces) - 6 * 128 * 128 * 4 < 4 * 128 * 16


def test_packed_groups_in_two_splits(hopper):
    lengths = [70, 0, 9, 140], [130, 7, 0, 140]
    Ragged(*lengths, "packed", heads=6, schedule="split_k = 3").check(hopper, check_gradients)


@cases("variant", ["documents", "unsorted_documents"])
def test_a_mask_that_reads_over_several_windows_of_steps(hopper, variant):
    case = Attention(variant, dim=72, batch=1, heads=3, key_heads=1, queries=640, keys=640)
    case.check(hopper, way=check_gradients)


def test_row_of_the_lowest_finite_value(hopper):
    regions.test_row_of_the_lowest_finite_value(hopper, check_gradients, bf16)


def test_a_sink_beside_scores_of_the_lowest_finite_value(hopper):
    lowest = torch.finfo(bf16).min
    variant = Variant(
        score_source=f"""
            %three = arith.constant 3 : i32
            %is_padding = arith.cmpi slt, %query, %three : i32
            %lowest = arith.constant {lowest:.8e} : f32
            %new = arith.select %is_padding, %lowest, %score : f32""",
        score=lambda score, at: score.masked_fill(at.query < 3, lowest),
    )
    Ragged([70], [70], "packed", variant, dim=128, sinks=True).check(hopper, check_gradients)


def test_scores_far_from_zero(hopper):
    regions.test_scores_far_from_zero(hopper, check_gradients, "causal", bf16, 1)


def test_keys_past_the_length_do_not_overflow(hopper):
    regions.test_scores_far_from_zero(hopper, check_gradients, "plain", bf16, sign=-1)


def test_hidden_keys_hold_nan(hopper):
    regions.test_scattered_hidden_keys_hold_nan(hopper, check_gradients)


def test_keys_that_one_head_of_a_group_hides(hopper):
    variant = Variant(
        declarations=["%lengths: tensor<?xi32>"],
        capture=lambda *_: [torch.tensor([20, 150], dtype=torch.int32)],
        mask_source="""
            %length = fuse.read %lengths[%head] : tensor<?xi32>
            %visible = arith.cmpi slt, %key, %length : i32""",
        mask=lambda at, lengths: at.key < lengths[at.head],
    )
    Attention(variant, batch=1, key_heads=1).check(hopper, way=check_gradients)


def test_lists_of_blocks(hopper):
    sparse.test_block_sizes(hopper, check_gradients, sparse.lists, (64, 64))
    sparse.test_nan_in_padding_has_no_effect_beside_full_blocks(hopper, check_gradients, (128, 128))


def test_dropout(hopper):
    dropout.test_attention(hopper, check_gradients, bf16, 128, causal=True)


@pytest.mark.sanitizer
@cases("dim", [64, 128])
def test_packed(hopper, dim):
    case = Ragged(
        packed.LENGTHS, [130, 7, 300, 0, 129, 20], "packed", "causal_bottom_right", dim=dim
    )
    case.check(hopper, check_gradients)


@cases("queries, keys, store", [(70, [9, 140], "packed"), ([9, 140], [170, 170], "dense")])
def test_one_side_packed(hopper, queries, keys, store):
    packed.test_one_side_packed(hopper, check_gradients, queries, keys, store)


def test_nan_stays_in_its_sequence(hopper):
    packed.test_nan_stays_in_its_sequence(hopper)


@cases("offsets", [(0, 450, 20, 460), (0, 10, 2**31 - 1, 9)])
def test_bad_offsets_give_nan_and_no_hang(hopper, offsets):
    case = Ragged([150, 160, 150], [150, 160, 150], "packed", "plain")
    arguments = case.draw()
    arguments[3] = arguments[4] = torch.tensor(offsets, dtype=torch.int32)
    function = harness.build(case.source(status=True))
    with guarding(hopper, [*arguments, torch.ones_like(arguments[0])]) as guarded:
        results = backpropagate(function, range(3), [0], *guarded)
    assert all(result.isnan().all() for result in results)


def test_captured_gradients_in_deterministic_mode(hopper):
    torch.use_deterministic_algorithms(True)
    try:
        gradients.test_captured_gradients_in_deterministic_mode(hopper, "relative_positions")
        # One key head's large scores would overflow under another group's statistics.
        case = Attention("alibi", batch=1, heads=4, key_heads=2, queries=64, lse=False)
        case.check(hopper, lambda q, k, *_: k[:, 0].mul_(40), way=check_gradients)
    finally:
        torch.use_deterministic_algorithms(False)


@cases("options", [{"dim": 136}, {"dtype": f32}, {"layout": misaligned}])
def test_other_cases_keep_seven(options, simulated_kernels, monkeypatch):
    monkeypatch.setenv("TILEFUSE_SIMULATE", "sm_90a")
    Attention(batch=1, heads=1, queries=70, **options).check("cpu", way=check_gradients)
    assert "_clear" not in simulated_kernels()


@cases("variant, key_heads", [("plain", 4), ("causal", 4), ("causal", 2), ("block_sparse", 4)])
def test_bits_repeat_beside_another_stream(gpu, variant, key_heads):
    """Each launch has more work tiles than the card holds, so the streams share it."""
    case = Attention(variant, dim=128, heads=16, key_heads=key_heads, queries=4096, lse=False)
    values = [it.to(gpu) for it in (*case.draw(), normal(2, 16, 4096, 128, dtype=bf16))]
    alone = backpropagate(case.function, range(3), [0], *values)
    wait(gpu)
    streams, runs = [torch.cuda.Stream() for _ in range(2)], []
    for stream in streams * 4:
        with torch.cuda.stream(stream):
            runs.append(backpropagate(case.function, range(3), [0], *values))
    for stream in streams:
        with torch.cuda.stream(stream):
            wait(gpu)
    assert all(gradient.any() and gradient.isfinite().all() for gradient in alone)
    assert all(torch.equal(*pair) for run in runs for pair in zip(alone, run, strict=True))
