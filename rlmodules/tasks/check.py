"""The `check` command's tests: reference answers must be correct, and junk must not be."""

from collections.abc import Callable
from contextlib import closing

from rlmodules.episodes import Problem
from rlmodules.errors import RunError
from rlmodules.tasks.task import Task
from rlmodules.workers import concurrently

STALLING = "9**9**9**9"  # tried once a level, since a verifier of programs waits for its time limit
JUNK = (
    "",
    "?",
    "I do not know.",
    "nan",
    "inf",
    "[]",
    "{}",
    "exit()",
    STALLING,
    "1e999999999",
    "0 1 2 3 4 5 yes no x",
)
MAX_SHOWN = 3  # faults per level


def check_task(task: Task, samples: int = 8, report: Callable[[str], None] = lambda line: None) -> list[str]:
    """The faults that `samples` problems of each level show. `report` gets one line per level."""
    faults = []
    for part in task.parts.values():
        for level in part.all_levels:
            count = min(samples, len(level.rows)) if level.rows else samples
            problems = [part.problem(level.number, index) for index in range(count)]
            trials = [(p, p.answer, True) for p in problems if p.answer]
            references = len(trials)
            pairs = [(p, junk) for p in problems for junk in JUNK if junk != STALLING or p is problems[0]]
            trials += [(p, junk, False) for p, junk in pairs if junk != p.answer]
            found = [fault for fault in concurrently(lambda trial: _fault(task, *trial), trials) if fault]
            tried = f"{references} reference answers and {len(trials) - references} junk answers"
            report(f"{level.title}: {tried}, {f'{len(found)} faults' if found else 'all judged right'}")
            faults += [f"{level.title}: {fault}" for fault in found[:MAX_SHOWN]]
    return faults


def show_check(task: Task) -> None:
    for note in task.notes:
        print(note)
    for part in task.parts.values():
        problem = part.problem(0, 0, "train")
        with closing(task.match(problem)) as match:
            print(f"A prompt of {part.all_levels[0].title.lower()}:\n")
            for message in match.start().messages:
                print(f"[{message['role']}]\n{message['content']}\n")
        print(f"Its reference answer: {'none' if problem.answer is None else problem.answer}\n")
    if faults := check_task(task, report=print):
        raise RunError("\n".join(["The check failed.", *faults]))
    print("The check passed.")


def _fault(task: Task, problem: Problem, answer: str, is_right: bool) -> str | None:
    source = task.level_of(problem).source
    score = task.score(problem, source.reply_with(answer)) if source.has_answers else task.judge(problem, answer)
    what = f"the {'reference answer' if is_right else 'junk'} {answer!r:.80} to {problem.question!r:.120}"
    if score.error:
        return f"on {what}, {score.error}."
    if score.correct != is_right:
        return f"{what} is judged {'correct' if score.correct else 'wrong'}."
    if not is_right and score.terms.get("partial", 0) > 0.05:
        return f"{what} gets partial credit of {score.terms['partial']:.2f}."
    return None
