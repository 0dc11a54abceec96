"""Tunes shapes that lie between the benchmark's, to show how near the defaults come.

All cases are tuned side by side. Their tuners share a file, so they take turns on the device.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tilefuse.__main__ import DRIVER

from . import report
from .measure import OURS
from .norms import Norm
from .variants import CAUSAL, NONE

# Batch, query heads, key heads, length, the two dimensions, and the mask.
ATTENTION_SHAPES = [
    (24, 16, 16, 333, 128, 128, CAUSAL),
    (4, 16, 16, 2000, 128, 128, NONE),
    (2, 8, 8, 6000, 128, 128, CAUSAL),
    (8, 16, 16, 2000, 64, 64, CAUSAL),
    (4, 16, 16, 2000, 80, 80, CAUSAL),
    (4, 16, 16, 2000, 96, 96, NONE),
    (4, 16, 16, 2000, 192, 128, CAUSAL),
    (2, 32, 8, 2000, 128, 128, CAUSAL),
]
NORM_SHAPES = [(8192, 2880), (4096, 5120), (4096, 7168)]
HOST_ROWS = 64
CORES_PER_TUNER = 4
# Beyond its budget, a tuner draws inputs and finishes the candidates that it has begun.
SPARE_SECONDS = 30

_RESULT = re.compile(
    r"_(?P<side>forward|backward) on .*: (?P<tuned>\S+) us, from (?P<default>\S+) us\n"
    r"  (?P<search>.*)\n(?P<changes>(?:  .*\n)*)"
)


class Subject(NamedTuple):
    name: str
    source: str
    shapes: dict[str, tuple[int, ...]]


def list_subjects(device: str) -> Iterator[Subject]:
    for batch, heads, key_heads, length, dim, value_dim, mask in ATTENTION_SHAPES:
        if device == "cpu":
            batch, heads, key_heads = 1, heads // key_heads, 1
        source = f"""
            !keys = tensor<?x?x?x{dim}xbf16>
            !values = tensor<?x?x?x{value_dim}xbf16>
            func.func @NAME(%q: !keys, %k: !keys, %v: !values) -> !values {{
              %out = fuse.attention %q, %k, %v : !keys, !keys, !values -> !values {mask.regions}
              return %out : !values
            }}"""
        pairs = [(heads, key_heads), (length,), (dim, value_dim)]
        sizes = ["/".join(map(str, dict.fromkeys(pair))) for pair in pairs]
        shapes = {"q": (heads, dim), "k": (key_heads, dim), "v": (key_heads, value_dim)}
        yield Subject(
            f"attention {batch}x{'x'.join(sizes)} {mask.name}",
            source,
            {name: (batch, count, length, width) for name, (count, width) in shapes.items()},
        )
    for op in ("rms_norm", "layer_norm"):
        for rows, width in NORM_SHAPES:
            rows = HOST_ROWS if device == "cpu" else rows
            source = Norm("norms", device, torch.bfloat16, False, op, rows, width, False).source("")
            yield Subject(
                f"{op} {rows}x{width}", source.replace("@f", "@NAME"), {"x": (rows, width)}
            )


def tune(index: int, subject: Subject, folder: Path, seconds: float) -> tuple[str, list[str]]:
    """What the tuner printed, and its complaints."""
    # Each graph has a name of its own, so that none starts from another's result.
    graph = folder / f"{index}.mlir"
    graph.write_text(subject.source.replace("@NAME", f"@case{index}"))
    cores = sorted(os.sched_getaffinity(0))
    first = index * CORES_PER_TUNER
    # This sets the thread's cores, and so those of its child.
    os.sched_setaffinity(0, {cores[(first + i) % len(cores)] for i in range(CORES_PER_TUNER)})
    command: list[str | Path] = [DRIVER, "tune", graph, "--grad", f"--seconds={seconds}"]
    command += ["-o", folder / "tuned.json"]
    command += [f"--shape={name}={'x'.join(map(str, it))}" for name, it in subject.shapes.items()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as it:
        try:
            output, errors = it.communicate(timeout=seconds + SPARE_SECONDS)
        except subprocess.TimeoutExpired:
            it.kill()
            output, errors = it.communicate()
    os.sched_setaffinity(0, cores)
    return output, errors.splitlines() + [f"exit status {it.returncode}"] * bool(it.returncode)


def summarise(subjects: Sequence[Subject], outputs: Sequence[str]) -> list[dict[str, Any]]:
    rows = [["case", "pass", "default, µs", "tuned, µs", "default's share", "search", "changes"]]
    cases = []
    for subject, output in zip(subjects, outputs, strict=True):
        for found in _RESULT.finditer(output):
            default, tuned = float(found["default"]), float(found["tuned"])
            changes = "; ".join(re.findall(r"  case\d+_[a-z]+_(.*)", found["changes"]))
            times = found["default"], found["tuned"], f"{tuned / default:.3f}"
            rows.append([subject.name, found["side"], *times, found["search"], changes])
            pairs = ((OURS, default), ("tuned", tuned))
            contenders = {name: {"seconds": time / 1e6, "figure": time} for name, time in pairs}
            case = {"suite": f"tuning-{found['side']}", "case": subject.name, "unit": "µs"}
            cases.append({**case, "contenders": contenders, "changes": changes})
    print(*report.markdown(rows), "", sep="\n")
    return cases


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark.tuning", description=__doc__)
    add = parser.add_argument
    add("--case", type=re.compile, default="", metavar="REGEX", help="only cases that match")
    add("--seconds", type=float, default=70, help="how long to search (default: 70)")
    add("--json", type=Path, metavar="FILE", help="write the results to this file")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.device_count() else "cpu"
    subjects = [subject for subject in list_subjects(device) if options.case.search(subject.name)]
    if not subjects:
        parser.error("no case matches")

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(subjects)) as pool:
        running = [
            pool.submit(tune, index, subject, Path(folder), options.seconds)
            for index, subject in enumerate(subjects)
        ]
        outputs, complaints = zip(*(future.result() for future in running), strict=True)
    cases = summarise(subjects, outputs)
    for subject, lines in zip(subjects, complaints, strict=True):
        for line in lines:
            print(f"- {subject.name}: {line}")
    if options.json:
        report.save(options.json, report.describe_setup(device), cases)
    return any(complaints)


if __name__ == "__main__":
    sys.exit(main())
