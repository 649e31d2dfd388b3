"""Times a training step beside TRL's GRPOTrainer: `python -m benchmarks.step`."""

import math
import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
from jsonargparse import auto_cli

from benchmarks import limits
from benchmarks.isolation import isolated
from benchmarks.shapes import SHAPES, save_random
from benchmarks.trainers import Result, TRLSettings, run_ours, run_trl
from benchmarks.workload import WORKLOADS, Workload
from rlmodules.errors import ConfigError, RunError, require_known
from rlmodules.policy.precision import best_precision

GPU = torch.cuda.is_available()
TRIAL_STEPS = 2 if GPU else 1  # a GPU's first step loads kernels and records graphs
PATIENCE = 2 if GPU else 1.15  # a trial is stopped once it takes this many times the best one
COMPILE_SECONDS = 600


class Search:
    """Finds TRL's fastest settings by varying one at a time. A trial times one whole step."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.episodes = workload, workload.prompts * workload.group_size
        fast_bf16 = best_precision("cuda" if GPU else "cpu") == "bf16-mixed"
        self.best = TRLSettings("bf16-weights" if fast_bf16 else "fp32", math.gcd(4, self.episodes))
        self.seconds = math.inf
        self.timeout: float | None = None
        self.tried: set[TRLSettings] = set()

    def run(self) -> TRLSettings:
        self.improves()
        for precision in "bf16-weights", "bf16-mixed", "fp32":
            self.improves(precision=precision)
        self.improves(attention="eager")
        if GPU:
            self.improves(attention="sdpa-no-cudnn")
            self.improves(hub_kernels=True)
        for factor in 2, 0.5:
            while (size := int(self.best.micro_batch * factor)) and self.episodes % size == 0:
                if not self.improves(micro_batch=size):
                    break
        self.improves(generation="continuous-batching")
        if GPU:
            self.improves(generation="cuda-graphs")
            self.timeout = self.timeout and self.timeout + COMPILE_SECONDS
            self.improves(generation="compiled")
        return self.best

    def improves(self, **change: Any) -> bool:
        settings, start, seconds = replace(self.best, **change), perf_counter(), math.inf
        if settings in self.tried:
            return False
        self.tried.add(settings)
        try:
            result = isolated(run_trl, self.workload, TRIAL_STEPS, settings, timeout=self.timeout)
            seconds = result.seconds[-1]
            outcome = f"{seconds:.1f} s, {result.peak_bytes / 1e9:.2f} GB"
        except TimeoutError:
            outcome = "stopped: slower"
        except Exception as error:
            outcome = f"does not run: {error!r:.100}"
        print(f"  {settings}: {outcome}", flush=True)
        if seconds < self.seconds:
            self.best, self.seconds, self.timeout = settings, seconds, PATIENCE * (perf_counter() - start)
        return self.best == settings


def show(name: str, result: Result) -> None:
    steps = ", ".join(f"{seconds:.1f}" for seconds in result.seconds[1:])
    print(
        f"{name}: {median(result.seconds[1:]):.1f} s a step ({steps}; warm-up {result.seconds[0]:.1f}), "
        f"peak {result.peak_bytes / 1e9:.2f} GB, {fmean(result.reply_tokens[1:]):.0f} tokens a reply, "
        f"{result.flat_groups:.0%} flat groups, {result.precision}",
        *(f"\n  {phase} {seconds:.2f} s" for phase, seconds in result.phases.items()),
        flush=True,
    )


def compare(workload: Workload, steps: int, trl: TRLSettings | None, flags: list[str]) -> None:
    if workload.turns == 1:
        trl = trl or Search(workload).run()
    ours = isolated(run_ours, workload, steps + 1, flags)
    show("rlmodules", ours)
    least = isolated(limits.measure, workload, ours)
    shares = ", ".join(f"{phase} {seconds / ours.phases[phase]:.0%}" for phase, seconds in least.seconds.items())
    print(
        f"  {ours.distinct_tokens:.0f} distinct tokens, {ours.sampled_tokens:.0f} of them sampled. At "
        f"{least.flops / 1e9:.0f} GFLOP/s and {least.bandwidth / 1e9:.0f} GB/s the linear layers need "
        f"{sum(least.seconds.values()):.1f} s. Share of that limit: {shares}",
        flush=True,
    )
    if workload.turns == 1:
        rival, theirs = f"TRL with {trl}", isolated(run_trl, workload, steps + 1, trl)
    else:
        rival, theirs = "the stock path", isolated(run_ours, workload, steps + 1, [*flags, "--model.fast_path=false"])
    show(rival, theirs)
    ratio = median(theirs.seconds[1:]) / median(ours.seconds[1:])
    print(f"{ratio:.2f}x as fast as {rival}, in {ours.peak_bytes / theirs.peak_bytes:.0%} of its memory", flush=True)


def main(
    workloads: list[str] | None = None,
    change: dict[str, Any] | None = None,
    steps: int = 3,
    trl: TRLSettings | None = None,
    flags: str = "",
    alone: bool = False,
) -> None:
    """Time our step and TRL's, one after the other, on the same prompts.

    Args:
        workloads: Names from benchmarks/workload.py. Null is `standard`.
        change: Options of `Workload` to set in each, such as `--change.prompts 40`.
        steps: Timed steps, after one of warm-up.
        trl: Use these settings for TRL, and skip the search for its fastest.
        flags: More flags for our `fit`. Without them it runs on its defaults.
        alone: Time only our step.
    """
    require_known("workload", workloads or (), WORKLOADS)
    device = torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} CPU threads"
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "trl"))
    print(f"{device} ({platform.machine()}), {packages}")
    for name in workloads or ["standard"]:
        workload = replace(WORKLOADS[name], **change or {})
        print(f"\n{name}: {workload}", flush=True)
        with TemporaryDirectory() as folder:
            if workload.model in SHAPES:
                workload = replace(workload, model=isolated(save_random, SHAPES[workload.model], Path(folder)))
            if alone:
                show("rlmodules", isolated(run_ours, workload, steps + 1, flags.split()))
            else:
                compare(workload, steps, trl, flags.split())


if __name__ == "__main__":
    try:
        auto_cli(main, as_positional=False)
    except (ConfigError, RunError) as error:
        raise SystemExit(error) from None
