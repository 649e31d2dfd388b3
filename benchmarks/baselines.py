"""The best trivial policies on the problems of an evaluation: `python -m benchmarks.baselines RUN`.

Each is chosen with those very problems in view, so it is an upper bound on what it would get on others.
"""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import permutations, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from jsonargparse import auto_cli
from tabulate import tabulate

from rlmodules.folder import RESULTS
from rlmodules.tasks.countdown import solves

Record = dict[str, Any]
OPERATORS = "+-*/"


def last_evaluation(run: Path) -> dict[int, list[Record]]:
    """Its episodes, by level."""
    entry = json.loads((run / RESULTS).read_bytes())[-1]
    levels: dict[int, list[Record]] = {}
    for record in map(json.loads, (run / entry["rollouts"]).read_bytes().splitlines()):
        levels.setdefault(record["level"], []).append(record)
    return dict(sorted(levels.items()))


def best_policies(records: list[Record]) -> dict[str, tuple[str, float]]:
    """For each kind of trivial policy, the best one and its accuracy. The records are of one level."""
    [(answer, count)] = Counter(record["answer"] for record in records).most_common(1)
    if records[0]["task"] != "countdown":
        return {"constant answer": (answer, count / len(records))}
    names = ascii_lowercase[: len(records[0]["metadata"]["numbers"])]
    kinds = {"constant operator": [f" {sign} ".join(names) for sign in OPERATORS], "constant form": _forms(names)}
    return {
        kind: max(((form, _accuracy(form, records)) for form in forms), key=lambda pair: pair[1])
        for kind, forms in kinds.items()
    }


def _forms(names: str) -> Iterator[str]:
    """Every expression without brackets."""
    for order, signs in product(permutations(names), product(OPERATORS, repeat=len(names) - 1)):
        yield order[0] + "".join(f" {sign} {name}" for sign, name in zip(signs, order[1:], strict=True))


def _accuracy(form: str, records: list[Record]) -> float:
    """In `form`, a is a problem's largest number, b the next, and so on."""
    right = 0
    for numbers, target in ((record["metadata"]["numbers"], record["metadata"]["target"]) for record in records):
        values = dict(zip(ascii_lowercase, map(str, sorted(numbers, reverse=True)), strict=False))
        right += solves(form.translate(str.maketrans(values)), numbers, target)
    return right / len(records)


def main(run: Path) -> None:
    """Print each level's best trivial policies.

    Args:
        run: A folder with the results of `test`.
    """
    rows = [
        (level, len(records), kind, policy, f"{accuracy:.1%}")
        for level, records in last_evaluation(run).items()
        for kind, (policy, accuracy) in best_policies(records).items()
    ]
    print(tabulate(rows, ["level", "problems", "kind", "the best", "accuracy"]))


if __name__ == "__main__":
    auto_cli(main)
