"""Reference answers that the library leaves out or gets wrong.

A repair gives the fields of an item to replace: `question`, `answer`, or keys of its metadata. None drops the problem.
"""

import json
import math
import re
from calendar import isleap
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal, localcontext
from random import Random
from typing import Any

import numpy as np
import sympy
from reasoning_gym.arithmetic.decimal_arithmetic import evaluate_expression

from rlmodules.tasks.gym import logic, plans, puzzles, shortcuts
from rlmodules.tasks.source import Item

Changes = dict[str, Any] | None
Repair = Callable[[Item, Any], Changes]
"""From an item and its level's config."""

_AMBIGUOUS_FONTS = {"b_m__200", "runic", "smisome1", "stencil2", "test1"}  # they draw different letters alike
_UNISEX_NAMES = {"Jayden", "Kai", "Nova", "Phoenix", "Rain", "River", "Sage", "Sky", "Winter", "Zion"}


def colouring(item: Item, config: Any) -> Changes:
    return {"answer": json.dumps(item["metadata"]["possible_answer"])}


def cube(item: Item, config: Any) -> Changes:
    """The library solves only 3x3x3 cubes, and in a hundred turns."""
    scramble = item["metadata"]["scramble_moves"]
    if plans.is_solved_cube(config.cube_size, scramble):
        return None
    return {"answer": " ".join(turn[:-1] if "'" in turn else f"{turn}'" for turn in reversed(scramble.split()))}


def boxnet(item: Item, config: Any) -> Changes:
    """Each box in turn walks to the nearest free target."""
    state = item["metadata"]["initial_state"]
    things = [(thing, [float(x) for x in square.split("_")]) for square in state for thing in state[square]]
    plan = []
    for box, here in [thing for thing in things if thing[0].startswith("box_")]:
        target = box.replace("box_", "target_")
        places = [place for thing, place in things if thing == target]
        there = min(places, key=lambda place: abs(place[0] - here[0]) + abs(place[1] - here[1]))
        things.remove((target, there))
        for axis in 0, 1:
            while here[axis] != there[axis]:
                agent = f"Agent{here}"
                here[axis] += 1 if here[axis] < there[axis] else -1
                plan.append({agent: f"move({box}, square{here})"})
        plan.append({f"Agent{here}": f"move({box}, {target})"})
    return {"answer": json.dumps(plan)}


def jugs(item: Item, config: Any) -> Changes:
    """The library's search gives up on some puzzles that have a solution."""
    return None if "No solution" in item["answer"] else {}


def rush_hour(item: Item, config: Any) -> Changes:
    """The question's cars have other letters than the metadata's."""
    return {"board": item["question"].split()[-6:]}


def tsumego(item: Item, config: Any) -> Changes:
    taken = puzzles.captures(item["metadata"]["board"])
    return {"answer": max(sorted(taken), key=taken.__getitem__)} if taken else None


def conclusion(item: Item, config: Any) -> Changes:
    answer = next(logic.Premises(item["metadata"]["premises"], item["metadata"]["variables"]).conclusions(), None)
    question = item["question"].replace("\n.", "\n")
    return {"answer": answer, "example_answer": answer, "question": question} if answer else None


def syllogism(item: Item, config: Any) -> Changes:
    metadata = item["metadata"]
    is_valid = logic.follows([metadata["premise1"], metadata["premise2"]], metadata["conclusion"])
    return None if is_valid is None else {"answer": "Yes" if is_valid else "No", "is_valid": is_valid}


def relationship(item: Item, config: Any) -> Changes:
    """For some words, the library goes by the wrong person of the two. Only a name tells a son from a daughter."""
    if item["metadata"]["person1"] in _UNISEX_NAMES:
        return None
    is_male = item["metadata"]["person1"] in config.male_names
    answer = item["answer"]
    if answer in ("niece", "nephew"):
        answer = "nephew" if is_male else "niece"
    elif answer.endswith("-in-law"):
        answer = "son-in-law" if is_male else "daughter-in-law"
    return {"answer": answer, "relationship": answer}


def aiw(item: Item, config: Any) -> Changes:
    """The library counts one of Matilda's two circles, and asks about the brother of a stranger."""
    if item["metadata"]["task_type"] == "colleagues":
        women = map(int, re.findall(r"(\d+) female colleagues", item["question"]))
        return {"answer": sum(women) - 1}  # she is counted in both circles, and the first one's centre in neither
    return {"question": re.sub(r"\w+(?='s brother)", item["question"].split()[0], item["question"])}


def mahjong(item: Item, config: Any) -> Changes:
    """The library's answer is the result that it aimed at, which the card drawn may beat."""
    last = item["metadata"]["rounds"][-1]
    hand = [ord(card) - ord(last["add"]) for card in last["cards"][:-1] + last["remove"]]  # relative to the new card
    is_run = any(a in hand and b in hand for a, b in ((-2, -1), (-1, 1), (1, 2)))
    answer = "Peng" if hand.count(0) >= 2 else "Chi" if is_run else "Pass"
    return {"answer": answer, "solution": answer}


def calendar(item: Item, config: Any) -> Changes:
    """The library gives a range's end the year of its start, and does not say how long an unnamed year is."""
    if "first_day" in item["metadata"]:
        return {"question": f"The year has {365 + isleap(config.year)} days. {item['question']}"}
    return {} if item["metadata"].get("end_date", "")[:4] in ("", str(config.year)) else None


def splitting(item: Item, config: Any) -> Changes:
    """After rule 4 the library goes back to rule 1, and the question on to rule 5. That shows if the count runs out."""
    _, b, c = item["metadata"]["initial_machines"]
    return None if b % 2 and c % 2 and len(item["metadata"]["states"]) > config.max_iterations else {}


def circuit(item: Item, config: Any) -> Changes:
    """A gate with one input is drawn as a wire, even if it negates."""
    terms = item["metadata"]["term_strings"]
    return {} if len(terms) > 1 and all(re.search("[&↑⊕]", term) for term in terms) else None


def arc_1d(item: Item, config: Any) -> Changes:
    """The examples may show the answer, or lack the case that the test is: a block that wraps, or stops short."""
    rule, test, examples = (item["metadata"][key] for key in ("task_name", "test_example", "train_examples"))

    def case(pair: dict[str, list[int]]) -> tuple[bool, ...]:
        shift = re.fullmatch(r"move_(\d)pix_\w+_wrapped_(left|right)", rule)
        wraps = shift and any(pair["input"][:: 1 if shift[2] == "left" else -1][: int(shift[1])])
        stops_short = "touch_dot" in rule and "0" in "".join(map(str, pair["output"])).strip("0")
        return pair["input"] == pair["output"], bool(wraps), stops_short

    is_shown = test["output"] in [test["input"], *(example["output"] for example in examples)]
    return None if is_shown or case(test) not in map(case, examples) else {}


def caesar(item: Item, config: Any) -> Changes:
    """The library shifts an accented letter as if it were another."""
    return {} if item["answer"].isascii() else None


def emoji(item: Item, config: Any) -> Changes:
    """One emoji has a variation selector of its own, which decodes as part of the sentence."""
    return {} if len(item["metadata"]["emoji"]) == 1 else None


def figlet(item: Item, config: Any) -> Changes:
    return None if item["metadata"]["font"] in _AMBIGUOUS_FONTS else {}


def lowest_terms(item: Item, config: Any) -> Changes:
    """After ten unlucky draws, the library's answer need not be in lowest terms."""
    metadata = item["metadata"]
    return {} if math.gcd(metadata["simplified_numerator"], metadata["simplified_denominator"]) == 1 else None


def halting(item: Item, config: Any) -> Changes:
    """The library assumes the outcome without playing the game."""
    shown = item["question"].partition("Initial board:")[2]
    board = np.array([int(cell) for cell in re.findall("[01]", shown)]).reshape(config.grid_size_x, config.grid_size_y)
    return {"answer": str(not shortcuts.after_life(board, config.max_simulation_steps).any())}


def without_copies(given: str, wanted: str) -> Repair:
    """For tasks where copying the input would mostly be right. The arguments are keys of the metadata."""
    return lambda item, config: None if item["metadata"][given] == item["metadata"][wanted] else {}


def next_term(item: Item, config: Any) -> Changes:
    """Most of the library's long sequences settle on one number."""
    return None if item["question"].endswith(f", {item['answer']}, ?") else {}


def roots(item: Item, config: Any) -> Changes:
    """0 is the only root of half of the library's short equations."""
    return {} if any(item["metadata"]["exact"]) else None


def letter(item: Item, config: Any) -> Changes:
    """Common letters are asked for more often. The library's mostly appear once, and may be digits."""
    letters = list(filter(str.isalpha, "".join(item["metadata"]["span"]).lower()))
    if not letters:
        return None
    chosen = Random(item["question"]).choice(letters)
    question = re.sub('letter "."', f'letter "{chosen}"', item["question"])
    return {"question": question, "answer": letters.count(chosen), "target_letter": chosen}


def needle(item: Item, config: Any) -> Changes:
    """Two people may share the fact that is asked for."""
    fact = item["metadata"]["question"].removeprefix("Who").partition("?")[0]
    return {} if item["question"].count(f"{fact}.") == 1 else None


def integral(item: Item, config: Any) -> Changes:
    """Some of the library's answers are the integral itself."""
    if "Integral" not in item["answer"]:
        return {}
    integrand, variable = sympy.sympify(item["metadata"]["integrand"]), sympy.Symbol(item["metadata"]["variable"])
    return {"answer": f"{shortcuts.antiderivative(integrand, variable)} + C"}


def measures(item: Item, config: Any) -> Changes:
    """The question asks for three decimals, and the library's angles have two."""
    metadata = item["metadata"]
    if (angle := metadata.get("angle_ABC_degrees")) is not None:
        return {"answer": f"{angle:.3f}°", "exact": [angle]}
    return {"exact": metadata.get("orthocenter_approx") or [metadata["incircle_radius_approx"]]}


def division(item: Item, config: Any) -> Changes:
    """The library rounds some quotients down, and the question does not say so."""
    with localcontext(prec=500):
        error = evaluate_expression(item["metadata"]["expression"].strip()) - int(item["answer"])
    return {} if abs(error) < Decimal("1e-100") else None


def floats(item: Item, config: Any) -> Changes:
    """The library's complex numbers are floats, which lose digits above this."""
    parts = (*item["metadata"][name] for name in ("num1", "num2", "result"))
    return {} if max(map(abs, parts)) < 1e15 else None


def decimals(item: Item, config: Any) -> Changes:
    """The library rounds after every operation."""
    with localcontext(prec=config.precision + 100):
        exact = evaluate_expression(item["question"].splitlines()[-1].removesuffix(" = ?"))
    rounded = Context(config.precision, ROUND_HALF_UP).plus(exact)
    return {"answer": f"{rounded:f}", "exact": str(exact), "figures": config.precision}


def power(item: Item, config: Any) -> Changes:
    """The library writes -3^2 for the square of -3."""
    exact = Decimal(str(item["metadata"]["base"])) ** item["metadata"]["exponent"]
    question = re.sub(r"(-\S+)\^", r"(\1)^", item["question"])
    return {"question": question, "answer": f"{exact:.2e}", "exact": str(exact), "figures": 3}


def candidate(item: Item, config: Any) -> Changes:
    return {"answer": str(round(item["metadata"]["solution"], 3))}


def interval(item: Item, config: Any) -> Changes:
    """The library may lose a millisecond, give a negative time, or ask for a format without the seconds."""
    metadata = item["metadata"]
    if "(%A) " in metadata["format"]:  # it does not read the time after a weekday in brackets
        return None
    start, end = (datetime.fromisoformat(metadata[name]) for name in ("start_time", "end_time"))
    if end < start or (start.second != end.second and "SS" not in metadata["expected_format"]):
        return None
    if not metadata["task_type"].startswith("time"):
        return {}
    answer = re.sub(r"\.\d+", f".{(end - start) // timedelta(milliseconds=1) % 1000:03d}", item["answer"])
    return {"answer": answer, "start_time": str(start.time()), "end_time": str(end.time())}  # without today's date
