"""The tuner, and the file that it writes."""

import contextlib
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tilefuse
import torch
from tilefuse.__main__ import DRIVER

NORM = """!x = tensor<?x64xf32>
func.func @norm(%x: !x, %gain: f32) -> !x {
  %y = fuse.rms_norm %x epsilon(%gain : f32) : !x
  return %y : !x
}
"""
TUNE = ["tune", "norm.mlir", "--device", "cpu", "--shape", "x=512x64", "-i", "gain=0.1"]


@pytest.fixture(autouse=True)
def tuning_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("norm.mlir").write_text(NORM)
    path = tmp_path / "data" / "tuning.json"
    monkeypatch.setenv("TILEFUSE_TUNING_FILE", str(path))
    return path


def drive(*words, status=0):
    done = subprocess.run([DRIVER, *words], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def schedule(path="norm.mlir", target="host"):
    return re.search(r"schedule<(.*)>", drive("compile", path, "--target", target, "--report"))[1]


def force(tuning_file, fields, target="host", kernel="norm_k0"):
    """Makes the file say that these fields were found."""
    if not tuning_file.exists():
        drive(*TUNE, "--seconds", "0.001")
    content = json.loads(tuning_file.read_text())
    content["functions"][0].update(kernels={kernel: fields}, target=target)
    tuning_file.write_text(json.dumps(content))


def read_entries(tuning_file):
    return json.loads(tuning_file.read_text())["functions"]


def count_candidates(report):
    """Those that were timed and those that were wrong, over all functions."""
    counts = re.findall(r"(\d+) timed, \d+ pruned, (\d+) wrong", report)
    return tuple(sum(map(int, column)) for column in zip(*counts, strict=True))


def test_candidates_are_checked_timed_and_recorded(tuning_file):
    report = drive(*TUNE, "--seconds", "6", "--grad")
    timed, wrong = count_candidates(report)
    assert (timed > 0, wrong) == (True, 0)
    entries = read_entries(tuning_file)
    assert [entry["function"] for entry in entries] == ["norm_forward", "norm_backward"]
    assert entries[0]["gradient"] == "arguments 0; results 0"


def test_tuning_again_replaces_only_its_own_entry(tuning_file):
    force(tuning_file, {"future_field": 3}, target="sm_80")
    for _ in range(2):
        drive(*TUNE, "--seconds", "0.001")
    entries = read_entries(tuning_file)
    assert [entry["target"] for entry in entries] == ["sm_80", "host"]
    assert entries[0]["kernels"] == {"norm_k0": {"future_field": 3}}


def test_compile_uses_the_file_for_that_graph_and_target(tuning_file):
    untuned, other_target = schedule(), schedule(target="gfx942")
    force(tuning_file, {"rows": 3})
    assert "rows = 3" in schedule()
    assert schedule(target="gfx942") == other_target
    Path("saved.mlir").write_bytes(("\ufeff// é\n" + NORM).replace("\n", "\r\n").encode())
    assert "rows = 3" in schedule("saved.mlir")
    Path("other.mlir").write_text(NORM.replace("rms_norm", "layer_norm"))
    assert "rows = 3" not in schedule("other.mlir") + untuned


def test_the_jit_uses_the_file_and_its_cache_knows(tuning_file):
    def count_compiles():
        before = tilefuse.stats()["compiles"]
        x = np.full((7, 64), 2, np.float32)
        np.testing.assert_allclose(tilefuse.compile(NORM).norm(x, 0.0), 1, rtol=1e-6)
        return tilefuse.stats()["compiles"] - before

    count_compiles()
    force(tuning_file, {"rows": 5})
    assert [count_compiles(), count_compiles()] == [1, 0]


@pytest.mark.parametrize("fields", [{"future_field": 1, "rows": 8}, {"rows": 0}, {"cluster": 8}])
def test_an_entry_that_no_longer_applies_is_ignored(tuning_file, fields):
    untuned = schedule(target="gfx942")
    force(tuning_file, fields, target="gfx942")
    assert schedule(target="gfx942") == untuned


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": 1, "functions": [', "Unexpected EOF"),
        ('{"format": 2}', "it has format 2, and this version of tilefuse reads format 1"),
        ('{"format": 1, "functions": [{"graph": 1}]}', "expected string at the file.functions[0]"),
        ("[" * 100_000, "it nests too deeply"),
    ],
    ids=["cut", "newer", "type", "deep"],
)
def test_a_bad_file_is_named_and_kept(tuning_file, content, cause):
    tuning_file.parent.mkdir()
    tuning_file.write_text(content)
    for command in [TUNE, ["compile", "norm.mlir"]]:
        message = drive(*command, status=1)
        assert f"cannot use the tuning file '{tuning_file}'" in message
        assert cause in message
    assert tuning_file.read_text() == content
    with pytest.raises(tilefuse.CompileError, match="cannot use the tuning file"):
        tilefuse.compile(NORM).norm(np.ones((1, 64), np.float32), 0.0)


def test_an_empty_file_has_no_entries(tuning_file):
    tuning_file.parent.mkdir()
    tuning_file.touch()
    drive(*TUNE, "--seconds", "0.001")
    assert len(read_entries(tuning_file)) == 1


def test_a_terminal_shows_a_progress_bar():
    screen, terminal = pty.openpty()
    with subprocess.Popen([DRIVER, *TUNE, "--seconds", "1"], stderr=terminal):
        os.close(terminal)
        shown = b""
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as stream:
            while more := stream.read(4096):
                shown += more
    assert re.search(rb"\r\[[# ]{30}\] \d+ s, \d+ timed", shown)


def test_a_bad_budget_is_refused():
    assert "--seconds needs a positive number" in drive(*TUNE, "--seconds", "0", status=2)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


def test_an_earlier_result_is_tried_whatever_the_budget(tuning_file):
    force(tuning_file, {"rows": 7})
    assert count_candidates(drive(*TUNE, "--seconds", "0.001")) == (1, 0)


def test_a_function_is_called_once_and_its_updates_are_undone_for_each_candidate(device, capsys):
    double = tilefuse.compile("""!x = tensor<?x64xf32>
        func.func @double(%x: !x) -> (!x {fuse.updates = "x"}) {
          %y = arith.addf %x, %x : !x
          return %y : !x
        }""").double
    x = torch.ones(512, 64, device=device)
    tilefuse.tune(double, x=x, seconds=4)
    timed, wrong = count_candidates(capsys.readouterr().out)
    assert (timed > 0, wrong) == (True, 0)
    assert x.eq(2).all()


def test_kernels_without_work_have_no_candidates():
    Path("two.mlir").write_text("""!y = tensor<?x?x?x16xf32>
        func.func @f(%q: !y, %x: tensor<1xf32>) -> (!y, tensor<1xf32>) {
          %a = fuse.attention %q, %q, %q : !y, !y, !y -> !y
          %b = math.exp %x : tensor<1xf32>
          return %a, %b : !y, tensor<1xf32>
        }""")
    report = drive("tune", "two.mlir", "--device=cpu", "--shape=q=0x1x64x16", "--seconds=100")
    # Attention alone would have nine neighbours.
    assert sum(map(int, re.search(r"(\d+) timed, (\d+) pruned", report).groups())) < 9


@pytest.mark.parametrize("requires_grad", [False, True])
def test_from_python(tuning_file, device, requires_grad):
    x = torch.randn(64, 50, device=device).t().requires_grad_(requires_grad)
    norm = tilefuse.compile(NORM).norm
    expected = norm(x, 0.5)
    tilefuse.tune(norm, x, 0.5, seconds=0.01)
    torch.testing.assert_close(norm(x, 0.5), expected)
    entries = read_entries(tuning_file)
    assert len(entries) == 1 + requires_grad
    assert "50x64xf32" in entries[0]["measured"]
    with pytest.raises(tilefuse.ArgumentError, match="argument 'x'"):
        tilefuse.tune(norm, x.double(), 0.5)


def test_all_that_a_callable_runs_is_tuned_at_its_largest(tuning_file, device):
    layer = tilefuse.nn.LayerNorm(48, device=device)
    fused = tilefuse.jit(lambda x: x.sin() * 2)

    def step(x):
        layer(x[:3])
        layer(x).sum().backward()
        layer(x[:5])
        return fused(tilefuse.rms_norm(x, [48]))

    x = torch.randn(20, 48, device=device)
    step(x)
    tilefuse.tune(step, x, seconds=0.01)
    entries = read_entries(tuning_file)
    names = [entry["function"] for entry in entries]
    assert names == ["layer_norm_forward", "layer_norm_backward", "rms_norm", "lambda"]
    assert all("20x48xf32" in entry["measured"] for entry in entries)


def test_functions_that_have_run_take_up_the_result(tuning_file):
    layer, x = tilefuse.nn.RMSNorm(40), torch.randn(9, 40)

    def count_compiles():
        before = tilefuse.stats()["compiles"]
        layer(x).sum().backward()
        return tilefuse.stats()["compiles"] - before

    tilefuse.tune(layer, x, seconds=0.01)
    content = json.loads(tuning_file.read_text())
    content["functions"][1]["kernels"] = {"rms_norm_backward_k0": {"rows": 3}}
    tuning_file.write_text(json.dumps(content))
    assert [count_compiles(), count_compiles()] == [2, 0]


@pytest.mark.parametrize(
    ("function", "seconds", "cause"),
    [
        (3, 1, "expected something to call, got int"),
        (dict, 1, "ran none of tilefuse's kernels"),
        (dict, float("nan"), "seconds: expected a positive number, got nan"),
    ],
)
def test_bad_arguments_are_refused(tuning_file, function, seconds, cause):
    with pytest.raises(tilefuse.ArgumentError, match=cause):
        tilefuse.tune(function, seconds=seconds)
    assert not tuning_file.exists()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["norm", "attention"])
def test_tuned_kernels_are_right_and_keep_their_promises(capsys, kind):
    x = torch.randn(8, 4, 333, 2880 if kind == "norm" else 80, device="cuda", dtype=torch.bfloat16)
    weight = torch.randn_like(x[0, 0, 0]).requires_grad_()

    def step(x):
        x = x.detach().requires_grad_()
        if kind == "norm":
            y = tilefuse.rms_norm(x, weight.shape, weight)
        else:
            y = tilefuse.scaled_dot_product_attention(x, x.flip(1), x.flip(2), is_causal=True)
        return y.detach(), *torch.autograd.grad(y, x, x.detach().cos())

    untuned = step(x)
    tilefuse.tune(step, x, seconds=10)
    timed, wrong = count_candidates(capsys.readouterr().out)
    assert (timed > 0, wrong) == (True, 0)
    for old, new, again, part in zip(untuned, step(x), step(x), step(x[:1]), strict=True):
        assert (new - old).float().norm() <= 0.01 * old.float().norm()
        assert torch.equal(new, again)
        assert torch.equal(new[:1], part)


@pytest.mark.simulated
def test_a_tuned_chunk_keeps_a_rows_bits_whatever_the_batch(tuning_file):
    """Up to 128 rows take a kernel of their own, which must follow the tuned one."""
    Path("norm.mlir").write_text("""!x = tensor<?x?xf32>
        func.func @norm(%x: !x, %gain: f32) -> (!x, tensor<?xf32>) {
          %y = fuse.rms_norm %x epsilon(%gain : f32) : !x
          %sum = fuse.reduce sum %x over [0] : !x -> tensor<?xf32>
          return %y, %sum : !x, tensor<?xf32>
        }""")
    force(tuning_file, {"columns": 512}, target="sm_90a")
    assert "norm_few_k0" in drive("compile", "norm.mlir", "--target", "sm_90a", "--report")
    np.save("few.npy", (x := np.random.default_rng(0).normal(size=(130, 3000)).astype("f4"))[:5])
    np.save("all.npy", x)
    for name in ("few", "all"):
        flags = ["-i", f"x={name}.npy", "-i", "gain=0.1", "-o", f"y={name}_y.npy"]
        drive("run", "norm.mlir", "--target", "sm_90a", "--simulate", *flags)
    np.testing.assert_array_equal(np.load("few_y.npy"), np.load("all_y.npy")[:5])


@pytest.mark.parametrize(
    ("heads", "fields", "wanted", "unwanted"),
    [
        ("50x64xbf16", {"columns": 112}, "columns = 112", "small_tiles"),
        (
            "50x64xbf16",
            {"columns": 32, "small_tiles": 1},
            "columns = 32.*small_tiles",
            "rows = 128",
        ),
        ("4224x64xbf16", {"small_tiles": 1}, "small_tiles", "rows = 192"),
        ("200x64xf32", {"columns": 32, "bf16x6": 1}, "columns = 32.*bf16x6", "rows = 32"),
        ("200x64xf32", {"rows": 32}, "bf16x6", "rows = 32"),
    ],
)
def test_tuned_tiles_say_which_main_loop_they_are_for(tuning_file, heads, fields, wanted, unwanted):
    Path("norm.mlir").write_text(f"""!x = tensor<1x1x{heads}>
        func.func @norm(%x: !x) -> !x {{
          %y = fuse.attention %x, %x, %x : !x, !x, !x -> !x
          return %y : !x
        }}""")
    drive("tune", "norm.mlir", "--device", "cpu", "--seconds", "0.001")
    force(tuning_file, fields, target="sm_90a")
    chosen = schedule(target="sm_90a")
    assert re.search(wanted, chosen)
    assert unwanted not in chosen


def test_a_twin_tuned_to_single_warps_leaves_long_sequences_alone(tuning_file, monkeypatch):
    Path("norm.mlir").write_text("""!x = tensor<?x?x?x128xbf16>
        func.func @norm(%x: !x) -> !x {
          %y = fuse.attention %x, %x, %x : !x, !x, !x -> !x
          return %y : !x
        }""")
    drive("tune", "norm.mlir", "--device", "cpu", "--shape", "x=1x1x8x128", "--seconds", "0.001")
    force(tuning_file, {"synchronous": 1, "small_tiles": 1}, "sm_90a", "norm_k0_small")
    assert "synchronous = 1" in drive("compile", "norm.mlir", "--target", "sm_90a", "--report")
    monkeypatch.setenv("TILEFUSE_SIMULATOR_OPTIONS", "processors=1,log=ran")
    drive("run", "norm.mlir", "--target", "sm_90a", "--simulate", "--shape", "x=1x1x768x128")
    assert "_small" not in Path("ran").read_text()
