"""The file that `predict` writes its answers to."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from lightning import Trainer

from rlmodules import files
from rlmodules.errors import ConfigError, RunError, require


class AnswerFile:
    """Grows under the name `partial`, which also keeps other commands off `path`, and moves there once complete."""

    def __init__(self, path: Path) -> None:
        self.path, self.partial = path, Path(f"{path}.partial")
        self.count, self.is_open = 0, False

    @property
    def taken(self) -> bool:
        return os.path.lexists(self.path) or os.path.lexists(self.partial)

    def check(self) -> None:
        """Makes no file or folder, since the command may yet be refused."""
        require(not os.path.lexists(self.path), f"data.output '{self.path}' exists. Name a new file.")
        require(not self.taken, f"'{self.partial}' holds unfinished answers. Move it, or name a new data.output.")
        with self._writing(ConfigError):
            with suppress(FileNotFoundError):
                self.partial.lstat()  # fails otherwise for a name that is too long
            TemporaryFile(dir=next(filter(os.path.lexists, self.partial.parents))).close()

    def create(self) -> None:
        with self._writing(RunError):
            self.partial.parent.mkdir(parents=True, exist_ok=True)
            self.partial.touch(exist_ok=False)
        self.is_open = True

    def add(self, answers: list[dict[str, Any]]) -> None:
        with self._writing(RunError), self.partial.open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(answer, default=str) + "\n" for answer in answers))
        self.count += len(answers)

    def finish(self) -> None:
        self.is_open = False
        if os.path.lexists(self.path):
            raise RunError(f"'{self.path}' has appeared meanwhile, so the complete answers stay in '{self.partial}'.")
        with self._writing(RunError):
            files.flush(self.partial)
            self.partial.rename(self.path)
        print(f"Wrote {self.count} answers to {self.path}")

    def abandon(self) -> None:
        if self.is_open and self.count:
            print(f"Stopped early. The first {self.count} answers are in {self.partial}", flush=True)
        elif self.is_open:
            self.partial.unlink(missing_ok=True)

    @contextmanager
    def _writing(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise kind(f"Cannot write '{self.path}': {error.strerror}. Name another file in data.output.") from error


def answer_file(trainer: Trainer, data: Any) -> AnswerFile:
    if data.output:
        return AnswerFile(Path(data.output))
    stem = Path(trainer.default_root_dir, f"{Path(data.questions).stem}-answers")
    numbered = (AnswerFile(Path(f"{stem}{f'-{number}' * (number > 1)}.jsonl")) for number in count(1))
    return next(file for file in numbered if not file.taken)
