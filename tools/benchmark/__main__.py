"""Checks tilefuse's kernels and times them in turns with their peers.

Exits with 1 if tilefuse's default schedule failed a case.
"""

import argparse
import functools
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import tilefuse
import torch

from . import report
from .attention import attention_cases
from .blocks import block_cases
from .case import Case
from .drawn import drawn_cases
from .inference import inference_cases
from .layers import layer_cases
from .measure import OURS, Measured, Settings
from .model_attention import model_attention_cases
from .norms import norm_cases
from .rows import row_cases
from .serving import serving_cases
from .sparse import sparse_cases
from .supervisor import Supervisor
from .windows import window_cases


def list_cases(seed: int = 0) -> list[Case]:
    drawn = functools.partial(drawn_cases, seed=seed)
    families: list[Callable[[str, bool], Iterator[Case]]]
    families = [norm_cases, row_cases, attention_cases, drawn, block_cases, sparse_cases]
    families += [model_attention_cases, window_cases, serving_cases, inference_cases, layer_cases]
    return [
        case
        for device in ("cuda", "cpu")
        for backward in (False, True)
        for cases in families
        for case in cases(device, backward)
    ]


def parse_options() -> tuple[argparse.Namespace, list[Case]]:
    known = list_cases()
    suites = list(dict.fromkeys(case.suite for case in known))
    peers = list(dict.fromkeys(peer for case in known for peer in case.peers))
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    add = parser.add_argument
    add("--suite", nargs="+", choices=suites, help="default: those for the best device present")
    add("--case", type=re.compile, default="", metavar="REGEX", help="only cases that match")
    add("--peers", nargs="*", choices=peers, help="default: all")
    add(
        "--schedule",
        action="append",
        default=[],
        metavar="FIELDS",
        help="also time this schedule, such as 'rows = 128, columns = 176'; may be repeated",
    )
    add("--seed", type=int, default=0, help="of the drawn suites' shapes (default: 0)")
    add("--turns", type=int, default=9, help="timings of each contender (default: 9)")
    add("--json", type=Path, metavar="FILE", help="write every timing to this file")
    add("--list", action="store_true", help="print the chosen cases, and run nothing")
    options = parser.parse_args()
    known = list_cases(options.seed)

    best = "cuda" if torch.cuda.device_count() else "cpu"
    wanted = options.suite or [case.suite for case in known if case.device == best]
    cases = [case for case in known if case.suite in wanted and options.case.search(case.title)]
    if not cases:
        parser.error("no case matches")
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    if best == "cpu" and not options.list and any(case.device == "cuda" for case in cases):
        parser.error("that suite needs a GPU, and PyTorch finds none")
    return options, cases


def main() -> int:
    options, cases = parse_options()
    if options.list:
        print(*(case.title for case in cases), sep="\n")
        return 0

    settings = Settings(list(dict.fromkeys(options.schedule)), options.peers, options.turns)
    supervisor = Supervisor(cases, settings)
    setup = {"tilefuse": tilefuse.__version__, "torch": torch.__version__}
    measured: list[Measured] = []
    # Results are saved as they come, so that an interrupted run loses little.
    for case, outcomes in supervisor.run():
        measured.append((case, outcomes))
        if case.device == "cuda":
            setup["GPU"] = str(supervisor.gpu)
        else:
            setup["CPU threads"] = str(torch.get_num_threads())
        if options.json:
            report.save(options.json, setup, [report.as_json(*entry) for entry in measured])
        if all(other.suite != case.suite for other in supervisor.pending):
            suite = [entry for entry in measured if entry[0].suite == case.suite]
            print(*report.table(suite, settings), "", sep="\n", flush=True)
    print(", ".join(f"{name} {value}" for name, value in setup.items()))
    return any(outcomes[OURS].failure for _, outcomes in measured)


if __name__ == "__main__":
    sys.exit(main())
