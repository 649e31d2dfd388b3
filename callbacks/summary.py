"""The last thing a run prints."""

from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only


class Summary(Callback):
    """Prints accuracy on unseen problems before and after training, and where the run's files are."""

    def __init__(self) -> None:
        self.before: dict[str, float] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"before": self.before}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.before = state_dict["before"]

    def on_sanity_check_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.before = pl_module.evaluation

    @rank_zero_only
    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        after = {name: value for name, value in pl_module.evaluation.items() if name.startswith("val/accuracy")}
        if after:
            print(f"\n{'Accuracy on unseen problems':<28}{'before':>8}{'after':>8}")
        for name, value in after.items():
            level = name.removeprefix("val/accuracy").strip("/").replace("_", " ") or "all levels"
            before = f"{self.before[name]:.1%}" if name in self.before else "-"
            print(f"  {level:<26}{before:>8}{value:>8.1%}")
        folder = Path(trainer.default_root_dir)
        if not trainer.fast_dev_run:  # type: ignore[attr-defined]
            names = [path.name + "/" * path.is_dir() for path in sorted(folder.glob("[!.]*"))]
            print(f"\nFiles are in {folder}: {', '.join(names)}")
