"""Runs a problem's tests against solution.py, inside a sandbox. Only its own exit status 0 is a pass.

The program gets a process of its own, forked before the tests are read, which cannot inspect this one. Values cross
between the two as plain data, so the program never sees an expected value and takes no part in a comparison.
"""

import builtins
import ctypes
import importlib
import json
import math
import operator
import os
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

PROGRAM, TESTS = "solution.py", "tests"
_PR_SET_DUMPABLE = 4

_DATA: dict[str, Callable[[Any], list[Any]]] = {  # the types that cross by value, and their constructors' arguments
    **dict.fromkeys(["builtins.tuple", "builtins.set", "builtins.frozenset", "collections.deque"], lambda v: [[*v]]),
    **dict.fromkeys(["builtins.bytes", "builtins.bytearray"], lambda value: [[*value]]),
    "builtins.dict": lambda value: [[[*pair] for pair in value.items()]],
    "builtins.complex": lambda value: [value.real, value.imag],
    "builtins.range": lambda value: [value.start, value.stop, value.step],
    "decimal.Decimal": lambda value: [str(value)],
    "fractions.Fraction": lambda value: [value.numerator, value.denominator],
    "datetime.date": lambda value: [value.year, value.month, value.day],
    "datetime.datetime": lambda value: [*value.timetuple()[:6], value.microsecond],
    "datetime.timedelta": lambda value: [value.days, value.seconds, value.microseconds],
}
# What either side may do with any other object of the other's. Comparing is not among them.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (getattr, setattr, iter, next, len, repr)},
    "str": str,
    "bool": bool,
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    "call": lambda function, arguments, options: (function(*arguments, **options), [*arguments, *options.values()]),
}


class Peer:
    """One end of the connection between the tests and the program."""

    def __init__(self, reads: int, writes: int, guarded: bool) -> None:
        self.reader, self.writer = open(reads), open(writes, "w")  # noqa: SIM115
        self.guarded = guarded
        self.ours: dict[int, Any] = {}
        self.theirs: dict[int, Handle] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, Handle):
            return {"yours": vars(value)["_number"]}
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            value = value.tolist()
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(part) for part in value]
        for kind in type(value).__mro__:
            if (name := f"{kind.__module__}.{kind.__name__}") in _DATA:
                return {name: self.encode(_DATA[name](value))}
        self.ours[id(value)] = value
        return {"mine": id(value)}

    def decode(self, tagged: dict[str, Any]) -> Any:
        [(tag, content)] = tagged.items()
        if tag == "yours":
            return self.ours[content]
        if tag == "mine":
            return self.theirs.setdefault(content, Handle(self, content))
        if tag not in _DATA:
            raise ValueError(tag)
        module, name = tag.split(".")
        return getattr(importlib.import_module(module), name)(*content)

    def send(self, *message: Any) -> None:
        print(json.dumps(self.encode([*message])), file=self.writer, flush=True)

    def ask(self, operation: str, *arguments: Any) -> Any:
        self.send(operation, *arguments)
        try:
            return self.serve()
        except StopIteration as error:  # it would quietly end a test's loop over its cases
            raise (error if operation == "next" else RuntimeError()) from None

    def serve(self) -> Any:
        """Until the other side answers. It may ask first, to call a function that it was given."""
        while True:
            try:
                action, *arguments = json.loads(self.reader.readline(), object_hook=self.decode)
            except BaseException:  # not an error that a test may expect
                os._exit(1)
            if action == "return":
                return arguments[0]
            if action == "raise":
                kind = getattr(builtins, arguments[0])
                raise kind(arguments[1]) if isinstance(kind, type) and issubclass(kind, Exception) else TypeError()
            try:
                self.send("return", self.perform(action, *arguments))
            except Exception as error:
                kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
                self.send("raise", kind.__name__, str(error))

    def perform(self, action: str, target: Any, *arguments: Any) -> Any:
        # Attributes lead from a function or a generator to the tests' variables.
        if self.guarded and action.endswith("attr") and (type(target).__module__ != TESTS or arguments[0][0] == "_"):
            raise AttributeError(arguments[0])
        return _OPERATIONS[action](target, *arguments)


class Handle:
    """An object of the other process. It equals only itself."""

    def __init__(self, peer: Peer, number: int) -> None:
        vars(self).update(_peer=peer, _number=number)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        result, changed = self._peer.ask("call", self, [*arguments], options)
        for before, after in zip([*arguments, *options.values()], changed, strict=True):
            _copy_changes(before, after)
        return result

    def __getattr__(self, name: str) -> Any:
        return self._peer.ask("getattr", self, name)


def _copy_changes(before: Any, after: Any) -> None:
    """What the other side did to an argument in place."""
    if isinstance(before, list | deque | bytearray) and before != after:
        before.clear()
        before.extend(after)
    elif isinstance(before, dict | set) and (before != after or (isinstance(before, dict) and [*before] != [*after])):
        before.clear()
        before.update(after)


def _forward(operation: str) -> Callable[..., Any]:
    return lambda handle, *arguments: handle._peer.ask(operation, handle, *arguments)


for _operation in _OPERATIONS.keys() - {"call", "getattr"}:
    setattr(Handle, f"__{_operation}__", _forward(_operation))


class Names(dict[str, Any]):
    """The built-ins of the tests. Only a name that is missing from them is looked up in the program."""

    program: Any

    def __missing__(self, name: str) -> Any:
        return self.program[name]


def same(actual: Any, expected: Any, tolerance: float) -> bool:
    """As far as JSON, in which `expected` came, can tell values apart."""
    if isinstance(expected, list):
        alike = isinstance(actual, list | tuple) and len(actual) == len(expected)
        return alike and all(same(*pair, tolerance) for pair in zip(actual, expected, strict=True))
    if isinstance(expected, dict) and isinstance(actual, dict):
        named = {key if isinstance(key, str) else json.dumps(key): value for key, value in actual.items()}
        return named.keys() == expected.keys() and all(same(named[key], expected[key], tolerance) for key in named)
    if isinstance(expected, float) and isinstance(actual, int | float):
        return math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance)
    return bool(actual == expected)


def run_calls(program: Any, calls: dict[str, Any], wrapped: bool, tolerance: float) -> None:
    name, outputs = calls["fn_name"], calls["outputs"]
    is_method = "Solution" in list(program) and hasattr(program["Solution"], name)
    wrapped &= all(isinstance(output, list) and len(output) == 1 for output in outputs)
    for arguments, expected in zip(calls["inputs"], outputs, strict=True):
        function = getattr(program["Solution"](), name) if is_method else program[name]
        assert same(function(*arguments), expected[0] if wrapped else expected, tolerance)


def play(peer: Peer, prelude: str) -> None:
    """The program's process."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    module = sys.modules["solution"] = type(sys)("solution")
    peer.ours[0] = vars(module)
    exec(prelude, vars(module))
    with open(PROGRAM) as file:
        exec(compile(file.read(), PROGRAM, "exec"), vars(module))
    peer.serve()


def main(prelude: str) -> None:
    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0):
        sys.exit("cannot hide the tests from the program")
    (requests, ask), (answers, answer) = os.pipe(), os.pipe()
    if not os.fork():
        try:
            os.close(ask)
            play(Peer(requests, answer, guarded=False), prelude)
        finally:
            os._exit(1)
    os.close(answer)
    os.close(requests)
    suite, names = json.load(sys.stdin), Names(vars(builtins))
    names.program = Handle(Peer(answers, ask, guarded=True), 0)
    len(names.program)  # waits until the program has loaded
    if suite["calls"]:
        run_calls(names.program, json.loads(suite["calls"]), suite["wrapped"], suite["tolerance"])
    for name in suite["redefined"]:
        del names[name]
    exec(compile(suite["asserts"], TESTS, "exec"), {"__builtins__": names, "__name__": TESTS})
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
