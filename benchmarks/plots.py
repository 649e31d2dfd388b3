"""Draws the figures of docs/results.md from its runs: `python -m benchmarks.plots RUNS OUTPUT`."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any

from jsonargparse import auto_cli
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.baselines import best_policies, last_evaluation
from rlmodules.evaluation import wilson
from rlmodules.folder import RESULTS
from rlmodules.report.runs import read_runs

SCHEDULES = "balanced", "classic", "cosine", "gaussian", "variance_regularized"
SEEDS = 0, 1
LEVELS = "two numbers", "three numbers", "four numbers", "two large numbers (held out)"
WINDOW = 10  # steps in the moving average of a training curve
RANDOM_WINS = {"first": 737 / 1260, "second": 121 / 420}  # of a random legal player, exactly


def _figure(titles: list[str], **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((4 * len(titles) + 1, 3.2), layout="constrained")
    axes = list(figure.subplots(1, len(titles), squeeze=False, **options)[0])
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _tested(run: Path, level: int) -> tuple[float, list[list[float]]]:
    """The accuracy, and how far its interval reaches on each side."""
    [row] = [row for row in json.loads((run / RESULTS).read_bytes())[-1]["results"] if row["level"] == level]
    return row["accuracy"], [[abs(end - row["accuracy"])] for end in row["intervals"]["accuracy"]]


def _trivial(run: Path, level: int) -> dict[str, float]:
    policies = best_policies(last_evaluation(run)[level])
    return {f"best {kind} (test)": accuracy for kind, (_, accuracy) in policies.items()}


def schedules(runs: Path) -> Figure:
    figure, axes = _figure(list(LEVELS), sharey=True)
    untrained = runs / "schedules-untrained"
    for level, ax in enumerate(axes):
        accuracy, reach = _tested(untrained, level)
        ax.errorbar(accuracy, 0, xerr=reach, fmt="o", color="grey")
        for row, schedule in enumerate(SCHEDULES, 1):
            for seed in SEEDS:
                accuracy, reach = _tested(runs / f"{schedule}-{seed}", level)
                style: dict[str, Any] = {"color": f"C{seed}", "label": f"seed {seed}" if row == 1 else None}
                ax.errorbar(accuracy, row + 0.3 * seed - 0.15, xerr=reach, fmt="o", **style)
        for (name, accuracy), dashes in zip(_trivial(untrained, level).items(), ("--", ":"), strict=True):
            ax.axvline(accuracy, color="black", linestyle=dashes, linewidth=1, label=name)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    axes[0].set_yticks(range(len(SCHEDULES) + 1), ["untrained", *SCHEDULES])
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def learning(folder: Path, panels: dict[str, tuple[str, dict[str, float]]]) -> Figure:
    """Each panel has a title, a metric and its baselines."""
    [run] = read_runs([folder])
    figure, axes = _figure(list(panels))
    size = int(run.settings["data.eval_size"])
    for ax, (metric, baselines) in zip(axes, panels.values(), strict=True):
        steps, values = zip(*run.curves[f"train/{metric}"].items(), strict=True)
        means = [fmean(values[max(end - WINDOW, 0) : end]) for end in range(1, len(values) + 1)]
        ax.plot(steps, means, color="C0", alpha=0.5, label=f"training, mean of {WINDOW} steps")
        steps, values = zip(*run.curves[f"val/{metric}"].items(), strict=True)
        problems = size // 2 if metric.startswith("wins_") else size  # about half of the games are on each side
        reach = [[abs(wilson(value, problems)[side] - value) for value in values] for side in (0, 1)]
        ax.errorbar(steps, values, reach, fmt="o", color="C1", label="validation")
        for (name, value), dashes in zip(baselines.items(), ("--", ":"), strict=False):
            ax.axhline(value, color="black", linestyle=dashes, linewidth=1, label=name)
        ax.set(xlabel="step", ylim=(0, None))
        ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def main(runs: Path, output: Path) -> None:
    """Write a PNG file for each experiment.

    Args:
        runs: The folder that the commands in docs/results.md write to.
        output: The folder for the files.
    """
    long, reversal = runs / "long", runs / "reversal"
    countdown = {LEVELS[level]: (f"accuracy/level_{level}", _trivial(long, level)) for level in (0, 1)}
    wins = {f"wins as {side}": (f"wins_{side}", {"random legal moves": share}) for side, share in RANDOM_WINS.items()}
    figures = {
        "schedules": schedules(runs),
        "countdown": learning(long, countdown),
        "reversal": learning(reversal, {"two or three words": ("accuracy", _trivial(reversal, 0))}),
        "tictactoe": learning(runs / "tictactoe", wins),
    }
    output.mkdir(exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(output / f"{name}.png", dpi=90)


if __name__ == "__main__":
    auto_cli(main)
