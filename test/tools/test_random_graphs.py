"""A sample of random graphs, and proof that such a run would notice a fault."""

import contextlib
import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from tools.random_graphs.case import Recipe, generate  # noqa: E402
from tools.random_graphs.trial import attempt, shrink  # noqa: E402
from tools.random_graphs.worker import Worker  # noqa: E402

GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")]


@pytest.fixture
def worker():
    with contextlib.closing(Worker(seconds=60)) as worker:
        yield worker


@pytest.mark.parametrize(
    "first", [0, 40, *(pytest.param(n, marks=pytest.mark.long) for n in range(80, 600, 40))]
)
@pytest.mark.parametrize(
    "where",
    [
        "--device=cpu",
        pytest.param("--simulate=gfx942,gfx1100", marks=pytest.mark.simulated),
        pytest.param("--simulate=sm_90a,sm_80,gfx950,gfx1201", marks=pytest.mark.simulated),
        pytest.param("--device=cuda" if torch.version.cuda else "--device=rocm", marks=GPU),
    ],
)
# Forty graphs in turn, each with a limit of its own.
@pytest.mark.timeout(300)
def test_sample(where, first):
    command = [sys.executable, "-m", "tools.random_graphs", "--count=40", f"--first={first}"]
    done = subprocess.run([*command, "--jobs=1", where], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert sum(map(int, re.findall(r"(\d+) passed on", done.stdout))) == 40


def test_a_seed_gives_one_case_in_every_process():
    code = "from tools.random_graphs.case import *; print(*map(generate, map(Recipe, range(50))))"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.strip() == " ".join(str(generate(Recipe(seed))) for seed in range(50))


def test_a_miscompiled_graph_is_noticed(tmp_path, monkeypatch):
    """The simulator runs kernels whose LLVM IR divides where it multiplied."""
    graph, code = tmp_path / "graph.mlir", tmp_path / "code.ll"
    monkeypatch.setenv("TILEFUSE_SIMULATOR_OPTIONS", f"code={code}")
    device = ["--simulate", "--target=gfx942"]
    recipes = (
        Recipe(seed, runs_backward=False, has_schedule=False, has_strides=False)
        for seed in range(500)
    )
    with_norm = (recipe for recipe in recipes if "fuse.rms_norm" in generate(recipe).source)
    noticed = 0
    with contextlib.closing(Worker(seconds=60)) as worker:
        for recipe in itertools.islice(with_norm, 5):
            graph.write_text(generate(recipe).source)
            command = [sys.executable, "-m", "tilefuse", "compile", graph, "--emit=llvm", device[1]]
            right = subprocess.check_output(command, text=True)
            code.write_text(right)
            assert attempt(worker, recipe, device).passed
            code.write_text(right.replace("fmul", "fdiv"))
            noticed += "WRONG" in attempt(worker, recipe, device).complaint
    assert noticed == 5


def test_shrinking_keeps_the_failure(worker):
    class DislikesSoftmax:
        def run(self, source, flags):
            return worker.run(source.replace("fuse.softmax", "fuse.softmin"), flags)

    recipes = (Recipe(seed, runs_backward=False) for seed in range(500))
    recipe = max(
        (recipe for recipe in recipes if "fuse.softmax" in generate(recipe).source),
        key=lambda recipe: len(generate(recipe).source),
    )
    failure = attempt(DislikesSoftmax(), recipe, ["--device=cpu"])
    small = shrink(DislikesSoftmax(), failure, ["--device=cpu"], seconds=60)
    assert "fuse.softmin" in small.complaint
    assert len(small.case.source) < len(failure.case.source) / 3
