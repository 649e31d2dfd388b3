"""The program in a reply, and whether it passes its tests. Expected values never come within its reach."""

import builtins
import json
import math
import re
import sys
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest
from pathlib import Path

from rlmodules.envs.sandbox import Caps, Sandbox
from rlmodules.rewards import referee

CODE_OPEN, CODE_CLOSE = "<code>", "</code>"
PRELUDE = """import bisect, collections, fractions, functools, heapq, itertools, math, random, sys, time
from collections import Counter, OrderedDict, defaultdict, deque
from functools import lru_cache
from heapq import *
from itertools import accumulate, combinations, permutations, product
from math import ceil, cos, exp, floor, gcd, inf, log, log2, pi, sin, sqrt, tan
from typing import Dict, List, Optional, Set, Tuple
"""
"""What the starter code and the solutions of APPS's function-call problems take for granted."""

_FENCE = re.compile(r"^[ \t]*+```++[ \t]*+([\w+#-]*+)[ \t]*+$", re.MULTILINE)
_DEFINITION = re.compile(r"^[ \t]*(?:(?:async )?def|class) +(\w+)|^(\w+) *= *lambda\b", re.MULTILINE)
_BINDING = re.compile(r"^from (\w+).*|^\w+ *=", re.MULTILINE)
_EFFECT = re.compile(r"\b(?:def|class|import) |\b(?:print|write|writelines|exec) ?\(|(?<![=!<>])=(?!=)")
_TAG = re.compile(r"""<code(?: (?:class|lang|language)=["'][\w -]*["'])?>(?:python3?(?=\n))?""")
_CALL = re.compile(r"(?<![.\w])(\w+)\(")
_DECIMAL = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)


@dataclass(frozen=True)
class Suite:
    """A problem's tests, which are of one of three kinds."""

    runs: tuple[tuple[str, str], ...] = ()
    """Each standard input, with the output that it should give."""
    asserts: str = ""
    """Python code that uses the program's names."""
    redefined: tuple[str, ...] = ()
    """The built-in names, such as `sum`, by which `asserts` means a function of the program."""
    calls: str = ""
    """JSON text with `fn_name`, `inputs` and `outputs`. Its numbers may be too long for Python's default limit."""
    wrapped: bool = False
    """Whether outputs that are all lists of one stand for their contents."""
    given: str = field(default="", repr=False)
    """The part of `asserts` that the question shows as defined, and that the program may therefore use."""


def extract_program(reply: str) -> str | None:
    """The last one in code tags, or else in a fence. A block that only comments on an earlier one is passed over."""
    reply = reply.replace("\r\n", "\n")
    blocks = _fenced(reply)
    for tagged, closed, _ in (part.rpartition(CODE_CLOSE) for part in _TAG.split(reply)[1:]):
        lead, fence, _ = f"\n{tagged.lstrip()}".partition("\n```")
        if closed:  # a fence within the tags may lack its start or its end, and one within a string is none
            blocks += [lead, *_fenced(f"{tagged}\n```")] if fence and not re.search("'''|\"{3}", lead) else [tagged]
    program, defined, acted = "", set[str](), False
    for block in blocks:
        indented = block.removesuffix(block.lstrip()).rpartition("\n")[2]  # dedent also alters lines within strings
        block = (textwrap.dedent(block) if indented else block).strip()
        own = {*names for names in _DEFINITION.findall(block)} - {""}
        acts = bool(_EFFECT.search(block))
        if (acts or not acted) and not _is_example(block, own, defined):
            program, defined, acted = block, own - vars(builtins).keys(), acts
    return program or None


def _is_example(block: str, own: set[str], defined: set[str]) -> bool:
    """Whether it calls what an earlier block `defined`, and defines nothing of its `own` but tests."""
    lines = (line[0] for line in _BINDING.finditer(block) if not line[1] or line[1] in sys.stdlib_module_names)
    bound = own.union(*(re.findall(r"\w+|\*", line) for line in lines))
    only_tests = all(name.lower().startswith(("test", "setup")) for name in own)
    return only_tests and "*" not in bound and not defined.isdisjoint(set(_CALL.findall(block)) - bound)


def _fenced(text: str) -> list[str]:
    """The blocks of Python, or else those that name no language."""
    # A fence may follow the sentence that leads to it, and the closing one may follow the code.
    text = re.sub(r"(?<=[^`\n])(?=```\w*[ \t]*$)", "\n", text, flags=re.MULTILINE)
    fences, blocks = list(_FENCE.finditer(text)), defaultdict(list)
    for opening, closing in zip(fences[::2], fences[1::2], strict=False):
        blocks[re.sub("^py(thon)?3?$", "python", opening[1].lower())].append(text[opening.end() : closing.start()])
    return blocks["python"] or blocks[""]


def same_output(actual: str, expected: str, tolerance: float) -> bool:
    """Word by word and line by line. Only a number that is expected with a decimal point may be a little off."""
    ours, theirs = (text.strip().split("\n") for text in (actual, expected))
    if len(ours) != len(theirs):
        return False
    pairs = (zip_longest(a.split(), b.split(), fillvalue="") for a, b in zip(ours, theirs, strict=True) if a != b)
    return all(word == wanted or _close(word, wanted, tolerance) for line in pairs for word, wanted in line)


def _close(word: str, wanted: str, tolerance: float) -> bool:
    if not (tolerance and "." in wanted and _DECIMAL.fullmatch(wanted) and _DECIMAL.fullmatch(word)):
        return False
    return math.isfinite(float(word)) and math.isclose(float(word), float(wanted), rel_tol=tolerance, abs_tol=tolerance)


def passes(program: str, suite: Suite, caps: Caps, tolerance: float) -> bool:
    """It stops at the first test that fails."""
    with Sandbox(caps, {referee.PROGRAM: program}) as sandbox:
        if not suite.runs:
            command = ["python", "-P", "-s", "-c", _referee(), PRELUDE if suite.calls else suite.given]
            return sandbox.run(command, json.dumps(vars(suite) | {"tolerance": tolerance})).status == 0
        for stdin, expected in suite.runs:
            result = sandbox.run(["python", referee.PROGRAM], stdin, merge=False)
            if result.status or not same_output(result.output, expected, tolerance):
                return False
    return True


@cache
def _referee() -> str:
    return Path(referee.__file__).read_text()
