"""The benchmark, on its smallest host cases, and its chart, on made-up times."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from tools.benchmark import attention, results
from tools.benchmark import report as reports
from tools.benchmark.drawn import drawn_cases
from tools.benchmark.measure import OURS, Outcome, Settings
from tools.benchmark.models.route import Start
from tools.benchmark.norms import Norm
from tools.benchmark.variants import CAUSAL

ROOT = Path(__file__).parents[2]


def run(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, check=False
    )


def run_briefly(*options):
    """Each turn is a single pass, with no pause before it."""
    script = """
import sys
from tools.benchmark import __main__, timing

timing.HOST_TURN_SECONDS = timing.HOST_PAUSE_SECONDS = 0
sys.exit(__main__.main())
"""
    return run("-c", script, *options)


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
    names += " decoding paged-decoding fp8-decoding packed packed-backward block block-backward"
    names += " rows rows-backward sparse sparse-backward latent-decoding fp8-attention"
    names += " model-attention model-attention-backward windows-backward"
    suites = [f"host-{name}" for name in names.split()]
    chosen = "add_rms_norm 32x4096 bf16|fp8-norms.* 32x|layer: |calls: |decoding: 2x|packed|block"
    chosen += "|rows|fp8-attention|model-attention|windows.*x49x"
    report = tmp_path / "report.json"
    options = ["--suite", *suites, "--case", chosen, "--turns", "1", "--json", report]
    process = run_briefly(*options)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "failed" not in process.stdout
    assert {case["suite"] for case in json.loads(report.read_text())["cases"]} == set(suites)


@pytest.mark.timeout(400)
def test_whole_models_are_checked_and_timed():
    routes = "none:sdpa", "tilefuse:eager"
    process = run("-m", "tools.benchmark.models", "dit", "--routes", *routes)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "| dit | tilefuse:eager |" in process.stdout


def test_a_route_with_other_results_is_noticed():
    reference = Start(1, 2.0, [[3.0, 4.0]])
    assert Start(1, 2.01, [[3.1, 4.0]]).find_fault(reference) is None
    assert "its loss is 2.1" in Start(1, 2.1, [[3.0, 4.0]]).find_fault(reference)
    assert "off by 0.200" in Start(1, 2.0, [[3.0, 5.0]]).find_fault(reference)
    assert "off by nan" in Start(1, 2.0, [[3.0, torch.nan]]).find_fault(reference)


def test_drawn_shapes_follow_the_seed_and_stay_in_range():
    first = list(drawn_cases("cuda", False, 1))
    assert first == list(drawn_cases("cuda", False, 1))
    assert not set(first) & set(drawn_cases("cuda", False, 2))
    assert [it.name for it in first] == [it.name for it in drawn_cases("cuda", True, 1)]
    norms, attentions = first[:30], first[30:]
    assert all(it.width % 64 == 0 and 31 << 20 < it.rows * it.width <= 128 << 20 for it in norms)
    assert all(it.shape[0] and it.shape[1] % it.group == 0 for it in attentions)
    assert max(it.group for it in attentions) > 1


def test_drawn_suites_pass_their_checks_and_name_the_worst(tmp_path):
    report = tmp_path / "report.json"
    suites = ["host-drawn-norms", "host-drawn-attention", "host-drawn-attention-backward"]
    options = ["--suite", *suites, "--seed", "5", "--turns", "1", "--json", report]
    process = run_briefly(*options)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "failed" not in process.stdout
    assert "in groups of" in process.stdout
    ratios = {
        case["case"]: case["contenders"]["eager"]["seconds"] / case["contenders"][OURS]["seconds"]
        for case in json.loads(report.read_text())["cases"]
        if case["suite"] == suites[0]
    }
    assert f"- The worst against eager: {min(ratios, key=ratios.get)}, " in process.stdout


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


@pytest.fixture
def chart():
    pytest.importorskip("matplotlib")
    from tools.benchmark import chart

    return chart


def made_up(rows, ratio, backward=False, device="cuda"):
    """A norm that is `ratio` times as fast as its first peer. With None, tilefuse failed."""
    case = Norm("norms", device, torch.bfloat16, backward, "rms_norm", rows, 1024, False)
    outcomes = {OURS: Outcome(1 / ratio, 1) if ratio else Outcome(failure="wrong")}
    # A schedule comes before the peers in the file, and must not be taken for the first.
    outcomes["rows = 2"] = Outcome(7, 1)
    outcomes |= {peer: Outcome(index, 1) for index, peer in enumerate(case.peers, 1)}
    return case, outcomes


def save(path, *measured, gpu="Made-up GPU"):
    setup = {"tilefuse": "1.2", "torch": "3.4", "GPU": gpu}
    reports.save(path, setup, [reports.as_json(*entry) for entry in measured])
    return path


def test_chart_shows_every_ratio_and_the_mean_of_the_table(chart, tmp_path):
    measured = [made_up(1024, 0.5), made_up(2048, 8), made_up(32, 3)]
    failing = [made_up(1024, 1.25, backward=True), made_up(2048, None, backward=True)]
    file = save(tmp_path / "a.json", *failing, *measured, made_up(1024, 9, device="cpu"))
    (axes,) = chart.draw(results.load([file])).axes

    assert [label.get_text().split(" vs a copy")[0] for label in axes.get_yticklabels()] == [
        "norms",
        "norms-backward",
    ]
    counted, small, means, reference = (list(line.get_xdata()) for line in axes.lines)
    assert (counted, small, reference) == ([0.5, 8, 1.25], [3], [1, 1])
    assert [round(y) for y in axes.lines[0].get_ydata()] == [0, 0, 1]
    assert means == [pytest.approx(2)]
    assert [text.get_text() for text in axes.texts] == ["2.00", "1 failed"]
    table = reports.table(measured, Settings([], ["copy"], 1))
    assert "| geometric mean |  |  | 2.000 |" in table
    assert axes.get_xscale() == "log"
    assert axes.get_xlim()[0] < 0.5 < 8 < axes.get_xlim()[1]


def test_later_results_override_unless_they_lack_the_first_peer(tmp_path):
    first = save(tmp_path / "a.json", made_up(1024, None), made_up(2048, 2), made_up(4096, 4))
    case, outcomes = made_up(4096, 16)
    del outcomes["copy"]
    second = save(tmp_path / "b.json", made_up(1024, 0.5), (case, outcomes))
    assert [it.ratio for it in results.load([first, second])] == [0.5, 2, 4]


def test_chart_is_a_reproducible_svg_with_text(chart, tmp_path):
    file = save(tmp_path / "a.json", made_up(1024, 1.5))
    first, second = tmp_path / "first.svg", tmp_path / "second.svg"
    process = run("-m", "tools.benchmark.chart", file, "-o", first)
    assert process.returncode == 0, process.stderr
    chart.main([str(file), "-o", str(second)])
    assert first.read_bytes() == second.read_bytes()
    texts = {it.text for it in ElementTree.parse(first).findall(".//{*}text")}
    assert {"1.50", "Made-up GPU, tilefuse 1.2, PyTorch 3.4"} <= texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.json -o out.svg", "cannot read absent.json: No such file"),
        ("table.md -o out.svg", "table.md is not a results file"),
        ("list.json -o out.svg", "list.json is not a results file"),
        ("tuning.json -o out.svg", "it has no 'first_peer'"),
        ("negative.json -o out.svg", "has an impossible time"),
        ("host.json -o out.svg", "nothing to draw"),
        ("failed.json -o out.svg", "nothing to draw"),
        ("good.json other.json -o out.svg", "different GPUs: Made-up GPU and Other GPU"),
        ("good.json -o out.json", "must end in .svg or .png"),
        ("good.json -o absent/out.svg", "cannot write absent/out.svg"),
    ],
)
def test_chart_refuses_bad_input(chart, arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("table.md").write_text("| norms |")
    Path("list.json").write_text("[1]")
    Path("tuning.json").write_text('{"cases": [{"suite": "tuning-forward", "contenders": {}}]}')
    save(Path("negative.json"), made_up(1024, -1))
    save(Path("host.json"), made_up(1024, 2, device="cpu"))
    save(Path("failed.json"), made_up(1024, None))
    save(Path("good.json"), made_up(1024, 2))
    save(Path("other.json"), made_up(2048, 2), gpu="Other GPU")
    with pytest.raises(SystemExit, match="2"):
        chart.main(arguments.split())
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out.*"))


def test_flex_attention_takes_grouped_heads(monkeypatch):
    monkeypatch.setattr(attention, "compile_afresh", lambda function: function)
    case = attention.Attention("variants", "cpu", torch.float32, False, (1, 4, 128, 16), CAUSAL, 2)
    inputs = case.draw()
    assert case.error(inputs, case.bind(case.peer("flex"), inputs)()) < case.tolerance
