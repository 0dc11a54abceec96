"""Times first calls, each in a new process that has imported tilefuse and opened its device."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import tilefuse
import torch

from .subjects import FIRST_CALLS, WORK

PROCESSES_PER_CORE = 2


class Timing(NamedTuple):
    seconds: float
    importing: float
    """The part of that in which tilefuse imports the function, at the first use of its name."""
    compiles: int


def _serve(name: str, device: str) -> None:
    """Waits for a line before the call, and for the end of the input before it exits."""
    kind, call = FIRST_CALLS[name]
    arguments = WORK[kind].draw(device)
    wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize
    wait()
    print(flush=True)
    input()
    start = time.perf_counter()
    getattr(tilefuse, name.partition(",")[0])
    importing = time.perf_counter() - start
    result = call(*arguments)
    wait()
    seconds = time.perf_counter() - start
    WORK[kind].check(arguments, result)
    print(json.dumps(Timing(seconds, importing, tilefuse.stats()["compiles"])), flush=True)
    sys.stdin.read()


def _read_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    line = process.stdout.readline()
    if not line:
        raise RuntimeError(f"{process.args!r} ended with status {process.wait()}")
    return line


def _run_wave(names: Sequence[str], device: str, caches: str) -> list[Timing]:
    """The processes start side by side. Then each makes its call while the others sleep."""
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", __name__, name, device],
                    env={**os.environ, "TILEFUSE_CACHE_DIR": str(Path(caches, name))},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for name in names
        ]
        for process in processes:
            stack.callback(process.kill)
        for process in processes:
            _read_line(process)
        timings = []
        for process in processes:
            print(file=process.stdin, flush=True)
            timings.append(Timing(*json.loads(_read_line(process))))
        return timings


def measure(names: Sequence[str], device: str, turns: int) -> dict[str, list[Timing]]:
    """For each name, the timing with an empty cache, and then `turns` with the cache it left."""
    order = iter(list(names) * (1 + turns))
    timings: dict[str, list[Timing]] = {name: [] for name in names}
    size = PROCESSES_PER_CORE * len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as caches:
        while wave := list(itertools.islice(order, size)):
            for name, timing in zip(wave, _run_wave(wave, device, caches), strict=True):
                timings[name].append(timing)
    for name, (cold, *warm) in timings.items():
        if not cold.compiles or any(timing.compiles for timing in warm):
            raise RuntimeError(f"{name}: the disk cache does not work, or is turned off")
    return timings


if __name__ == "__main__":
    _serve(*sys.argv[1:])
