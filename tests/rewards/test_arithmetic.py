import random
import re
import time
from fractions import Fraction

import pytest

from rlmodules.rewards.arithmetic import evaluate


def expression(rng, depth):
    if not depth or rng.random() < 0.3:
        return str(rng.randint(0, 12))
    text = rng.choice(["", " "]).join([expression(rng, depth - 1), rng.choice("+-*/"), expression(rng, depth - 1)])
    return rng.choice(["{}", "({})", "-({})"]).format(text)


def test_values_equal_pythons_on_fractions():
    rng = random.Random(0)
    for _ in range(2000):
        text = expression(rng, 3)
        try:
            value = eval(re.sub(r"\d+", r"Fraction(\g<0>)", text), {"Fraction": Fraction})
        except ZeroDivisionError:
            assert evaluate(text) is None
        else:
            assert evaluate(text) == (value, [int(number) for number in re.findall(r"\d+", text)])


@pytest.mark.filterwarnings("error")
def test_junk_never_raises_or_stalls():
    rng, start = random.Random(1), time.monotonic()
    junk = ["".join(rng.choices("0123456789+-*/()() .x", k=rng.randint(0, 9))) for _ in range(5000)]
    hostile = ["9**9**9**9", "exit()", "(" * 240 + "1" + ")" * 240, "-" * 499 + "1", "1+" * 249 + "1", "9" * 10**6]
    results = [evaluate(text) for text in junk + hostile]
    assert all(result is None or isinstance(result[0], Fraction) for result in results)
    assert time.monotonic() - start < 10
