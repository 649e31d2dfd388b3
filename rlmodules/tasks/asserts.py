"""Tests in Python, as one script that runs them all: asserts, test functions, test classes or HumanEval's `check`."""

import ast
import builtins
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from rlmodules.rewards.programs import Suite
from rlmodules.tasks.cells import parse
from rlmodules.tasks.rows import Row

Code = list[ast.stmt]
Nodes = list[ast.AST]


def asserts_of(row: Row, tests: str, setup: str, entry: str, reference: str, shown: int) -> tuple[Suite, str]:
    """The suite, and what the question must say about it. `entry` is the program's function, if the row names it."""
    if not ((tree := parse(tests)) and (prepared := parse(setup))):
        raise row.error("its tests are not valid Python.")
    solution = _statements(reference)
    # HumanEval's tests call the helpers that its prompts define. The program's own could be made to fit its answers.
    prompted = solution if entry and row.filled("canonical_solution") else []
    prompted = [node for node in prompted if getattr(node, "name", None) != entry]
    own = list(_unguarded(tree.body))
    script = [*(node for node in prompted if isinstance(node, ast.FunctionDef)), *prepared.body, *own]
    nodes = _nodes(script)
    starts = _statements("\n".join(_starts(row, script, _names(nodes), entry)))
    nodes += _nodes(starts)
    _require_runnable(row, script, own, nodes)
    script = [*_imports(nodes, solution), *script, *starts]
    defined = {entry, *(node.name for node in solution if isinstance(node, ast.FunctionDef | ast.ClassDef))}
    redefined = tuple(sorted(defined & vars(builtins).keys()))
    suite = Suite(asserts=_text(script), redefined=redefined)
    if entry:
        return replace(suite, given=_definitions(prompted)), f"Write `{entry}`."
    if not (needed := _of_the_program(script, redefined)):  # every program would get the same verdict
        raise row.error("its tests use nothing of the program's. If it redefines a built-in, name that in entry_point.")
    # The tests name the function. One that is shown can be hard-coded, so the last is never shown.
    examples = _checks(nodes)[:-1][:shown]
    if examples and needed & _names(_nodes([*prepared.body, *examples])):
        about = "\n".join(filter(None, ["It must pass tests such as:", setup, _text(examples)]))
        return replace(suite, given=_definitions(prepared.body)), about
    calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in needed)
    return suite, next((f"It is used like `{ast.unparse(call)}`." for call in calls), "")


def _unguarded(tests: Code) -> Iterator[ast.stmt]:
    """The tests run as a script with the program's names at hand, and need no runner."""
    for node in tests:
        match node:
            case ast.If(test=ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
                yield from _unguarded(node.body)
            case ast.ImportFrom(module="solution") if not any(name.asname for name in node.names):
                pass
            case ast.Import(names=[ast.alias("pytest", None)]):
                pass
            case ast.Expr() if re.match(r"(?:[\w.]+\()?(?:unittest|pytest)\.main\(", ast.unparse(node)):
                pass
            case _:
                yield node


def _starts(row: Row, script: Code, names: set[str], entry: str) -> Iterator[str]:
    """Calls of the tests that are left for a runner to find."""
    cases = {"TestCase"}
    for node in script:
        match node:
            case ast.FunctionDef(name="check") if entry and "check" not in names:
                yield f"check({entry})"
            case ast.FunctionDef(name=name) if name.startswith("test") and name not in names:
                if len(node.args.args) > len(node.args.defaults):
                    raise row.error(f"{name} takes arguments, and nothing calls it. Write it without pytest.")
                yield f"{name}()"
            case ast.ClassDef(name=name) if cases & {ast.unparse(base).split(".")[-1] for base in node.bases}:
                cases.add(name)
                suite = f"unittest.defaultTestLoader.loadTestsFromTestCase({name})"
                yield f"if not {suite}.run(unittest.TestResult()).wasSuccessful(): raise AssertionError"
            case ast.ClassDef(name=name) if name not in names:
                methods = [method.name for method in node.body if isinstance(method, ast.FunctionDef)]
                if not any(method.startswith("setup") for method in methods):
                    yield from (f"{name}().{method}()" for method in methods if method.startswith("test"))


def _require_runnable(row: Row, script: Code, tests: Code, nodes: Nodes) -> None:
    """Refuses tests that a wrong program would pass because they never run, and those that no program could."""
    if not _checks(nodes):
        raise row.error("its tests run no assert.")
    names = _names(nodes)
    for node in tests:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) if name not in names and _checks(_nodes([node])):
                raise row.error(f"nothing runs the asserts in {name}. Call it in the tests.")
            case ast.Expr(ast.Compare()) | ast.Assert(ast.Tuple([_, *_])):
                raise row.error(f"the test `{ast.unparse(node):.80}` cannot fail.")
    modules = {alias.name for node in script if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module or "" for node in script if isinstance(node, ast.ImportFrom)} | names & {"pytest"}
    if missing := {module.partition(".")[0] for module in modules} - sys.stdlib_module_names:
        raise row.error(f"its tests need the module '{min(missing)}', but the sandbox has only the standard library.")


def _checks(nodes: Nodes) -> Nodes:
    """The asserts, with those of unittest and mock."""
    return [
        node
        for node in nodes
        if isinstance(node, ast.Assert)
        or (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr.startswith("assert"))
    ]


def _of_the_program(script: Code, redefined: Iterable[str]) -> set[str]:
    """The names that the tests use before they define them."""
    own, needed = vars(builtins).keys() - set(redefined), set()
    for statement in script:
        nodes = _nodes([statement])
        loaded = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        inner = set() if isinstance(statement, ast.Assign) else _bound(nodes)  # a value comes before its name
        needed |= loaded - inner - own
        own |= _left_by(statement, nodes)
    return needed


def _definitions(setup: Code) -> str:
    """The imports, functions, classes and constants of `setup`, which are safe to run before the program too."""
    attempts = []
    for node in setup:
        calls = {ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)}
        is_constant = isinstance(node, ast.Assign | ast.AnnAssign) and calls <= {"float", "namedtuple"}
        defines = is_constant or isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)
        if defines and _left_by(node, ast.walk(node)).isdisjoint(
            {"*", *vars(builtins)}
        ):  # it may still need a name of the program's
            attempts.append(f"try:\n exec({ast.unparse(node)!r})\nexcept Exception:\n pass")
    return "\n".join(attempts)


def _left_by(statement: ast.stmt, nodes: Iterable[ast.AST]) -> set[str]:
    """The names that later statements can use."""
    return {statement.name} if isinstance(statement, ast.FunctionDef | ast.ClassDef) else _bound(nodes)


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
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


def _imports(nodes: Nodes, solution: Code) -> Code:
    """MBPP's tests use what its solutions import. They must not take `math` or `Counter` from the program."""
    names = _names(nodes)
    owners = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    standard: Code = [ast.Import([ast.alias(name)]) for name in sorted((owners & sys.stdlib_module_names) - assigned)]
    imports = [node for node in solution if isinstance(node, ast.Import | ast.ImportFrom)]
    return standard + [node for node in imports if names & {a.asname or a.name for a in node.names}]


def _statements(code: str) -> Code:
    return tree.body if (tree := parse(code)) else []


def _nodes(code: list[Any]) -> Nodes:
    """The outermost first."""
    return list(ast.walk(ast.Module(code)))


def _names(nodes: Nodes) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _text(code: Iterable[ast.AST]) -> str:
    return "\n".join(map(ast.unparse, code))
