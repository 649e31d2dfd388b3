"""A coding problem's tests, from a row as MBPP, APPS, MapCoder or a user writes it."""

import ast
import builtins
import json
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from rlmodules.rewards.programs import Suite
from rlmodules.tasks.rows import Row, as_text

TESTS = ("tests", "test_list", "test_cases", "test")
APPS = "input_output"


def optional(row: Row, *names: str) -> str:
    return as_text(row.value(*names)) if row.column(*names) else ""


def structured(row: Row, *names: str) -> Any:
    """A cell's list or object, which may have been saved as JSON or as Python's text. Other text stays as it is."""
    value = row.value(*names)
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value, parse_int=lambda digits: int(digits) if len(digits) < 1000 else Decimal(digits))
    if (found := _literal(value.strip())) is ...:
        raise row.error(f"the column '{row.column(*names)}' is not valid JSON.")
    return found


def suite_of(row: Row, reference: str, shown: int) -> tuple[Suite, str]:
    """The tests, and what the question must say about them."""
    if row.column(APPS):
        tests = structured(row, APPS)
        if not isinstance(tests, dict):
            raise row.error(f"'{APPS}' must be an object with inputs and outputs.")
        return _examples(row, tests, row.value(APPS))
    if row.column("inputs") and not row.column(*TESTS):
        tests = {name: structured(row, name) for name in ("inputs", "outputs")}
        return _examples(row, tests | {"fn_name": optional(row, "fn_name")}, wrapped=False)
    tests = structured(row, *TESTS)
    tests = [tests] if isinstance(tests, str | dict) and as_text(tests) else tests
    if not (isinstance(tests, list) and tests):
        raise row.error("it has no tests.")
    if all(isinstance(test, str) for test in tests):
        return _asserts(row, [as_text(test) for test in tests], reference, shown)
    if not all(isinstance(test, dict) for test in tests):
        raise row.error("its tests must all be asserts, or all be objects with an input and an output.")
    cases = [Row(test, row.file, row.number, row.unit) for test in tests]
    inputs = [case.value("input", "stdin") for case in cases]
    outputs = [case.value("output", "stdout", "expected_output", "expected") for case in cases]
    name, from_mapcoder = optional(row, "fn_name"), bool(row.column("sample_io") and optional(row, "starter_code"))
    if from_mapcoder:
        name, inputs = _mapcoder_calls(row, inputs)
    return _examples(row, {"fn_name": name, "inputs": inputs, "outputs": outputs}, wrapped=from_mapcoder)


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
    text = "\n".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    text = text.replace("\r\n", "\n")
    return text if not text or text.endswith("\n") else f"{text}\n"


def _mapcoder_calls(row: Row, inputs: list[str]) -> tuple[str, list[list[Any]]]:
    """MapCoder printed the arguments, one to a line. A parameter is text unless it always reads as another value."""
    tree = _parse(f"{optional(row, 'starter_code')} pass")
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
    return function.name, [[word if n in texts else _literal(word) for n, word in enumerate(call)] for call in calls]


def _is_value(word: str) -> bool:
    return isinstance(value := _literal(word), int | float | list | dict | None) and str(value) == word


def _asserts(row: Row, tests: list[str], reference: str, shown: int) -> tuple[Suite, str]:
    imports = structured(row, "test_imports") if row.column("test_imports") else ""
    setup = "\n".join([_lines(imports), optional(row, "test_setup_code", "setup")]).strip()
    solution, entry = _statements(reference), optional(row, "entry_point")
    # HumanEval's tests call the helpers that its prompts define. The program's own could be made to fit its answers.
    given = solution if entry and row.column("canonical_solution") else []
    helpers = [ast.unparse(node) for node in given if isinstance(node, ast.FunctionDef) and node.name != entry]
    code = "\n".join([*helpers, setup, *tests])
    if not (tree := _parse(code)):
        raise row.error("its tests are not valid Python.")
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    starts = [f"{name}()" for name in functions if name.startswith("test") and name not in names]
    starts += [f"check({entry})"] if entry and "check" in functions and "check" not in names else []
    outside = [node for node in tree.body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
    runs = starts or any(isinstance(part, ast.Assert | ast.Call) for node in outside for part in ast.walk(node))
    asserts = [node for node in ast.walk(tree) if isinstance(node, ast.Assert)]
    if not (runs and asserts):
        raise row.error("its tests run no assert.")
    defined = {entry, *(node.name for node in solution if isinstance(node, ast.FunctionDef | ast.ClassDef))}
    redefined = tuple(sorted(defined & vars(builtins).keys()))
    suite = Suite(asserts="\n".join([*_imports(tree, names, solution), code, *starts]), redefined=redefined)
    if not (entry or _needs_program(suite)):
        raise row.error("its tests use nothing of the program's. If it redefines a built-in, name that in entry_point.")
    if entry:
        return suite, f"Write `{entry}`."
    # The tests name the function. One that is shown can be hard-coded, so the last is never shown.
    examples = [ast.unparse(node) for node in asserts[: min(shown, len(asserts) - 1)]]
    if examples:
        return replace(suite, given=_definitions(setup)), "\n".join(
            filter(None, ["It must pass tests such as:", setup, *examples])
        )
    used = asserts[0].test.left if isinstance(asserts[0].test, ast.Compare) else asserts[0].test
    calls = [node for node in ast.walk(used) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    own = [node for node in calls if ast.unparse(node.func) not in vars(builtins).keys() - set(redefined)]
    return suite, f"It is used like `{ast.unparse(own[0])}`." if own else ""


def _needs_program(suite: Suite) -> bool:
    """Otherwise every program would get the same verdict."""
    own = vars(builtins).keys() - set(suite.redefined)
    for statement in _statements(suite.asserts):
        nodes = list(ast.walk(statement))
        known = own if isinstance(statement, ast.Assign) else own | _bound(statement)  # a value comes before its name
        if any(isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load) and n.id not in known for n in nodes):
            return True
        own |= _left_by(statement)
    return False


def _definitions(setup: str) -> str:
    """The imports, functions, classes and constants of `setup`, which are safe to run before the program too."""
    attempts = []
    for node in _statements(setup):
        calls = {ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)}
        is_constant = isinstance(node, ast.Assign | ast.AnnAssign) and calls <= {"float", "namedtuple"}
        defines = is_constant or isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)
        if defines and _left_by(node).isdisjoint({"*", *vars(builtins)}):  # it may still need a name of the program's
            attempts.append(f"try:\n exec({ast.unparse(node)!r})\nexcept Exception:\n pass")
    return "\n".join(attempts)


def _left_by(statement: ast.stmt) -> set[str]:
    """The names that later statements can use."""
    return {statement.name} if isinstance(statement, ast.FunctionDef | ast.ClassDef) else _bound(statement)


def _bound(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        match node:
            case ast.alias(name=name, asname=alias):
                names.add(alias or name.partition(".")[0])
            case (
                ast.Name(id=name, ctx=ast.Store())
                | ast.arg(arg=name)
                | ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
            ):
                names.add(name)
    return names


def _statements(code: str) -> list[ast.stmt]:
    return tree.body if (tree := _parse(code)) else []


def _imports(tests: ast.Module, names: set[str], solution: list[ast.stmt]) -> list[str]:
    """MBPP's tests use what its solutions import. They must not take `math` or `Counter` from the program."""
    owners = {ast.unparse(node.value) for node in ast.walk(tests) if isinstance(node, ast.Attribute)}
    assigned = {node.id for node in ast.walk(tests) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    lines = [f"import {name}" for name in sorted(owners & sys.stdlib_module_names - assigned)]
    imports = [node for node in solution if isinstance(node, ast.Import | ast.ImportFrom)]
    return lines + [ast.unparse(node) for node in imports if names & {a.asname or a.name for a in node.names}]


def _parse(code: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        return ast.parse(code)
    return None


def _literal(text: str) -> Any:
    """Its value, or `...` if it has none."""
    match _parse(text):
        case ast.Module(body=[ast.Expr(value=value)]):
            with suppress(ValueError, TypeError):
                return ast.literal_eval(value)
    return ...
