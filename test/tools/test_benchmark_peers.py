"""How the benchmark finds and reports its optional peers."""

import sys

import pytest
import torch

from tools.benchmark import optional, report
from tools.benchmark.__main__ import list_cases
from tools.benchmark.measure import OURS, Outcome, Settings, measure
from tools.benchmark.norms import Norm

PEERS = ("flash4", "quack", "liger")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes packages that hide any real ones, and that must not be imported."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(*files):
        for file in files:
            (tmp_path / file).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / file).write_text("raise ImportError('a broken installation')")

    write("flash_attn/__init__.py", "quack/__init__.py", "liger_kernel/__init__.py")
    return write


@pytest.fixture
def all_installed(install):
    install("flash_attn/cute/__init__.py", "quack/rmsnorm.py", "liger_kernel/ops/__init__.py")


def test_absent_packages_and_namesakes_are_left_out(install, monkeypatch):
    monkeypatch.setitem(sys.modules, "liger_kernel", None)
    install("flash_attn/cute/__pycache__/left_behind.pyc")
    assert not {peer for case in list_cases() for peer in case.peers} & set(PEERS)


@pytest.mark.usefixtures("all_installed")
def test_installed_peers_join_their_suites_but_never_first():
    cases = list_cases()
    assert not {case.peers[0] for case in cases} & set(PEERS)
    suites = {peer: {case.family for case in cases if peer in case.peers} for peer in PEERS}
    assert suites["flash4"] == {
        *(f"{kind}attention" for kind in ("", "drawn-", "model-", "awkward-")),
        "variants",
        "decoding",
        "packed",
    }
    assert suites["quack"] == suites["liger"] == {"norms", "drawn-norms", "rows"}
    assert {case.device for case in cases if set(case.peers) & set(PEERS)} == {"cuda"}


@pytest.mark.usefixtures("all_installed")
def test_a_broken_package_is_reported(monkeypatch):
    monkeypatch.setattr(Norm, "peers", optional.installed("quack"))
    case = Norm("norms", "cpu", torch.float32, False, "rms_norm", 8, 64, False)
    skipped = {OURS: Outcome(failure="not under test")}
    outcomes = measure(case, Settings([], None, 1), skipped, lambda *_: None)
    assert outcomes["quack"].failure == "ImportError: a broken installation"


@pytest.mark.usefixtures("all_installed")
def test_table_of_a_peer_that_has_only_some_cases():
    settings = Settings([], ["quack"], 1)
    measured = []
    for op in ("layer_norm", "rms_norm"):
        case = Norm("norms", "cuda", torch.bfloat16, False, op, 1024, 1024, True)
        peers = {peer: Outcome(2.0, 5.0) for peer in settings.peers_of(case)}
        measured.append((case, {OURS: Outcome(1.0, 10.0), **peers}))
    assert list(report.table(measured, settings))[2:] == [
        "| add_layer_norm 1024x1024 bf16 | 10 | - | - |",
        "| add_rms_norm 1024x1024 bf16 | 10 | 5 | 2.000 |",
        "| geometric mean |  |  | 2.000 |",
        "| lowest |  |  | 2.000 |",
        "",
        "- The mean for quack is over 1 of the 2 cases.",
    ]
