"""Draws tilefuse's speed relative to each GPU suite's first peer, from the benchmark's results."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from . import results
from .results import Comparison

PEER_NAMES = {
    "compile": "torch.compile",
    "contiguous": "its own contiguous bf16 cache",
    "copy": "a copy of as many bytes",
    "cudnn": "cuDNN",
    "eager": "eager PyTorch",
    "flash2": "FlashAttention-2",
    "flex": "FlexAttention",
    "matmul": "a matmul of as many operations",
    "widened": "itself in bf16",
}
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#57606a"
STYLE = {
    "font.size": 10,
    # The layout is measured in the first, which is wider than what a browser falls back to.
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "svg.fonttype": "none",
    # Otherwise the elements' ids are random.
    "svg.hashsalt": "tilefuse",
    "text.parse_math": False,
}
WIDTH_INCHES, ROW_INCHES, FRAME_INCHES = 9, 0.34, 1.4
# The share of a row's height over which its dots are spread, so that equal ratios all show.
SPREAD = 0.5
# The factor between the outermost dots and the ends of the axis.
MARGIN = 1.08


def _dots(axes: Axes, points: Sequence[tuple[float, float]], is_in_mean: bool) -> None:
    axes.plot(
        [x for x, _ in points],
        [y for _, y in points],
        "o",
        color=BLUE,
        alpha=0.7,
        markersize=4.5,
        markerfacecolor=BLUE if is_in_mean else "none",
        label="a case" if is_in_mean else "a small case, not in the mean",
    )


def _draw_rows(axes: Axes, rows: Sequence[Sequence[Comparison]]) -> None:
    dots: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    means, heights = [], []
    for y, row in enumerate(rows):
        if y % 2 == 0:
            axes.axhspan(y - 0.5, y + 0.5, color="#f3f5f7", linewidth=0, zorder=0)
        for index, it in enumerate(row):
            if it.ratio:
                offset = SPREAD * ((index + 0.5) / len(row) - 0.5)
                dots[it.is_in_mean].append((it.ratio, y + offset))
        notes = []
        if mean := results.mean(row):
            means.append(mean)
            heights.append(y)
            notes.append(f"{mean:.2f}")
        if failures := sum(it.ratio is None for it in row):
            notes.append(f"{failures} failed")
        place = axes.get_yaxis_transform()
        axes.text(1.015, y, ", ".join(notes) or "-", transform=place, va="center", weight="bold")

    for is_in_mean, points in dots.items():
        if points:
            _dots(axes, points, is_in_mean)
    # A bar hides fewer dots than a filled shape.
    axes.plot(
        means,
        heights,
        "|",
        color=ORANGE,
        markersize=17,
        markeredgewidth=2.5,
        label="geometric mean",
    )
    labels = [f"{row[0].suite} vs {PEER_NAMES.get(row[0].peer, row[0].peer)}" for row in rows]
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers, further apart as the range widens."""
    steps: Sequence[float] = (1,)
    for widest, finer in [
        (1000, (1, 2, 5)),
        (20, (1, 1.5, 2, 3, 5, 7)),
        (5, (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9)),
    ]:
        if high / low <= widest:
            steps = finer
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return [tick for power in powers for step in steps if low <= (tick := step * 10**power) <= high]


def _draw_scale(axes: Axes, ratios: Sequence[float]) -> None:
    low, high = min(0.9, *ratios) / MARGIN, max(1.2, *ratios) * MARGIN
    ticks = _ticks(low, high)
    axes.set_xscale("log")
    axes.set_xlim(low, high)
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("Speed relative to the peer (above 1, tilefuse is faster)")
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#d8dee4", linewidth=0.6)
    axes.axvline(1, color="black", linewidth=1, zorder=1)
    axes.tick_params(length=0, pad=6)
    axes.spines[:].set_visible(False)


def draw(comparisons: Sequence[Comparison]) -> Figure:
    rows: dict[tuple[str, str], list[Comparison]] = {}
    # By name, a backward suite follows its forward one, whatever the order of the files.
    for it in sorted(comparisons, key=lambda it: it.suite):
        rows.setdefault((it.suite, it.peer), []).append(it)
    size = WIDTH_INCHES, FRAME_INCHES + ROW_INCHES * len(rows)
    figure = Figure(size, facecolor="white", layout="constrained")
    axes = figure.add_subplot()
    _draw_rows(axes, list(rows.values()))
    _draw_scale(axes, [it.ratio for it in comparisons if it.ratio])
    figure.legend(loc="outside upper right", ncols=3, frameon=False, handletextpad=0.2)
    versions = "; ".join(dict.fromkeys(it.versions for it in comparisons))
    figure.supxlabel(f"{comparisons[0].gpu}, {versions}", color=GREY, size=9, wrap=True)
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark.chart", description=__doc__)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="RESULTS", help="a later file overrides an earlier")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="an .svg or .png file")
    options = parser.parse_args(arguments)
    if options.output.suffix not in (".svg", ".png"):
        parser.error(f"{options.output} must end in .svg or .png")
    try:
        comparisons = results.load(options.files)
    except results.ResultsError as error:
        parser.error(str(error))
    try:
        # Starting from the defaults keeps a user's matplotlibrc out of the file.
        with style.context(["default", STYLE]):
            draw(comparisons).savefig(options.output, dpi=150, metadata={"Date": None})
    except OSError as error:
        parser.error(f"cannot write {options.output}: {error.strerror}")


if __name__ == "__main__":
    main()
