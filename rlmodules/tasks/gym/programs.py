"""codeio: predict a program's output. Its other half, predicting an input, would run a program on the model's text."""

import json
import re
import sys
from copy import deepcopy
from functools import cache
from random import Random
from typing import Any

from reasoning_gym.code.codeio import OUTPUT_PREDICTION_PROMPT_TEMPLATE, CodeIOConfig, CodeIODataset

from rlmodules.tasks.source import Item

MAX_LINES = 20_000  # that a program may run; a count, unlike a time, is the same on every machine
_PURE_MODULES = {"abc", "bisect", "cmath", "collections", "copy", "dataclasses", "decimal", "enum", "fractions"}
_PURE_MODULES |= {"functools", "hashlib", "heapq", "itertools", "json", "math", "numbers", "numpy", "operator"}
_PURE_MODULES |= {"random", "re", "statistics", "string", "typing"}
_IMPURE = (
    r"\b(?:eval|exec|open|input|id|hash|exit|quit|__import__|save\w*|load|loadtxt|seterr|set_printoptions|empty)\("
)


@cache
def _pure_programs(difficulty: int | None) -> list[dict[str, Any]]:
    """Those that touch no file or clock, and whose output follows from their input."""
    programs = []
    for program in CodeIODataset(CodeIOConfig(difficulty=difficulty))._jsonl_data:
        code = f"{program['code_sample']}\n{program['input_generator']}"
        modules = set(re.findall(r"^\s*(?:import|from) (\w+)", code, re.MULTILINE))
        is_pure = modules <= _PURE_MODULES and not re.search(rf"{_IMPURE}|^\s*import \w+,", code, re.MULTILINE)
        if is_pure and not re.search("random|shuffle", program["code_sample"], re.IGNORECASE):
            programs.append(program)
    return programs


class _TooLong(BaseException):
    """Not an `Exception`, which the program might catch."""


def program_output(dataset: Any, seed: int) -> Item | None:
    """Runs one of the library's programs on an input from its own generator, as the library does."""
    random, lines = Random(seed), iter(range(MAX_LINES))
    program = random.choice(_pure_programs(dataset.config.difficulty))

    def count(frame: Any, *_: Any) -> Any:
        if frame.f_code.co_filename != "<string>":
            return None
        if next(lines, None) is None:
            raise _TooLong
        return count

    names: dict[str, Any] = {"Random": Random}
    tracer = sys.gettrace()
    sys.settrace(count)
    try:
        exec(f"{program['code_sample']}\n\n{program['input_generator']}", names)
        inputs = names["generate_inputs"](random)
        answer = json.dumps(names["main_solution"](**deepcopy(inputs)), allow_nan=False)  # it may change its input
    except Exception, _TooLong:
        return None
    finally:
        sys.settrace(tracer)
    parts = program["task_description"], program["input_output_spec"], inputs, program["code_sample"]
    question = OUTPUT_PREDICTION_PROMPT_TEMPLATE.format(*parts)
    if " at 0x" in question + answer:  # an object's address
        return None
    return {
        "question": question,
        "answer": answer,
        "metadata": {"input_data": inputs, "output_data": json.loads(answer)},
    }
