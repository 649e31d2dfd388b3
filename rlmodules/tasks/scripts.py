"""Tests in Python as one script that runs them all: asserts, test functions, test classes or HumanEval's `check`."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from rlmodules.tasks.cells import statements
from rlmodules.tasks.rows import Row

Code = list[ast.stmt]
Nodes = list[ast.AST]
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_GUARD = re.compile(r"__name__ == '__main__'|'__main__' == __name__")
_RUNNER = re.compile(r"(?:[\w.]+\()?(?:unittest|pytest)\.main\(")


def script_of(row: Row, setup: Code, tests: Code, entry: str) -> Code:
    """Refuses tests that never run or cannot fail, since a wrong program would pass them."""
    found = {node.name for node in tests if isinstance(node, Definition) and _is_found(node)}
    others: Code = [node for node in (*setup, *tests) if isinstance(node, Definition) and node.name not in found]
    tests = list(_without_runners(tests, others))
    script = [*setup, *tests]
    live = _reached(script)
    if starts := statements("\n".join(_starts(row, script, live, entry))):
        live = _reached(script := script + starts)
    names = names_in(live)
    for node in tests:
        if isinstance(node, Definition) and node.name not in names and checks_in(nodes_of([node])):
            is_helper = not (isinstance(node, ast.ClassDef) or node.name.startswith(("test", "check")))
            if not is_helper:
                raise row.error(f"nothing runs the asserts in {node.name}. Call it in the tests.")
        for test in node.body if isinstance(node, ast.FunctionDef) else [node]:
            match test:
                case ast.Expr(ast.Compare()) | ast.Assert(ast.Tuple([_, *_])):
                    raise row.error(f"the test `{ast.unparse(test):.80}` cannot fail.")
    if not checks_in(live):
        raise row.error("its tests run no assert.")
    return script


def _is_found(node: Definition) -> bool:
    """Whether a runner would start it unasked."""
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or any(ast.unparse(base).endswith("TestCase") for base in node.bases)
    return node.name.startswith("test") and len(node.args.args) == len(node.args.defaults)


def _without_runners(tests: Code, others: Code) -> Iterator[ast.stmt]:
    """The program's names need no import. A main guard stays only if it leads to asserts that no runner would find."""
    for node in tests:
        match node:
            case ast.If() if _GUARD.fullmatch(ast.unparse(node.test)):
                if checks_in(_reached(others + node.body)):
                    yield from _without_runners(node.body, others)
            case ast.ImportFrom(module="solution") if not any(name.asname for name in node.names):
                pass
            case ast.Expr() if _RUNNER.match(ast.unparse(node)):
                pass
            case _:
                yield node


def _reached(script: Code) -> Nodes:
    """The nodes of its top level, and of each definition that those name."""
    waiting = {node.name: node for node in script if isinstance(node, Definition)}
    nodes = nodes_of([node for node in script if not isinstance(node, Definition)])
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in waiting:
            nodes.extend(ast.walk(waiting.pop(node.id)))
    return nodes


def _starts(row: Row, script: Code, live: Nodes, entry: str) -> Iterator[str]:
    """Calls of the tests that are left for a runner to find."""
    names, called = names_in(live), names_in([node.func for node in live if isinstance(node, ast.Call)])
    cases, members = {"TestCase"}, dict[str, list[ast.FunctionDef]]()
    for node in script:
        match node:
            case ast.FunctionDef(name="check") if entry and "check" not in names:
                yield f"check({entry})"
            case ast.FunctionDef(name=name) if _is_found(node) and name not in called:
                yield f"{name}()"
            case ast.ClassDef(name=name):
                bases = [ast.unparse(base).split(".")[-1] for base in node.bases]
                members[name] = [*members.get(base, ()) for base in bases]
                members[name] += [method for method in node.body if isinstance(method, ast.FunctionDef)]
                methods = [method for method in members[name] if method.name.startswith("test")]
                if cases.intersection(bases):
                    cases.add(name)
                    suite = f"unittest.defaultTestLoader.loadTestsFromTestCase({name})"
                    if methods:
                        yield f"if not {suite}.run(unittest.TestResult()).wasSuccessful(): raise AssertionError"
                elif _is_found(node) and name not in called:
                    takes_more = any(len(method.args.args) > 1 + len(method.args.defaults) for method in methods)
                    if takes_more or any(method.name.startswith("setup") for method in members[name]):
                        raise row.error(f"{name} needs pytest's fixtures. Write it as a unittest.TestCase.")
                    yield from (f"{name}().{method.name}()" for method in methods)


def nodes_of(code: list[Any]) -> Nodes:
    """The outermost first."""
    return list(ast.walk(ast.Module(code)))


def names_in(nodes: Nodes) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def checks_in(nodes: Nodes) -> Nodes:
    """The asserts, with those of unittest and mock."""
    return [
        node
        for node in nodes
        if isinstance(node, ast.Assert)
        or (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr.startswith("assert"))
    ]
