"""Verifiers that play a plan. It is right if every move is legal and the goal holds after the last one."""

import operator
from collections import Counter
from typing import Any

from magiccube.cube import Cube

from rlmodules.episodes import Problem
from rlmodules.rewards import reading as read
from rlmodules.tasks.gym.puzzles import Cell, cells
from rlmodules.tasks.gym.values import word

MAX_TURNS = 1000  # of a Rubik's cube
_DIRECTIONS = {"u": (-1, 0), "d": (1, 0), "l": (0, -1), "r": (0, 1)}
_OPERATIONS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_SQUARE = r"\[ ?(\d+\.5), ?(\d+\.5) ?\]"


def _directions(answer: str) -> list[Cell]:
    return [_DIRECTIONS[name[0].lower()] for (name,) in read.steps(answer, "(up|down|left|right|[udlr])")]


def _moved(cell: Cell, direction: Cell) -> Cell:
    return cell[0] + direction[0], cell[1] + direction[1]


def _where(board: dict[Cell, Any], marks: str) -> set[Cell]:
    return {cell for cell, mark in board.items() if mark in marks}


def shortest_path(answer: str, problem: Problem) -> float:
    """A longer path gets partial credit."""
    if problem.answer == "infeasible":
        return word(answer) == "infeasible"
    board, path = cells(problem.metadata["matrix"]), _directions(answer)
    (cell,) = _where(board, "*")
    for direction in path:
        cell = _moved(cell, direction)
        read.expect(board.get(cell, "X") != "X")
    return (board[cell] == "#") * min(len(problem.metadata["solution"]) / len(path), 1)


def sokoban(answer: str, problem: Problem) -> float:
    board = cells([line.split() for line in problem.metadata["gamestr"].splitlines()])
    (player,), boxes, floor = _where(board, "*%"), _where(board, "@$"), board.keys() - _where(board, "+")
    for direction in _directions(answer):
        player = _moved(player, direction)
        read.expect(player in floor)
        if player in boxes:
            pushed = _moved(player, direction)
            read.expect(pushed in floor and pushed not in boxes)
            boxes ^= {player, pushed}
    return boxes <= _where(board, "X$%")


def rush_hour(answer: str, problem: Problem) -> float:
    board = cells(problem.metadata["board"])
    exit_row = min(_where(board, "A"))[0]
    board |= {(exit_row, 6): ".", (exit_row, 7): "."}  # the red car may drive out, or stop at the edge
    for name, distance in read.steps(answer, r"([A-Z]) ?([+-][1-6])(?![0-9])"):
        name, car = name.upper(), _where(board, name.upper())
        read.expect(car)
        sign = 1 if int(distance) > 0 else -1
        direction = (0, sign) if min(car)[0] == max(car)[0] else (sign, 0)
        for _ in range(abs(int(distance))):
            ahead = {_moved(cell, direction) for cell in car}
            read.expect(all(board.get(cell) in (".", name) and (cell[1] < 6 or name == "A") for cell in ahead))
            board |= dict.fromkeys(car, ".") | dict.fromkeys(ahead, name)
            car = ahead
    return max(_where(board, "A"))[1] >= 5


def hanoi(answer: str, problem: Problem) -> float:
    tower = list(range(problem.metadata["num_disks"], 0, -1))
    pegs: dict[int, list[int]] = {peg + 1: [] for peg in range(problem.metadata["num_pegs"])}
    pegs[problem.metadata["start_peg"]] += tower
    for move in read.steps(answer, r"move dis[kc] (\d+) from (?:peg )?(\d+) to (?:peg )?(\d+)"):
        disk, start, end = map(int, move)
        read.expect(start != end and start in pegs and end in pegs)
        read.expect(pegs[start][-1:] == [disk] and all(disk < below for below in pegs[end]))
        pegs[end].append(pegs[start].pop())
    return pegs[problem.metadata["target_peg"]] == tower


def jugs(answer: str, problem: Problem) -> float:
    puzzle = problem.metadata["puzzle"]
    sizes = {chr(ord("a") + place): size for place, size in enumerate(puzzle["jug_capacities"])}
    water = dict.fromkeys(sizes, 0)
    pattern = r"(fill|empty) (?:jug )?([a-z])\b|pour (?:jug )?([a-z]) ?(?:->|→|into|to) ?(?:jug )?([a-z])\b"
    for action, jug, start, end in read.steps(answer.lower(), pattern):
        read.expect({jug, start, end} - {None} <= sizes.keys())
        if action:
            water[jug] = sizes[jug] if action == "fill" else 0
        else:
            poured = min(water[start], sizes[end] - water[end])
            water[start] -= poured
            water[end] += poured
    return puzzle["target"] in water.values()


def quantum_lock(answer: str, problem: Problem) -> float:
    """A longer sequence gets partial credit."""
    lock, presses = problem.metadata, read.steps(read.bare(answer).upper(), r"(?!AND\b)([A-C])")
    buttons = {button["name"]: button for button in lock["buttons"]}
    value, light = lock["initial_value"], lock["initial_state"]
    for (name,) in presses:
        read.expect(buttons[name]["active_state"] in (light, "any"))
        value = _OPERATIONS[buttons[name]["type"]](value, buttons[name]["value"])
        light = "green" if light == "red" else "red"
    return (value == lock["target_value"]) * min(len(lock["solution_path"]) / len(presses), 1)


def is_knight_move(start: str, end: str) -> bool:
    return abs((ord(start[0]) - ord(end[0])) * (int(start[1:]) - int(end[1:]))) == 2


def knight_swap(answer: str, problem: Problem) -> float:
    if not problem.metadata["is_possible"]:
        return word(answer) == word("No")
    first = {square: (piece or "").upper() for square, piece in problem.metadata["pieces"].items()}
    pieces, turn, other = dict(first), problem.metadata["start_turn"].upper(), {"W": "B", "B": "W", "": ""}
    moves = read.bare(answer).upper().removeprefix("YES").lstrip(":")
    for colour, start, end in read.steps(moves, r"([WB]), ?([A-Z][0-9]), ?([A-Z][0-9])"):
        read.expect(colour == turn == pieces.get(start) and pieces.get(end) == "" and is_knight_move(start, end))
        pieces[start], pieces[end], turn = "", colour, other[turn]
    return pieces == {square: other[piece] for square, piece in first.items()}


def boxnet(answer: str, problem: Problem) -> float:
    """Partial credit is the share of boxes that reach their targets."""
    squares = {square: Counter(things) for square, things in problem.metadata["initial_state"].items()}
    boxes = sum(thing.startswith("box_") for things in squares.values() for thing in things.elements())
    plan, delivered = read.data(answer), 0
    read.expect(isinstance(plan, list) and all(isinstance(step, dict) for step in plan))
    for agent, action in (*step.items() for step in plan):
        here = read.matched(f"Agent{_SQUARE}", str(agent))
        colour, target, *there = read.matched(rf"move\(box_(\w+), ?(?:target_(\w+)|square{_SQUARE})\)", str(action))
        things = squares.get("_".join(here), Counter())
        read.expect(things[f"box_{colour}"])
        things[f"box_{colour}"] -= 1
        if target:
            read.expect(target == colour and things[f"target_{colour}"])
            things[f"target_{colour}"] -= 1
            delivered += 1
        else:
            distance = sum(abs(float(a) - float(b)) for a, b in zip(here, there, strict=True))
            read.expect(distance == 1 and "_".join(there) in squares)
            squares["_".join(there)][f"box_{colour}"] += 1
    return delivered / boxes


def is_solved_cube(size: int, turns: str) -> bool:
    cube = Cube(size, hist=False)
    cube.rotate(turns)
    return cube.is_done()


def rubiks_cube(answer: str, problem: Problem) -> float:
    size, turns = problem.metadata["cube_size"], []
    pattern = r"(?-i:([1-6]?)([LRUDFB]w?|[MESXYZxyz]))(2?)('?)(2?)"
    for layer, face, twice, back, again in read.steps(answer, pattern):
        read.expect(not layer or (int(layer) <= size and face[0] in "LRUDFB"))
        read.expect(face not in "MES" or size % 2)
        turns += [layer + face[0].upper() + face[1:] + back] * (2 if twice or again else 1)
    read.expect(len(turns) <= MAX_TURNS)
    return is_solved_cube(size, " ".join([problem.metadata["scramble_moves"], *turns]))
