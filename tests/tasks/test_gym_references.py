"""Reference answers against solvers that share nothing with the library or with our repairs."""

import ast
import itertools
import math
import re
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from string import ascii_uppercase

import numpy as np
import pyfiglet
import pytest
import reasoning_gym
import sympy
from reasoning_gym.graphs.family_relationships import FamilyRelationshipsConfig
from reasoning_gym.logic.contrib.logic_puzzle import literals

from rlmodules.tasks import TASKS
from rlmodules.tasks.gym import generators
from rlmodules.tasks.gym.catalogue import CATALOGUE
from tests.tasks.gym_samples import FULL, problems, source_of

AROUND = (0, 1), (1, 0), (0, -1), (-1, 0)


def distances(starts, neighbours):
    found, queue = dict.fromkeys(starts, 0), list(starts)
    for state in queue:
        for following in neighbours(state):
            if following not in found:
                found[following] = found[state] + 1
                queue.append(following)
    return found


def where(grid, *values):
    return {(r, c) for r, row in enumerate(grid) for c, value in enumerate(row) if value in values}


def walk(starts, floor):
    return distances(starts, lambda cell: {(cell[0] + r, cell[1] + c) for r, c in AROUND} & floor)


def exact(expression):
    return eval(re.sub(r"[\d.]+", lambda number: f"Fraction('{number[0]}')", expression), {"Fraction": Fraction})


def acre(p):
    trials = [(set(things.split(", ")), light == "on") for things, light in re.findall(r"(.+) → (\w+)", p.question)]
    asked = set(re.search(r"New test case:\n(.+)", p.question)[1].split(", "))
    things = sorted(asked.union(*(on for on, _ in trials)))
    worlds = (set(itertools.compress(things, bits)) for bits in itertools.product((0, 1), repeat=len(things)))
    lights = {bool(world & asked) for world in worlds if all(bool(world & on) == light for on, light in trials)}
    return p.answer == ("undetermined" if len(lights) == 2 else "on" if True in lights else "off")


def ab(p):
    text = re.search(r"following program:\n\n(.+)", p.question)[1] + " "
    rules = {"A# #A ": "", "A# #B ": "#B A# ", "B# #A ": "#A B# ", "B# #B ": ""}
    while found := [rule for rule in rules if rule in text]:
        text = text.replace(found[0], rules[found[0]], 1)
    return p.answer == text.strip()


def complex_arithmetic(p):
    a, b = (int(real) + int(imaginary) * sympy.I for real, imaginary in (p.metadata["num1"], p.metadata["num2"]))
    answer = sympy.sympify(re.sub(r"\.0+", "", p.answer).replace("i", "*I"))
    return sympy.expand_complex(sympy.sympify(f"({a}) {p.metadata['operation']} ({b})")) == answer


def course_schedule(p):
    sorter = TopologicalSorter()
    for course, before in ast.literal_eval(re.search(r"\[\(.*\)\]|\[\]", p.question.split("a_i:")[1])[0]):
        sorter.add(course, before)
    try:
        sorter.prepare()
    except CycleError:
        return p.answer == "False"
    return p.answer == "True"


def decimal_arithmetic(p):
    value, figures = exact(p.question.splitlines()[-1][:-4]), int(re.search(r"(\d+) significant", p.question)[1])
    unit = Fraction(10) ** (math.floor(math.log10(abs(value) or 1)) + 1 - figures)
    return abs(Fraction(p.answer) - value) <= unit / 2 and Fraction(p.answer) % unit == 0


def dice(p):
    ways = np.array([1], dtype=object)
    for sides in re.findall(r"1d(\d+)", p.metadata["puzzle"]["dice_str"]):
        ways = np.convolve(ways, np.array([0] + [1] * int(sides), dtype=object))
    return p.answer == str(Fraction(sum(ways[p.metadata["puzzle"]["target"] :]), sum(ways)))


def family(p):
    spouses, parents = {}, {}
    for a, b, children in re.findall(r"(\w+) is married to (\w+)\.(?: They have [\w ]+ called ([^.]+))?", p.question):
        spouses |= {a: b, b: a}
        parents |= {child: {a, b} for child in re.findall(r"[A-Z]\w+", children)}
    a, b = re.search(r" is (\w+) (?:related )?to (\w+)\?", p.question).groups()

    def up(*people):
        return set().union(*(parents.get(person, ()) for person in people))

    holds = {
        ("father", "mother"): a in up(b),
        ("son", "daughter"): b in up(a),
        ("husband", "wife"): spouses.get(a) == b,
        ("brother", "sister"): up(a) & up(b),
        ("grandfather", "grandmother"): a in up(*up(b)),
        ("uncle", "aunt"): up(a) & up(*up(b)) and a not in up(b),
        ("nephew", "niece"): up(b) & up(*up(a)) and b not in up(a),
        ("son-in-law", "daughter-in-law"): b in up(spouses.get(a)),
    }
    return [p.answer] == [names[a in FamilyRelationshipsConfig().female_names] for names in holds if holds[names]]


def life(board, steps):
    alive, rows, columns = where(board, 1), len(board), len(board[0])
    for _ in range(steps):
        shifts = [shift for shift in itertools.product((-1, 0, 1), repeat=2) if any(shift)]
        counts = Counter(((r + a) % rows, (c + b) % columns) for r, c in alive for a, b in shifts)
        alive = {cell for cell, count in counts.items() if count == 3 or (count == 2 and cell in alive)}
    return alive


def game_of_life(p):
    board = ast.literal_eval(p.question.split("\n\n")[1].rstrip("."))
    return life(board, p.metadata["simulation_steps"]) == where(ast.literal_eval(p.answer), 1)


def halting(p):
    board = [list(map(int, re.findall(r"\d", row))) for row in p.question.split("board:\n")[1].splitlines()]
    return p.answer == str(not life(board, p.metadata["simulation_steps"]))


def integral(p):
    x = sympy.Symbol(p.metadata["variable"])
    error = sympy.sympify(p.answer).diff(x) / sympy.sympify(p.metadata["integrand"]) - 1
    return abs(error.evalf(40, subs={x: sympy.Rational(3, 17)})) < 1e-20


def knight_swap(p):
    pieces = p.metadata["pieces"]
    white, black = (frozenset(square for square in pieces if pieces[square] == colour) for colour in "wB")
    first = (white, black) if p.metadata["start_turn"] == "w" else (black, white)

    def moves(state):
        mover, waiter, turn = state
        for a, b in itertools.product(mover, pieces.keys() - mover - waiter):
            if sorted(abs(ord(x) - ord(y)) for x, y in zip(a, b, strict=True)) == [1, 2]:
                yield waiter, mover ^ {a, b}, 1 - turn

    return (p.answer == "No") == distances([(*first, 0)], moves).keys().isdisjoint({(*first[::-1], 0), (*first, 1)})


def maze(p):
    grid, marks = p.metadata["grid"], p.metadata
    (goal,) = where(grid, marks["goal"])
    return int(p.answer) == walk(where(grid, marks["start"]), where(grid, marks["path"]) | {goal})[goal]


def polynomial_equations(p):
    roots = sorted({float(root) for root in sympy.Poly(p.metadata["polynomial_expr"]).real_roots()})
    return [float(root) for root in p.answer.split(",")] == pytest.approx(roots, abs=5.1e-5)


def propositional_logic(p):
    def truth(text, values):
        text = text.replace("¬", "1^").replace("∧", "&").replace("∨", "|").replace("→", "<=").replace("↔", "==")  # noqa: RUF001
        return eval(re.sub(r"1\^", "NOT@", text), {"NOT": Not(), **values})

    class Not:
        def __matmul__(self, other):
            return Same() if isinstance(other, Not) else not other

    class Same:
        def __matmul__(self, other):
            return Not() if isinstance(other, Not) else other

    names = p.metadata["variables"]
    worlds = [dict(zip(names, bits, strict=True)) for bits in itertools.product((False, True), repeat=len(names))]
    models = [world for world in worlds if all(truth(premise, world) for premise in p.metadata["premises"])]
    return models and all(truth(p.answer, world) for world in models)


def rotten_oranges(p):
    grid = p.metadata["matrix"]
    reached = walk(where(grid, 2), where(grid, 1))
    return int(p.answer) == (max(reached.values(), default=0) if where(grid, 1) <= reached.keys() else -1)


def self_reference(p):
    a, b, c, d = map(int, re.findall(r"(?:least|most|Exactly) (\d+)", p.question))
    count = 0
    for bits in itertools.product((False, True), repeat=7):
        true, false = sum(bits), 7 - sum(bits)
        says = true >= a, false <= b, true == c, false == d, bits[2] != bits[3], true in (2, 3, 5, 7), false in (4, 6)
        count += says == bits
    return int(p.answer) == count


def shortest_path(p):
    grid = p.metadata["matrix"]
    length = walk(where(grid, "*"), where(grid, "O", "#")).get(*where(grid, "#"))
    return p.answer == "infeasible" if length is None else len(p.answer.split()) == length


def syllogism(p):
    texts = re.findall(r"(?:All|No|Some) [\w ]+", p.question)
    statements = [re.fullmatch(r"(\w+) (.+) (are not|are) (.+)", text).groups() for text in texts]
    names = sorted({name for statement in statements for name in statement[1::2]})
    for sets in itertools.product([set(s) for n in (1, 2, 3) for s in itertools.combinations("abc", n)], repeat=3):
        of = dict(zip(names, sets, strict=False))
        truths = [
            bool(of[a] - of[b] if "not" in verb or word == "All" else of[a] & of[b]) == (word == "Some")
            for word, a, verb, b in statements
        ]
        if truths == [True, True, False]:
            return p.answer == "No"
    return p.answer == "Yes"


def time_intervals(p):
    shown = re.search(r" (?:between|from|at) (.+) (?:and|to) (?:[a-z]+ at )?(.+?)[?.] ", p.question).groups()
    start, end = (datetime.strptime(text, p.metadata["format"]) for text in shown)
    days, clock = re.fullmatch(r"(?:(\d+) days,? ?)?(.*)", p.answer).groups()
    parts = dict(zip(("hours", "minutes", "seconds"), map(float, clock.split(":") if clock else ()), strict=False))
    return end - start == timedelta(days=int(days or 0), **parts)


def aiw(p):
    first = p.question.split()[0]
    counts = [int(count) for count in re.findall(r"(\d+) (?:female|sisters)", p.question)]
    if "Matilda" not in p.question:
        return int(p.answer) == counts[0] + 1 and first in p.question.rpartition("How many")[2]
    circles = [{"Matilda", *((circle, woman) for woman in range(1, count))} for circle, count in enumerate(counts)]
    return int(p.answer) == len({first}.union(*circles) - {"Matilda"})


def mahjong(p):
    hand = list(re.search(r"initial cards ([A-Z]+)", p.question)[1])
    for added, removed in re.findall(r"Add an? (\w) card and remove an? (\w)", p.question):
        runs = ["".join(sorted([*pair, added])) for pair in itertools.combinations(hand, 2)]
        result = "Peng" if added * 3 in runs else "Chi" if any(run in ascii_uppercase for run in runs) else "Pass"
        hand.remove(removed)
        hand.append(added)
    return p.answer == result


def power_function(p):
    value = exact(re.search(r"Compute (\S+)\. ", p.question)[1].replace("^", "**"))
    return p.answer == f"{Decimal(value.numerator) / value.denominator:.2e}"


def string_splitting(p):
    rules = [{"A": -1, "X": 2, "Y": 1}, {"B": -2, "X": 1}, {"C": -2, "Y": 1}]
    rules += [{"B": -1, "C": -1, "A": 1}, {"X": -1, "Y": -1, "Z": 1}]
    parts = Counter(dict(zip("ABC", p.metadata["initial_machines"], strict=True)))
    left = int(re.search(r"at most (\d+)", p.question)[1])
    for rule in rules * 2:
        times = min(left, *(parts[name] // -change for name, change in rule.items() if change < 0))
        parts.update({name: change * times for name, change in rule.items()})
        left -= times
    return p.answer == " ".join(str(parts[name]) for name in "ABCXYZ")


def binary_alternation(p):
    text = p.metadata["string"]
    goals = [
        goal for goal in (("01" * 600)[start : start + len(text)] for start in (0, 1)) if sorted(goal) == sorted(text)
    ]
    return int(p.answer) == min((sum(map(str.__ne__, goal, text, strict=True)) // 2 for goal in goals), default=-1)


def bf(p):
    code, jumps, opened = re.sub(r"[^][<>+.-]", "", p.question.split("\n\n", 1)[1].rpartition("\n\n")[0]), {}, []
    for place, sign in enumerate(code):
        if sign == "[":
            opened.append(place)
        elif sign == "]":
            jumps |= {place: opened[-1], opened.pop(): place}
    tape, head, place, printed = [0] * 1000, 0, 0, ""
    while place < len(code):
        sign = code[place]
        if sign in "+-":
            tape[head] = (tape[head] + (1 if sign == "+" else -1)) % 256
        elif sign in "<>":
            head += 1 if sign == ">" else -1
        elif sign == ".":
            printed += chr(tape[head])
        elif bool(tape[head]) == (sign == "]"):
            place = jumps[place]
        place += 1
    return p.answer == printed.strip()


def circuit(p):
    """Follows each wire back from the last gate. Wires cross where one is drawn over another."""
    rows = p.question.split("\n\n")[1].splitlines()
    drawn = {(r, c): sign for r, row in enumerate(rows) for c, sign in enumerate(row)}
    values = dict(re.findall(r"(\w+) = (\d)", p.question))
    left, up, down = (0, -1), (-1, 0), (1, 0)
    turns = {("└", left): up, ("├", left): up, ("┌", left): down, ("┐", up): left, ("┘", down): left}

    def gate(r, c):
        column = walk([(r, c)], {cell for cell in drawn if drawn[cell] == drawn[r, c] and cell[1] == c})
        bits = [wire(row, c - 3) for row, _ in column]
        return {"&": all(bits), "↑": not all(bits), "+": any(bits), "↓": not any(bits), "⊕": sum(bits) % 2}[drawn[r, c]]

    def wire(r, c):
        way, flips = left, 0
        while (sign := drawn[r, c]) not in " &↑+↓⊕":
            assert sign in "─│>o" or (sign, way) in turns or (sign, way) == ("├", up), "two wires run together"
            way, flips = turns.get((sign, way), way), flips + (sign == "o")
            r, c = r + way[0], c + way[1]
        return (int(values[rows[r][:c].removesuffix(":")]) if sign == " " else gate(r, c)) ^ flips

    (out,) = [r for r, row in enumerate(rows) if "OUT" in row]
    return int(p.answer) == gate(out, len(rows[out].rstrip(" ─OUT")) - 1)


def knights_knaves(p):
    honest = re.search(r"only by (\w+)s and", p.question)[1]
    people, speech = re.search(r"inhabitants: (.+?)\. (.+) So who", p.question).groups()
    names, claims = re.findall(r"[A-Z]\w+", people), []
    for sentence in re.findall(r"[^.]+\.", speech):
        claim = re.search(r"(?:\(|if |it is not the case that )*\w+ is (?:.* is )?an? \w+\)*", sentence)[0]
        (speaker,) = [name for name in names if re.search(rf"\b{name}\b", sentence.replace(claim, ""))]
        claim = re.sub(r"(\w+) is an? (\w+)", lambda fact: f"({fact[1]} == {fact[2] == honest})", claim)
        for words, sign in ("if and only if", "=="), ("if ", ""), ("then", "<="), ("it is not the case that", "not"):
            claim = claim.replace(words, sign)
        claims.append(f"{speaker} == ({claim})")
    code = compile(" and ".join(claims), "", "eval")
    worlds = [dict(zip(names, bits, strict=True)) for bits in itertools.product((False, True), repeat=len(names))]
    said = {name: role == honest for name, role in re.findall(r"(\w+) is an? (\w+)", p.answer)}
    return [world for world in worlds if eval(code, {}, world)] == [said]


def zebra(p):
    """The library's table says only which phrase stands for which thing."""
    kinds = {kind.description().partition(":")[0]: kind for kind in literals.Literal.__subclasses__()}
    groups = [
        [kinds[kind][name.replace(" ", "_")].value.lower() for name in names.split(", ")]
        for kind, names in re.findall(r" - (.+): (.+)", p.question)
    ]
    houses = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh"]
    phrases = "|".join(map(re.escape, itertools.chain(*groups)))
    gaps = {"(.+) is directly left of (.+)": {1}, "(.+) and (.+) are next to each other": {1, -1}}
    gaps |= {"(.+) is in the (.+) house": {0}, f"({phrases}) is ({phrases})": {0}}
    clues = [
        next((*found.groups(), gaps[form]) for form in gaps if (found := re.fullmatch(form, clue.lower())))
        for clue in re.findall(r"\n\d+\. (.+)\.", p.question)
    ]
    worlds = [{house: place for place, house in enumerate(houses)}]
    for group in groups:
        orders = [dict(zip(order, itertools.count())) for order in itertools.permutations(group)]
        worlds = [world | order for world in worlds for order in orders]
        worlds = [w for w in worlds if all(w[b] - w[a] in gap for a, b, gap in clues if a in w and b in w)]
    return len(worlds) == 1 and worlds[0][p.answer] == int(re.search(r"House (\d)\?", p.question)[1]) - 1


def rectangle_count(p):
    rows = p.question.partition("below?\n")[2].splitlines()

    def counts(ink):
        """The first cell with ink is a rectangle's top left corner."""
        if not ink:
            return {0}
        top, left = min(ink)
        rights = list(itertools.takewhile(lambda c: (top, c) in ink, itertools.count(left)))
        bottoms = list(itertools.takewhile(lambda r: (r, left) in ink, itertools.count(top)))
        found = set()
        for (height, bottom), (width, right) in itertools.product(enumerate(bottoms), enumerate(rights)):
            if height and width and {(bottom, right), (bottom - 1, right), (bottom, right - 1)} <= ink.keys():
                outline = {(r, c) for r in (top, bottom) for c in range(left, right + 1)}
                outline |= {(r, c) for r in range(top, bottom) for c in (left, right)}
                if outline <= ink.keys():
                    found |= {count + 1 for count in counts(ink - Counter(outline))}
        return found

    return counts(Counter([*where(rows, "#", "█"), *where(rows, "█")])) == {int(p.answer)}


def simple_geometry(p):
    angles = [*map(float, re.findall(r"([\d.]+)°", p.question)), int(p.answer)]
    sides = int(re.search(r"\d+", p.question)[0])
    return len(angles) == sides and sum(angles) == 180 * (sides - 2) and all(0 < angle < 180 for angle in angles)


SOLVERS = {
    "ab": ab,
    "acre": acre,
    "aiw": aiw,
    "basic_arithmetic": lambda p: exact(p.metadata["expression"]) == int(p.answer),
    "bf": bf,
    "binary_alternation": binary_alternation,
    "bitwise_arithmetic": lambda p: eval(p.metadata["problem"]) == int(p.answer, 16),
    "chain_sum": lambda p: exact(p.metadata["expression"]) == int(p.answer),
    "circuit_logic": circuit,
    "count_primes": lambda p: (
        int(p.answer) == sympy.primepi(p.metadata["end"]) - sympy.primepi(p.metadata["start"] - 1)
    ),
    "complex_arithmetic": complex_arithmetic,
    "course_schedule": course_schedule,
    "decimal_arithmetic": decimal_arithmetic,
    "decimal_chain_sum": lambda p: exact(p.metadata["expression"]) == Fraction(p.answer),
    "dice": dice,
    "family_relationships": family,
    "game_of_life": game_of_life,
    "game_of_life_halting": halting,
    "gcd": lambda p: int(p.answer) == math.gcd(*map(int, re.findall(r"\d+", p.question))),
    "intermediate_integration": integral,
    "isomorphic_strings": lambda p: p.answer == str(len({tuple(map(w.find, w)) for w in p.metadata["words"]}) == 1),
    "knight_swap": knight_swap,
    "knights_knaves": knights_knaves,
    "largest_island": lambda p: (
        int(p.answer) == max((len(walk([c], land)) for land in [where(p.metadata["grid"], 1)] for c in land), default=0)
    ),
    "letter_counting": lambda p: int(p.answer) == p.question.split('"')[3].lower().count(p.question.split('"')[1]),
    "mahjong_puzzle": mahjong,
    "maze": maze,
    "polynomial_equations": polynomial_equations,
    "power_function": power_function,
    "propositional_logic": propositional_logic,
    "puzzle24": lambda p: exact(p.answer) == 24,
    "ransom_note": lambda p: p.answer == str(Counter(p.metadata["ransom_note"]) <= Counter(p.metadata["magazine"])),
    "rotten_oranges": rotten_oranges,
    "self_reference": self_reference,
    "shortest_path": shortest_path,
    "simple_geometry": simple_geometry,
    "simple_integration": integral,
    "string_splitting": string_splitting,
    "syllogism": syllogism,
    "time_intervals": time_intervals,
    "zebra_puzzles": zebra,
}


@pytest.mark.parametrize("name", SOLVERS)
def test_reference_answers_agree_with_an_independent_solver(name):
    for _, problem in problems(name, 60 if FULL else 3):
        assert SOLVERS[name](problem), f"{problem.question}\n{problem.answer}"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("aiw", {"max_entities": 6}),
        ("circuit_logic", {"min_terms": 1, "max_terms": 2, "min_inputs": 1}),
        ("mahjong_puzzle", {"min_num_rounds": 1, "max_num_rounds": 2}),
        ("simple_geometry", {"min_sides": 3, "max_sides": 40}),
        ("string_splitting", {"max_initial_machines": 9, "max_iterations": 12}),
        ("time_intervals", {"max_date_difference_days": 7}),
    ],
)
def test_references_are_right_where_the_library_is_sometimes_wrong(name, options):
    for _, problem in problems(name, 40, **options):
        assert SOLVERS[name](problem), f"{problem.question}\n{problem.answer}"


@pytest.mark.parametrize(
    ("name", "options", "seeds"),
    [
        ("sudoku", {"min_empty": 0, "max_empty": 0}, 1),
        ("sudoku", {"min_empty": 1, "max_empty": 50}, 40),
        ("sudoku", {"min_empty": 64, "max_empty": 64}, 2),
        ("jugs", {"num_jugs": 3, "difficulty": 6}, 20),
        ("game_of_life", {"grid_size_x": 3, "grid_size_y": 3, "filled_cells": 4, "simulation_steps": 2}, 10),
        ("game_of_life", {"grid_size_x": 7, "grid_size_y": 7, "filled_cells": 20, "simulation_steps": 4}, 10),
        ("game_of_life", {"grid_size_x": 6, "grid_size_y": 6, "filled_cells": 12, "simulation_steps": 1}, 10),
        ("bf", {"difficulty": 2}, 8),
        ("sokoban", {"max_w": 7, "max_h": 7, "min_boxes": 2, "max_boxes": 3}, 12),
        ("zebra_puzzles", {"num_people": 3, "num_characteristics": 3}, 8),
    ],
)
def test_quicker_generators_give_the_librarys_problems_seed_for_seed(name, options, seeds):
    dataset = reasoning_gym.create_dataset(name, **options)
    for seed in range(seeds):
        assert CATALOGUE[name].generate(dataset, seed) == generators.stock(dataset, seed)


def test_a_guessed_integral_has_the_slope_of_the_librarys():
    weights = [0, 0, 0, 0.6, 0, 0.3, 0.1, 0]
    dataset = reasoning_gym.create_dataset("intermediate_integration", problem_type_weights=weights)
    for seed in range(16):
        ours, theirs = CATALOGUE["intermediate_integration"].generate(dataset, seed), generators.stock(dataset, seed)
        assert ours["question"] == theirs["question"]
        slopes = [sympy.sympify(item["answer"]).diff("x").evalf(subs={"x": 0.3}) for item in (ours, theirs)]
        assert float(slopes[0]) == pytest.approx(float(slopes[1]))


def test_a_drawing_splits_into_only_one_number_of_rectangles():
    assert all(rectangle_count(problem) for _, problem in problems("rectangle_count", 5, max_rectangles=8))


@pytest.mark.parametrize(
    ("name", "size", "options", "is_sound"),
    [
        ("caesar_cipher", 400, {"min_words": 14, "max_words": 14}, lambda p: p.answer.isascii()),
        ("emoji_mystery", 400, {"max_words_in_sentence": 5}, lambda p: "\ufe0f" not in p.question),
        ("family_relationships", 100, {"max_family_size": 4}, lambda p: p.metadata["person1"] not in ("Sky", "River")),
        (
            "fraction_simplification",
            300,
            {"min_value": 20, "max_value": 22},
            lambda p: math.gcd(*map(int, re.findall(r"\d+", p.answer))) == 1,
        ),
    ],
)
def test_problems_whose_answer_does_not_follow_from_the_question_are_passed_over(name, size, options, is_sound):
    assert all(is_sound(problem) for _, problem in problems(name, size, **options))


def test_a_font_that_draws_two_letters_alike_is_passed_over():
    source = TASKS["figlet_font"](static_font="stencil2", static_word="C")
    assert source.dataset[0]["question"].endswith(pyfiglet.figlet_format("I", font="stencil2"))
    assert source.generate(0) is None


@pytest.mark.parametrize(
    ("rule", "example", "test", "is_kept"),
    [
        ("move_1pix_solid_wrapped_right", "0300 0030", "0004 4000", False),
        ("move_1pix_solid_wrapped_right", "0033 3003", "0004 4000", True),
        ("move_1pix_solid_wrapped_left", "0033 0330", "4000 0004", False),
        ("block_touch_dot_1pix", "3020 0320", "4002 0402", False),
        ("block_touch_dot_1pix", "3002 0302", "4002 0402", True),
        ("block_touch_dot", "0310 0310", "4001 0041", False),
        ("gravity_right", "0300 3000", "4000 4000", False),
        ("gravity_right", "0300 3000", "0030 3000", False),
    ],
)
def test_an_arc_1d_example_shows_the_case_that_is_asked_but_not_its_answer(rule, example, test, is_kept):
    example, test = ({"input": [*map(int, text[:4])], "output": [*map(int, text[5:])]} for text in (example, test))
    item = {"metadata": {"task_name": rule, "train_examples": [example], "test_example": test}}
    assert (CATALOGUE["arc_1d"].repair(item, None) is not None) == is_kept


def test_a_range_of_dates_ends_in_the_year_that_is_shown():
    for _, problem in problems("calendar_arithmetic", 20, offset_upper_bound=365):
        assert problem.metadata.get("end_date", "2022").startswith("2022")


@pytest.mark.parametrize(("year", "days"), [(2022, 365), (2024, 366)])
def test_a_year_without_a_number_has_its_length_given(year, days):
    source = TASKS["calendar_arithmetic"](year=year, tasks=["weekday_of_date_from_first_date"])
    assert f"has {days} days" in source.generate(0)["question"]


@pytest.mark.parametrize("words", ["tubes of", "round all"])  # half a tube of paint, or 2.50 rounded to 2
def test_a_word_problem_that_may_round_down_is_passed_over(words):
    dataset = source_of("gsm_symbolic", 0).dataset
    seed = next(seed for seed in itertools.count() if words in generators.rebuilt(dataset, seed)["question"])
    assert CATALOGUE["gsm_symbolic"].generate(dataset, seed) is None


def test_a_shortest_rush_hour_plan_is_right_and_needs_its_last_move():
    for source, problem in problems("rush_hour", 4, max_moves=6, min_moves=2):
        start = "".join(problem.metadata["board"])
        plans, queue = {start: []}, [start]
        for board in queue:
            if board[17] == "A":
                break
            for car in sorted(set(board) - set(".x")):
                places = [place for place, mark in enumerate(board) if mark == car]
                stride, empty = places[1] - places[0], board.replace(car, ".")
                for sign in 1, -1:
                    for distance in range(sign, 5 * sign, sign):
                        moved = [place + distance * stride for place in places]
                        inside = all(0 <= p < 36 and (stride == 6 or p // 6 == places[0] // 6) for p in moved)
                        if not inside or any(empty[place] != "." for place in moved):
                            break
                        following = "".join(car if place in moved else mark for place, mark in enumerate(empty))
                        if following not in plans:
                            plans[following] = [*plans[board], f"{car}{distance:+}"]
                            queue.append(following)
        plan = plans[board]
        assert len(plan) == problem.metadata["min_moves"]
        assert source.verify(" ".join(plan), problem) == source.verify(" ".join([*plan, "A+2"]), problem) == 1
        assert source.verify(" ".join(plan[:-1]), problem) == source.verify(plan[-1], problem) == 0
