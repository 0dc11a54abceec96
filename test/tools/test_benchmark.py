"""The benchmark, on its smallest host cases."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, check=False
    )


def test_reports_ratios_and_survives_a_wrong_schedule(tmp_path):
    report = tmp_path / "report.json"
    options = ["--suite", "host-norms", "host-attention", "--turns", "1", "--json", report]
    options += ["--case", "add_layer_norm 32x4096 f32|8x12x128x64 none f32"]
    process = run("-m", "tools.benchmark", *options, "--schedule", "nonsense = 1")
    assert process.returncode == 0, process.stderr
    assert "| geometric mean |" in process.stdout
    assert "S1 failed" in process.stdout

    cases = json.loads(report.read_text())["cases"]
    assert len(cases) == 2
    for case in cases:
        ours, wrong, peer = case["contenders"].values()
        assert ours["error"] < 1e-4
        assert f"| {peer['seconds'] / ours['seconds']:.3f} |" in process.stdout
        assert "nonsense" in wrong["failure"]


def test_each_kind_of_case_passes_its_check(tmp_path):
    names = "norms-backward dropout-norms fp8-norms layer calls"
    names += " decoding paged-decoding fp8-decoding packed packed-backward"
    suites = [f"host-{name}" for name in names.split()]
    chosen = "add_rms_norm 32x4096 bf16|fp8-norms.* 32x|layer: |calls: |decoding: 2x|packed"
    report = tmp_path / "report.json"
    options = ["--suite", *suites, "--case", chosen, "--turns", "1", "--json", report]
    process = run("-m", "tools.benchmark", *options)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "failed" not in process.stdout
    assert {case["suite"] for case in json.loads(report.read_text())["cases"]} == set(suites)


def test_survives_peers_that_crash_hang_or_are_wrong():
    script = """
import os, sys, time
from tools.benchmark import __main__, norms, supervisor

norms.Norm.peers = ("crashes", "hangs", "lies", "eager")
norms.Norm.peer = lambda case, name: {
    "crashes": lambda *_: os._exit(3),
    "hangs": lambda *_: time.sleep(60),
    "lies": lambda x, *_: x,
    "eager": case.formula,
}[name]
supervisor.COMPILE_SECONDS = 8
sys.exit(__main__.main())
"""
    options = ["--suite", "host-norms", "--case", ": rms_norm 32x4096 f32", "--turns", "1"]
    process = run("-c", script, *options)
    assert process.returncode == 0, process.stderr
    assert "µs | failed | failed | failed | " in process.stdout
    for cause in ("the process crashed", "hung for 8 s", "wrong result"):
        assert cause in process.stdout


def test_every_case_has_a_valid_graph():
    script = """
import tilefuse
from tools.benchmark import __main__

cases = [case for case in __main__.list_cases() if hasattr(case, "source")]
print(*{tilefuse.compile(case.source("")).f.name for case in cases})
"""
    process = run("-c", script)
    assert process.stdout == "f\n", process.stderr


def test_first_calls(tmp_path):
    report = tmp_path / "report.json"
    options = ["--case", "call: rms_norm", "--turns", "1", "--json", report]
    process = run("-m", "tools.benchmark.latency", *options)
    assert process.returncode == 0, process.stderr
    empty, warm = json.loads(report.read_text())["cases"]
    assert (empty["suite"], warm["suite"]) == ("first-call-empty", "first-call-warm")
    assert f" {warm['contenders']['tilefuse']['figure']:.1f} |" in process.stdout


def test_tuning(tmp_path):
    report = tmp_path / "report.json"
    options = ["--case", "rms_norm .*2880", "--seconds", "1", "--json", report]
    process = run("-m", "tools.benchmark.tuning", *options)
    assert process.returncode == 0, process.stdout + process.stderr
    cases = json.loads(report.read_text())["cases"]
    assert [case["suite"] for case in cases] == ["tuning-forward", "tuning-backward"]
    for default, tuned in (case["contenders"].values() for case in cases):
        assert f"| {tuned['figure'] / default['figure']:.3f} |" in process.stdout
