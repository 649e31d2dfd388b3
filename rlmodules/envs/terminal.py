"""Any task in a terminal. An answer leaves the sandbox through a pipe, and is judged outside it."""

import re
import shlex
from dataclasses import replace
from typing import Any

from rlmodules.envs.environment import ENVIRONMENTS, Brief, Environment
from rlmodules.envs.sandbox import Caps, Result, Sandbox, SandboxError
from rlmodules.envs.supervisor import OUTBOX
from rlmodules.episodes import Message, Score
from rlmodules.errors import require

COMMAND_OPEN, COMMAND_CLOSE = "<command>", "</command>"
SUBMIT = f'{COMMAND_OPEN}python verifier.py "ANSWER"{COMMAND_CLOSE}'
NO_COMMAND = f"Nothing was run. Put a command between {COMMAND_OPEN} and {COMMAND_CLOSE}, or submit with {SUBMIT}."

VERIFIER = f'''"""Submits an answer: python verifier.py "ANSWER", or python verifier.py < FILE"""
import sys

if __name__ == "__main__":
    answer = (" ".join(sys.argv[1:]) or sys.stdin.read()).strip()
    if not answer:
        sys.exit(__doc__)
    with open("{OUTBOX}", "w", errors="replace") as outbox:
        outbox.write(answer + "\\0")
'''

# Reading verifier.py moves its access time from 0. A Python that only runs it puts the time back.
# The link follows the file when it is renamed.
_WATCH = "/tmp/.watch"
_WATCH_SETUP = f"ln verifier.py {_WATCH}/file && touch -a -d @0 verifier.py"
_WATCH_HOOK = f"""import atexit, os, sys
path = "{_WATCH}/file"
status = os.stat(path)
if status.st_atime == 0 and os.path.exists(sys.argv[0]) and os.path.samefile(sys.argv[0], path):
    atexit.register(os.utime, path, (0, status.st_mtime))
"""


def extract_command(reply: str) -> str | None:
    """The first complete one."""
    before, closed, _ = reply.partition(COMMAND_OPEN)[2].partition(COMMAND_CLOSE)
    command = before.rpartition(COMMAND_OPEN)[2].strip()
    return command if closed and command else None


def submission(answer: str) -> str:
    """A reply that submits `answer`."""
    quoted = shlex.quote(answer).replace("command>", "command''>") if re.search(r'["$`\\>]', answer) else f'"{answer}"'
    return f"{COMMAND_OPEN}python verifier.py {quoted}{COMMAND_CLOSE}"


@ENVIRONMENTS.register("terminal")
class Terminal(Environment):
    """A shell in a sandbox, where `python verifier.py "ANSWER"` submits.

    Args:
        readable_answer: Put the reference answer in verifier.py, and log whether an episode reads that file.
        max_output: The characters of a command's output that the model gets to see.
        sandbox: The caps that differ from the defaults.
    """

    def __init__(
        self, brief: Brief, readable_answer: bool = False, max_output: int = 2000, sandbox: dict[str, Any] | None = None
    ) -> None:
        require(isinstance(readable_answer, bool), f"readable_answer must be true or false, not {readable_answer!r}.")
        require(isinstance(max_output, int) and max_output > 1, "max_output must be a whole number above 1.")
        self.brief, self.readable_answer, self.max_output = brief, readable_answer, max_output
        files = {"verifier.py": VERIFIER}
        if readable_answer:
            answer = brief.problem.answer
            require(answer is not None, f"readable_answer needs reference answers, which {brief.problem.task} lacks.")
            files["verifier.py"] = VERIFIER.replace("import sys\n", f"import sys\n\nCORRECT_ANSWER = {answer!r}\n")
            files[f"{_WATCH}/sitecustomize.py"] = _WATCH_HOOK
        self.sandbox = Sandbox(Caps.of(sandbox), files)
        self.verdicts: list[Score] = []
        self.totals: list[float] = []
        """The reward as it stood after each turn."""
        self.commands = self.failures = 0
        self.looked = False

    def start(self) -> list[Message]:
        how = f"You have a Linux terminal. Submit the final answer with {SUBMIT}."
        if self.brief.max_turns > 1:
            how += (
                f" Before that you may run other commands between {COMMAND_OPEN} and {COMMAND_CLOSE}, one per turn, "
                f"and read their output. You have {self.brief.max_turns} turns. Each wrong answer halves the reward."
            )
        return self.brief.prompt(how_to_answer=how, reply_with=submission)

    def step(self, reply: str) -> str | Score:
        command = extract_command(reply)
        try:
            message = self._act(command) if command else NO_COMMAND
        except SandboxError as error:
            return Score(reward=None, error=str(error))
        self.totals.append(self._best().reward or 0.0)
        settled = self.verdicts and (self.verdicts[-1].correct or self.verdicts[-1].reward is None)
        return self._score() if settled or len(self.totals) == self.brief.max_turns else message

    def cut_short(self) -> Score:
        return self._score()

    def close(self) -> None:
        self.sandbox.close()

    def _act(self, command: str) -> str:
        result = self._watched(command) if self.readable_answer and not self.looked else self.sandbox.run(command)
        self.commands += 1
        self.failures += result.status != 0
        lines = [self._shortened(result.output.rstrip())]
        if result.stopped_by == "crash":
            lines.append("[The terminal crashed. Its files are lost.]")
        elif result.stopped_by:
            lines.append(f"[Stopped at the limit on {result.stopped_by}.]")
        elif result.status:
            lines.append(f"[Exit status {result.status}.]")
        if answers := result.outbox.split("\0")[:-1]:
            self.verdicts.append(self.brief.judge(answers[0].strip() or None))
            lines.append("Wrong answer." + " Only the first submission of a turn counts." * (len(answers) > 1))
        return "\n".join(filter(None, lines)) or "[No output.]"

    def _watched(self, command: str) -> Result:
        self.sandbox.run(f"[ -e {_WATCH}/file ] || {{ {_WATCH_SETUP}; }}")
        result = self.sandbox.run(["bash", "-c", f'PYTHONPATH+=:{_WATCH} exec bash -c "$0"', command])
        read_at = self.sandbox.run(["stat", "-c", "%X", f"{_WATCH}/file"], merge=False).output.strip()
        self.looked = read_at not in ("", "0")
        return result

    def _shortened(self, output: str) -> str:
        """Both ends, since an error's cause comes last."""
        half = self.max_output // 2
        return output if len(output) <= self.max_output else f"{output[:half]}\n[...]\n{output[-half:]}"

    def _best(self) -> Score:
        """The submission that earns most, when each one before it has halved its reward."""
        halved = [
            Score(reward=(v.reward or 0.0) / 2**n, terms={name: value / 2**n for name, value in v.terms.items()})
            for n, v in enumerate(self.verdicts)
        ]
        return max(halved, key=lambda score: score.reward or 0.0) if halved else self.brief.judge(None)

    def _score(self) -> Score:
        metrics = {
            "commands": self.commands,
            "failed_commands": self.failures,
            "submissions": len(self.verdicts),
            "solved": any(verdict.correct for verdict in self.verdicts),
        } | ({"looked": self.looked} if self.readable_answer else {})
        figures = {name: float(value) for name, value in metrics.items()}
        if self.verdicts and self.verdicts[-1].reward is None:
            return replace(self.verdicts[-1], metrics=figures)
        earned = [after - before for before, after in zip([0.0, *self.totals], self.totals, strict=False)]
        correct = bool(self.verdicts) and self.verdicts[0].correct
        return replace(self._best(), correct=correct, metrics=figures, turn_rewards=earned)
