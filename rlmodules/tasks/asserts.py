"""A suite of asserts: what it takes from the program, what the program is given, and what the question shows."""

import ast
import builtins
import sys
from collections.abc import Collection, Iterable
from dataclasses import replace

from rlmodules.rewards.programs import Suite
from rlmodules.tasks.cells import parse, statements
from rlmodules.tasks.rows import Row
from rlmodules.tasks.scripts import Code, Nodes, checks_in, names_in, nodes_of, script_of


def asserts_of(
    row: Row, tests: str, setup: str, entry: str, reference: str, shown: int, libraries: Collection[str]
) -> tuple[Suite, str]:
    """The suite, and what the question must say about it. `entry` is the program's function, if the row names it."""
    if not ((tree := parse(tests)) and (prepared := parse(setup))):
        raise row.error("its tests are not valid Python.")
    solution = statements(reference)
    # HumanEval's tests call the helpers that its prompts define. The program's own could be made to fit its answers.
    body = str(row[column]).strip() if entry and (column := row.filled("canonical_solution")) else ""
    others = [node for node in solution if body and getattr(node, "name", None) != entry]
    helpers = [node for node in others if isinstance(node, ast.FunctionDef)]
    script = script_of(row, [*helpers, *prepared.body], tree.body, entry)
    nodes = nodes_of(script)
    script = [*_imports(nodes, solution), *_importable(row, script, names_in(nodes), libraries)]
    defined = {entry, *(node.name for node in solution if isinstance(node, ast.FunctionDef | ast.ClassDef))}
    redefined = tuple(sorted(defined & vars(builtins).keys()))
    suite = Suite(asserts=_text(script), redefined=redefined)
    if entry:
        prompt_lines = reference.rpartition(body)[0].count("\n") if body else 0
        prompted = [node for node in others if (node.end_lineno or 0) <= prompt_lines]
        return replace(suite, given=_definitions(prompted)), f"Write `{entry}`."
    if not (needed := _of_the_program(script, redefined)):  # every program would get the same verdict
        raise row.error("its tests use nothing of the program's. If it redefines a built-in, name that in entry_point.")
    # The tests name the function. One that is shown can be hard-coded, so the last is never shown.
    examples = checks_in(nodes)[:-1][:shown]
    if examples and needed & names_in(nodes_of([*prepared.body, *examples])):
        about = "\n".join(filter(None, ["It must pass tests such as:", setup, _text(examples)]))
        return replace(suite, given=_definitions(prepared.body)), about
    calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in needed)
    return suite, next((f"It is used like `{ast.unparse(call)}`." for call in calls), "")


def _importable(row: Row, script: Code, names: set[str], libraries: Collection[str]) -> Code:
    """Without the imports that the sandbox lacks, which the tests must then not use."""
    aliases = [(n, alias) for n in script if isinstance(n, ast.Import | ast.ImportFrom) for alias in n.names]
    for node, alias in aliases:
        module = (getattr(node, "module", None) or alias.name).partition(".")[0]
        if module in sys.stdlib_module_names or module in libraries:
            continue
        if _bound([alias]) & (names | {"*"}):
            raise row.error(
                f"its tests need '{module}'. Add a package to data.task.options.sandbox.libraries. "
                "The program's names need no import."
            )
        node.names.remove(alias)
    return [node for node in script if not isinstance(node, ast.Import | ast.ImportFrom) or node.names]


def _of_the_program(script: Code, redefined: Iterable[str]) -> set[str]:
    """The names that the tests use before they define them."""
    own, needed = vars(builtins).keys() - set(redefined), set()
    for statement in script:
        nodes = nodes_of([statement])
        loaded = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        bound = _bound(nodes)
        inner = set() if isinstance(statement, ast.Assign) else bound  # a value comes before its name
        needed |= loaded - inner - own
        own |= _left_by(statement, bound)
    return needed


def _definitions(setup: Code) -> str:
    """The imports, functions, classes and constants of `setup`, which are safe to run before the program too."""
    attempts = []
    for node in setup:
        calls = {ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)}
        is_constant = isinstance(node, ast.Assign | ast.AnnAssign) and calls <= {"float", "namedtuple"}
        defines = is_constant or isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)
        if defines and _left_by(node, _bound(ast.walk(node))).isdisjoint({"*", *vars(builtins)}):
            # It may still need a name of the program's.
            attempts.append(f"try:\n exec({ast.unparse(node)!r})\nexcept Exception:\n pass")
    return "\n".join(attempts)


def _left_by(statement: ast.stmt, bound: set[str]) -> set[str]:
    """Of the names `bound` within it, those that later statements can use."""
    return {statement.name} if isinstance(statement, ast.FunctionDef | ast.ClassDef) else bound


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
    names = names_in(nodes)
    owners = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    standard: Code = [ast.Import([ast.alias(name)]) for name in sorted((owners & sys.stdlib_module_names) - assigned)]
    imports = [node for node in solution if isinstance(node, ast.Import | ast.ImportFrom)]
    return standard + [node for node in imports if names & {a.asname or a.name for a in node.names}]


def _text(code: Iterable[ast.AST]) -> str:
    return "\n".join(map(ast.unparse, code))
