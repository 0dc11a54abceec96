"""What `tilefuse.jit` fuses, when it traces again, and how it fits into PyTorch."""

import collections
import dataclasses
import enum
import functools
import pickle
import subprocess
import threading
from pathlib import Path

import pytest
import reference
import tilefuse
import torch
from reference import assert_same, compiles_nothing, draw
from tilefuse.frontend.trace import family
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@tilefuse.jit
def gated_norm(x, residual, weight, eps=1e-6):
    total = x + residual
    normalized = total * torch.rsqrt(total.pow(2).mean(-1, keepdim=True) + eps)
    return normalized * (1 + weight) * F.silu(residual), total


def check(jitted, *arguments, **options):
    assert_same(jitted(*arguments, **options), jitted.__wrapped__(*arguments, **options), arguments)


def count_kernels(text, *flags):
    driver = Path(tilefuse.__file__).parent / "bin" / "tilefuse"
    command = [driver, "compile", "-", "--target", "sm_90a", "--emit", "tile", *flags]
    lowered = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return lowered.stdout.count("tile.kernel")


def test_attention_with_its_neighbours_is_one_kernel():
    @tilefuse.jit
    def block(q, k, v, weight, cos, sin, gate, residual):
        q = F.rms_norm(q.unflatten(2, (-1, 128)), (128,), weight).transpose(1, 2)
        first, second = q.chunk(2, -1)
        q = q * cos + torch.cat([-second, first], -1) * sin
        out = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return out.transpose(1, 2).flatten(2) * gate.sigmoid() + residual

    tokens, heads, table = (3, 70, 512), (3, 2, 70, 128), (70, 128)
    shapes = [tokens, heads, heads, (128,), table, table, tokens, tokens]
    arguments = [torch.randn(shape) for shape in shapes]
    assert_close(block(*arguments), block.__wrapped__(*arguments), rtol=1e-4, atol=1e-4)
    assert count_kernels(block.mlir(*(it.bfloat16() for it in arguments))) == 1


def test_forward_and_backward_are_fused():
    text = gated_norm.mlir(*draw((9, 768), (9, 768), 768, dtype=torch.bfloat16))
    assert "@gated_norm(%x: tensor<?x768xbf16>, %residual: tensor<?x768xbf16>, %weight:" in text
    assert count_kernels(text) == 1
    # The forward, the backward, the sum of the weight's parts, and those two as one for few rows.
    assert count_kernels(text, "--grad") == 4


def test_new_row_counts_compile_nothing(device):
    def run(*rows):
        check(gated_norm, *draw((*rows, 16), (*rows, 16), 16, device=device))

    run(1, 4)
    with compiles_nothing():
        for rows in [(3, 7), (1, 1), (16, 16), (0, 5), (40, 1)]:
            run(*rows)


def test_sizes_that_python_looks_at_are_never_stale():
    @tilefuse.jit
    def function(x, y):
        if x.shape[0] == 1:
            return x.squeeze() - y
        return x[:3] * len(x) if x.shape[0] % 2 else (x + y).squeeze()

    with torch.no_grad():
        for rows, others in [(4, 4), (1, 1), (6, 1), (5, 5), (7, 7), (2, 2), (1, 3)]:
            check(function, *draw((rows, 4), (others, 4)))


def test_dynamic_width(device):
    softmax = tilefuse.jit(dynamic_width=True)(lambda x: (x * 0.5).softmax(-1))
    check(softmax, *draw((3, 10), device=device))
    with compiles_nothing():
        check(softmax, *draw((4, 300), device=device))


def test_group_norm_compiles_its_rows_in_but_not_the_batch(device):
    norm = tilefuse.jit(lambda x, weight: F.group_norm(x, 2, weight))
    x, weight = draw((3, 4, 5, 8), (4,), device=device)
    check(norm, x, weight)
    assert "tensor<?x4x5x8xf64>" in norm.mlir(x, weight)
    with compiles_nothing():
        check(norm, *draw((7, 4, 5, 8), (4,), device=device))
    check(norm, *draw((3, 6, 3, 8), (6,), device=device))


def test_group_norm_over_many_lengths_stops_compiling(device):
    norm = tilefuse.jit(lambda x, weight, bias: F.group_norm(x.mT, 2, weight, bias))
    for length in range(5, 5 + family._MOST_SPECIAL_CASES + 1):
        check(norm, *draw((3, length, 6), (6,), (6,), device=device))
    with compiles_nothing():
        check(norm, *draw((4, 51, 6), (6,), (6,), device=device))


def test_numbers_become_arguments_once_they_change(device):
    @tilefuse.jit
    def function(x, table, offset, gain):
        return x * table[offset : offset + x.shape[0]] * (gain * gain) + offset

    tensors = draw((3, 8), (20, 8), device=device)
    check(function, *tensors, 0, 0.5)
    check(function, *tensors, 4, 1 / 3)
    with compiles_nothing():
        for offset, gain in [(5, 0.1), (17, -2.0), (1, 1.0)]:
            check(function, *tensors, offset, gain)
    check(function, *tensors, -6, 0.5)


@dataclasses.dataclass
class Settings:
    gain: float
    shift: torch.Tensor

    @property
    def doubled(self):
        return self.gain * 2


GLOBAL_GAIN = 1.0


def scaled(x):
    return x * GLOBAL_GAIN


def test_closures_globals_and_attributes_are_never_stale(monkeypatch):
    x, shift, other = draw((3, 4), 4, 4)
    settings, steps = Settings(2.0, shift), [torch.tanh]

    @tilefuse.jit
    def function(x):
        return steps[0](scaled(x)) * settings.doubled + settings.shift

    def run():
        assert_same(function(x), function.__wrapped__(x), [x, settings.shift])

    run()
    settings.shift = other
    with compiles_nothing():
        run()
    settings.gain = 3.0
    run()
    steps[0] = torch.sin
    run()
    monkeypatch.setitem(globals(), "GLOBAL_GAIN", 0.5)
    run()


Gain = enum.Enum("Gain", {"LOW": 2, "HIGH": 3})
Label = enum.Enum("Label", {"LOW": "low", "HIGH": "high"}, type=str)


class Factor(float):
    pass


@dataclasses.dataclass
class Switch:
    state: int

    def __bool__(self):
        return self.state == 2


def tagged(number):
    def function():
        pass

    function.tag = number
    return function


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (Gain, lambda it: it.value),
        (lambda n: list(Label)[n - 2], lambda it: 2 if it == "low" else 3),
        (Factor, float),
        (Switch, lambda it: 2 if it else 3),
        (lambda n: (Switch(n), "state"), lambda it: getattr(*it)),
        (tagged, lambda it: it.tag),
        (float, lambda it: it if isinstance(it, float) else 1.0),
    ],
    ids=["enum", "string enum", "subclass", "truth", "getattr", "function", "isinstance"],
)
def test_unusual_arguments_are_never_stale(make, read):
    function, x = tilefuse.jit(lambda x, it: x * read(it)), torch.ones(2, 4)
    for number in (2, 3):
        assert_close(function(x, make(number)), x * number)


@pytest.mark.parametrize("box", [collections.deque([0]), collections.UserDict()])
def test_the_standard_librarys_containers_are_never_stale(box):
    function, x = tilefuse.jit(lambda x: x * box[0]), torch.ones(2, 4)
    for box[0] in (2, 3):
        assert_close(function(x), x * box[0])


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.LayerNorm(8), torch.nn.GELU(), torch.nn.Dropout()
        )
        self.gain = torch.nn.Parameter(torch.randn(8))

    @tilefuse.jit
    def forward(self, x):
        return x + self.layers(x) * self.gain


def test_methods_and_submodules(device):
    first, second = (Block().to(device, torch.float64).eval() for _ in range(2))
    (x,) = draw((50, 8), device=device)

    def run(block):
        assert_same(block(x), Block.forward.__wrapped__(block, x), [x, *block.parameters()])

    run(first)
    with compiles_nothing():
        run(pickle.loads(pickle.dumps(second)))
    assert 0.4 < (first.train()(x) == x).double().mean() < 0.6


def test_dropouts_differ_and_follow_the_seed(device):
    function = tilefuse.jit(lambda x, p: (F.dropout(x, p), F.dropout(x, p)))
    (x,) = draw((64, 32), device=device)
    torch.manual_seed(1)
    first, second = function(x, 0.25)
    assert not torch.equal(first, second)
    assert_same(first, x * (first != 0) / 0.75, [x])
    torch.manual_seed(1)
    saved = checkpoint(function, x, 0.25, use_reentrant=True)
    saved[0].sum().backward()
    assert_close((*saved, x.grad), (first, second, (first != 0).double() / 0.75))
    assert 0.85 < (function(x, 0.9)[0] == 0).double().mean() < 0.95


def attention_block(attend, qkv, weight, slopes):
    query, key, value = qkv.unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
    query, key = (F.rms_norm(heads, (8,), weight) for heads in (query, key))
    near = attend(
        query,
        key,
        value,
        score_mod=lambda score, b, h, q, k: score - slopes[h] * (q - k),
        mask_mod=lambda b, h, q, k: (k <= q) & (q - k < qkv.shape[1] // 2),
    )
    far = F.scaled_dot_product_attention(query, key, value, is_causal=True)
    return (near * far.sigmoid()).transpose(1, 2).flatten(2)


def test_attention_among_other_ops(device):
    def run(batch, length):
        tensors = draw((batch, length, 48), 8, 2, device=device)
        plain = attention_block(lambda *x, **mods: reference.attention(*x, **mods)[0], *tensors)
        assert_same(jitted(tilefuse.attention, *tensors), plain, tensors)

    jitted = tilefuse.jit(attention_block)
    run(2, 11)
    # Python has computed the window, which is a constant until it changes.
    run(2, 13)
    with compiles_nothing():
        run(3, 40)


def test_compiled_graphs_and_jitted_functions_are_inlined(device):
    graph = tilefuse.compile(Path(__file__).parents[3] / "docs/examples/softmax.mlir").softmax
    dtype, width = getattr(torch, graph.arguments[0].dtype), graph.arguments[0].shape[-1] or 24

    @tilefuse.jit
    def function(x, weight):
        y = gated_norm(x, x.sin(), weight)[0]
        return graph(y.to(dtype), 0.5).float() * 2

    arguments = draw((5, width), width, device=device, dtype=torch.float32)
    assert_same(
        function(*arguments), function.__wrapped__(*arguments), arguments, atol=1e-3, rtol=1e-2
    )
    assert count_kernels(function.mlir(*arguments)) == 1


def test_tilefuses_own_norms_are_inlined(device):
    norm = tilefuse.nn.RMSNorm(8).to(device, torch.float64)

    @tilefuse.jit
    def function(x):
        with torch.no_grad():
            fixed = norm(x)
        return tilefuse.layer_norm(norm(x).sin(), (8,)) * fixed * x.data

    (x,) = draw((3, 5, 8), device=device)
    assert_same(function(x), function.__wrapped__(x), [x, norm.weight])
    assert count_kernels(function.mlir(x)) == 1


def test_trees_of_arguments_and_results():
    @tilefuse.jit
    def function(pair, named, *, flag, unused=None):
        return {"sum": pair[0] + pair[1] * named["gain"], "more": [None, pair[0], pair[0] > flag]}

    x, y = draw((3, 4), 4)
    arguments = [x, y], {"gain": 2}
    expected = function.__wrapped__(*arguments, flag=True)
    assert_same(function(*arguments, flag=True, unused=y), expected, [x, y])


def test_autocast_inference_mode_and_meta_tensors(device):
    function = tilefuse.jit(lambda x, w: (F.layer_norm(x, (8,), w).exp(), F.rms_norm(x, (8,), w)))
    x, weight = draw((5, 8), 8, device=device, dtype=torch.bfloat16)
    with torch.inference_mode():
        check(function, x, weight)
        with torch.autocast(device, torch.bfloat16):
            check(function, x, weight)
    assert [y.shape for y in function(x.to("meta"), weight.to("meta"))] == [(5, 8)] * 2


def test_threads_share_a_function():
    function, results = tilefuse.jit(lambda x: x.cos() + 1), {}
    inputs = [torch.randn(rows, 4) for rows in range(4)]
    threads = [
        threading.Thread(target=lambda x=x: results.update({len(x): function(x)})) for x in inputs
    ]
    function(torch.ones(3))
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert_close(results, {len(x): x.cos() + 1 for x in inputs})


def test_one_compiled_graph_serves_all_sizes(device):
    block = Block().to(device, torch.float64).eval()

    def model(norm, x, weight):
        batch, length, _ = x.shape
        y, total = norm(block(x).view(batch * length, -1), x.flatten(0, 1), weight, eps=1e-3)
        return (y @ total.T).view(batch, -1)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)

    def run(*rows):
        tensors = draw((*rows, 8), 8, device=device)
        plain = model(gated_norm.__wrapped__, *tensors)
        assert_same(compiled(gated_norm, *tensors), plain, [*tensors, block.gain])

    run(3, 5)
    frames = counter.frame_count
    with compiles_nothing():
        run(4, 9)
    assert counter.frame_count == frames


def test_a_graph_break_inside_leaves_the_function_fused():
    @tilefuse.jit
    def function(x):
        torch._dynamo.graph_break()
        return x.exp() + 1

    (x,) = draw((3, 4))
    launches = tilefuse.stats()["launches"]
    assert_close(torch.compile(lambda x: function(x * 2), backend="eager")(x), (x * 2).exp() + 1)
    assert tilefuse.stats()["launches"] == launches + 1


class Clip(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.round())
    backward = staticmethod(lambda context, gradient: gradient)


def hidden_update(x):
    y = x * 2
    with torch.no_grad():
        y *= x
    return y


def unsupported(x):
    y = x + 1
    return y.cumsum(-1) * 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unsupported, r'cumsum: .*\n  File ".*test_jit.py", line \d+, in unsupported\n.*y.cumsum'),
        (lambda x: F.linear(x, x), r"linear \(aten.mm\).*\n.*\n.*F.linear"),
        (lambda x: x + torch.rand_like(x), "rand_like"),
        (lambda x: x if x.sum() > 0 else -x, r"need the values.*\n.*\n.*x if x.sum"),
        (lambda x: x[x > 0], "need the values"),
        (lambda x: x.add_(1), "update of 'x' in place"),
        (hidden_update, "in place under no_grad"),
        (lambda x: Clip.apply(x), "backward would be ignored"),
        (lambda x: x.to(torch.uint16), "uint16 is not supported"),
        (lambda x: x.to("meta"), "a result on meta"),
        (lambda x: None, "must return a tensor"),
    ],
)
def test_what_cannot_be_fused_is_named(function, message):
    x = torch.ones(3, 4)
    with pytest.raises(tilefuse.CompileError, match=message):
        tilefuse.jit(function)(x)
    assert_close(x, torch.ones(3, 4))


def test_errors_have_real_sizes_and_lines_under_torch_compile():
    with pytest.raises(RuntimeError, match=r"\b4\b.*\b5\b|\b5\b.*\b4\b"):
        gated_norm(*draw((4, 8), (5, 8), 8))
    compiled = torch.compile(tilefuse.jit(unsupported), backend="eager", fullgraph=True)
    with pytest.raises(tilefuse.CompileError, match=r"in unsupported\n.*y.cumsum"):
        compiled(torch.ones(3, 4))


def test_a_module_or_a_partial_can_be_the_function():
    (x,) = draw((3, 8), dtype=torch.float32)
    for function in (torch.nn.RMSNorm(8), functools.partial(torch.softmax, dim=0)):
        with torch.no_grad():
            assert_close(tilefuse.jit(function)(x), function(x))


@pytest.mark.parametrize("ran_before", [False, True])
@pytest.mark.parametrize("way", ["export", "strict export", "compile"])
def test_group_norm_leaves_open_what_a_compiler_does(way, ran_before):
    class Model(torch.nn.Module):
        def forward(self, x):
            return norm(x)

    norm = tilefuse.jit(lambda x: F.group_norm(x, 2))
    x, other = torch.randn(3, 4, 5, 6), torch.randn(3, 4, 7, 6)
    if ran_before:
        norm(x)
    if way == "compile":
        torch._dynamo.mark_dynamic(x, 2)
        made = torch.compile(Model(), backend="aot_eager", fullgraph=True)
        made(x)
    else:
        options = {"dynamic_shapes": [{2: torch.export.Dim.DYNAMIC}], "strict": way != "export"}
        made = torch.export.export(Model(), (x,), **options).module()
    assert_close(made(other), F.group_norm(other, 2))
