# ruff: noqa: E501, RUF001
import builtins
import re
import time
from random import Random

import pytest

from rlmodules.episodes import Problem
from rlmodules.tasks import TASKS
from rlmodules.tasks.gym.catalogue import CATALOGUE
from tests.tasks.gym_samples import problems, source_of

EXECUTING = ["n_queens", "binary_matrix", "spiral_matrix", "string_insertion", "puzzle24"]
EXECUTING += ["polynomial_multiplication", "simple_integration", "intermediate_integration"]

QUEENS = {"puzzle": [list("____"), list("____"), list("____"), list("____")]}
SUDOKU = {
    "puzzle": [[0, 0, 3, 4], [3, 4, 1, 2], [0, 0, 4, 3], [4, 3, 2, 1]],
    "solution": [[1, 2, 3, 4], [3, 4, 1, 2], [2, 1, 4, 3], [4, 3, 2, 1]],
}
BUTTONS = [
    {"name": "A", "type": "add", "value": 2, "active_state": "any"},
    {"name": "B", "type": "multiply", "value": 2, "active_state": "green"},
    {"name": "C", "type": "subtract", "value": 1, "active_state": "red"},
]
LOCK = {"buttons": BUTTONS, "initial_value": 0, "initial_state": "red", "target_value": 4, "solution_path": "AA"}
BOXES = {"initial_state": {"0.5_0.5": ["box_red"], "0.5_1.5": ["target_red"], "0.5_2.5": []}}
WALK, DROP = '{"Agent[0.5, 0.5]": "move(box_red, square[0.5, 1.5])"}', '{"Agent[0.5,1.5]": "move(box_red,target_red)"}'
HANOI = "Move disk 1 from Peg 1 to Peg 2\nMove disk 2 from Peg 1 to Peg 3\nMove disk 1 from Peg 2 to Peg 3"

# fmt: off
# A task, a reference answer and metadata; then right answers, and wrong ones.
CASES = [
    ("puzzle24", "", {"numbers": [8, 3, 8, 3]},
     ["8/(3-8/3)", "8 ÷ (3 − 8 ÷ 3) = 24"], ["1*2*3*4", "8*3", "8*3*8//8", "24", "8*3+3//8"]),
    ("game_of_life_halting", "False", {}, ["False", "false.", "No"], ["True", "banana", "False or True", "0"]),
    ("complex_arithmetic", "-5.0 + 1.0i", {}, ["-5 + i", "(-5+1j)", "−5 + 1*i"], ["nan", "nan+nanj", "-5", "-5 - i"]),
    ("complex_arithmetic", "-3.0i", {}, ["0 - 3i", "-3i"], ["-3", "3i"]),
    ("propositional_logic", "Q", {"premises": ["P", "(P → Q)", "R"], "variables": list("PQRS")},
     ["Q", "```Q\n```", "Q ∧ R", "not not Q", "Q ∨ S", "R -> Q"],
     ["P", "(P → Q)", "¬P ∨ Q", "¬¬P", "P ∨ S", "P ∧ R", "P ↔ R", "S ∨ ¬S", "S", "¬Q", "P ∧ (P → Q)", "T", "Q.x"]),
    ("coin_flip", "0.003173828125", {"rational": {"numerator": 13, "denominator": 4096}},
     ["13/4096", r"\frac{26}{8192}", "0.003174", "3.174e-3", r"0.3174\%"], ["0", "0.003", "1e999999999", "1/0", "0.0031"]),
    ("coin_flip", "0.999969", {"rational": {"numerator": 32767, "denominator": 32768}}, ["0.99997", "1.000"], ["0.9999"]),
    ("decimal_arithmetic", "49.8518", {"exact": "49.85175", "figures": 6}, ["49.8518", "49.85175"], ["49.8517", "49.852"]),
    ("rubiks_cube", "", {"cube_size": 3, "scramble_moves": "R U U"},
     ["U2 R'", "U' U' R R R", "U2R’", "U2 R' y"], ["R99999999", "U2", "U2 R", "9R", "U2 R' " + "F " * 2000]),
    ("gsm_symbolic", "1200", {}, ["1,200", "$1,200.00", r"\boxed{1200}", "1200."], ["-1200", "1200 or 5", "12,00", "120"]),
    ("chain_sum", "5", {}, ["5", "+5", "5.0", "**5**", "*5*", r"\boxed{\mathbf{5}}"], ["-5", "55", "15", "5 5", "10/2", "2 + 3", "5.001", "٥"]),
    ("prime_factorization", "2 × 2 × 3", {}, ["3*2*2", "2^2 x 3", "2² · 3"], ["4 × 3", "2 × 3", "12", "1×2×2×3", "2^99999"]),
    ("fraction_simplification", r"$\frac{2}{3}$", {}, ["2/3", r"\dfrac{2}{3}"], ["4/6", "3/2", "0.667"]),
    ("number_sorting", "['1.2', '1.5']", {}, ["1.2, 1.5", '["1.20", "1.5"]'], ["['1', '2']", "1.2", "1.2 1.5 1.5"]),
    ("number_filtering", "[]", {}, ["[ ]"], ["{}", ",", "none"]),
    ("number_format", "1000.001", {"solution": 1000.0009999999}, ["1,000.001", "1.000001e+03"], ["1000.002", "1000"]),
    ("power_function", "", {"exact": "12049", "figures": 3}, ["1.2e+4", "1.20 × 10^4", "12049"], ["1.21e4", "1e4"]),
    ("advanced_geometry", "", {"exact": [16.9092]}, ["16.909°", "16.909 degrees", r"16.909^{\circ}"], ["16.91°", "16.909, 1"]),
    ("polynomial_equations", "", {"exact": [-0.04, 1 / 3], "variable": "x"},
     ["0.3333, -0.04", "x = -0.04 or x = 0.33333"], ["-0.04", "-0.04, 0.3333, 1", "-0.04, 0.333", "nan, nan"]),
    ("polynomial_multiplication", "x**2 - 2*x*y + 1", {},
     ["1 - 2yx + x^2", "x*x + -2*x*y + 1"], ["x*(x - 2*y) + 1", "x**2 - x*y - x*y + 1", "x**2 - 2*x*y", "x**2 - 2*x*y + 1 +"]),
    ("simple_integration", "", {"integrand": "63*X**8 + X/3", "variable": "X"},
     ["7*X**9 + X**2/6 + C", "7x^9 + (1/6)x^2", "X**2*(42*X**7 + 1)/6 - 4"],
     ["7*X**9 + C", "7*X**9 + 0.1667*X**2", "Integral(63*X**8 + X/3, X)", "integrate(63*X**8 + X/3)", "C*X", "1/0"]),
    ("intermediate_integration", "", {"integrand": "-3*sqrt(-2*x - 9)", "variable": "x"},
     ["(-2*x - 9)**(3/2)", "sqrt((-2x-9)^3) + C"], ["-(-2*x - 9)**(3/2)", "exp(exp(exp(exp(99))))", "sin(9**600)"]),
    ("intermediate_integration", "", {"integrand": "log(x)", "variable": "x"}, ["x*ln|x| - x + C"], ["x*log(x)", "log(0)"]),
    ("time_intervals", "1 days, 02:03", {}, ["1 day, 2:03", "1 days 02:03:00"], ["1 days", "02:03", "1 days, 02:03:01"]),
    ("bitwise_arithmetic", "-0x1f", {}, ["-0X1F", "-1f"], ["0x1f", "-31"]),
    ("game_of_life", "[[0,1],[1,0]]", {}, ["[[0, 1],\n [1, 0]]", "0 1\n1 0"], ["[[0,1],[1,0],[0,0]]", "[[0,1,1],[1,0,1]]", "5"]),
    ("binary_matrix", "0 1\n1 2", {}, ["[[0, 1], [1, 2]]", "01\r\n12"], ["0 1 1 2", "0 1\n1 2\n0 1\n1 2"]),
    ("codeio", "", {"output_data": {"1": [True, 0.5]}},
     ['{"1": [true, 0.5000001]}', "{1: (True, 0.5)}"], ['{"1": [1, 0.5]}', '{"1": [true, NaN]}', '{"1": [true, 0.5], "x": 1}']),
    ("codeio", "", {"output_data": 3}, ["3", '{"return": 3}'], ['{"return": 4}', '{"return": 3, "or": 4}', "[3]"]),
    ("codeio", "", {"output_data": "a\tb."}, ['```json\n"a\\tb."\n```', '{"return": "a\\tb."}'], ['"a\\tb"', '"a\\tb.", "c"']),
    ("group_anagrams", '[["ab", "ba"], ["c"]]', {}, ["[['c'], ['ba', 'ab']]"], ['["ab", "ba", "c"]', '[["ab"], ["ba"], ["c"]]']),
    ("palindrome_partitioning", '[["a", "a"], ["aa"]]', {}, ['[["aa"], ["a", "a"]]'], ['["aa", ["aa"]]', '[["aa"]]']),
    ("palindrome_generation", "abba", {"letters": list("aabb")}, ["baab", "ABBA"], ["abab", "aa", "abcba"]),
    ("knights_knaves", "Al is an angel, and Bo is a devil.", {},
     ["bo is a devil and al is an angel", "Al: angel\nBo: devil"],
     ["Al is an angel", "Al is an angel/devil, and Bo is a devil", "Al is an angel, Al is a devil, Bo is a devil"]),
    ("n_queens", "", QUEENS,
     ["_ Q _ _\n_ _ _ Q\nQ _ _ _\n_ _ Q _", "..Q.\nQ...\n...Q\n.Q.."], ["Q___\n_Q__\n__Q_\n___Q", "_Q__\n___Q\nQ___\n____"]),
    ("n_queens", "", {"puzzle": [list("_Q__"), *QUEENS["puzzle"][1:]]}, ["_Q__\n___Q\nQ___\n__Q_"], ["__Q_\nQ___\n___Q\n_Q__"]),
    ("n_queens", "", QUEENS,
     ["['_Q__', '___Q', 'Q___', '__Q_']", r"\begin{array}{cccc} \_&Q&\_&\_ \\ \_&\_&\_&Q \\ Q&\_&\_&\_ \\ \_&\_&Q&\_ \end{array}"],
     ["['Q___', '_Q__', '__Q_', '___Q']", "['_Q__', '___Q', 'Q___']"]),
    ("mini_sudoku", "", SUDOKU,
     ["1234\n3412\n2143\n4321", "2 1 | 3 4\n3 4 | 1 2\n----+----\n1 2 | 4 3\n4 3 | 2 1"],
     ["1134\n3412\n1143\n4321", "1234\n3412\n2143", "1243\n3412\n2134\n4321"]),
    ("futoshiki", "", {"puzzle": [[0, 0], [0, 0]], "solution": [[1, 2], [2, 1]], "constraints": [(0, 0, 0, 1, "<")]},
     ["1 < 2\n\n2   1", "1 2\n2 1"], ["2 < 1\n1   2"]),
    ("survo", "", {"puzzle": [[0, 0, 3], [0, 0, 3], [3, 3, 6]], "solution": [[1, 2, 3], [2, 1, 3], [3, 3, 6]],
                   "candidate_numbers": [1, 1, 2, 2]}, ["2 1 3\n1 2 3\n3 3 6"], ["3 0 3\n0 3 3\n3 3 6", "1 1 2\n2 2 4\n3 3 6"]),
    ("kakurasu", "", {"puzzle": [[0, 0], [0, 0]], "row_sums": [2, 0], "col_sums": [0, 1]}, ["0 1\n0 0"], ["1 0\n0 0"]),
    ("graph_color", "", {"puzzle": {"vertices": [0, 1, 2], "edges": [(0, 1)], "color_options": [1, 2]}},
     ['{"0": 2, "1": 1, "2": 1}', "```json\n{0: 1, 1: 2, 2: 2}\n```"],
     ['{"0": 1, "1": 1, "2": 2}', '{"0": 1, "1": 2}', '{"0": 1, "1": 3, "2": 1}', '{"0": true, "1": 2, "2": 1}']),
    ("cryptarithm", "", {"words_letters": ["A", "A"], "result_letters": "B", "allow_leading_zero": False},
     ["A=1,B=2", '{"B": 8, "A": 4}'], ["A=0,B=0", "A=5,B=10", "A=2,A=1,B=2", "A=1,B=3", "A=1"]),
    ("word_ladder", "", {"start_word": "COLD", "end_word": "CARD"},
     ["COLD,CORD,CARD", r"cold -> cord \to card"], ["COLD,CARD", "COLD,CXLD,CXRD,CARD", "COLD,CORD"]),
    ("tsumego", "", {"board": [list("OX.X"), list("..XO"), list("..XO"), list("X...")]}, ["D1", "d1"], ["A3", "B2", "D1 A3"]),
    ("shortest_path", "right down", {"matrix": [list("*OO"), list("O#X")], "solution": ["right", "down"]},
     ["down right", "Right, Down"], ["infeasible", "right", "right right down left", "right down down"]),
    ("sokoban", "", {"gamestr": "+ + + + + +\n+ * @ - X +\n+ + + + + +"}, ["RR", "r l r r"], ["R", "RRR", "URR", "RR or not"]),
    ("tower_of_hanoi", HANOI, {"num_disks": 2, "num_pegs": 3, "start_peg": 1, "target_peg": 3},
     [HANOI.lower(), *(start + HANOI for start in ("1. ", "**Step 1**: ", "Move 1: ", "Step 1 - ", "(1) ", "• ")),
      HANOI.replace("disk 1", "**disk 1**"), f"```TEXT\n{HANOI}\n```", HANOI + "\nMove disk 1 from Peg 3 to Peg 1\nMove disk 1 from Peg 1 to Peg 3"],
     [HANOI[:-32], HANOI[32:], "Move disk 1 from Peg 1 to Peg 2\nMove disk 2 from Peg 1 to Peg 2\n"
      "Move disk 2 from Peg 2 to Peg 3\nMove disk 1 from Peg 2 to Peg 3"]),
    ("jugs", "", {"puzzle": {"jug_capacities": [3, 5], "target": 2}},
     ['["fill B", "pour B->A"]', "fill jug b, pour b into a"], ['["fill B"]', '["fill B", "pour B->A", "empty B"]', '["fill Z"]']),
    ("quantum_lock", "", LOCK, ["A → B", "a, a", "A and B", r"\boxed{A \rightarrow B}"], ["A", "B → A → A", "Abracadabra"]),
    ("knight_swap", "No", {"is_possible": False}, ["no"], ["Yes", "[]"]),
    ("boxnet", "", BOXES, [f"[{WALK}, {DROP}]"], [f"[{DROP}]", f"[{DROP}, {WALK}, {DROP}]", f"[{WALK}]", "[1]", "5", "[{1: 2}]"]),
]
# fmt: on


def verdict(name, reference, metadata, answer):
    return source_of(name, 0).verify(answer, Problem(name, 0, "", reference, metadata))


@pytest.mark.parametrize(("name", "reference", "metadata", "right", "wrong"), CASES, ids=[case[0] for case in CASES])
def test_honest_spellings_are_right_and_near_misses_earn_nothing(name, reference, metadata, right, wrong):
    verdicts = {answer: verdict(name, reference, metadata, answer) for answer in right + wrong}
    assert verdicts == dict.fromkeys(right, 1.0) | dict.fromkeys(wrong, 0.0)


def test_partial_credit_is_for_progress():
    assert verdict("mini_sudoku", "", SUDOKU, "1234\n3412\n2243\n4321") == 0.5
    assert verdict("quantum_lock", "", LOCK | {"solution_path": "A"}, "A → B") == 0.5
    assert verdict("word_sorting", "a, b, c, d, e", {}, "a, b, c, e, d") == 0.5
    assert verdict("word_sorting", "a, b, c, d, e", {}, "a, b, c, d, x") == 0


@pytest.mark.parametrize("name", [*EXECUTING, "codeio", "propositional_logic", "graph_color", "number_sorting"])
def test_an_answer_is_never_executed(name, tmp_path, monkeypatch):
    source, problem = problems(name, 1)[0]
    monkeypatch.setattr(builtins, "touch", (tmp_path / "touched").touch, raising=False)
    started = time.process_time()
    for answer in "touch()", f"open('{tmp_path}/opened', 'w')", "exit()", "9**9**9**9", "x**9**9**9", "9" * 10**6:
        assert source.verify(answer, problem) == 0
    assert time.process_time() - started < 2 and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", CATALOGUE)
def test_mangled_and_huge_answers_get_a_verdict_quickly(name):
    source, problem = problems(name, 1)[0]
    random, pieces = Random(0), re.findall(r"\w+|\W", problem.answer or "A+1")
    for _ in range(40):
        mangled = list(pieces)
        mangled[random.randrange(len(pieces))] = random.choice([*pieces, *"[]{}()-/0.,'", "", "null", "\0", "9" * 400])
        assert 0 <= source.verify("".join(mangled), problem) <= 1
    for unit in "1", "(", "[", "-", "x*", "¬", '{"a":', "\\(":
        for length in 4000, 40_000:
            started = time.process_time()
            assert source.verify(unit * (length // len(unit)) + "?", problem) == 0
            assert time.process_time() - started < 2


def test_countdown_stays_ours():
    assert TASKS["countdown"].__module__ == "rlmodules.tasks.countdown"
