"""Times a training step of unmodified models, under the back end and by PyTorch's own routes.

Exits with 1 if the back end failed a model, or gave another loss or other gradients.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch

from .. import report
from . import route
from .cases import CASES, Case, shrink
from .route import Route, Start

OURS = "tilefuse"
_TURNS = 4
_HEADINGS = [
    *("model", "route", "step ms", "over the best peer", "peak GB", "first call s"),
    *("weights ms", "attention ms", "other ms", "outside weights, over that peer"),
]


class Running(NamedTuple):
    name: str
    way: Route
    process: ProcessPoolExecutor
    start: Start


def _start(
    routes: list[tuple[str, Case, Route]], device: str, stack: contextlib.ExitStack
) -> list[Running]:
    """All compile side by side. One that fails, or differs from its model's first, is left out."""
    pending = []
    for name, case, way in routes:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for cache in ("TILEFUSE", "TORCHINDUCTOR", "TRITON"):
            os.environ[f"{cache}_CACHE_DIR"] = f"{folder}/{cache}"
        process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        pending.append((name, way, process, process.submit(route.start, case, way, device)))
    running: list[Running] = []
    references: dict[str, Start] = {}
    for name, way, process, future in pending:
        fault: str | None = repr(future.exception())
        if not future.exception():
            fault = future.result().find_fault(references.setdefault(name, future.result()))
        if fault:
            print(f"{name}, {way} is left out: {fault}"[:300], flush=True)
        else:
            running.append(Running(name, way, process, future.result()))
    return running


def _tabulate(running: list[Running], lists_kernels: bool) -> list[list[str]]:
    # A card throttles as it warms, so every other turn runs backwards.
    turns = [
        [it.process.submit(route.time_steps).result() for it in running[::way]][::way]
        for way in (1, -1) * (_TURNS // 2)
    ]
    steps = [statistics.median(seconds for seconds, _ in own) for own in zip(*turns, strict=True)]
    profiles = [it.process.submit(route.profile).result() for it in running]
    rows = [_HEADINGS]
    for index, (own, profile) in enumerate(zip(running, profiles, strict=True)):
        peers = [at for at, it in enumerate(running) if it.name == own.name and it.way[0] != OURS]
        best = min(peers, key=steps.__getitem__, default=index)
        rest, peers_rest = (it.attention + it.other for it in (profile, profiles[best]))
        figures = [steps[index] * 1e3, steps[best] / steps[index], turns[0][index][1] / 1e9]
        figures += [
            own.start.seconds,
            *(it / 1e3 for it in profile[:3]),
            rest and peers_rest / rest,
        ]
        rows.append([own.name, str(own.way), *(f"{it:.2f}" if it else "-" for it in figures)])
        if lists_kernels:
            print(f"{own.name}, {own.way}", *profile.longest_kernels, sep="\n")
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark.models", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", choices=CASES, help="these are in the device's memory together")
    add("--routes", nargs="+", metavar="BACKEND:ATTENTION", help="default: the peers', and ours")
    add("--profile", action="store_true", help="also list each route's longest kernels")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.device_count() else "cpu"
    routes = []
    for name in options.models:
        case = CASES[name] if device == "cuda" else shrink(CASES[name])
        texts = options.routes or [*case.peers.split(), f"{OURS}:{case.attention}"]
        ways = sorted((Route(*text.split(":")) for text in texts), key=lambda way: way[0] == OURS)
        routes += [(name, case, way) for way in ways]
    with contextlib.ExitStack() as stack:
        running = _start(routes, device, stack)
        print(*report.markdown(_tabulate(running, options.profile)), sep="\n")
    ours = [(name, way) for name, _, way in routes if way.backend == OURS]
    return not set(ours) <= {it[:2] for it in running}


if __name__ == "__main__":
    sys.exit(main())
