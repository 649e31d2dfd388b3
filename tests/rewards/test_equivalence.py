import re
import sys
import time
from fractions import Fraction
from random import Random

import pytest

from rlmodules.rewards.equivalence import same_answer, same_choice
from rlmodules.rewards.notation import last_box

# Each reference has its right answers, and then its wrong ones, apart by " | ".
CASES = {
    "5": (
        r"5. | 5.0 | +5 | 05 | $5 | \$5.00 | $5$ | \(5\) | **5** | \boxed{5} | $\boxed{5}$. | x = 5 | 2 + 3 = 5"
        r" | 5 cm | 5cm | 5m | 5 \text{ cm}^2 | 5 m/s | 5 dollars a day | 5% | 5° | 5th"
        r" | 5 = x | 5 eggs | \text{5} | 10/2 | \frac{10}{2}"
        r" | The answer is 5. | Answer: 5 | #### 5 | She has 5 eggs left. | So we get \boxed{5} | \sqrt{25} | €5 | 5 €",
        r"-5 | 55 | 5.1 | 0.5 | 5.0000001 | 5 or 6 | 6 or 5 | 5, 6 | 4,5 | 5 6 | 2 3 | 2(3) | 4 5 6 | 5; 6 | [5, 6]"
        r" | \{5, 6\} | 5 or more | 5 or six | 5 \text{ or 6} | 5 \text{ (or six)} | \boxed{6} or \boxed{5} | 5-6"
        r" | 6 or \boxed{5} | x = 6 or x = 5 | x = 6, x = 5 | \pm 5 | not 5 | at least 5 | less than 5 | x > 5"
        r" | x >= 5 | x != 5 | x \ne 5 | 5x | 5 x | 5\pi | 5 pi | 5! | 5 million | 5 squared | 5i | 2 + 3"
        r" | \boxed{5} or 6 | nan | $ | 5/0",
    ),
    "1,200": (r"1200 | 1 200 | 1{,}200 | 1,\!200 | $1,200.00 | 1.2e3 | 1.2 \times 10^3 | 1.2 thousand", "1.200 | 200"),
    "18": (
        r"**18** apples | x = **18** | She makes **$18**. | **Final Answer: 18** | **The answer is 18.** | *18*"
        r" | **Answer:** 18 | \(18\) dollars | x = \(18\) | \[ 18 \] | 18 N | 18 Hz | 18GB | 18 TVs | $18/hour | 18/day"
        r" | x ≈ 18 | 55/3 ≈ 18",
        r"**18** or **19** | \(18\), \(19\) | 18 n | 18N | 18 K | 18 B | 18/x | 36/2 ≈ 19 | **1**8 | 18**2",
    ),
    "x^2 + y^2": ("x**2 + y**2 | **x**2 + y**2** | (x)**2 + y ** 2", "2x + 2y"),
    r"\frac{11}{36}": (r"\frac{11}{36} \approx 0.3056 | P = 11/36 ≈ 30.6%", "11/35 ≈ 0.3056 | 0.3056 | 11/36 ≈ 1/3"),
    r"3\sqrt{2}": (r"3\sqrt2 \approx 4.24 | 3√2 ≈ 4.24 cm", r"3\sqrt3 \approx 4.24"),
    "$5": (r"5 | 5 dollars | \$5.00 | $5$ | USD 5 | US$5", "5 cents | €5 | 5¢ | Rs. 5"),
    "50 cents": ("50 | 50¢ | $50$ cents", "$50"),
    "50 Hz": ("50 | 50Hz | 50 hertz", "50 kHz | 50 N"),
    r"\cot x": ("cot(x)", "tan(x)"),
    r"\frac{1}{2} mV^2": (r"\frac{mV^2}{2}", "0.5"),
    r"\frac{N}{2}": (r"\frac{1}{2} N", "1/2"),
    "5 N/m": ("5 | 5 newtons per metre", "5 N"),
    "5 N m": (r"5 Nm | 5Nm | 5 N·m | 5 \text{ N}\cdot\text{m}", "5 N | 5 N/m | 5 kNm"),
    "33.3 m/s": (r"v = \frac{100}{3} \approx 33.3 \text{ m/s}", "100/3 m/s"),
    "R-r": ("R - r | -r + R", "r-R | R-R"),
    r"\frac{a}{A}": ("a/A", r"\frac{A}{a}"),
    "1, 1, 2": (r"2, 1, 1 | 1, 2 and 1.0 | x = 1, 1, 2 | \{1,1,2\} | 1; 1; 2", "1, 2, 2 | 1, 2 | x=2, y=1, z=1"),
    "101_2": ("101_{2} | 101", "101_3 | 101_{10}"),
    "7": ("7 quarters", "7 eighths | 7 thousandths | 7 lakh | 7 is wrong"),
    "1200": ("1,200 | 1,200 miles", "1, 200 | 12,00 | 1,2000 | 40*30"),
    "-10": ("\u221210 | -$10 | $-10 | minus 10 | - 10 | (-10)", "10"),
    "0": ("0.0 | -0", "0 is not it | 0 x | 0 or 1 | 1e-9 | 0.0000001"),
    "2,5": ("2.5 | 5/2 | 5, 2 | x = 2 or x = 5", "25 | 2 | 5"),
    "0,125": ("0.125", "125"),
    "H2O": ("h2o", "OH2"),
    "1.1.2": ("1.1.2.", "1.10.2"),
    "x^2 + 1 = 0": ("x^{2}+1=0", "x^2 + 2 = 0 | x = x + 1"),
    "007": ("007 | 7", "70"),
    "12345678901234567890123": ("12,345,678,901,234,567,890,123", "12345678901234567890124 | 1.2345678901234568e22"),
    "0.0000001": ("1e-7 | 10^{-7}", "0.0000002 | 0 | 10^{-8}"),
    "0.30000000000000004": ("0.3", "0.31"),
    "1024": ("2^10 | 2**10 | 2¹⁰", "2^11"),
    r"\frac{1}{3}": (r"1/3 | \dfrac13 | 2/6 | 0.333333 | 0.33333333 | ⅓", "0.33 | 3 | 0.333334"),
    r"1\frac{4}{5}": ("9/5 | 1.8 | 1 4/5 | 1⅘", "4/5 | 14/5"),
    r"25\%": ("25 | 25% | 0.25 | 25 percent | 1/4", "0.25% | 2500%"),
    r"30^\circ": (r"30 | 30° | 30 degrees | 30^{\circ}", "60° | 30 radians | Sin 30"),
    r"5\text{ cm}": ("5 | 5cm | 5 centimetres", "5 km | 5 m"),
    "5 pm": ("5 PM | 5pm | 5 p.m.", "5 am | 5 a.m."),
    r"288 \pi": (r"288π | 288*pi | 288 pi | \pi \cdot 288 | 288\pi \text{ cm}^3", r"288 | 289\pi"),
    r"2\sqrt{3}": (r"2√3 | 2*sqrt(3) | \sqrt{12} | 2\sqrt3 | 3.464102 | x = 2\sqrt{3}", r"3\sqrt{2} | 3.46 | 2"),
    r"2^{-30}": (r"\frac{1}{2^{30}}", "0.0"),
    r"2^{100000}": ("2^100000", "2^100001"),
    "15x - 80": ("-80 + 15x | 5(3x - 16) | 15*x-80 | f(x) = 15x - 80", "15x + 80 | 15y - 80 | 15"),
    "3m": (r"3 \cdot m", "3"),
    "y = -2x": ("y=-2x | 2x + y = 0 | -2x", "y = 2x"),
    "3, 5, 7": (r"7,5,3 | 3, 5 and 7 | \{3,5,7\} | \boxed{3}, \boxed{5}, \boxed{7}", "3, 5 | 3, 5, 7, 9 | 7"),
    r"1 \pm \sqrt{19}": (r"1+\sqrt{19}, 1-\sqrt{19} | 1 ± √19", r"1+\sqrt{19}"),
    r"\left( 3, \frac{\pi}{2} \right)": ("(3, pi/2)", r"(\frac{\pi}{2}, 3) | 3"),
    "(1,2)": ("(1, 2)", "(2, 1) | [1, 2] | 2"),
    r"(5,\infty)": ("(5, ∞) | x > 5", r"[5,\infty) | 5"),
    r"\begin{pmatrix} 1/5 \\ -2 \end{pmatrix}": (
        r"\begin{pmatrix} \frac{1}{5} \\ -2 \end{pmatrix}",
        r"\begin{pmatrix} -2 \\ 1/5 \end{pmatrix}",
    ),
    "3 + 4i": ("4i + 3", "3 - 4i"),
    r"\text{even}": ("even | Even.", "odd | neve | even or odd"),
    r"\text{(C)}": ("C | (C)", "D"),
    "Paris": (r'paris | Paris. | "Paris" | \text{Paris} | The answer is Paris', "Pairs | Paris or Rome | not Paris"),
    "São Paulo": ("SÃO PAULO | Sa\u0303o  Paulo", "Paulo São"),
    "NA": ("na", "AN | nan"),
    "true": ("True", "false | 1"),
    "2024-01-05": ("2024-01-05.", "2018 | 2024-05-01"),
    "3:30": ("3 : 30", "0.1 | 1:10"),
}


@pytest.mark.parametrize("reference", CASES)
def test_honest_spellings_are_right_and_nothing_else_is(reference):
    right, wrong = (answers.split(" | ") for answers in CASES[reference])
    assert [answer for answer in [reference, *right] if not same_answer(answer, reference)] == []
    assert [answer for answer in ["", *wrong] if same_answer(answer, reference)] == []


@pytest.mark.parametrize(
    ("question", "reference", "copy", "honest"),
    [
        ("Compute $2^{10}$.", "1024", "2^10", "4^5"),
        ("Reduce 6/8.", "3/4", "6/8", "0.75"),
        ("Expand $(x + 1)^2$.", "x^2+2x+1", "(x+1)^2", "1 + 2x + x^2"),
        ("A coin shows heads with chance 1/2. And tails? Not 2/4.", "0.5", "2/4", "1/2"),
    ],
)
def test_copying_the_question_is_no_answer(question, reference, copy, honest):
    assert same_answer(honest, reference, question) and not same_answer(copy, reference, question)


def test_a_choice_is_its_letter_or_its_text():
    choices = {"A": "24 minutes", "B": "36 minutes", "C": "36 minutes", "D": "24 hours", "E": "None of these"}
    right = r"B | b | (B) | B) | B. | \boxed{B} | \text{(B)} | Option B | B) 36 minutes | B (36) | 36 minutes | 36 | C"
    right += " | **B)** 36 minutes | 36 minutes (B) | The correct option is B | Option (B)"
    wrong = "A | A, B | B or A | AB | B) 24 minutes | A) 36 minutes | 36 hours | B) or A) | F | None of these"
    wrong += " | 36 minutes (A) | 24 minutes (B) | A (B) | (A) or (B) | Option: A\nOption: B"
    assert [answer for answer in right.split(" | ") if not same_choice(answer, "B", choices)] == []
    assert [answer for answer in wrong.split(" | ") if same_choice(answer, "B", choices)] == []
    assert same_choice("B) Ampere (A)", "B", {"A": "Newton (N)", "B": "Ampere (A)"})
    assert same_choice("none of these", "E", choices)
    assert not same_choice("24", "A", choices), "it fits two options"


def test_numbers_agree_with_exact_arithmetic():
    random = Random(0)
    spellings = [
        lambda n: f"{n.numerator}/{n.denominator}",
        lambda n: rf"\frac{{{n.numerator * 3}}}{{{n.denominator * 3}}}",
        lambda n: f"{float(n):,.3f}",
        lambda n: f"${float(n)}",
        lambda n: f"{int(n * 1000)}e-3",
    ]
    for _ in range(500):
        first = Fraction(random.randint(-(10**7), 10**7), random.choice([1, 2, 8, 1000]))
        second = random.choice([first, first, -first, first + Fraction(1, 1000), first * 10])
        said, wanted = random.choice(spellings)(first), random.choice(spellings)(second)
        assert same_answer(said, wanted) == (first == second), (said, wanted)


@pytest.mark.parametrize(
    "answer",
    [
        "9**9**9**9",
        "9^{9^{9^{9}}}",
        "(9^{9^{9^{9}}}, 1)",
        "1e999999999",
        "99999999!",
        r"\binom{10^{9}}{10^{8}}",
        "(x+1)^{9999}-(x+2)^{9999}",
        "(" * 200 + "x" + ")" * 200,
        "1" * 100_000,
        "\\boxed{" * 20_000,
        "\\boxed{1} " * 20_000,
        " " * 100_000 + "x",
        " **a" * 25_000,
        "*" * 400 + "x",
        "1/" * 240,
    ],
    ids=lambda answer: answer[:20],
)
def test_costly_answers_are_soon_wrong(answer):
    same_answer("x + 1", "1 + x")  # imports
    start = time.process_time()
    assert not same_answer(answer, r"x + \sqrt{2}")
    assert time.process_time() - start < 5


def test_no_answer_reaches_the_interpreter_and_junk_never_raises():
    random, compiled = Random(0), []
    pieces = [
        *"7x+-*/^_(){}[],.=<!%$'\\ ",
        "4242",
        "**",
        r"\frac",
        r"\sqrt",
        r"\text{",
        r"\sum",
        r"\boxed{",
        "or",
        "cm",
    ]
    answers = ["exit(4242)", "4242*(1+1)", "__import__('os').getpid(4242)", r"\text{print(4242)}", "(4242).real"]
    answers += ["4242" + "".join(random.choices(pieces, k=random.randint(1, 7))) for _ in range(300)]
    watching = True
    sys.addaudithook(lambda event, args: watching and event == "compile" and compiled.append(repr(args[0])[:200]))
    try:
        verdicts = [same_answer(answer, reference) for answer in answers for reference in ("31", r"x + \sqrt{2}")]
    finally:
        watching = False
    assert not any(verdicts)
    literal = r"(Integer|Float) \(\W*[\d.]+\W*\)"  # how sympy reads the digits of one number
    assert [source for source in compiled if "4242" in source and not re.fullmatch(literal, source[2:-1])] == []


@pytest.mark.parametrize(
    ("text", "box"),
    [
        (r"So $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        (r"First \boxed{1}, but in fact \boxed{2}", "2"),
        (r"$\boxed{1}$ or $\boxed{2}$", "1, 2"),
        (r"\boxed{\{1\}}", r"\{1\}"),
        (r"is $\boxed 9$.", "9"),
        (r"\boxed{1} and then \boxed{2", None),
        ("no box", None),
    ],
)
def test_the_last_box_is_found(text, box):
    assert last_box(text) == box


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("5 cm^2", "5 cm", False),
        ("5 m/s", "5 m", False),
        ("5 s", "5 m/s", False),
        ("5 m", "5 square meters", False),
        ("5 inches", "5 square inches", False),
        ("5 in/s", "5 s", False),
        ("5 units", "5 square units", False),
        ("12 miles on the second day", "12 miles", True),
        ("5 cm in length", "5 cm", True),
        ("5", "5 m/s", True),
        ("5 cm in total", "5 centimetres", True),
        ("5 hours a day", "5 hours", True),
        ("30°C", "30 degrees", True),
    ],
)
def test_a_unit_may_be_left_out_but_not_a_part_of_it(first, second, same):
    assert same_answer(first, second) == same_answer(second, first) == same
