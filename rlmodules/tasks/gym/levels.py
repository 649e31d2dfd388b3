"""Default levels: the steps of each task's own curriculum, less those that are invalid, slow or huge."""

from typing import Any

from reasoning_gym.coaching.base_curriculum import DefaultCurriculumContext, RangeAttributeMode
from reasoning_gym.factory import CURRICULA

from rlmodules.errors import ConfigError
from rlmodules.tasks.gym.options import MAX_CHARACTERS, config_of

Options = dict[str, Any]

MAX_LEVELS = 5


def _between(name: str, *ranges: tuple[int, int], **options: Any) -> list[Options]:
    return [{f"min_{name}": low, f"max_{name}": high, **options} for low, high in ranges]


KEPT: dict[str, int] = {
    # Later steps take more than about 5,000 tokens to ask, or 1,500 to answer.
    **dict.fromkeys(["number_sorting"], 1),
    **dict.fromkeys(["binary_matrix", "boxnet", "circuit_logic", "group_anagrams", "manipulate_matrix", "maze"], 2),
    **dict.fromkeys(["needle_haystack", "number_filtering", "palindrome_partitioning"], 2),
    **dict.fromkeys(["polynomial_multiplication", "rotate_matrix", "spiral_matrix"], 2),
    **dict.fromkeys(["game_of_life_halting", "largest_island", "mahjong_puzzle", "pool_matrix"], 3),
    **dict.fromkeys(["rotten_oranges", "shortest_path"], 3),
    # Later steps stall, or take more than about 100 ms for a problem.
    **dict.fromkeys(["arc_1d", "bf", "futoshiki", "jugs"], 2),
    **dict.fromkeys(["kakurasu", "sudoku", "zebra_puzzles"], 3),
    "quantum_lock": 6,
    # Later steps are invalid, or have hardly any different problems or candidates.
    **dict.fromkeys(["number_format", "rush_hour", "sentence_reordering"], 2),
    **dict.fromkeys(["emoji_mystery", "rubiks_cube", "spell_backward"], 4),
    "self_reference": 1,  # its difficulty changes nothing
}
"""How many steps of a curriculum are used."""

AMENDED: dict[str, Options] = {
    "arc_agi": {MAX_CHARACTERS: 5000},
    "figlet_font": {"min_word_len": 3},  # few words are long
    "codeio": {MAX_CHARACTERS: 8000},
    "rearc": {MAX_CHARACTERS: 5000},
    "letter_jumble": {"min_word_len": 1},  # its text has few long words
    "largest_island": {"min_num_islands": 1, "min_island_size": 1},  # or the answer is mostly the largest size
    "simple_geometry": {"max_angle": 179},  # or the angles of a large polygon have little room to differ
}
"""Options for every step."""

REPLACED: dict[str, list[Options]] = {
    "caesar_cipher": [
        {"min_rotation": low, "max_rotation": high, "min_words": low, "max_words": high}
        for low, high in ((5, 15), (15, 25))
    ],
    "coin_flip": _between("trials", (3, 7), (8, 11), (12, 15)),
    "game_of_life": [
        {"grid_size_x": size, "grid_size_y": size, "filled_cells": size * size // 3, "simulation_steps": steps}
        for size, steps in ((6, 1), (8, 2), (10, 5))
    ],
    "graph_color": [  # with the library's few edges, using the colours in turn solves most of the first level
        {"min_num_vertices": low, "max_num_vertices": high, "num_colors": colours, "edge_probability": density}
        for low, high, colours, density in ((6, 10, 5, 0.6), (10, 20, 4, 0.25), (20, 25, 3, 0.1))
    ],
    "intermediate_integration": [  # two of its eight kinds each
        {"problem_type_weights": [0.5 * (kind // 2 == level) for kind in range(8)]} for level in range(4)
    ],
    "knight_swap": [{"min_pieces": count, "max_pieces": count, "min_steps": 1} for count in (1, 2)],
    "modulo_grid": [
        {"size_x": size, "size_y": size, "max_holes": holes, "max_divisor": divisor, "max_target": divisor}
        for size, holes, divisor in ((10, 5, 5), (15, 10, 7), (20, 15, 15))
    ],
    "n_queens": [  # sizes 4 and 6 have only two and four solutions
        {"n": size, "min_remove": 1, "max_remove": size - 1} for size in (5, 7, 8, 10)
    ],
    "propositional_logic": [
        {"min_vars": size, "max_vars": size, "min_statements": size, "max_statements": size, "max_complexity": depth}
        for size, depth in ((3, 2), (4, 2), (6, 3), (8, 4))
    ],
    "puzzle24": _between("value", (1, 6), (1, 8), (1, 10)),
    "sokoban": [
        {"min_w": size, "max_w": size, "min_h": size, "max_h": size, "min_boxes": boxes, "max_boxes": boxes + 1}
        for size, boxes in ((6, 2), (7, 3), (8, 4))
    ],
}
"""For curricula whose steps do not serve as they are."""

HELD_OUT = {"tower_of_hanoi"}
"""Tasks with too few problems to split. They validate on their last level."""


def _curriculum(task: str) -> list[Options]:
    if task not in CURRICULA:
        return [{}]
    curriculum, context = CURRICULA[task](), DefaultCurriculumContext(RangeAttributeMode.UPPER_BOUND)
    attributes = curriculum.attributes.values()
    names = [vars(a).get(field) for a in attributes for field in ("field_name", "lower_field_name", "upper_field_name")]
    steps = []
    for step in range(KEPT.get(task) or max(len(attribute.levels) for attribute in attributes)):
        curriculum.set_global_level(step)
        config = curriculum.generate_configuration(context=context)
        steps.append({name: getattr(config, name) for name in names if name} | AMENDED.get(task, {}))
    steps = _distinct(steps)
    count = min(len(steps), MAX_LEVELS)
    return [steps[place * (len(steps) - 1) // max(count - 1, 1)] for place in range(count)]


def _distinct(levels: list[Options]) -> list[Options]:
    return [level for place, level in enumerate(levels) if level not in levels[:place]]


def _yielding(level: Options, options: Options) -> Options:
    """Without what the user has set, and with the other end of such a range moved to fit."""
    level = {name: value for name, value in level.items() if name not in options}
    for name, value in options.items():
        for this, other, pick in ("min_", "max_", max), ("max_", "min_", min):
            if name.startswith(this) and (end := other + name.removeprefix(this)) in level:
                level[end] = pick(level[end], value) if isinstance(value, int | float) else level[end]
    return level


def _is_valid(task: str, options: Options) -> bool:
    try:
        config_of(task, options)
    except ConfigError:
        return False
    return True


def levels_of(task: str, options: Options) -> tuple[list[Options], list[Options]]:
    """The levels to train on and to hold out. Those that cannot go with the user's `options` are left out."""
    levels = _distinct([_yielding(level, options) for level in REPLACED.get(task) or _curriculum(task)])
    levels = [level for level in levels if _is_valid(task, level | options)] or levels[:1]  # which will say why
    trained = max(len(levels) - (task in HELD_OUT), 1)
    return levels[:trained], levels[trained:]
