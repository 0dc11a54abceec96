"""`torch.compile(backend="tilefuse")`: row regions, and the rest of PyTorch around them."""

import copy
import re

import pytest
import tilefuse
import torch
import torch.nn.functional as F
from comparing import assert_near, draw, randomized, widened, with_gradients
from compiling import Compiled
from torch import nn
from torch._inductor import config
from torch._inductor.utils import run_and_get_code
from torch.utils.checkpoint import checkpoint

ROWS, WIDTH = (3, 5, 32), (32,)


def rms(x, weight):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


def by_hand(x, weight, bias):
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    return (x - mean) / torch.sqrt(variance + 1e-5) * weight + bias


def residual(x, y, weight):
    total = x + y
    return rms(total, 1 + weight), total


def residual_in_place(x, y, weight):
    x = x * 2
    x += y
    return rms(x, weight)


def detached_statistic(x, weight):
    return x / x.abs().amax(-1, keepdim=True).detach() * weight


def statistic_without_gradients(x, weight):
    with torch.no_grad():
        scale = x.norm(dim=-1, keepdim=True)
    return rms(x / scale + 1, weight)


def rotary(x, angles):
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def transposed(x, weight):
    return rms(x.transpose(0, 1), weight).transpose(0, 1).view(-1)


def statistic_used_between(x, weight, matrix):
    squares = x.pow(2).mean(-1, keepdim=True)
    return x * (squares @ matrix).sigmoid() * squares.rsqrt() * weight


def view_made_early(x, y, weight):
    total = x + y
    flat = total.view(-1, 32)
    return rms(total, weight), flat @ flat.T


FORMS = {
    "rms": (rms, [ROWS, WIDTH], "norm"),
    "by hand": (by_hand, [ROWS, WIDTH, WIDTH], "norm"),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, ROWS[1:], w, b),
        [ROWS, *[ROWS[1:]] * 2],
        "norm",
    ),
    "group_norm": (lambda x: F.silu(F.group_norm(x, 5)), [ROWS], "norm"),
    "residual": (residual, [ROWS, ROWS, WIDTH], "norm"),
    "residual in place": (residual_in_place, [ROWS, ROWS, WIDTH], "norm"),
    "detached statistic": (detached_statistic, [ROWS, WIDTH], "norm"),
    "statistic without gradients": (statistic_without_gradients, [ROWS, WIDTH], "norm"),
    "transposed": (transposed, [ROWS, WIDTH], "norm"),
    "view made early": (view_made_early, [ROWS, ROWS, WIDTH], "norm"),
    "rotary": (rotary, [ROWS, ROWS[1:]], "rotary"),
    "gate": (lambda x, y: F.silu(x) * y, [ROWS, ROWS], "gate"),
    "statistic used between": (statistic_used_between, [ROWS, WIDTH, (1, 32)], "gate"),
}


@pytest.mark.parametrize("name", FORMS)
def test_row_region_becomes_one_call(name, device):
    function, shapes, kind = FORMS[name]
    tensors, compiled = draw(device, *shapes), Compiled(function)
    wide = widened(tensors)
    actual, expected = with_gradients(compiled(*tensors), tensors), function(*wide)
    assert_near(actual, with_gradients(expected, wide))
    assert actual[0].stride() == torch.utils._pytree.tree_leaves(expected)[0].stride()
    assert compiled.fused() == ({kind: 1} if device == "cpu" or kind != "gate" else {})


@pytest.mark.parametrize("returns_logits", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_cross_entropy_takes_its_cast(reduction, returns_logits, device):
    def function(x, weight, targets):
        logits = x @ weight
        flat = logits.float().view(-1, 40)
        loss = F.cross_entropy(flat, targets, ignore_index=7, reduction=reduction)
        return (loss, logits) if returns_logits else loss

    tensors = draw(device, ROWS, (32, 40), dtype=torch.bfloat16)
    targets, compiled = torch.arange(15, device=device), Compiled(function, "aot_eager")
    results = (with_gradients(it(*tensors, targets), tensors) for it in (compiled, function))
    assert_near(*results)
    assert (compiled.fused(), compiled.left_ops()) == ({"loss": 1}, {"matmul"})
    assert ("func @loss" in compiled.graphs[0].code) != returns_logits


def weighted_loss(x, weight, targets):
    logits = x @ weight
    loss = F.cross_entropy(logits.flatten(0, 1), targets)
    loss += 0.1 * x.square().mean() / x.shape[1]
    return logits, loss, x.shape[0]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_loss_and_what_follows_it_run_after_inductor(device, dynamic):
    tensors, targets = draw(device, ROWS, (32, 40)), torch.arange(15, device=device)
    compiled = torch.compile(weighted_loss, backend="tilefuse", dynamic=dynamic)
    got, expected = (it(*tensors, targets) for it in (compiled, weighted_loss))
    assert got[0].grad_fn.name() == "CompiledFunctionBackward" != got[1].grad_fn.name()
    assert got[2] == 3
    assert_near(*((it[1], *torch.autograd.grad(it[1], tensors)) for it in (got, expected)))


def test_training_keeps_no_dead_buffer_beside_a_workspace(device):
    reuses = []
    options = {
        "post_grad_custom_post_pass": lambda _: reuses.append(config.allow_buffer_reuse),
    }
    tensors = draw(device, ROWS, WIDTH)
    compiled = torch.compile(lambda *it: rms(*it).sin(), backend="tilefuse", options=options)
    compiled(*tensors).sum().backward()
    with torch.no_grad():
        compiled(*tensors)
    assert reuses == [False, False, True]


def test_a_loss_for_each_token_takes_a_dynamic_shape(device):
    def function(x, weight, targets):
        logits = x @ weight
        losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        return losses.view(targets.shape), logits

    tensors, targets = draw(device, ROWS, (32, 40)), torch.arange(15, device=device).view(3, 5)
    compiled = Compiled(function, "aot_eager", dynamic=True)
    assert_near(*(with_gradients(it(*tensors, targets), tensors) for it in (compiled, function)))


def test_a_loss_reads_its_targets_before_they_are_updated(device):
    def function(x, weight, targets):
        results = weighted_loss(x, weight, targets.clone())[:2]
        targets.zero_()
        return results

    tensors, compiled = draw(device, ROWS, (32, 40)), Compiled(function, "aot_eager")
    results = (it(*tensors, torch.arange(15, device=device)) for it in (compiled, function))
    assert_near(*(with_gradients(it, tensors) for it in results))
    assert ("func @loss" in compiled.graphs[0].code) == (device == "cpu")


def test_a_row_kernel_gets_contiguous_rows(device):
    def function(x, table):
        first, second = x.chunk(2, -1)
        cos, sin = table.mT.cos(), table.mT.sin()
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    tensors, compiled = draw(device, ROWS, (16, 5)), Compiled(function)
    assert_near(*(with_gradients(it(*tensors), tensors) for it in (compiled, function)))
    graph = compiled.graphs[0].graph
    (call,) = graph.find_nodes(op="call_function", target=torch.ops.tilefuse.call.default)
    assert [it.meta["example_value"].stride(-1) for it in call.args[3]] == [1, 1, 1]


def test_a_region_takes_only_its_part_of_a_packed_tensor(device):
    def function(x, weight):
        first, second = x.chunk(2, -1)
        return rms(second, weight), first.cumsum(-1)

    tensors, compiled = draw(device, (3, 5, 64), WIDTH), Compiled(function, "aot_eager")
    assert_near(*(with_gradients(it(*tensors), tensors) for it in (compiled, function)))
    assert "x64x" not in compiled.texts("norm")[0]


def test_dropout_joins_the_norm(device):
    def function(x, y, weight):
        total = F.dropout(x, 0.25) + y
        return rms(total, weight), total

    x, y, weight = tensors = draw(device, (64, 32), (64, 32), WIDTH)
    compiled = Compiled(function, "aot_eager")
    actual = compiled(*tensors)
    kept = actual[1] != y
    total = x * kept / 0.75 + y
    assert_near(*(with_gradients(it, tensors) for it in (actual, (rms(total, weight), total))))
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.04)
    assert (compiled.fused(), compiled.left_ops()) == ({"norm": 1}, set())


def test_dropouts_draw_once_and_differ(device):
    def function(x, y):
        return [F.layer_norm(F.dropout(it, 0.5), WIDTH, eps=1) > 0 for it in (x, y, x + y)]

    ones, compiled = torch.ones(64, 32, device=device), Compiled(function, "aot_eager")
    masks = torch.stack([mask for _ in range(2) for mask in compiled(ones, ones + 1)]).flatten(1)
    agreement = (masks[:, None] == masks).float().mean(-1)
    torch.testing.assert_close(agreement.cpu(), 0.5 + 0.5 * torch.eye(6), atol=0.06, rtol=0)
    assert (compiled.fused(), compiled.graphs[0].code.count("randint(")) == ({"norm": 3}, 1)


@pytest.mark.parametrize("options", [{}, {"graph_partition": True, "triton.cudagraphs": True}])
def test_inductors_code_launches_past_the_dispatcher(device, options):
    tensors = draw(device, ROWS, WIDTH)
    compiled = torch.compile(rms, backend="tilefuse", options=options)
    actual, sources = run_and_get_code(lambda: with_gradients(compiled(*tensors), tensors))
    assert_near(actual, with_gradients(rms(*tensors), tensors))
    assert [it.count("= tilefuse_launch_compiled(") for it in sources] == [1, 1]


def updates_input(x, weight):
    x.mul_(2)
    return rms(x + 1, weight)


def updates_input_midway(x, weight):
    scale = x.pow(2).mean(-1, keepdim=True).rsqrt()
    x[0] = 3
    return x * scale * weight


def updates_a_view_midway(x, weight):
    y = x + 1
    row = y[0]
    scale = y.pow(2).mean(-1, keepdim=True).rsqrt()
    F.relu(row, inplace=True)
    return y * scale * weight


def updates_result(x, weight):
    y = rms(x, weight)
    z = y.view(-1)
    y += 1
    return z


def updates_through_out(x, weight):
    scale = x.pow(2).mean(-1, keepdim=True).rsqrt()
    torch.add(x, weight, out=x)
    return x * scale


@pytest.mark.parametrize(
    "function",
    [
        updates_input,
        updates_input_midway,
        updates_a_view_midway,
        updates_result,
        updates_through_out,
    ],
)
def test_updates_in_place_keep_their_order(function):
    tensors = [torch.randn(ROWS), torch.randn(WIDTH)]
    copies = copy.deepcopy(tensors)
    actual = Compiled(function, "aot_eager")(*tensors)
    assert_near([actual, *tensors], [function(*copies), *copies])


def test_result_needs_a_gradient_only_if_it_did():
    x, y, weight = torch.randn(ROWS), torch.randn(ROWS), *draw("cpu", WIDTH)
    assert [it.requires_grad for it in Compiled(residual)(x, y, weight)] == [True, False]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(0, 32),
        lambda: torch.randn(3, 32, dtype=torch.complex64),
        lambda: torch.randn(3, 32, device="meta"),
        lambda: torch.nested.nested_tensor(
            [torch.randn(n, 32) for n in (2, 3)], layout=torch.jagged
        ),
    ],
    ids=["empty", "complex", "meta", "jagged"],
)
def test_other_tensors_are_left(make):
    x, compiled = make(), Compiled(rms)
    assert compiled(x, 2).shape == x.shape
    assert compiled.fused() == {}


def test_transforms_inside_the_graph_are_left():
    def function(x, weight):
        return torch.vmap(torch.func.grad(lambda row: rms(row, weight).sum()))(x)

    x, weight = torch.randn(3, 32), torch.randn(32)
    assert_near([Compiled(function, "aot_eager")(x, weight)], [function(x, weight)])


def test_sizes_that_depend_on_data_are_left():
    def function(x, weight):
        return rms(rms(x, weight)[x[:, 0] > 0], weight)

    x, weight = torch.randn(9, 32), torch.randn(32)
    compiled = Compiled(function, "aot_eager", fullgraph=True)
    assert_near([compiled(x, weight)], [function(x, weight)])
    assert compiled.fused() == {"norm": 1}


def test_number_that_changes_is_not_stale():
    def function(x, epsilon, count):
        return F.rms_norm(x * count, WIDTH, eps=epsilon) + epsilon

    x, compiled = torch.randn(ROWS), Compiled(function, "aot_eager")
    for numbers in [(0.5, 2), (1.5, 3), (2.5, 4), (3.5, 4)]:
        assert_near([compiled(x, *numbers)], [function(x, *numbers)])


class Block(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.first, self.second = nn.LayerNorm(32), nn.RMSNorm(32)
        self.qkv, self.out, self.dropout = nn.Linear(32, 96), nn.Linear(32, 32), nn.Dropout(dropout)

    def forward(self, x):
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        positions = torch.arange(x.shape[1], device=x.device)
        scores = (q @ k.mT / 4).masked_fill(positions > positions[:, None], -torch.inf)
        heads = self.dropout(scores.softmax(-1)) @ v
        return self.second(x + self.dropout(self.out(heads.transpose(1, 2).flatten(2))))


BLOCK = {"norm": 2, "attention": 1}


def step(function, block, x):
    return with_gradients(function(x), [x, *block.parameters()])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(mode):
    block = randomized(Block())
    compiled = Compiled(block, "aot_eager")
    with mode():
        x = torch.randn(ROWS)
        assert_near([compiled(x)], [block(x)])
    assert compiled.fused() == BLOCK


@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast(is_inside, device):
    block, (x,) = randomized(Block()).to(device), draw(device, ROWS)
    lower = torch.autocast(device, torch.bfloat16)
    compiled = Compiled(lower(block) if is_inside else block, "aot_eager")
    exact, eager = step(block, block, x), step(lower(block), block, x)
    actual = step(compiled if is_inside else lower(compiled), block, x)
    for got, peer, wanted in zip(actual, eager, exact, strict=True):
        assert got.dtype == peer.dtype
        assert (got - wanted).norm() <= 3 * (peer - wanted).norm() + 1e-6 * wanted.norm()
    assert compiled.fused() == BLOCK


def test_checkpoint_repeats_its_dropout():
    block, (x,) = randomized(Block(0.25)), draw("cpu", ROWS)
    results = []
    for function in (block, lambda x: checkpoint(block, x, use_reentrant=False)):
        compiled = Compiled(function, "aot_eager")
        torch.manual_seed(0)
        results.append(step(compiled, block, x))
        assert compiled.fused() == BLOCK
    assert_near(*results)


def test_a_reentrant_checkpoint_repeats_dropouts_around_no_grad(device):
    def function(x):
        y = F.layer_norm(F.dropout(x, 0.5), WIDTH)
        with torch.no_grad():
            largest = y.abs().amax()
        return F.layer_norm(F.dropout(y + x, 0.5), WIDTH), largest

    def run(x):
        outputs.append(compiled(x)[0])
        return outputs[-1]

    outputs, compiled = [], torch.compile(function, backend="tilefuse")
    checkpoint(run, *draw(device, ROWS), use_reentrant=True).sum().backward()
    torch.testing.assert_close(*outputs)


def test_explain_names_kernels_reasons_and_lines():
    def function(x, weight):
        y = rms(x, weight)
        torch._dynamo.graph_break()
        weights = (y @ y.mT).softmax(-1)
        return (weights @ y).cumsum(0), weights

    report = tilefuse.explain(function, torch.randn(ROWS), weight=torch.randn(WIDTH))
    (norm,) = report.fused
    assert norm.ops == ("pow", "mean", "add", "rsqrt", "mul", "mul")
    assert norm.lines == (f"{__file__}:{rms.__code__.co_firstlineno + 1}",)
    assert [x.name for x in tilefuse.compile(norm.graph)] == [norm.kernel]
    line = function.__code__.co_firstlineno + 3
    assert re.search(
        rf"attention: .* used elsewhere\n.*softmax\n +{__file__}:{line}\n", str(report)
    )
    assert re.search(r"no such ops\n +cumsum\n", str(report))


@pytest.mark.timeout(400)
def test_by_name_with_inductor_and_changing_sizes(device):
    dtype = torch.float32 if device == "cpu" else torch.float16
    block = randomized(Block()).to(device, dtype)
    wide, compiled = copy.deepcopy(block).double(), torch.compile(block, backend="tilefuse")
    for index, shape in enumerate([(3, 5, 32), (4, 9, 32), (2, 21, 32)]):
        (x,) = draw(device, shape, dtype=dtype)
        launches = tilefuse.stats()["launches"]
        with torch.compiler.set_stance("fail_on_recompile" if index == 2 else "default"):
            actual = step(compiled, block, x)
        assert tilefuse.stats()["launches"] == launches + 6
        expected = step(wide, wide, *widened([x]))
        assert_near(actual, expected, None if device == "cpu" else torch.bfloat16)


@pytest.mark.timeout(400)
def test_reduce_overhead_replays_cuda_graphs(gpu):
    block = randomized(Block()).to(gpu, torch.float16)
    wide = copy.deepcopy(block).double()
    compiled = torch.compile(block, backend="tilefuse", mode="reduce-overhead")
    for _ in range(5):
        (x,) = draw(gpu, ROWS, dtype=torch.float16)
        launches = tilefuse.stats()["launches"]
        torch.compiler.cudagraph_mark_step_begin()
        assert_near(step(compiled, block, x), step(wide, wide, *widened([x])), torch.bfloat16)
    assert tilefuse.stats()["launches"] == launches


@pytest.mark.timeout(400)
def test_kernels_are_compiled_beside_inductor(device):
    def function(x, weight):
        q, k, v = F.rms_norm(x.sin(), (3 * 24,), weight).unflatten(-1, (3, 1, 24)).unbind(2)
        q, k, v = (it.transpose(1, 2) for it in (q, k, v))
        return ((q @ k.mT).tanh().softmax(-1) @ v).transpose(1, 2).flatten(2) @ x[0, :24]

    def backend(module, inputs):
        compiled = torch._dynamo.lookup_backend("tilefuse")(module, inputs)
        counts.append(tilefuse.stats()["compiles"])
        return compiled

    counts = [tilefuse.stats()["compiles"]]
    tensors = draw(device, (2, 40, 72), (72,), dtype=torch.float16)
    torch.compile(function, backend=backend)(*tensors).sum().backward()
    assert counts[0] + 4 == counts[1] == tilefuse.stats()["compiles"]


def test_statistic_that_is_only_logged_passes_no_gradient(device):
    def function(x):
        squares = x.pow(2).mean(-1, keepdim=True)
        rms = squares.sqrt()
        return x * torch.rsqrt(squares + 1e-2), rms.detach().max()

    x = torch.tensor([[0.0] * 8, [1.0] * 8], device=device, requires_grad=True)
    compiled = Compiled(function, "aot_eager")
    assert_near(*(with_gradients(it(x)[0], [x]) for it in (compiled, function)))
    assert compiled.fused() == {"norm": 1}
