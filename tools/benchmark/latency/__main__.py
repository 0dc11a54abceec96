"""Times first calls with an empty and a warm cache, and launches through the C API."""

import argparse
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from .. import report
from ..measure import OURS
from . import first_call, launch
from .subjects import FIRST_CALLS, WORK

PER_SECOND = {"ms": 1e3, "µs": 1e6}


def _describe(suite: str, case: str, unit: str, turns: dict[str, list[float]]) -> dict[str, Any]:
    contenders = {}
    for name, times in turns.items():
        seconds = statistics.median(times)
        figure = seconds * PER_SECOND[unit]
        contenders[name] = {"seconds": seconds, "figure": figure, "turns": times}
    return {"suite": suite, "case": case, "unit": unit, "contenders": contenders}


def _first_calls(names: Sequence[str], device: str, turns: int) -> Iterator[dict[str, Any]]:
    rows = [["first call, ms", "empty cache", "warm cache", "of which import"]]
    for name, timings in first_call.measure(names, device, turns).items():
        cold, *warm = (timing.seconds for timing in timings)
        importing = [timing.importing for timing in timings[1:]]
        medians = (f"{statistics.median(times) * 1e3:.1f}" for times in (warm, importing))
        rows.append([name, f"{cold * 1e3:.0f}", *medians])
        yield _describe("first-call-empty", name, "ms", {OURS: [cold]})
        yield _describe("first-call-warm", name, "ms", {OURS: warm, "import": importing})
    print(*report.markdown(rows), "", sep="\n", flush=True)


def _launches(names: Sequence[str]) -> Iterator[dict[str, Any]]:
    library = launch.load()
    rows = [["launch, µs on the host", "tilefuse_launch", "cuLaunchKernel", "difference"]]
    for name in names:
        ours, bare = launch.measure(library, WORK[name])
        differences = [mine - theirs for mine, theirs in zip(ours, bare, strict=True)]
        rows.append(
            [name, *(f"{statistics.median(x) * 1e6:.2f}" for x in (ours, bare, differences))]
        )
        yield _describe("launch", name, "µs", {OURS: ours, "driver": bare})
    print(*report.markdown(rows), "", sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark.latency", description=__doc__)
    add = parser.add_argument
    add("--case", type=re.compile, default="", metavar="REGEX", help="only cases that match")
    add("--turns", type=int, default=3, help="processes that find a warm cache (default: 3)")
    add("--json", type=Path, metavar="FILE", help="write every timing to this file")
    options = parser.parse_args()
    if options.turns < 1:
        parser.error("--turns must be at least 1")

    device = "cuda" if torch.cuda.device_count() else "cpu"
    calls = [name for name in FIRST_CALLS if options.case.search(f"first call: {name}")]
    is_nvidia = device == "cuda" and not torch.version.hip
    launches = [name for name in WORK if is_nvidia and options.case.search(f"launch: {name}")]
    if not (calls or launches):
        parser.error("no case matches")
    suites = [_first_calls(calls, device, options.turns)] if calls else []
    suites += [_launches(launches)] if launches else []
    cases: list[dict[str, Any]] = []
    for suite in suites:
        cases += suite
        if options.json:
            report.save(options.json, report.describe_setup(device), cases)


if __name__ == "__main__":
    main()
