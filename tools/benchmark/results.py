"""Reads what `python -m tools.benchmark --json` wrote, as ratios to each case's first peer."""

import json
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class ResultsError(Exception):
    """What is wrong with the files, in words for the user."""


@dataclass(frozen=True)
class Comparison:
    suite: str
    case: str
    peer: str
    ratio: float | None
    """Above 1 if tilefuse is faster, and None if either side failed."""
    is_in_mean: bool
    gpu: str
    versions: str


def mean(comparisons: Sequence[Comparison]) -> float | None:
    """As in the tables, a failure leaves no mean, since one over the other cases would flatter."""
    ratios = [it.ratio or 0 for it in comparisons if it.is_in_mean]
    return statistics.geometric_mean(ratios) if ratios and all(ratios) else None


def _comparisons(content: Any) -> Iterator[Comparison]:
    for case in content["cases"]:
        peer, contenders = case["first_peer"], case["contenders"]
        if case["suite"].startswith("host-") or peer not in contenders:
            continue
        ours, theirs = times = [contenders[name]["seconds"] for name in ("tilefuse", peer)]
        if not all(time is None or 0 < time < math.inf for time in times):
            raise ValueError(f"{case['case']} has an impossible time")
        yield Comparison(
            case["suite"],
            str(case["case"]),
            peer,
            theirs / ours if ours and theirs else None,
            case["is_in_mean"],
            str(content["GPU"]),
            f"tilefuse {content['tilefuse']}, PyTorch {content['torch']}",
        )


def _read(path: Path) -> list[Comparison]:
    try:
        return list(_comparisons(json.loads(path.read_bytes())))
    except OSError as error:
        raise ResultsError(f"cannot read {path}: {error.strerror}") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        message = f"{path} is not a results file of `python -m tools.benchmark --json`: {reason}"
        raise ResultsError(message) from error


def load(paths: Sequence[Path]) -> list[Comparison]:
    """The GPU cases that ran beside their first peer. A later file overrides an earlier one."""
    latest = list({(it.suite, it.case): it for path in paths for it in _read(path)}.values())
    if not any(it.ratio for it in latest):
        raise ResultsError("nothing to draw: no GPU case has times for tilefuse and its first peer")
    if len(gpus := sorted({it.gpu for it in latest})) > 1:
        raise ResultsError(f"the results are from different GPUs: {' and '.join(gpus)}")
    return latest
