"""The accuracy rule, and one-line descriptions of where a result breaks it.

The root-mean-square error against the float64 reference is at most three times
that of a baseline (the same formula in PyTorch's ordinary precision) plus one
unit of rounding. The largest error has a bound too, so that one wrong element
among millions fails.
"""

import torch

RMS_FACTOR = 3
PEAK_FACTOR = 6
PEAK_UNITS = 4


def ranges(indices):
    """Writes sorted indices compactly, as in `0-7,16,20-23`."""
    runs = []
    for index in indices:
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    texts = [str(low) if low == high else f"{low}-{high}" for low, high in runs]
    if len(texts) > 5:
        texts = [*texts[:4], f"..({len(texts)} runs)..", texts[-1]]
    return ",".join(texts)


def locate(wrong):
    """Says how many elements are marked, and which indices of each axis hold one."""
    axes = []
    for axis, size in enumerate(wrong.shape):
        hit = wrong.movedim(axis, 0).reshape(size, -1).any(1)
        axes.append(":" if hit.all() else ranges(hit.nonzero().flatten().tolist()))
    return f"{int(wrong.sum())}/{wrong.numel()} of {list(wrong.shape)} at [{' | '.join(axes)}]"


def describe(kind, wrong, actual, reference):
    """Describes the first faulty draw. The tensors have a leading axis of draws."""
    first = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{kind}: {locate(wrong[first[0]])}; draw {first[0]} has {actual[first].item():.6g} "
        f"for {reference[first].item():.6g} at {list(first[1:])}"
    )


def differs(actual, expected):
    return (actual != expected) & ~(actual.isnan() & expected.isnan())


def rms(values):
    return torch.linalg.vector_norm(values) / values.numel() ** 0.5


def find_fault(actual, reference, baseline_error, terms=None):
    """Returns a description of how `actual` breaks the rule, or None.

    All tensors have a leading axis of draws. `terms` is the size of the terms
    summed, for a reference that cancels to zero.
    """
    if not actual.is_floating_point() or not actual.numel():
        wrong = actual != reference
        return describe("unequal", wrong, actual, reference) if wrong.any() else None

    rounded = reference.to(actual.dtype)
    special = ~(rounded.isfinite() & actual.isfinite())
    if special.any():
        wrong = special & differs(actual, rounded)
        if wrong.any():
            kind = "NaN" if actual[wrong].isnan().any() else "infinity or NaN misplaced"
            return describe(kind, wrong, actual, reference)
        actual, reference, baseline_error = (
            values.masked_fill(special, 0) for values in (actual, reference, baseline_error)
        )

    limits = torch.finfo(actual.dtype)
    error = (reference - actual).abs_()
    baseline_error = baseline_error.nan_to_num(0, 0, 0).abs_()
    unit = reference.abs().clamp_(min=max(terms or 0, limits.tiny)).mul_(limits.eps)
    allowed = RMS_FACTOR * rms(baseline_error) + rms(unit)
    summary = f"rms error {rms(error):.3g}, allowed {allowed:.3g}"
    wrong = error > unit.mul_(PEAK_UNITS).add_(PEAK_FACTOR * baseline_error.max())
    if wrong.any():
        return f"{describe('wrong', wrong, actual, reference)}; {summary}"
    return f"imprecise: {summary}" if rms(error) > allowed else None
