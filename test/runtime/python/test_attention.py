"""`tilefuse.attention` and its score and mask functions."""

import functools
import math
import re
import subprocess
import types
from pathlib import Path

import numpy as np
import pytest
import reference
import tilefuse
import torch
from reference import assert_same, compiles_nothing, draw, draw_heads
from tilefuse.frontend.trace import capture
from torch.nn.attention.flex_attention import and_masks, or_masks
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def causal(b, h, q, k):
    return q >= k


def check(heads, captured=(), **options):
    actual = tilefuse.attention(*heads, return_lse=True, enable_gqa=True, **options)
    assert_same(actual, reference.attention(*heads, **options), [*heads, *captured])


def check_forward(heads, **options):
    with torch.no_grad():
        check(heads, **options)


def test_plain_causal_and_grouped(device):
    check(draw_heads(device=device))
    check(draw_heads(heads=6, key_heads=2, device=device), mask_mod=causal, scale=0.7)


def test_captured_tensors_get_gradients(device):
    slopes, table, bias, cap, sinks = captured = draw(2, (2, 41), (2, 19, 23), (), 2, device=device)

    def score_mod(score, b, h, q, k):
        score = score + slopes.exp()[h] * (k - q) / 8 + table[h, q - k] + bias[b, q, k]
        return torch.tanh(score / (cap.abs() + 3)) * 5

    check(draw_heads(device=device), captured, score_mod=score_mod, mask_mod=causal, sinks=sinks)


def test_documents_padding_and_rows_that_see_nothing(device):
    ids = torch.arange(150, device=device).expand(2, -1) // torch.tensor(
        [[40], [70]], device=device
    )
    lengths = torch.tensor([110, 0], device=device)
    mask_mod = and_masks(
        or_masks(causal, lambda b, h, q, k: k < 3),
        lambda b, h, q, k: ids[b, q] == ids[b, k],
        lambda b, h, q, k: ~(k >= lengths[b]),
    )
    check(draw_heads(queries=150, keys=150, device=device), mask_mod=mask_mod)


def test_an_embedding_of_distances():
    heads, embedding = draw_heads(), torch.nn.Embedding(23, 2, dtype=torch.float64)
    bias = embedding((torch.arange(19)[:, None] - torch.arange(23)).abs()).permute(2, 0, 1)
    output = tilefuse.attention(
        *heads, score_mod=lambda s, b, h, q, k: s + embedding(abs(q - k))[h]
    )
    expected = torch.nn.functional.scaled_dot_product_attention(*heads, bias)
    assert_same(output, expected, [embedding.weight])


def test_division_remainder_and_negative_indices_are_pythons(device):
    (table,) = draw((3, 7), device=device)
    divisors = torch.tensor([3, -4], device=device)

    def score_mod(score, b, h, q, k):
        gap = q - k
        whole = gap // 3 + gap // -5 + gap // divisors[h] + torch.div(gap, 4, rounding_mode="trunc")
        rest = gap % 4 + gap % -3 + gap % divisors[h] + torch.fmod(gap, 5) + (q + k) % 6
        real = (gap * 0.75) % 2 + (gap * 0.75) // -2
        picked = table[-1, gap % 7 - 7] + table[-1 - h, 0] + table[..., -k % 7][b]
        picked += table[:, 2][h] + table[b][h]
        return score + (whole + rest + real) / 16 + picked

    heads = draw_heads(queries=7, keys=9, device=device)
    scores = heads[0] @ heads[1].mT / math.sqrt(8)
    positions = torch.cartesian_prod(*map(torch.arange, scores.shape)).to(device)
    added = torch.stack([score_mod(0, *position) for position in positions]).view(scores.shape)
    expected = (scores + added).softmax(-1) @ heads[2]
    assert_same(tilefuse.attention(*heads, score_mod=score_mod), expected, [table])


def test_types_promote_as_in_pytorch():
    narrow = torch.randn(23).bfloat16()
    steps = torch.randint(-100, 100, (23,), dtype=torch.int8)

    def score_mod(score, b, h, q, k):
        rounded = narrow[k] * 0.1 + narrow[q]
        wrapped = steps[k] * steps[q]
        halved = (q / 2).to(score.dtype) * (k > 3)
        return score + rounded + wrapped / 64 + halved.sin() + q.new_ones((), dtype=rounded.dtype)

    heads = [x.detach() for x in draw_heads()]
    queries, keys = torch.arange(19)[:, None], torch.arange(23)
    scores = score_mod(heads[0] @ heads[1].mT / math.sqrt(8), 0, 0, queries, keys)
    output = tilefuse.attention(*heads, score_mod=score_mod, mask_mod=lambda b, h, q, k: q < 2**40)
    assert_close(output, scores.softmax(-1) @ heads[2])


def test_vectors_of_coordinates_and_constant_results():
    places = torch.randint(5, (23, 2))

    def is_near(b, h, q, k):
        down, across = (places[q] - places[k]).abs()
        return torch.maximum(down, across) <= np.int64(2)

    heads = draw_heads()
    with torch.no_grad():
        visible = (places[:19, None] - places).abs().amax(-1) <= 2
        expected = torch.nn.functional.scaled_dot_product_attention(*heads, visible)
        assert_close(tilefuse.attention(*heads, mask_mod=is_near), expected)
        uniform = tilefuse.attention(*heads, score_mod=lambda *_: 0, mask_mod=lambda *_: True)
        assert_close(uniform, heads[2].mean(2, keepdim=True).expand_as(uniform))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_narrow_types_are_as_accurate_as_pytorch(device, dtype):
    heads = draw(*[(2, 2, 130, 64)] * 3, device=device, dtype=dtype)
    exact, _ = reference.attention(*(x.double() for x in heads), mask_mod=causal)
    baseline, _ = reference.attention(*heads, mask_mod=causal)
    output, lse = tilefuse.attention(*heads, mask_mod=causal, return_lse=True)
    assert (output.dtype, lse.dtype) == (dtype, torch.float32)
    assert (output - exact).norm() <= 3 * (baseline - exact).norm()


def test_new_sizes_values_and_lambdas_compile_nothing(device):
    def run(batch, queries, keys, scale):
        lengths = torch.randint(keys + 1, (batch,), device=device)
        (bias,) = draw((batch, keys), device=device)
        check_forward(
            draw_heads(batch, 2, queries, keys, device=device),
            score_mod=lambda score, b, h, q, k: score + bias[b, k],
            mask_mod=lambda b, h, q, k: k < lengths[b],
            scale=scale,
        )

    # A single query has a kernel of its own.
    run(1, 1, 4, 0.5)
    run(1, 2, 4, 0.5)
    with compiles_nothing():
        for sizes in [(3, 20, 36), (1, 70, 2), (2, 1, 200), (5, 5, 6)]:
            run(*sizes, scale=1 / sum(sizes))


def test_a_fresh_lambda_is_not_traced_again(monkeypatch):
    def run(length):
        heads = draw_heads(queries=length, keys=length + 1)
        window = torch.tensor(length // 2)
        check_forward(heads, mask_mod=lambda b, h, q, k: (q - k).abs() < window)

    run(5)
    monkeypatch.delattr(capture.Trace, "__init__")
    for length in (6, 7, 30):
        run(length)


WINDOW = 3


def test_changed_python_values_are_never_stale(monkeypatch):
    heads = draw_heads()
    settings, offsets = types.SimpleNamespace(cap=2.0, is_causal=True), [0]

    def mask_mod(b, h, q, k):
        near = (q + offsets[0] - k).abs() <= WINDOW
        return near & (k <= q) if settings.is_causal else near

    def score_mod(score, b, h, q, k):
        return settings.cap * torch.tanh(score / settings.cap)

    def run(window, offset, cap):
        monkeypatch.setitem(globals(), "WINDOW", window)
        offsets[0], settings.cap = offset, cap
        check_forward(heads, score_mod=score_mod, mask_mod=mask_mod)

    run(3, 0, 2.0)
    run(5, 1, 1 / 3)
    # Numbers that have changed once are arguments from then on.
    with compiles_nothing():
        run(1, -2, 0.25)
        run(3, 0, 2.0)
    settings.is_causal = False
    run(3, 0, 2.0)


def test_results_and_gradients_have_the_layout_of_a_projection(device):
    projected = draw(*[(2, 19, 4, 8)] * 3, device=device)
    heads = [x.transpose(1, 2) for x in projected]
    output = tilefuse.attention(*heads, mask_mod=causal)
    assert output.transpose(1, 2).is_contiguous()
    gradients = torch.autograd.grad(output.sum(), projected, retain_graph=True)
    assert all(gradient.is_contiguous() for gradient in gradients)
    assert_same(output, reference.attention(*heads, mask_mod=causal)[0], projected)


@pytest.mark.parametrize("sizes", [(0, 2, 5, 5), (2, 2, 0, 5), (2, 2, 5, 0)])
def test_nothing_to_do(device, sizes):
    check(draw_heads(*sizes, device=device))


def test_dropout_follows_the_seed_and_checkpointing(device):
    query, key, _ = draw_heads(queries=64, keys=8, device=device)
    identity = torch.eye(8, device=device, dtype=query.dtype).expand(2, 2, 8, 8)

    def run(wrap, seed):
        torch.manual_seed(seed)
        return wrap(lambda q, k: tilefuse.attention(q, k, identity, dropout_p=0.25))(query, key)

    dropped = run(lambda function: function, 1)
    assert 0.2 < (dropped == 0).double().mean() < 0.3
    assert not torch.equal(dropped, run(lambda function: function, 2))
    expected = reference.attention(query, key, identity)[0] * (dropped != 0) / 0.75
    assert_same(dropped, expected, [query, key])
    saved = run(lambda function: functools.partial(checkpoint, function, use_reentrant=False), 1)
    assert_same(saved, expected, [query, key])


def test_autocast_and_meta_tensors(device):
    heads = draw_heads(device=device, dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        output = tilefuse.attention(*heads, mask_mod=causal)
    assert_same(output, tilefuse.attention(*(x.bfloat16() for x in heads), mask_mod=causal), heads)

    heads, (bias,) = draw_heads(device="meta"), draw(23, device="meta")
    gain = torch.tensor(2.0)
    output = tilefuse.attention(*heads, score_mod=lambda score, b, h, q, k: score + bias[k] * gain)
    assert (output.shape, output.device.type) == ((2, 2, 19, 8), "meta")
    assert torch.autograd.grad(output.sum(), bias)[0].shape == (23,)


def windowed(attend, query, key, value, bias, ids, window):
    offset = key.shape[2] - query.shape[2]

    def mask_mod(b, h, q, k):
        return (k <= q + offset) & (q + offset - k < window) & (ids[b, k] > 0)

    def score_mod(score, b, h, q, k):
        return score + bias[h, k - q] * 0.5

    heads = torch.cat([x.transpose(1, 2) for x in (key, value)], -1).transpose(1, 2).chunk(2, -1)
    output, lse = attend(query, *heads, score_mod=score_mod, mask_mod=mask_mod)
    return output.transpose(1, 2).flatten(2), lse


@pytest.mark.parametrize(
    "backend",
    ["aot_eager", *(pytest.param(x, marks=pytest.mark.long) for x in ("eager", "inductor"))],
)
def test_one_compiled_graph_serves_all_sizes(device, backend):
    ours = functools.partial(windowed, functools.partial(tilefuse.attention, return_lse=True))
    compiled = torch.compile(ours, backend=backend, fullgraph=True, dynamic=True)

    def run(batch, queries, keys, window):
        tensors = (
            *draw_heads(batch, 2, queries, keys, device=device),
            *draw((2, 2 * keys), device=device),
        )
        arguments = *tensors, torch.randint(4, (batch, keys), device=device), window
        assert_same(compiled(*arguments), windowed(reference.attention, *arguments), tensors)

    run(3, 19, 23, 5)
    with torch.compiler.set_stance("fail_on_recompile"):
        run(4, 9, 40, 7)
        run(5, 30, 31, 11)


def test_compiled_operands_may_share_memory_and_a_mask_may_broadcast():
    def attend(sdpa, qkv, mask):
        return sdpa(*qkv.unbind(0), attn_mask=mask)

    ours = functools.partial(attend, tilefuse.scaled_dot_product_attention)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for batch in (2, 3, 5):
        (qkv,), mask = draw((3, batch, 2, 9, 8)), torch.rand(batch, 1, 1, 9) < 0.8
        expected = attend(torch.nn.functional.scaled_dot_product_attention, qkv, mask)
        assert_same(compiled(qkv, mask), expected, [qkv])


# With this on, a checkpoint on a GPU draws from a generator of its own.
@torch._functorch.config.patch(graphsafe_rng_functionalization=False)
def test_checkpointed_dropout_and_autocast_under_torch_compile(device):
    def attend(query, key, value, slopes):
        def score_mod(score, b, h, q, k):
            return score + slopes[h] * k

        return tilefuse.attention(query, key, value, score_mod=score_mod, dropout_p=0.5)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def compiled(*tensors):
        with torch.autocast(device, torch.bfloat16):
            return checkpoint(attend, *tensors, use_reentrant=False)

    heads = draw_heads(device=device, dtype=torch.float32)
    slopes = torch.rand(2, device=device)
    torch.manual_seed(3)
    output = compiled(*heads, slopes)
    torch.manual_seed(3)
    assert_same(output, attend(*(x.bfloat16() for x in heads), slopes), heads)


def test_export():
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.slopes = torch.nn.Parameter(torch.rand(2, dtype=torch.float64))

        def forward(self, x):
            return tilefuse.attention(
                x, x, x, score_mod=lambda s, b, h, q, k: s + self.slopes[h] * k
            )

    layer, shapes = Layer(), [{2: torch.export.Dim.DYNAMIC}]
    exported = torch.export.export(layer, (draw_heads()[0],), dynamic_shapes=shapes).module()
    x = draw_heads(queries=7)[0]
    assert_close(exported(x), layer(x))


IDS = torch.zeros(2, 64, dtype=torch.int64)


@pytest.mark.parametrize(
    ("mask_mod", "summaries"),
    [
        (causal, 0),
        (lambda b, h, q, k: (k <= q) & ~(q - k >= 1024), 0),
        (lambda b, h, q, k: q // 128 == k // 128, 0),
        (lambda b, h, q, k: k < IDS[b, 0], 0),
        (lambda b, h, q, k: IDS[b, k] != 0, 1),
        (and_masks(causal, lambda b, h, q, k: IDS[b, q] == IDS[b, k]), 2),
    ],
    ids=["causal", "window", "chunks", "lengths", "padding", "documents"],
)
def test_masks_are_bounded_without_a_pass_over_all_pairs(mask_mod, summaries):
    """Intervals of positions and summaries of linear size then tell which blocks to skip."""
    function = tilefuse.jit(lambda x: tilefuse.attention(x, x, x, mask_mod=mask_mod))
    text = function.mlir(torch.empty(2, 2, 64, 128, dtype=torch.bfloat16))
    assert "select" not in text
    driver = Path(tilefuse.__file__).parent / "bin" / "tilefuse"
    command = [driver, "compile", "-", "--target", "sm_90a", "--emit", "tile"]
    lowered = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    assert ("tile.ballot" if "fuse.read" in text else "tile.find") in lowered
    # A summary is [batch, heads, query blocks, key blocks, 2]. A work queue's counter has no axes.
    extents = [found.split(", ") for found in re.findall(r"tile.workspace\[(%.*?)\]", lowered)]
    main_loops = len(re.findall(r"tile.kernel.* depth = ", lowered))
    ones = [sum(x.startswith("%c1_") for x in it[2:4]) for it in extents]
    assert ones == [1] * summaries * main_loops


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"mask_mod": lambda b, h, q, k: q > 3 and k > 3},
            "Compile",
            r"use &.*\n.*\n.*q > 3 and k",
        ),
        ({"score_mod": lambda s, *_: torch.lgamma(s)}, "Compile", r"lgamma.*\n.*\n.*torch.lgamma"),
        ({"score_mod": lambda s, b, *_: s + IDS[b].flip(0)[0]}, "Compile", "flip: a score or mask"),
        ({"score_mod": lambda s, b, *_: s + IDS[b]}, "Argument", "must return one value"),
        ({"mask_mod": lambda b, h, q, k: q - k}, "Argument", "must return a bool"),
        (
            {"mask_mod": lambda b, h, q, k: IDS.cfloat()[b, k] == 0},
            "Compile",
            "'mask_mod'.*complex",
        ),
        ({"sinks": torch.zeros(3)}, "Argument", "one float for each query head"),
        ({"dropout_p": 1.5}, "Argument", "between 0 and 1"),
        ({"k": torch.zeros(2, 2, 23, 8)}, "Argument", "need one float type"),
        ({"k": draw((2, 2, 22, 8))[0]}, "Argument", r"heads and length.*\[2, 2, 22, 8\]"),
        ({"q": draw((2, 4, 5, 8))[0]}, "Argument", "unless enable_gqa"),
        ({"q": draw((2, 3, 5, 8))[0], "enable_gqa": True}, "Argument", "a multiple of"),
        ({"q": [1.0]}, "Argument", "expected a torch.Tensor"),
    ],
)
def test_errors_name_their_cause(options, error, message):
    arguments = dict(zip("qkv", draw_heads(), strict=True))
    with pytest.raises(getattr(tilefuse, f"{error}Error"), match=message):
        tilefuse.attention(**arguments | options)


def test_cuda_graph_sees_new_captured_values(gpu):
    heads = [x.detach() for x in draw_heads(device=gpu)]
    window, on_host = torch.tensor(3, device=gpu), torch.tensor(1)

    def run():
        return tilefuse.attention(
            *heads, mask_mod=lambda b, h, q, k: (q - k + on_host).abs() < window
        )

    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run()
    window.fill_(7)
    graph.replay()
    assert_close(output, run())


def test_a_single_query_gets_the_sizes_that_decoding_needs():
    function = tilefuse.jit(functools.partial(tilefuse.attention, enable_gqa=True))
    text = function.mlir(*draw_heads(1, 4, 1, 1, key_heads=1))
    assert "%q: tensor<?x4x1x8xf64>, %k: tensor<?x1x?x8xf64>" in text
