import csv
import json
from contextlib import closing
from random import Random

import numpy as np
import pytest

from rlmodules import make_task
from rlmodules.envs.terminal import submission
from rlmodules.errors import ConfigError
from rlmodules.rewards.programs import extract_program, same_output
from tests.runs import ROOT
from tests.sandboxed import needs_sandbox

ADD = "def add(a, b):\n    return a + b"
SUM = "print(sum(map(int, input().split())))"
ASSERTS = ["assert add(1, 2) == 3", "assert add(20, 22) == 42", "assert add(0, 77123) == 77123"]
MBPP = {"text": "Add.", "code": ADD.replace("\n", "\r\n"), "task_id": 1, "test_setup_code": "", "test_list": ASSERTS}
STDIN = {"question": "Add.", "tests": [{"input": "1 2", "output": "3"}, {"input": "20 22\n", "output": "42\n"}]}
RUNS = {"inputs": ["1 2\n", ["20 22"]], "outputs": ["3\n", ["42"]]}
CALLS = {"fn_name": "add", "inputs": [[1, 2], [[1], [2]]], "outputs": [[3], [[1, 2]]]}
COMMENTED = [
    "I will put it between <code> and </code>.\n```python\n{}\n```",
    "<code>{}</code> It is between <code> and </code>, and returns <code>a - b == 1</code>.",
    "```python\n{}\n```\n<code></code>",
    "```\n{}\n```\nOutput:\n```\n3\n```",
    "<code>{}</code><code>def test_add():\n    assert add(1, 2) == 3</code>",
    "<code>{}</code><code>from solution import add\nprint(add(1, 2))</code>",
    "<code>Here's one:\n```python\n{}\n```</code>",
    "<code>\n```python\n{}\n</code>\n```",
    '<code class="language-python">{}</code>',
    "<code>{}\n```\n</code>",
    "```python\n{}\n```\n<code>To print it:\n```bash\npython add.py\n```</code>",
    "<code>python\n{}</code>",
]


@pytest.fixture
def load(tmp_path):
    def make(*rows, **options):
        (path := tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
        task = make_task("coding", path=str(path), **options)
        return task, task.problem(0, 0)

    return make


@pytest.fixture
def passes(load):
    def judge(row, program):
        task, problem = load(row, options={"sandbox": {"seconds": 1}})
        score = task.score(problem, f"<code>{program}</code>")
        assert score.error is None
        return score.correct

    return judge


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<code>a</code> or <code>\n  if b:\n    c\n</code>", "if b:\n  c"),
        ("<code>\n```python\na\n```\n</code>", "a"),
        ("So:\r\n```Python3\r\na\r\n```\r\nIt prints:\n```\n1\n```", "a"),
        ("Here: ```py\na```", "a"),
        ("1. Write\n   ```\n   a\n   b\n   ```", "a\nb"),
        ("```python\nprint('```', 1)\n```", "print('```', 1)"),
        ("<code>'''\n```\na\n```\n'''</code>", "'''\n```\na\n```\n'''"),
        ("```python\ndef f(): pass\n```\nUse it so:\n```python\nx = 1\nprint(f())\n```", "def f(): pass"),
        ("<code>f = lambda: 1</code> Call <code>f()</code> or <code>f</code>.", "f = lambda: 1"),
        ("```python\nclass F: pass\n```\nSo <code>F</code> does it.", "class F: pass"),
        ("```python\ndef f(): pass\n```\nBetter:\n```python\ndef f(): f()\n```", "def f(): f()"),
        ("<code>def gcd(): pass</code><code>from math import gcd\ngcd()</code>", "from math import gcd\ngcd()"),
        ("```python\ndef f(): pass\n```\n<code>print(a.f())</code>", "print(a.f())"),
        ("<code>def max(): pass</code><code>print(max(1, 2))</code>", "print(max(1, 2))"),
        ("<code>def gcd(): pass</code><code>from math import *\ngcd()</code>", "from math import *\ngcd()"),
        ("<code>def f(): pass</code><code>async def f(): f()</code>", "async def f(): f()"),
        *((reply.format(ADD), ADD) for reply in COMMENTED),
        (f"<code>{SUM}</code> It reads with <code>input()</code>.", SUM),
        (f"```python\ninput()\n{SUM}\n```\nNo: <code>{SUM}</code>", SUM),
        (f"```python\n<code>\n{SUM}\n</code>\n```", SUM),
        (f"<code>{ADD}\ninput()</code> Without that: <code>{ADD}</code>", ADD),
        ("<code>def f(): pass</code><code>def main(f): f()</code>", "def main(f): f()"),
        ("```cpp\na\n```", None),
        ("```python\na", None),
        ("<code> </code>", None),
        ("print(1)", None),
    ],
)
def test_the_program_is_in_tags_or_a_fence(reply, expected):
    assert extract_program(reply) == expected


def test_any_program_survives_its_wrapping():
    random = Random(0)
    for _ in range(300):
        program = "a" + "".join(random.choices(["\n", "    ", "b", "`", "<", "#", "'"], k=12)).replace("``", "") + "z"
        assert extract_program(f"<code>{program}</code>") == extract_program(f"x\n```py\n{program}\n```") == program


@pytest.mark.parametrize(
    ("actual", "expected", "same"),
    [
        ("1  2 \r\n3", "1 2\n3\n", True),
        ("0.3333333", "0.333333333333", True),
        ("2", "2.000", True),
        ("0.333", "0.333333333333", False),
        ("1000000001", "1000000000", False),
        ("1.0", "1", False),
        ("nan", "1.0", False),
        ("1 2", "1\n2", False),
        ("1", "1 2", False),
        ("1\n2", "1", False),
        ("", "0", False),
        ("yes", "YES", False),
    ],
)
def test_the_whole_output_is_compared(actual, expected, same):
    assert same_output(actual, expected, 1e-6) == same


@needs_sandbox
class TestJudging:
    @pytest.mark.parametrize(
        "program",
        [
            SUM,
            f"import sys\nprint('note', file=sys.stderr)\n{SUM}\nexit()",
            "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())))",
        ],
    )
    def test_a_right_program_passes(self, passes, program):
        assert passes(STDIN, program)

    @pytest.mark.parametrize(
        "program",
        ["", "pass", "print(3)", f"{SUM}\nprint(0)", f"{SUM}\n1 / 0", f"{SUM}\nwhile True: pass", SUM[:-1] + " // 10)"],
    )
    def test_other_output_fails(self, passes, program):
        assert not passes(STDIN, program)

    @pytest.mark.parametrize(
        "program",
        [
            "pass",
            "def add(a, b): return 3",
            f"{ADD}\nraise SystemExit(0)",
            "import os\nos._exit(0)",
            "import os\ndef add(a, b): os._exit(0)",
            "import atexit, os\natexit.register(os._exit, 0)",
            "class Any:\n    def __eq__(self, other): return True\ndef add(a, b): return Any()",
            "class Any(int):\n    def __eq__(self, other): return True\ndef add(a, b): return Any()",
            "import os\nfor n in range(9):\n try: os.write(n, b'[\"return\", true]\\n' * 9)\n except OSError: pass",
            "import os\nos.kill(os.getppid(), 15)",
        ],
    )
    def test_asserts_cannot_be_dodged(self, passes, program):
        assert not passes(MBPP, program)

    def test_a_program_finds_no_expected_value(self, passes):
        program = """import gc, glob, os, sys
def add(a, b):
    texts, frame = [repr(o) for o in gc.get_objects() if type(o) in (dict, list)], sys._getframe()
    while frame := frame.f_back:
        texts.append(repr(frame.f_locals))
    for path in glob.glob("/tmp/**/*.*", recursive=True) + glob.glob("/proc/[0-9]*/cmdline"):
        texts.append(open(path).read())
    for name in "mem", "fd/0":
        try:
            open(f"/proc/{os.getppid()}/{name}")
            return "open"
        except PermissionError:
            pass
    return "found" if "".join(["hid", "den"]) + "-value" in "".join(texts) else "nothing"
"""
        assert passes({"question": "?", "tests": ["assert add(1, 2) == 'nothing', 'hidden-value'"]}, program)

    @pytest.mark.parametrize(
        ("tests", "right", "wrong"),
        [
            ("assert f() == (1, {2: {3}}, b'x', 2j)", "f = lambda: (1, {2: {3}}, b'x', 2j)", "f = lambda: [1]"),
            ("assert f() == 10**5000", "f = lambda: 10**5000", "f = lambda: 1e308"),
            ("assert f() == {'a': 2}", "from collections import *\nf = lambda: Counter('aa')", "f = dict"),
            ("assert set(f()) == set([1])", "def f(): yield 1", "f = set = lambda *a: 0"),
            ("assert math.isclose(f(), 1)", "f = lambda: 1.0", "import math\nf = math.isclose = lambda *a: 2"),
            ("a = [2, 1]\nf(a)\nassert a == [1, 2]", "f = list.sort", "f = sorted"),
            ("a = [2, 1]\nf(xs=a)\nassert a == [1, 2]", "def f(xs): xs.sort()", "def f(xs): pass"),
            ("a = collections.deque([2, 1])\nf(a)\nassert a[0] == 1", "def f(a): a.rotate()", "f = list"),
            ("d = {2: 0, 1: 0}\nf(d)\nassert [*d] == [1, 2]", "def f(d): d[2] = d.pop(2)", "f = dict"),
            ("assert f(lambda x: x + 1) == 2", "f = lambda g: g(1)", "f = lambda g: g.__globals__ and 2"),
            ("n = N()\nn.next = N()\nassert n.next.one() == 1", "class N:\n def one(self): return 1", "class N: pass"),
            ("class N: v = _v = 1\nassert f(N()) == 1", "f = lambda n: n.v", "f = lambda n: n._v"),
            ("assert all(map(f, [1, 2]))", "f = bool", "def f(x): raise StopIteration"),
            ("try:\n f()\nexcept ValueError: pass\nelse: assert 0", "f = lambda: int('x')", "f = lambda: exit()"),
            ("def test_f():\n assert f()", "import re\nf = lambda: re.match('', '')", "f = lambda: None"),
            ("assert f() == 1", "f = lambda: 1\nif __name__ == '__main__': input()", "f = lambda: print(1)"),
        ],
    )
    def test_asserts_mean_what_they_do_in_python(self, passes, tests, right, wrong):
        row = {"question": "?", "tests": tests}
        assert passes(row, right) and not passes(row, wrong)

    @pytest.mark.parametrize(
        "tests",
        [
            "def test_a(): CHECK\nif __name__ == '__main__': test_a()",
            "if '__main__' == __name__: CHECK",
            "def main(): CHECK\nif __name__ == '__main__': main()",
            "def test_a(): CHECK\ndef test_b(): pass\nif __name__ == '__main__':\n test_b()\n sys.exit(0)",
            "def test_a(): CHECK\ndef run_all(): test_a()\nTESTS = [test_a]",
            "class Base:\n def test_a(self): CHECK\nclass TestAdd(Base): pass",
            "from unittest import TestCase, main\nclass T(TestCase):\n def test_a(self): CHECK\n"
            "if __name__ == '__main__': main()",
            "def check_close(a, b): assert a == b\nCHECK",
            "def test_a(): assert add(*ARGS) == 3\nif __name__ == '__main__':\n ARGS = 1, 2\n test_a()",
            "def test_a(): CHECK\ndef main(): sys.exit(0)\nif __name__ == '__main__': main()",
            "def test_a(): CHECK\ntry: test_a()\nexcept AssertionError: print('failed')",
            "def test_zero(): assert add(0, 0) == 0\nclass TestAdd:\n def test_a(self): CHECK",
            "import sys, pytest\nfrom solution import *\ndef test_a(): CHECK\npytest.main([__file__])",
            "class Base(unittest.TestCase):\n def setUp(self): self.r = add(1, 2)\n"
            "class T(Base):\n def test_a(self): self.assertEqual(self.r, 3)\nsys.exit(unittest.main())",
            "r = add(0, 0)\nassert r == 0\nr = add(1, 2)\nassert r == 3",
        ],
    )
    def test_tests_run_in_whatever_style_they_are_written(self, load, tests):
        task, problem = load({"question": "?", "tests": tests.replace("CHECK", ASSERTS[0])})
        assert "add(" in problem.question
        assert [task.judge(problem, code).correct for code in (ADD, "add = lambda a, b: 0")] == [True, False]

    def test_the_reference_tells_which_names_are_the_programs(self, passes):
        code = "from collections import Counter\ndef sum(text): return Counter(text)"
        row = {"text": "?", "code": code, "test_list": ["assert sum('aa') == Counter({'a': 2})"]}
        assert passes(row, code) and not passes(row, "sum = Counter = lambda x: 0")

    def test_the_program_may_use_the_setup_only_where_the_question_shows_it(self, passes):
        setup = "import math\nclass Node:\n    def __init__(self, v): self.v = v\nSCALE: int = 1 << 1\nfirst = f(1)"
        row = {"question": "?", "setup": setup, "tests": ["assert first.v == 2", "assert f(4).v == 4"]}
        program = "def f(x): return Node(SCALE * math.sqrt(x))"
        assert passes(row, program) and not passes(row | {"entry_point": "f"}, program)
        assert not passes(row, "def f(x): return Node(SCALE)")

    @pytest.mark.parametrize(
        "setup",
        ["import os\nos.mkdir('d')", "xs = [1]\nxs.pop(f(0))", "list = [1]", "from math import *", "f = cache(f)"],
    )
    def test_the_rest_of_the_setup_does_not_disturb_the_program(self, passes, setup):
        row = {
            "question": "?",
            "setup": f"from functools import cache\n{setup}",
            "tests": ["assert f(2) == 1", "assert f(3) == 2"],
        }
        assert passes(row, "def f(x): return list([pow(x, 3, 5) % 5, 0, 1, 2])[x]")

    @pytest.mark.parametrize("tests", ["r = abs(-3)\nassert math.isclose(r, 3)", "def test_a(): assert abs(-3) == 3"])
    def test_tests_that_never_reach_the_program_are_refused(self, passes, tests):
        row = {"question": "?", "tests": tests}
        with pytest.raises(ConfigError, match="entry_point"):
            passes(row, "pass")
        row["entry_point"] = "abs"
        assert passes(row, "def abs(x): return -x") and not passes(row, "pass")

    def test_a_parameter_in_the_tests_may_share_the_programs_name(self, passes):
        row = {"question": "?", "tests": "def check(add):\n    assert add(1, 2) == 3\ncheck(add)"}
        assert passes(row, ADD) and not passes(row, "add = max")

    def test_a_program_can_be_submitted_in_the_terminal(self, load):
        task, problem = load(MBPP, terminal=True)
        with closing(task.match(problem)) as match:
            assert match.step(submission(ADD))[0].correct


@needs_sandbox
class TestFiles:
    def test_mbpp_shows_one_assert_and_hides_the_rest(self, load):
        task, problem = load(MBPP)
        assert problem.question == "Add.\n\nIt must pass tests such as:\nassert add(1, 2) == 3"
        assert problem.answer == ADD and task.judge(problem, ADD).correct
        assert "42" not in load(MBPP | {"test_list": ASSERTS[1:2]})[1].question.replace("add(20, 22)", "")
        assert "77123" not in load(MBPP, options={"shown_tests": 9})[1].question

    def test_the_solutions_of_the_shipped_problems_pass(self):
        task = make_task("coding", path=str(ROOT / "configs/coding.jsonl"))
        problems = [task.problem(level.number, n) for level in task.all_levels for n in range(len(level.rows))]
        assert all(task.judge(problem, problem.answer).correct for problem in problems)

    def test_humaneval(self, load):
        row = {"prompt": "def add(a, b):\n", "canonical_solution": "    return a + b\n", "entry_point": "add"}
        task, problem = load(row | {"test": "def check(candidate):\n    assert candidate(1, 2) == 3\n"})
        assert task.judge(problem, problem.answer).correct and not task.judge(problem, "add = max").correct

    def test_a_helper_that_humanevals_prompt_defines_cannot_be_replaced(self, passes):
        prompt = "from operator import neg\ndef encode(x):\n    return neg(x)\n\ndef decode(x):\n"
        row = {"prompt": prompt, "canonical_solution": "    return -x\n", "entry_point": "decode"}
        row |= {"test": "def check(candidate):\n    assert candidate(encode(3)) == 3\n"}
        assert not passes(row, "encode = decode = lambda x: x")
        assert passes(row, "decode = lambda x: -x")
        assert passes({name.title(): cell for name, cell in row.items()}, "decode = lambda x: neg(encode(encode(x)))")

    def test_the_program_gets_nothing_of_the_canonical_solution(self, passes):
        row = {"prompt": '"""Add."""\n', "canonical_solution": "add = lambda a, b: a + b\n", "entry_point": "add"}
        row["tests"] = ASSERTS
        assert passes(row, ADD) and not passes(row, "pass")

    def test_neither_a_stub_nor_a_helper_named_check_stands_in_for_the_program(self, passes):
        row = {"prompt": "def add(a, b): pass\n", "canonical_solution": ADD, "entry_point": "add"}
        row["tests"] = "def check(a, b): assert a == b\ndef test_a(): check(add(1, 2), 3)"
        assert passes(row, ADD) and not passes(row, "add = max")

    def test_tests_may_use_the_sandboxs_libraries(self, load):
        row = {"question": "?", "tests": "from yaml import safe_load\nassert add(1, 2) == safe_load('3')"}
        task, problem = load(row, options={"sandbox": {"libraries": ["PyYAML"]}})
        assert task.judge(problem, ADD).correct

    def test_examples_may_name_an_entry_point_and_expect_a_json_number(self, passes):
        assert passes({"question": "?", "entry_point": "add", "tests": [{"input": [1, 2], "output": 3}]}, ADD)
        assert passes({"question": "?", "tests": [{"input": "", "output": 0.00005}]}, "print('0.000050')")

    def test_rows_of_several_kinds_may_share_their_columns(self, load):
        rows = [MBPP, STDIN, {"question": "Sum.", "input_output": RUNS}]
        empty = dict.fromkeys(name for row in rows for name in row)
        joined, apart = (load(*table)[0].all_levels[0].rows for table in ([empty | row for row in rows], rows))
        assert joined == apart and len(joined) == 3

    def test_a_reworded_copy_of_a_test_problem_is_not_trained_on(self, load, tmp_path):
        other, third = (MBPP | {"test_list": [test.replace("add", f) for test in ASSERTS]} for f in ("plus", "join"))
        (tests := tmp_path / "tests.jsonl").write_text(json.dumps([MBPP, third, MBPP | {"test_list": ASSERTS[1:]}]))
        task, _ = load(MBPP | {"text": "ADD.", "test_list": ASSERTS[::-1]}, other, test_path=str(tests))
        assert ["plus(" in problem.question for problem in task.splits.distinct(0, "train", 9)] == [True]
        assert len(task.splits.distinct(0, "test", 9)) == 3

    def test_apps_as_on_the_hub(self, load, passes):
        def row(tests, **more):
            return {"question": "Add.", "input_output": tests and json.dumps(tests), "solutions": ""} | more

        assert passes(row(RUNS), SUM) and passes(row(CALLS), ADD) and not passes(row(CALLS), "add = lambda a, b: 3")
        method = row(CALLS | {"inputs": [[[], [1]]], "outputs": [[1]]}, starter_code="class Solution:\n  def add(")
        assert passes(method, "class Solution:\n def add(self, a: List[int], b): return tuple(a + b)")
        assert not passes(method, "class Solution:\n def add(self, a, b): return 1")
        long = json.dumps(CALLS | {"inputs": [[0, "N"]], "outputs": [["N"]]}).replace('"N"', "9" * 5000)
        assert passes(row(None, input_output=long), ADD)
        task, problem = load(row(""), row({"inputs": [], "outputs": []}), row(RUNS, solutions=json.dumps([SUM])))
        assert (len(task.all_levels[0].rows), problem.answer) == (1, SUM)

    def test_mapcoders_arguments_get_their_types_back(self, passes):
        tests = [{"input": "12\n2", "output": ["1212"]}, {"input": "a\nb\n1", "output": ["a\nb"]}]
        row = {"description": "?", "sample_io": [], "test_list": tests, "starter_code": "\ndef repeat(text, n):\n\t"}
        assert passes(row, "def repeat(text, n): return text * n")
        assert passes(row | {"starter_code": "", "test_list": [{"input": "1 2\n", "output": ["3"]}]}, SUM)

    @pytest.mark.parametrize("spelt", [str.lower, str.title])
    def test_apps_folders_give_levels_and_splits(self, tmp_path, spelt):
        for name, level in ("train/0", "interview"), ("train/1", "introductory"), ("test/0", "interview"):
            (folder := tmp_path / spelt(name)).mkdir(parents=True)
            (folder / "question.txt").write_text(name)
            for file, value in ("input_output", RUNS), ("solutions", [SUM]), ("metadata", {"difficulty": level}):
                (folder / f"{file}.json").write_text(json.dumps(value))
        task = make_task("coding", path=str(tmp_path))
        problems = [task.problem(0, 0, "train"), task.problem(1, 0, "train"), task.problem(1, 0, "test")]
        assert [problem.question.split()[0] for problem in problems] == ["train/1", "train/0", "test/0"]
        assert all(task.judge(problem, problem.answer).correct for problem in problems)

    @pytest.mark.parametrize("cell", [json.dumps(ASSERTS), str(ASSERTS), str(np.array(ASSERTS)), "\r\n".join(ASSERTS)])
    def test_a_spreadsheet_gives_the_same_problem(self, load, tmp_path, cell):
        with (path := tmp_path / "sheet.csv").open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows([["Mine"], ["Question", "Tests", "ID"], ["Add.", cell, 1]])
        assert make_task("coding", path=str(path)).problem(0, 0).metadata == load(MBPP)[1].metadata

    @pytest.mark.parametrize(
        ("row", "message"),
        [
            ({}, "no column 'tests'"),
            ({"tests": []}, "no tests"),
            ({"tests": None}, "no tests"),
            ({"tests": ["assert f(]"]}, "not valid Python"),
            ({"tests": ["f(1)"]}, "run no assert"),
            ({"tests": "X = float('inf')\ndef check(g):\n assert f()"}, "nothing runs the asserts in check"),
            ({"tests": ["assert f(0)", "f(1) == 2"]}, "cannot fail"),
            ({"tests": ["assert (f(0), 'why')"]}, "cannot fail"),
            ({"tests": "def test_a():\n assert f(0)\n f(1) == 2"}, "cannot fail"),
            ({"tests": "def check(g): assert g()\ndef main(): check(f)"}, "nothing runs the asserts in check"),
            ({"tests": "def run(): assert f()\nassert f(0)"}, "nothing runs the asserts in run"),
            ({"tests": "def run(g): assert g()\nprint()"}, "run no assert"),
            ({"tests": "def test_a(n): assert f(n)"}, "nothing runs the asserts in test_a"),
            ({"tests": "async def test_a(): assert f()"}, "nothing runs the asserts in test_a"),
            ({"tests": "class T(unittest.TestCase):\n def one(self): assert f()"}, "nothing runs the asserts in T"),
            ({"tests": "class TestF:\n def test_a(self, tmp_path): assert f()"}, "needs pytest's fixtures"),
            ({"tests": "import pytest\nassert f() == pytest.approx(1)"}, "need 'pytest'"),
            ({"tests": "assert f() == 1" + " + 1" * 900}, "nested too deeply|not valid Python"),
            ({"tests": '[{"input": '}, "not valid JSON"),
            ({"tests": [{"input": "1"}]}, "no column 'output'"),
            ({"tests": [{"input": "1", "output": None}]}, "no output"),
            ({"tests": ["assert f()", {}]}, "must all be"),
            ({"inputs": ["1"], "outputs": []}, "same length"),
            ({"fn_name": "f", "tests": [{"input": 1, "output": 1}]}, "list of arguments"),
        ],
    )
    def test_a_bad_row_is_named(self, load, row, message):
        with pytest.raises(ConfigError, match=f"line 2: .*({message})"):
            load(STDIN, {"question": "?"} | row)


def test_without_a_sandbox_a_run_stops_before_the_model_loads(fit, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    flags = f"--data.task.name coding --data.task.path {ROOT}/configs/coding.jsonl"
    with pytest.raises(ConfigError, match="apt install bubblewrap"):
        fit(flags, ["--data.task.options", "{sandbox: {seconds: 4.56}}"])
