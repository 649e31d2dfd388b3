"""The lines of the charts: means over seeds with their range, thinned to fit the page."""

import math
import re
from collections import defaultdict
from itertools import batched
from statistics import fmean

from rlmodules.report.runs import Experiment

Line = dict[str, list[float]]
"""`x` and `y`, and over several runs `low` and `high`."""

NUMBERS = 120_000
"""On a page, at about 7 bytes each."""
MOST_POINTS, FEW_POINTS = 500, 100

_LEVEL_DETAIL = re.compile(r"\w+/(?!accuracy/|share/).*/level_\d+")


def lines(experiments: list[Experiment]) -> tuple[list[dict[str, Line]], list[str]]:
    """Each experiment's lines by metric, and notes on what they leave out."""
    names = [sorted({*run.curves for run in experiment.runs}) for experiment in experiments]
    widths = [4 if len(experiment.runs) > 1 else 2 for experiment in experiments]
    longest = max((len(curve) for e in experiments for run in e.runs for curve in run.curves.values()), default=0)

    def affordable() -> int:
        return NUMBERS // max(sum(len(own) * width for own, width in zip(names, widths, strict=True)), 1)

    notes = []
    if affordable() < min(FEW_POINTS, longest):
        names = [[name for name in own if not _LEVEL_DETAIL.fullmatch(name)] for own in names]
        notes.append("Per level, only accuracy and the level mix are shown.")
    points = max(min(affordable(), MOST_POINTS), 2)
    if longest > points:
        notes.append(f"A curve of more than {points} steps is shown as at most {points} means of neighbouring steps.")
    return [
        {name: _line(name, experiment, points) for name in own}
        for experiment, own in zip(experiments, names, strict=True)
    ], notes


def _windows(steps: list[int], points: int, keep_ends: bool) -> list[tuple[int, ...]]:
    if keep_ends and len(steps) > points:
        return [(steps[0],), *(_windows(steps[1:-1], points - 2, False) if points > 2 else ()), (steps[-1],)]
    return list(batched(steps, math.ceil(len(steps) / points), strict=False))


def _line(name: str, experiment: Experiment, points: int) -> Line:
    """Where some runs have no value, as when they are shorter, the line is of the others."""
    curves = [run.curves[name] for run in experiment.runs if name in run.curves]
    line = defaultdict(list)
    for window in _windows(sorted({*curve for curve in curves}), points, keep_ends=name.startswith("val/")):
        means = [fmean(values) for curve in curves if (values := [curve[step] for step in window if step in curve])]
        line["x"].append(round(fmean(window), 1) if len(window) > 1 else window[0])
        columns = {"y": fmean(means)} | ({"low": min(means), "high": max(means)} if len(curves) > 1 else {})
        for column, value in columns.items():
            line[column].append(float(f"{value:.4g}"))
    return dict(line)
