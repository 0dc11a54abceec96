"""The tuner, and the file that it writes."""

import json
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


def force(tuning_file, fields, target="host"):
    """Makes the file say that these fields were found."""
    if not tuning_file.exists():
        drive(*TUNE, "--seconds", "0.001")
    content = json.loads(tuning_file.read_text())
    content["functions"][0].update(kernels={"norm_k0": fields}, target=target)
    tuning_file.write_text(json.dumps(content))


def test_candidates_are_checked_timed_and_recorded(tuning_file):
    report = drive(*TUNE, "--seconds", "6", "--grad")
    counts = re.findall(r"(\d+) timed, \d+ pruned, (\d+) wrong", report)
    assert sum(int(timed) for timed, _ in counts) > 0
    assert [wrong for _, wrong in counts] == ["0", "0"]
    entries = json.loads(tuning_file.read_text())["functions"]
    assert [entry["function"] for entry in entries] == ["norm_forward", "norm_backward"]
    assert entries[0]["gradient"] == "arguments 0; results 0"


def test_tuning_again_replaces_only_its_own_entry(tuning_file):
    force(tuning_file, {"future_field": 3}, target="sm_80")
    for _ in range(2):
        drive(*TUNE, "--seconds", "0.001")
    entries = json.loads(tuning_file.read_text())["functions"]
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


def test_a_bad_budget_is_refused():
    assert "--seconds needs a positive number" in drive(*TUNE, "--seconds", "0", status=2)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_from_python(tuning_file, requires_grad):
    x = torch.randn(64, 50).t().requires_grad_(requires_grad)
    norm = tilefuse.compile(NORM).norm
    tuned = tilefuse.tune(norm, x, 0.5, seconds=0.01)
    torch.testing.assert_close(tuned(x, 0.5), norm(x, 0.5))
    entries = json.loads(tuning_file.read_text())["functions"]
    assert len(entries) == 1 + requires_grad
    assert "50x64xf32" in entries[0]["measured"]
    with pytest.raises(tilefuse.ArgumentError, match="argument 'x'"):
        tilefuse.tune(norm, x.double(), 0.5)
