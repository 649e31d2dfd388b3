"""What is particular to each task, apart from its levels."""
# ruff: noqa: RUF001

from collections.abc import Callable
from dataclasses import dataclass

from rlmodules.episodes import Problem
from rlmodules.rewards import reading as read
from rlmodules.tasks.gym import algebra, generators, logic, plans, programs, puzzles, repairs, shortcuts, sudoku, values
from rlmodules.tasks.gym.values import ordering, same

Content = Callable[[Problem], object]


def _keys(*names: str) -> Content:
    return lambda problem: [problem.metadata[name] for name in names]


def _sorted(name: str) -> Content:
    return lambda problem: sorted(problem.metadata[name])


def _answer(problem: Problem) -> object:
    return problem.answer


def _lines(problem: Problem) -> object:
    """In any order, and without their numbers."""
    return sorted(line.lstrip("0123456789") for line in problem.question.splitlines())


def _question(problem: Problem) -> object:
    return problem.question


@dataclass(frozen=True)
class Entry:
    verify: values.Verifier
    instruction: str = ""
    content: Content = _question
    """Set where one problem has several wordings."""
    repair: repairs.Repair = lambda item, config: {}
    generate: generators.Generator = generators.stock
    usual: str | None = None
    """An answer that would be right far too often. It is made right for half of the problems."""


NUMBER, QUANTITY, NUMBERS = same(read.number), same(values.quantity), same(read.numbers)
WORD, LETTERS, SENTENCE = same(values.word), same(values.letters), same(values.caseless)

A_NUMBER = "The answer is a number alone."
A_GRID = "The answer is the whole grid, with one row on each line and spaces between its numbers."
A_FORMULA = "The answer is the formula alone."
A_CONCLUSION = (
    "The answer is a statement with one or two letters, such as ¬P or P ∨ Q. It must combine premises to say "
    "something new: what one premise gives alone does not count, and nor does joining two such facts."
)
MONTH_FIRST = "In a date with slashes, the month is first."
TURNS_AND_MIRRORS = (
    "Rotations are clockwise. Mirroring horizontally reverses the order of the rows, and vertically of the columns."
)
HALF_TURN = "When the bottom side goes to the top, the left and right sides stay in place."
GENDERED = "Use a word that shows the person's gender, going by their name."
LEGS = "Count 5 legs for a starfish, and 10 for a crab, lobster or shrimp."
EDGES = "A region that runs over the edge is pooled too, using only the cells that it has."
MIDDLE = "The middle character of a string of even length is the second of the middle two."

CATALOGUE: dict[str, Entry] = {
    "ab": Entry(same(read.items), "The answer is the final tokens, separated by spaces."),
    "acre": Entry(WORD, generate=generators.rebuilt),
    "advanced_geometry": Entry(values.measures, "", _keys("A", "B", "C", "task_type"), repairs.measures),
    "aiw": Entry(NUMBER, A_NUMBER, repair=repairs.aiw),
    "arc_1d": Entry(values.matrix, "The answer is the output's numbers, separated by spaces.", repair=repairs.arc_1d),
    "arc_agi": Entry(values.matrix, A_GRID, _keys("task_id")),
    "base_conversion": Entry(values.in_base, "The answer is the digits alone."),
    "basic_arithmetic": Entry(NUMBER, A_NUMBER, _keys("expression"), repairs.division),
    "bf": Entry(same(values.words), "", _keys("bf_program"), generate=shortcuts.program),
    "binary_alternation": Entry(NUMBER, A_NUMBER),
    "binary_matrix": Entry(values.matrix, A_GRID),
    "bitwise_arithmetic": Entry(same(values.hexadecimal)),
    "boxnet": Entry(plans.boxnet, repair=repairs.boxnet),
    "caesar_cipher": Entry(SENTENCE, "", _answer, repairs.caesar),
    "calendar_arithmetic": Entry(values.number_or_word, MONTH_FIRST, repair=repairs.calendar),
    "chain_sum": Entry(NUMBER, A_NUMBER),
    "circuit_logic": Entry(NUMBER, "The answer is 0 or 1.", repair=repairs.circuit, usual="1"),
    "codeio": Entry(values.json_value, "Give decimals to seven significant figures.", generate=programs.program_output),
    "coin_flip": Entry(values.probability, "The answer is a fraction, or a decimal to four significant figures."),
    "color_cube_rotation": Entry(WORD, HALF_TURN, _keys("initial_state", "rotations", "target_side")),
    "complex_arithmetic": Entry(same(values.complex_number), "The answer has the form a + bi.", repair=repairs.floats),
    "count_bits": Entry(NUMBER, A_NUMBER),
    "count_primes": Entry(NUMBER, A_NUMBER),
    "course_schedule": Entry(WORD),
    "cryptarithm": Entry(puzzles.cryptarithm),
    "decimal_arithmetic": Entry(values.rounded_half_up, repair=repairs.decimals),
    "decimal_chain_sum": Entry(NUMBER, A_NUMBER),
    "dice": Entry(same(read.fraction)),
    "emoji_mystery": Entry(same(values.words), "", _answer, repairs.emoji),
    "family_relationships": Entry(WORD, GENDERED, repair=repairs.relationship),
    "figlet_font": Entry(LETTERS, "The answer is the word alone.", _answer, repairs.figlet),
    "fraction_simplification": Entry(same(read.fraction), "", _keys("numerator", "denominator"), repairs.lowest_terms),
    "futoshiki": Entry(puzzles.futoshiki),
    "game_of_life": Entry(values.matrix, generate=shortcuts.life),
    "game_of_life_halting": Entry(WORD, repair=repairs.halting),
    "gcd": Entry(NUMBER, "", _sorted("numbers"), generate=generators.multiples),
    "graph_color": Entry(puzzles.colouring, repair=repairs.colouring),
    "group_anagrams": Entry(same(values.unordered_groups), "", _sorted("words")),
    "gsm_symbolic": Entry(QUANTITY, A_NUMBER, generate=generators.word_problem),
    "intermediate_integration": Entry(
        algebra.antiderivative, A_FORMULA, _keys("integrand"), repairs.integral, shortcuts.integral
    ),
    "isomorphic_strings": Entry(WORD),
    "jugs": Entry(plans.jugs, repair=repairs.jugs, generate=shortcuts.pouring),
    "kakurasu": Entry(puzzles.kakurasu, A_GRID, _keys("row_sums", "col_sums")),
    "knight_swap": Entry(plans.knight_swap, generate=generators.knights),
    "knights_knaves": Entry(same(values.roles), "", _keys("statements")),
    "largest_island": Entry(NUMBER, A_NUMBER),
    "lcm": Entry(NUMBER, A_NUMBER, _sorted("numbers")),
    "leg_counting": Entry(NUMBER, LEGS + " " + A_NUMBER, lambda problem: sorted(problem.metadata["animals"].items())),
    "letter_counting": Entry(NUMBER, "Count capitals too. " + A_NUMBER, repair=repairs.letter),
    "letter_jumble": Entry(SENTENCE, "", _answer),
    "list_functions": Entry(NUMBERS, "The answer is a list in square brackets.", generate=generators.rebuilt),
    "mahjong_puzzle": Entry(WORD, "The answer is Peng, Chi or Pass.", repair=repairs.mahjong),
    "manipulate_matrix": Entry(values.matrix, TURNS_AND_MIRRORS + " " + A_GRID),
    "maze": Entry(NUMBER),
    "mini_sudoku": Entry(puzzles.sudoku),
    "modulo_grid": Entry(same(values.picture)),
    "n_queens": Entry(puzzles.queens),
    "needle_haystack": Entry(LETTERS, repair=repairs.needle),
    "number_filtering": Entry(NUMBERS),
    "number_format": Entry(values.candidate, repair=repairs.candidate),
    "number_sequence": Entry(
        NUMBER, "Find the next term. " + A_NUMBER, repair=repairs.next_term, generate=generators.sequence
    ),
    "number_sorting": Entry(ordering(read.numbers), "", _answer),
    "palindrome_generation": Entry(values.palindrome, "", _sorted("letters")),
    "palindrome_partitioning": Entry(same(values.groups), "The answer lists every partition."),
    "path_star": Entry(NUMBERS),
    "polynomial_equations": Entry(values.roots, "", _keys("exact"), repairs.roots, generators.equation),
    "polynomial_multiplication": Entry(same(algebra.polynomial), "The answer is the expanded polynomial.", _answer),
    "pool_matrix": Entry(values.pooled, EDGES, generate=generators.small_seed),
    "power_function": Entry(values.significant, repair=repairs.power),
    "prime_factorization": Entry(same(values.factors)),
    "products": Entry(NUMBER, "", lambda problem: sorted(problem.metadata["expression"].split(" * "))),
    "propositional_logic": Entry(logic.conclusion, A_CONCLUSION, _sorted("premises"), repairs.conclusion),
    "puzzle24": Entry(puzzles.make_24, "Use all four numbers.", _sorted("numbers"), generate=generators.make_24),
    "quantum_lock": Entry(plans.quantum_lock, "A button that names a colour can be pressed only in that light."),
    "ransom_note": Entry(WORD),
    "rearc": Entry(values.matrix, A_GRID, _keys("input", "output"), repairs.without_copies("input", "output")),
    "rectangle_count": Entry(NUMBER),
    "rotate_matrix": Entry(values.matrix),
    "rotten_oranges": Entry(NUMBER, A_NUMBER, usual="-1"),
    "rubiks_cube": Entry(
        plans.rubiks_cube, "The answer is the turns, such as R U' F.", _answer, repairs.cube, shortcuts.cube
    ),
    "rush_hour": Entry(plans.rush_hour, repair=repairs.rush_hour),
    "self_reference": Entry(NUMBER, A_NUMBER),
    "sentence_reordering": Entry(ordering(values.caseless), "The answer is the sentence.", _answer),
    "shortest_path": Entry(plans.shortest_path, usual="infeasible"),
    "simple_equations": Entry(QUANTITY, A_NUMBER, _keys("equation")),
    "simple_geometry": Entry(QUANTITY, "", _sorted("known_angles"), generate=generators.polygon),
    "simple_integration": Entry(
        algebra.antiderivative, A_FORMULA, lambda problem: problem.metadata["integrand"].lower()
    ),
    "sokoban": Entry(plans.sokoban, "Push every box onto a goal.", generate=shortcuts.sokoban),
    "spell_backward": Entry(LETTERS, "The answer is the letters alone."),
    "spiral_matrix": Entry(NUMBERS),
    "string_insertion": Entry(LETTERS, repair=repairs.without_copies("string", "solution")),
    "string_manipulation": Entry(LETTERS, MIDDLE),
    "string_splitting": Entry(NUMBERS, repair=repairs.splitting),
    "string_synthesis": Entry(NUMBERS, "At each step, apply the first rule that can be applied."),
    "sudoku": Entry(puzzles.sudoku, generate=sudoku.generate),
    "survo": Entry(puzzles.survo, A_GRID + " Include the sums.", _keys("puzzle")),
    "syllogism": Entry(WORD, repair=repairs.syllogism, usual="No"),
    "time_intervals": Entry(same(values.duration), MONTH_FIRST, _keys("start_time", "end_time"), repairs.interval),
    "tower_of_hanoi": Entry(plans.hanoi, "Disk 1 is the smallest."),
    "tsumego": Entry(puzzles.best_capture, "Capture as many stones as one move can.", _keys("board"), repairs.tsumego),
    "word_ladder": Entry(puzzles.word_ladder, "Include the first and the last word."),
    "word_sequence_reversal": Entry(ordering(read.items)),
    "word_sorting": Entry(ordering(read.items), "", _answer),
    "zebra_puzzles": Entry(WORD, "", _lines, generate=shortcuts.zebra),
}

# Words of the library's questions that would forbid thinking and the answer tags, or that are wrong.
REWORDINGS = {
    r"(?:Reply|Respond) (?:only with|with only|with just)|Only reply with": "Answer with",
    r"(?:Return|Provide) only(?! .*final answer)": "Answer with",
    r", no other text or formatting|\n- Do not include any other text or formatting\.": "",
    r"Answer with your answer, formatted": "Format your answer",
    r"Format your response": "Format your answer",
    r" \(rounding down when the 5th decimal place is 5 or greater\)": "",
}
