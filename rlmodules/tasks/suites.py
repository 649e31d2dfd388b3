"""A coding problem's tests, from a row as MBPP, APPS, MapCoder or a user writes it."""

import ast
import json
from collections.abc import Collection
from typing import Any

from rlmodules.rewards.programs import Suite
from rlmodules.tasks.asserts import asserts_of
from rlmodules.tasks.cells import literal, parse, unpacked
from rlmodules.tasks.rows import Row, as_text

TESTS = ("tests", "test_list", "test_cases", "test")
APPS = "input_output"


def optional(row: Row, *names: str) -> str:
    return as_text(row[column]) if (column := row.filled(*names)) else ""


def structured(row: Row, *names: str) -> Any:
    """The list, object or text in the first of `names` that is filled. One must be a column."""
    column = row.filled(*names)
    if (found := unpacked(row[column] if column else row.value(*names))) is ...:
        raise row.error(f"the column '{column}' is not valid JSON.")
    return found


def suite_of(row: Row, reference: str, shown: int, libraries: Collection[str]) -> tuple[Suite, str]:
    """The tests, and what the question must say about them. They may import `libraries`."""
    if row.filled(APPS):
        tests = structured(row, APPS)
        if not isinstance(tests, dict):
            raise row.error(f"'{APPS}' must be an object with inputs and outputs.")
        return _examples(row, tests, row.value(APPS))
    if row.column("inputs") and not row.filled(*TESTS):
        tests = {name: structured(row, name) for name in ("inputs", "outputs")}
        return _examples(row, tests | {"fn_name": _function(row, tests["inputs"])}, wrapped=False)
    tests = structured(row, *TESTS)
    tests = [tests] if isinstance(tests, str | dict) and as_text(tests) else tests
    if not (isinstance(tests, list) and tests):
        raise row.error("it has no tests.")
    if all(isinstance(test, str) for test in tests):
        imports = structured(row, "test_imports") if row.column("test_imports") else ""
        setup = "\n".join([_lines(imports), optional(row, "test_setup_code", "setup")]).strip()
        code, entry = "\n".join(map(as_text, tests)), optional(row, "entry_point")
        try:
            return asserts_of(row, code, setup, entry, reference, shown, libraries)
        except RecursionError:
            raise row.error("an expression in its tests is nested too deeply.") from None
    if not all(isinstance(test, dict) for test in tests):
        raise row.error("its tests must all be asserts, or all be objects with an input and an output.")
    cases = [Row(test, row.file, row.number, row.unit) for test in tests]
    inputs = [case.value("input", "stdin") for case in cases]
    outputs = [case.value("output", "stdout", "expected_output", "expected") for case in cases]
    name, from_mapcoder = _function(row, inputs), bool(row.column("sample_io") and optional(row, "starter_code"))
    if from_mapcoder:
        name, inputs = _mapcoder_calls(row, inputs)
    return _examples(row, {"fn_name": name, "inputs": inputs, "outputs": outputs}, wrapped=from_mapcoder)


def _function(row: Row, inputs: Any) -> str:
    """The name of the function that `inputs` are the arguments of, or "" if they are standard input."""
    could_be_calls = isinstance(inputs, list) and all(isinstance(arguments, list) for arguments in inputs)
    entry = optional(row, "entry_point", "function_name")
    reads_lines = could_be_calls and entry == "main" and all(isinstance(line, str) for one in inputs for line in one)
    return optional(row, "fn_name") or (entry if could_be_calls and not reads_lines else "")


def _examples(row: Row, tests: dict[str, Any], text: Any = None, wrapped: bool = True) -> tuple[Suite, str]:
    inputs, outputs, name = (tests.get(key) for key in ("inputs", "outputs", "fn_name"))
    if not (isinstance(inputs, list) and isinstance(outputs, list) and 0 < len(inputs) == len(outputs)):
        raise row.error("its inputs and outputs must be lists of the same length, and not empty.")
    if not name:
        if None in outputs:
            raise row.error("a test has no output.")
        runs = tuple((_lines(stdin), _lines(stdout)) for stdin, stdout in zip(inputs, outputs, strict=True))
        return Suite(runs), "Read from standard input and write to standard output."
    if not all(isinstance(arguments, list) for arguments in inputs):
        raise row.error(f"each input of {name} must be a list of arguments.")
    try:
        calls = json.dumps(tests)
    except TypeError:  # a number that is too long for Python's default limit, or a value that JSON lacks
        if not (isinstance(text, str) and '"inputs"' in text):
            raise row.error("its inputs and outputs must be JSON values.") from None
        calls = text
    # APPS wraps the results of plain functions, but not those of methods.
    suite = Suite(calls=calls, wrapped=wrapped and "class " not in optional(row, "starter_code"))
    call = f"{name}({', '.join(map(repr, inputs[0]))})"
    return suite, f"Write `{name}`, which returns the result." + f" It is called like `{call}`." * (len(call) < 200)


def _lines(value: Any) -> str:
    lines = value if isinstance(value, list) else [] if value is None else [value]
    text = "\n".join(as_text(line) if isinstance(line, float) else str(line) for line in lines).replace("\r\n", "\n")
    return text if not text or text.endswith("\n") else f"{text}\n"


def _mapcoder_calls(row: Row, inputs: list[str]) -> tuple[str, list[list[Any]]]:
    """MapCoder printed the arguments, one to a line. A parameter is text unless it always reads as another value."""
    tree = parse(f"{optional(row, 'starter_code')} pass")
    function = next((node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), None) if tree else None
    if not function or not all(isinstance(text, str) for text in inputs):
        raise row.error("its starter_code must open a function, and its inputs must be text.")
    count, calls = sum(parameter.arg != "self" for parameter in function.args.args), []
    for text in inputs:
        lines = text.split("\n") if count or function.args.vararg else []
        if (extra := len(lines) - count) > 0 and count and not function.args.vararg:  # one of them spans lines
            at = next((place for place in range(count) if not _is_value(lines[place])), count - 1)
            lines[at : at + extra + 1] = ["\n".join(lines[at : at + extra + 1])]
        calls.append(lines)
    texts = {place for call in calls for place, word in enumerate(call) if not _is_value(word)}
    return function.name, [[word if n in texts else literal(word) for n, word in enumerate(call)] for call in calls]


def _is_value(word: str) -> bool:
    return isinstance(value := literal(word), int | float | list | dict | None) and str(value) == word
