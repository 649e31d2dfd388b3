"""What `validate`, `test` and `predict` show and write."""

import fcntl
import json
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only
from tabulate import tabulate

from rlmodules import files
from rlmodules.answer_file import AnswerFile, answer_file
from rlmodules.episodes import Episode
from rlmodules.errors import RunError
from rlmodules.evaluation import Result, results
from rlmodules.folder import EVALUATIONS, RESULTS
from rlmodules.logs import as_jsonl
from rlmodules.metrics import episode_metrics
from rlmodules.rewards.answers import without_thinking

GAME_RESULTS = ("wins", "draws", "losses", "illegal")


class Results(Callback):
    """Prints a table, adds an entry to `eval.json`, and logs the episodes in `eval/`. `predict` writes its answers."""

    answers: AnswerFile | None = None

    @rank_zero_only
    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        folder, command = Path(trainer.default_root_dir), "test" if trainer.testing else "validate"
        (folder / EVALUATIONS).mkdir(parents=True, exist_ok=True)
        entries = [_entry(command, trainer, pl_module, budget) for budget in pl_module.evaluated]
        print(_table(entries))
        with (folder / EVALUATIONS / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # tests of one run may go side by side
            logged = _earlier_entries(folder / RESULTS)
            for entry, episodes in zip(entries, pl_module.evaluated.values(), strict=True):
                entry["rollouts"] = f"{EVALUATIONS}/{len(logged):03d}-{command}.jsonl"
                lines = as_jsonl(0, episodes, pl_module.rollout.chat, pl_module.policy.end_ids)
                files.write_text(folder / entry["rollouts"], lines)
                logged.append(entry)
            files.write_text(folder / RESULTS, json.dumps(logged, indent=2, default=str) + "\n")
        print(f"\nAdded to {folder / RESULTS}")

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.on_test_end(trainer, pl_module)

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if stage == "predict" and trainer.is_global_zero:
            answer_file(trainer, pl_module.data).check()

    def on_predict_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            self.answers = answer_file(trainer, pl_module.data)
            self.answers.create()

    def on_predict_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *args: Any, **kwargs: Any) -> None:
        if self.answers:
            self.answers.add([_answer(pl_module, episode) for episode in outputs["episodes"]])

    def on_predict_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.answers:
            self.answers.finish()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        if self.answers:
            self.answers.abandon()


def _answer(module: Any, episode: Episode) -> dict[str, Any]:
    problem, [reply] = episode.problem, episode.replies
    answer = module.data.task.level_of(problem).source.extract(without_thinking(reply))
    record = {"row": episode.group, "question": problem.question, "answer": answer, "reply": reply}
    return record | {"truncated": episode.turns[0].truncated, "metadata": problem.metadata}


def _earlier_entries(path: Path) -> list[Any]:
    try:
        return list(json.loads(path.read_bytes())) if path.exists() else []
    except (ValueError, TypeError) as error:
        raise RunError(f"Cannot add to '{path}', which is not a JSON list: {error}") from error


def _entry(command: str, trainer: Trainer, module: Any, budget: int | None) -> dict[str, Any]:
    data, rollout, episodes = module.data, module.evaluation_rollouts[budget], module.evaluated[budget]
    settings = {
        "model": module.name,
        "checkpoint": trainer.ckpt_path and str(Path(trainer.ckpt_path).resolve()),
        "precision": trainer.precision,
        **{name: getattr(data, f"eval_{name}") for name in ("temperature", "samples", "size", "seed")},
        **{name: getattr(rollout.sampling, name) for name in ("top_p", "top_k", "max_new_tokens")},
        "thinking": rollout.thinking and asdict(rollout.thinking),
        **dict(zip(("system_prompt", "prefill", "chat_template_kwargs"), module.chat_options, strict=True)),
        "task": asdict(data.task),
    }
    levels = {module.scopes(e.problem.task, e.problem.level)[-1]: e.problem for e in episodes}
    metrics, rows = episode_metrics(episodes, module.scopes), []
    for scope, result in results(episodes, module.scopes).items():
        problem = levels.get(scope)
        row = {"task": problem.task if problem else scope[1:] or data.task.title, "level": problem and problem.level}
        row["held_out"] = problem and problem.level >= data.task.part_of(problem).level_count
        games = {name: metrics[name + scope] for name in GAME_RESULTS if name + scope in metrics}
        rows.append(row | _figures(result) | (games if scope or not module.scopes.mixed else {}))
    time = datetime.now().astimezone().isoformat(timespec="seconds")
    return {"command": command, "time": time, "settings": settings, "results": rows, "metrics": metrics}


def _figures(result: Result) -> dict[str, Any]:
    estimates = {"accuracy": result.pass_at[1]} | {f"pass@{k}": value for k, value in result.pass_at.items()}
    intervals = {name: [estimate.low, estimate.high] for name, estimate in estimates.items()}
    return {"problems": result.problems} | {name: e.mean for name, e in estimates.items()} | {"intervals": intervals}


def _table(entries: list[dict[str, Any]]) -> str:
    lines = []
    for entry in entries:
        budget = {"thinking": entry["settings"]["thinking"]["max_tokens"]} if len(entries) > 1 else {}
        for row in entry["results"][1:] + entry["results"][:1]:
            level = "all" if row["level"] is None else f"{row['level']}{' (held out)' * row['held_out']}"
            intervals = {name: interval for name, interval in row["intervals"].items() if name != "pass@1"}
            cells = {name: f"{row[name]:6.1%} ({low:.1%} to {high:.1%})" for name, (low, high) in intervals.items()}
            cells |= {name: f"{row[name]:.1%}" for name in GAME_RESULTS if name in row}
            lines.append(budget | {"task": row["task"], "level": level, "problems": row["problems"]} | cells)
    notes = ["In brackets: 95% confidence intervals."]
    for name, what in (
        ("truncations", "were cut off by a length limit"),
        ("verifier_failures", "made the verifier fail"),
    ):
        if share := max(entry["metrics"][name] for entry in entries):
            notes.append(f"{'Up to ' * (len(entries) > 1)}{share:.1%} of episodes {what}.")
    weights = entries[0]["settings"]["checkpoint"] or entries[0]["settings"]["model"]
    return f"\nWeights: {weights}\n\n{tabulate(lines, headers='keys')}\n\n{' '.join(notes)}"
