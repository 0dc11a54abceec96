"""Attention over contiguous and paged caches: decoding, prefill and their mixtures."""

import pytest
import tilefuse
import torch
from attention_case import Attention
from formulas import read
from graphs import graph, label, tensor
from harness import build, check, launch
from layouts import FLOATS, bf16, f16, f32, misaligned, normal, token_major
from ragged_case import SPARE, Ragged
from variants import Variant, additive

LENGTHS = [1, 700, 0, 65, 128]
# Decoding, an empty slot, speculation, the longest of these, and two chunks of prefill.
MIXED = ([1, 0, 4, 16, 17, 150], [600, 0, 300, 16, 17, 333])
SPLIT = "split_k = 3"


@pytest.mark.sanitizer
@pytest.mark.parametrize("dtype", FLOATS, ids=label)
@pytest.mark.parametrize("store", ["cache", 16])
def test_decoding(device, store, dtype):
    Ragged(1, LENGTHS, store, dtype=dtype, layout=token_major).check(device)


@pytest.mark.sanitizer
@pytest.mark.parametrize("store", ["cache", 1, 3, 8, 16, 24, 256])
def test_mixed_batch(device, store):
    Ragged(*MIXED, store, dim=128, schedule=SPLIT).check(device)


@pytest.mark.parametrize("size", [1, 16, 100])
def test_page_size_given_at_run_time(device, size):
    Ragged(*MIXED, size, static_page=False).check(device)


@pytest.mark.parametrize("queries", [3, 16, 17, 140])
def test_equal_numbers_of_queries(device, queries):
    Ragged(queries, [400, 140, 2], 16, schedule=SPLIT).check(device)


@pytest.mark.parametrize(("queries", "dtype"), [(5, f32), (7, torch.float64)], ids=label)
def test_known_queries_that_fill_no_whole_tile(device, queries, dtype):
    """With eight heads in a group, they are 40 and 56 rows."""
    heads = {"q": tensor(dtype, 1, 8, queries, 24), "k": tensor(dtype, 1, 1, 50, 24)}
    body = "%out = fuse.attention %q, %k, %k lengths(%n : tensor<1xi32>) : !q, !k, !k -> !q"
    source = graph("%q: !q, %k: !k, %n: tensor<1xi32>", body, "%out: !q", **heads)

    def draw():
        q, k = normal(1, 8, queries, 24, dtype=dtype), normal(1, 1, 50, 24, dtype=dtype)
        return q, k, torch.tensor([50], dtype=torch.int32)

    check(device, build(source), draw, lambda q, k, _: (q @ k.mT / 24**0.5).softmax(-1) @ k)


@pytest.mark.parametrize(("heads", "key_heads"), [(2, 2), (7, 1), (6, 2), (80, 1)])
def test_groups_of_heads(device, heads, key_heads):
    case = Ragged([2, 11], [300, 70], heads=heads, key_heads=key_heads, schedule=SPLIT)
    case.check(device)


@pytest.mark.parametrize(
    "variant",
    [
        "plain",
        "causal_bottom_right",
        "window",
        "global_and_window",
        "window_by_head_and_batch",
        "key_flags",
        "documents",
        "block_sparse",
        "soft_cap",
        "alibi",
        "bias",
        "relative_positions",
    ],
)
def test_regions_see_logical_positions(device, variant):
    Ragged(*MIXED, 16, variant, schedule=SPLIT).check(device)


@pytest.mark.parametrize("variant", ["plain", "causal_bottom_right", "key_flags", "bias"])
def test_one_query_without_a_cache(device, variant):
    sizes = {"heads": 6, "key_heads": 2, "batch": 1, "queries": 1, "keys": 1100}
    Attention(variant, static_queries=True, **sizes).check(device)


@pytest.mark.parametrize(("batch", "heads"), [(65537, 1), (1, 65537)])
def test_grid_limits(device, batch, heads):
    case = Attention(dim=8, batch=batch, heads=heads, queries=1, keys=3)
    cached = Ragged(1, [3], variant="plain", dim=8)

    def draw():
        return *case.draw(), torch.full([batch], 3, dtype=torch.int32)

    check(device, cached.function, draw, case.formula, terms=[None, 1.0])


def test_sinks(device):
    Ragged(*MIXED, 16, "window", sinks=True, schedule=SPLIT).check(device)


@pytest.mark.parametrize("splits", [1, 2, 40])
def test_any_number_of_splits(device, splits):
    Ragged(1, [5200, 130], schedule=f"split_k = {splits}").check(device)


def test_a_long_lone_sequence(device):
    Ragged(1, [9000], heads=2, key_heads=1, dim=128).check(device)


@pytest.mark.parametrize("dtype", [bf16, f32], ids=label)
def test_splits_of_huge_scores(device, dtype):
    lowest = additive(lambda shape, dtype: torch.full(shape, torch.finfo(f32).min))
    case = Ragged(1, [400], variant=lowest, dtype=dtype, heads=1, key_heads=1, schedule=SPLIT)
    arguments = case.draw()
    out, _ = launch(device, case.function, arguments, [(1, 1, 1, 64), (1, 1, 1)])
    # The bias absorbs every score, so all keys weigh the same.
    torch.testing.assert_close(out[0, 0, 0], arguments[2][0, 0, :400].float().mean(0).to(dtype))


@pytest.mark.parametrize("variant", ["causal", "plain"])
def test_unused_slots_have_no_effect(device, variant):
    out, _ = Ragged(1, [32, 64, 96, 48], variant=variant, dtype=f16).check(device)
    assert out.isfinite().all()


def test_values_that_a_whole_group_hides_have_no_effect(device):
    def capture(shape, dtype):
        keep = torch.rand(shape[1], shape[3]) < 0.5
        return [keep.index_fill(1, torch.arange(0, shape[3], 7), False)]

    eviction = Variant(
        declarations=["%keep: tensor<?x?xi1>"],
        capture=capture,
        mask_source="%visible = fuse.read %keep[%head, %key] : tensor<?x?xi1>",
        mask=lambda at, keep: read(keep, at.head, at.key),
    )
    case = Ragged(1, [300, 70], variant=eviction, schedule=SPLIT)

    def draw():
        arguments = case.draw()
        arguments[2][:, :, ::7] = torch.nan
        return arguments

    out, _ = check(device, case.function, draw, case.formula, terms=[None, 1.0])
    assert out.isfinite().all()


def test_few_queries_among_many_sequences(device):
    Ragged([1, 3, 0, 2], [300, 400, 9, 500], 16, schedule=SPLIT).check(device)


def test_a_paged_cache_needs_a_page():
    case = Ragged(1, [5], 16)
    q, k, v, *rest = case.draw()
    with pytest.raises(tilefuse.ArgumentError, match="for the cache to have a page"):
        case.function(q, k[:0], v[:0], *rest)


@pytest.mark.parametrize(("dim", "v_dim"), [(80, 80), (256, 256), (192, 128), (7, 3)])
def test_head_dimensions(device, dim, v_dim):
    Ragged([2, 40], [300, 70], 16, dim=dim, v_dim=v_dim, schedule=SPLIT).check(device)


def test_misaligned(device):
    Ragged([2, 40], [300, 70], 16, layout=misaligned).check(device)


LATENT = {
    "split": {"schedule": SPLIT},
    "many_heads": {"queries": 2, "heads": 40},
    "packed": {"queries": [3, 70], "store": 16},
    "contiguous": {"store": "cache", "variant": "soft_cap"},
    "narrow": {"dim": 400, "v_dim": 384, "dtype": f16},
    "deep": {"dim": 800},
    "gathered": {"store": 3},
    "key_flags": {"variant": "key_flags"},
    "busy": {"variant": "relative_positions", "queries": 20},
}


@pytest.mark.sanitizer
@pytest.mark.parametrize("name", LATENT)
def test_latent_decoding_reads_its_values_from_the_keys(device, name):
    usual = {"queries": 1, "store": 64, "dim": 576, "v_dim": 512, "heads": 16}
    case = Ragged(keys=[300, 70], key_heads=1, **usual | LATENT[name])
    source = case.source().replace("%v: !v, ", "")
    source = source.replace(
        "%out, %lse ", f"%v = fuse.slice %k[:, :, :, :{case.v_dim}] : !k -> !v\n%out, %lse ", 1
    )

    def draw():
        q, k, _, *rest = case.draw()
        return [q, k, *rest]

    def formula(q, k, *rest):
        return case.formula(q, k, k[..., : case.v_dim], *rest)

    check(device, source, draw, formula, terms=[None, 1.0])


@pytest.mark.sanitizer
@pytest.mark.parametrize(
    ("dtype", "cache_type", "store", "scales"),
    [
        (bf16, torch.float8_e4m3fn, 16, (2,)),
        (f16, torch.float8_e5m2, "cache", ()),
        (bf16, torch.float8_e4m3fnuz, 3, None),
        (f32, torch.float8_e4m3fn, "cache", (2,)),
    ],
    ids=str,
)
def test_fp8_cache(device, dtype, cache_type, store, scales):
    case = Ragged(*MIXED, store, dtype=dtype, cache_type=cache_type, scales=scales, dim=128)
    case.check(device)


@pytest.mark.parametrize("store", ["cache", 16])
def test_deterministic_bits_do_not_depend_on_the_batch(device, store):
    def run(queries, keys, sequences):
        case = Ragged(queries, keys, store, deterministic=True)
        out, lse = case.function(*(value.to(device) for value in case.draw(sequences)))
        own = slice(SPARE[0], SPARE[0] + queries[0])
        return out[:, :, own].cpu(), lse[:, :, own].cpu()

    for first in [2, 30]:
        queries, keys = [first, 1, 90, *[1] * 40], [1500, 2500, 100, *[10] * 40]
        sequences = Ragged(queries, keys).sequences()
        alone = run(queries[:1], keys[:1], [side[:1] for side in sequences])
        for got, expected in zip(run(queries, keys, sequences), alone, strict=True):
            assert torch.equal(got, expected)


def test_new_lengths_compile_nothing(device):
    def run(queries, keys):
        case = Ragged(queries, keys, 16)
        case.function(*(value.to(device) for value in case.draw()))
        return tilefuse.stats()["compiles"]

    assert run(1, [20]) == run(1, [900, 3]) == run(40, [41, 77, 50])


@pytest.mark.sanitizer
@pytest.mark.parametrize("queries", [1, 20])
def test_bad_lengths_and_pages_set_the_status_and_stay_inside(device, queries):
    case = Ragged(queries, [40] * 6, 16)
    q, k, v, lengths, table = case.draw()
    function = build(case.source(status=True))
    shapes = [q.shape, q.shape[:3], [6]]
    good = launch(device, function, [q, k, v, lengths, table], shapes)
    assert not good[2].any()
    lengths[1], lengths[2] = -1, 2**31 - 1
    table[3, 2], table[4, 0] = k.shape[0], -1
    out, _, status = launch(device, function, [q, k, v, lengths, table], shapes)
    assert status.tolist() == [0, 1, 1, 2, 2, 0]
    assert torch.equal(out[[0, 5]], good[0][[0, 5]])
    assert out[[1, 2, 4]].isnan().all()
    assert out[3, :, -1].isnan().all()


def test_a_page_beyond_32_bits(device):
    case = Ragged([1, 20], [30, 20], 16, heads=2, key_heads=1)
    q, k, v, offsets, lengths, table = (value.to(device) for value in case.draw())
    expected = case.function(q, k, v, offsets, lengths, table)
    # Only the pages are touched, so the host needs no memory for the gaps.
    stride = 2**31 // (len(k) - 2) // 64 * 64
    storage = torch.empty(stride * len(k), dtype=bf16, device=device)
    far = [storage.as_strided(k.shape, (stride, *k.stride()[1:]), 1024 * i) for i in range(2)]
    order = torch.arange(len(k), device=device).roll(len(k) - 1 - table[0, 0].item())
    for target, source in zip(far, (k, v), strict=True):
        target.copy_(source[order])
    moved = order.argsort().int()[table.clamp(max=len(k) - 1).long()]
    assert moved[0, 0].item() * stride >= 2**31
    for got, wanted in zip(case.function(q, *far, offsets, lengths, moved), expected, strict=True):
        assert torch.equal(got, wanted)


def test_a_cache_has_no_gradient():
    case = Ragged(1, [5])
    q, *rest = case.draw()
    with pytest.raises(tilefuse.CompileError, match="cannot be differentiated over a cache"):
        case.function(q.requires_grad_(), *rest)
