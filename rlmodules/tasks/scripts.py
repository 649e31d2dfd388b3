"""Tests in Python as one script that runs them all: asserts, test functions, test classes or HumanEval's `check`."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rlmodules.tasks.cells import statements
from rlmodules.tasks.rows import Row

Code = list[ast.stmt]
Nodes = list[ast.AST]
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_GUARD = re.compile(r"__name__ == '__main__'|'__main__' == __name__")
_RUNNER = re.compile(r"(?:raise )?(?:[\w.]+\()?(?:unittest|pytest)\.(?:main|TextTestRunner)\(")


def script_of(row: Row, setup: Code, tests: Code, entry: str) -> Code:
    """Refuses tests that never run or cannot fail, since a wrong program would pass them."""
    guards = [node for node in tests if isinstance(node, ast.If) and _GUARD.fullmatch(ast.unparse(node.test))]
    tests = _without_runners([node for node in tests if node not in guards])
    script = [*setup, *tests]
    main = _without_runners([*guard.body for guard in guards])
    if not _is_about_tests(main, script):
        main = []
    live = _reached(script + main)
    starts = statements("\n".join(_starts(row, script + main, live, entry)))
    script += starts + main  # which may end the process
    live = _reached(script) if starts else live
    names = names_in(live)
    for node in tests + main:
        if isinstance(node, Definition) and node.name not in names and _is_test(node):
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


def _is_test(node: Definition) -> bool:
    """Unlike a helper, which may go unused."""
    if isinstance(node, ast.ClassDef):
        tests = _is_found(node) or any(getattr(method, "name", "").startswith("test") for method in node.body)
    else:
        tests = node.name == "check" or node.name.startswith("test") or not node.args.args
    return tests and bool(checks_in(nodes_of([node])))


def _is_about_tests(main: Code, script: Code) -> bool:
    """What stands under a main guard may also be a demonstration, or a runner."""
    nodes, defined = nodes_of(main), {node.name for node in script if isinstance(node, Definition)}
    return bool(checks_in(nodes) or names_in(nodes) & defined) or any(isinstance(node, ast.Raise) for node in nodes)


def _without_runners(tests: Code) -> Code:
    """The program's names need no import either."""

    def is_needless(node: ast.stmt) -> bool:
        if isinstance(node, ast.ImportFrom):
            return node.module == "solution" and not any(name.asname for name in node.names)
        return isinstance(node, ast.Expr | ast.Raise) and bool(_RUNNER.match(ast.unparse(node)))

    return [node for node in tests if not is_needless(node)]


def _reached(script: Code) -> Nodes:
    """The nodes of its top level, and of each definition that those name."""
    waiting = defaultdict[str | None, Code](list)
    for statement in script:
        waiting[statement.name if isinstance(statement, Definition) else None].append(statement)
    nodes = nodes_of(waiting[None])
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in waiting:
            nodes.extend(nodes_of(waiting.pop(node.id)))
    return nodes


def _starts(row: Row, script: Code, live: Nodes, entry: str) -> Iterator[str]:
    """Calls of the tests that are left for a runner to find."""
    tried = set(nodes_of([node for node in live if isinstance(node, ast.Try)]))  # their failures may be swallowed
    called = names_in([node.func for node in live if isinstance(node, ast.Call) and node not in tried])
    cases, members = {"TestCase"}, dict[str, list[ast.FunctionDef]]()
    for node in script:
        match node:
            case ast.FunctionDef(name="check") if entry and "check" not in names_in(nodes_of(script)):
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
                elif _is_found(node):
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
