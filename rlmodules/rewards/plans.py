"""BlocksWorld's rules: which actions are legal, what they do, and which plans are shortest."""

import re
from collections.abc import Iterator, Mapping

from rlmodules.rewards.reading import unfenced

TABLE, HAND = "table", "hand"
MAX_CHARACTERS = 20_000

Places = Mapping[str, str]
"""What each block is on: another block, TABLE or HAND. A state names all blocks, and a goal may name only some."""
Move = tuple[str, str, str]
"""A block, where it is, and where it goes. One of the two is HAND."""

_BLOCK = r"(?:the )?(?!(?:the|table|hand)\b)([a-z]+)\b(?: block\b)?"
_ACTION = re.compile(
    rf"pick[ -]?up {_BLOCK}(?: (?:from|off) (?:the )?table)?|put[ -]?down {_BLOCK}(?: on(?:to)? (?:the )?table)?"
    rf"|stack {_BLOCK},? (?:on(?:to)? (?:top of )?)?{_BLOCK}"
    rf"|unstack {_BLOCK},? (?:(?:from|off)(?: of)? (?:on |the )?(?:top of )?)?{_BLOCK}"
)
_LINKS = "and|then|first|second|third|fourth|next|after that|finally|lastly|step|action|move|plan|end"
_BETWEEN = re.compile(rf"(?:[ ,;.:)\[\]•\"'\u2018-\u201d\u2013\u2014→>-]|\d|\b(?:{_LINKS})\b)*+")


def achieves(plan: str, start: Places, goal: Places) -> bool:
    """Whether `plan` holds nothing but legal actions, after which the goal holds."""
    if len(plan) > MAX_CHARACTERS:
        return False
    words = re.sub("[*`_(]", " ", unfenced(plan).lower()).replace(",", ", ").split()
    text, state, place, block = " ".join(words), dict(start), 0, ""
    while (between := _BETWEEN.match(text, place)) and between.end() < len(text):
        if not (action := _ACTION.match(text, between.end())):
            return False
        picked, put, stacked, onto, unstacked, off = action.groups()
        named = picked or put or stacked or unstacked
        block = block if named == "it" else named
        move = (block, off or TABLE, HAND) if picked or unstacked else (block, HAND, onto or TABLE)
        if move not in moves(state):
            return False
        state[block], place = move[2], action.end()
    return holds(goal, state)


def holds(goal: Places, state: Places) -> bool:
    return goal.items() <= state.items()


def moves(state: Places) -> list[Move]:
    clear = [block for block in state if block not in state.values()]
    for held in clear:
        if state[held] == HAND:
            return [(held, HAND, place) for place in (TABLE, *clear) if place != held]
    return [(block, state[block], HAND) for block in clear]


def search(start: Places) -> Iterator[tuple[Places, tuple[Move, ...]]]:
    """Every state that can be reached, nearest first, with a shortest plan for it."""
    queue: list[tuple[Places, tuple[Move, ...]]] = [(start, ())]
    seen = {tuple(start.values())}
    for state, plan in queue:
        yield state, plan
        for move in moves(state):
            after = {**state, move[0]: move[2]}
            if (key := tuple(after.values())) not in seen:
                seen.add(key)
                queue.append((after, (*plan, move)))


def in_words(move: Move) -> str:
    block, origin, place = move
    if place == HAND:
        return (
            f"pick up the {block} block"
            if origin == TABLE
            else f"unstack the {block} block from on top of the {origin} block"
        )
    return f"put down the {block} block" if place == TABLE else f"stack the {block} block on top of the {place} block"
