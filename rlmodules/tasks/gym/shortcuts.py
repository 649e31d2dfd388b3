"""The library's own questions, seed for seed, without the work that its generators repeat or never use."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import bfi
import numpy as np
import sympy
from reasoning_gym.algorithmic import game_of_life, jugs
from reasoning_gym.code.contrib.bfit.Compiler import Compiler
from reasoning_gym.cognition.rubiks_cube import BasicSolver
from reasoning_gym.games.contrib.sokoban.src import astar
from reasoning_gym.logic.contrib.logic_puzzle import clues
from reasoning_gym.logic.contrib.logic_puzzle import generate as zebra_generator

from rlmodules.tasks.gym.generators import Generator, stock
from rlmodules.tasks.source import Item

Swap = tuple[Any, str, Callable[..., Any]]
"""A module or class, the name of one of its functions, and what runs in its place."""

_remember = lru_cache(maxsize=30_000)


def _swapping(*swaps: Swap) -> Generator:
    def generate(dataset: Any, seed: int) -> Item | None:
        with ExitStack() as patches:
            for swap in swaps:
                patches.enter_context(patch.object(*swap))
            return stock(dataset, seed)

    return generate


def _remembered(owner: Any, name: str) -> Swap:
    return owner, name, _remember(getattr(owner, name))


def after_life(board: np.ndarray, steps: int) -> np.ndarray:
    """Conway's rules, on a board whose edges wrap around."""
    for _ in range(steps):
        around: Any = sum(np.roll(board, shift, 0) for shift in (-1, 0, 1))
        around = sum(np.roll(around, shift, 1) for shift in (-1, 0, 1))
        board = ((around == 3) | ((around == 4) & (board == 1))).astype(int)
    return board


_integrate = _remember(sympy.integrate)


def antiderivative(integrand: Any, variable: sympy.Symbol) -> Any:
    """Most of the library's integrands are a multiple of the slope of an exponential, or of a sine's power."""
    factors = [factor.as_base_exp() for factor in sympy.Mul.make_args(integrand)]
    guesses = [base ** (power + 1) for base, power in factors if isinstance(base, sympy.sin | sympy.cos)]
    for guess in [*guesses, *integrand.atoms(sympy.exp)]:
        if (ratio := sympy.factor_terms(integrand) / sympy.factor_terms(guess.diff(variable))).is_Rational:
            return ratio * guess
    return _integrate(integrand, variable)


@_remember
def _sort_key(item: object) -> Any:
    """The library words both clues anew for each comparison."""
    return str(item) if isinstance(item, clues.Clue) else item


_fewest_pours, _clauses = _remember(jugs.min_moves_n), _remember(clues.from_dnf)

pouring = _swapping((jugs, "min_moves_n", lambda sizes, target: _fewest_pours(tuple(sorted(sizes)), target)))
life = _swapping((game_of_life.cpl, "evolve2d", lambda boards, timesteps, **_: [after_life(boards[0], timesteps - 1)]))
program = _swapping(_remembered(Compiler, "compile"), _remembered(bfi, "interpret"))
sokoban = _swapping(*(_remembered(astar, name) for name in ("can_move", "is_deadlock", "manhattan_sum")))
zebra = _swapping(
    (clues, "from_dnf", lambda groups: _clauses(tuple(groups))),
    (zebra_generator, "sorted", lambda items: sorted(items, key=_sort_key)),
)
cube = _swapping((BasicSolver, "solve", lambda solver: []))  # our reference answer undoes the scramble
integral = _swapping((sympy, "integrate", antiderivative))
