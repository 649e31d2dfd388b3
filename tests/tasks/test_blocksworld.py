import json
import re
from itertools import count, permutations
from random import Random

import pytest

from rlmodules import make_task
from rlmodules.errors import ConfigError
from rlmodules.rewards.plans import achieves
from rlmodules.tasks.check import check_task


def operators(blocks):
    """The textbook's STRIPS operators: each action's preconditions, which it also deletes, and what it adds."""
    table = {}
    for a in blocks:
        free, held = {("clear", a), ("on", a, "table"), ("empty",)}, {("on", a, "hand")}
        table[f"pick up the {a} block"], table[f"put down the {a} block"] = (free, held), (held, free)
    for a, b in permutations(blocks, 2):
        free, held = {("clear", a), ("on", a, b), ("empty",)}, {("on", a, "hand"), ("clear", b)}
        table[f"unstack the {a} block from on top of the {b} block"] = free, held
        table[f"stack the {a} block on top of the {b} block"] = held, free
    return table


def read(question):
    """The start, the goal and the operators, from the words that the model sees."""
    pattern = r"The (\w+) block is (?:on top of|on|in) the (\w+)"
    start, goal = ({("on", *fact) for fact in re.findall(pattern, half)} for half in question.split("Goal:"))
    blocks, covered = sorted(fact[1] for fact in start), {fact[2] for fact in start}
    start |= {("clear", block) for block in blocks if block not in covered and ("on", block, "hand") not in start}
    return frozenset(start | ({("empty",)} if "The hand is empty." in question else set())), goal, operators(blocks)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 6, 8, 12])
def test_a_level_is_the_length_of_the_shortest_plan(length):
    task = make_task("blocksworld", levels=[{"plan_length": length}])
    for index in range(12):
        problem = task.problem(0, index)
        start, goal, actions = read(problem.question)
        layer, seen = {start}, set()
        for depth in count():
            if any(goal <= state for state in layer):
                assert depth == length == len(problem.answer.splitlines())
                break
            seen |= layer
            layer = {state - pre | add for state in layer for pre, add in actions.values() if pre <= state} - seen
        assert task.score(problem, f"<answer>{problem.answer}</answer>").correct
        assert not task.judge(problem, problem.answer.rpartition("\n")[0]).correct


def test_verdicts_match_a_strips_simulation_on_random_plans():
    task, random, verdicts = make_task("blocksworld", options={"max_blocks": 3}), Random(0), set()
    for index in range(600):
        problem = task.problem(index % 2, index)
        (state, goal, actions), plan, legal = read(problem.question), [], True
        for _ in range(random.randint(1, 5)):
            possible = [name for name, (pre, _) in actions.items() if pre <= state]
            plan.append(random.choice(possible if possible and random.random() < 0.9 else list(actions)))
            legal, state = legal and plan[-1] in possible, state - actions[plan[-1]][0] | actions[plan[-1]][1]
        assert task.judge(problem, "\n".join(plan)).correct == (legal and goal <= state)
        verdicts.add((legal, goal <= state))
    assert len(verdicts) == 4


@pytest.mark.parametrize(
    ("plan", "right"),
    [
        ("1. Pick up the red block.\r\n2. Stack the red block on top of the blue block.", True),
        ("- pick up red\n- stack red on blue", True),
        ("Pick up the red block from the table, then stack the red block onto the blue block", True),
        ("First, **pick up** the **red** block. Second, “stack red on blue”", True),
        ("```text\nAction 0: pick up red\nAction 1: stack red on blue\n```", True),
        ("move red, pick up red, stack red on blue", False),
        ("(pick-up red) (stack red blue)", True),
        ("pick_up(red) stack(red,blue) [PLAN END]", True),
        ("pick up red from table and stack it on blue", True),
        ("pick up blue and stack it on red", False),
        ("pick up blue, stack blue on red, unstack blue off red, put down it, pick up red, stack red on blue", True),
        ("pick up red, put down red, pick up red, stack red on blue", True),
        ("stack red on blue", False),
        ("pick up red, stack red on blue, unstack red from blue", False),
        ("pick up red, stack red on blue, pick up green", False),
        ("pick up red, stack red on the table or on blue", False),
        ("unstack red from the table, stack red on blue", False),
        ("do not pick up red, stack red on blue", False),
        ("pick up red or pick up blue, stack red on blue", False),
        pytest.param("pick up red, put down red, " * 10**5, False, id="endless"),
    ],
)
def test_a_plan_may_be_a_list_or_a_sentence_but_holds_nothing_else(plan, right):
    assert achieves(plan, {"red": "table", "blue": "table"}, {"red": "blue"}) == right


def test_the_default_levels_pass_the_check_and_vary():
    task = make_task("blocksworld", examples=2)
    assert [task.problem(level, 0).metadata["plan_length"] for level in range(5)] == [1, 2, 4, 6, 8]
    assert task.level_count == 4 and check_task(task) == [] and len(task.messages(task.problem(0, 0))) == 5
    easiest = [task.problem(0, index) for index in range(100)]
    assert {problem.answer.split()[0] for problem in easiest} == {"pick", "put", "stack", "unstack"}
    assert {len(problem.metadata["start"]) for problem in easiest} == {2, 3, 4, 5, 6}
    assert any(len(p.metadata["goal"]) < len(p.metadata["start"]) for p in easiest)
    json.dumps(easiest[0].metadata)


@pytest.mark.parametrize("level", [{"plan_length": 0}, {"plan_length": 9, "max_blocks": 3}, {"max_blocks": 7}])
def test_an_impossible_level_is_refused(level):
    with pytest.raises(ConfigError, match="must be"):
        make_task("blocksworld", levels=[level])


def instance(goal):
    return f"""; a tower of two, and a block beside it
        (define (problem three) (:domain blocks) (:objects A B C - block)
        (:init (handempty) (ontable a) (on b a) (ontable c) (clear b) (clear c)) (:goal (and {goal})))"""


def test_pddl_instances_take_their_level_from_their_shortest_plan(tmp_path):
    (tmp_path / "domain.pddl").write_text("(define (domain blocks))")
    (tmp_path / "1.pddl").write_text(instance("(on a b) (on b c)"))
    (tmp_path / "2.pddl").write_text(instance("(on b a) (on c b)"))
    task = make_task("blocksworld", path=str(tmp_path))
    assert task.problem(0, 0).answer == "pick up the orange block\nstack the orange block on top of the blue block"
    assert task.problem(1, 0).metadata["plan_length"] == 4 and len(task.all_levels) == 2


def test_a_folders_test_instances_are_not_trained_on(tmp_path):
    for name, goal in ("train/1.pddl", "(on c b)"), ("test/1.PDDL", "(on b c)"), ("test/._1.pddl", ")\0"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(instance(goal))
    (tmp_path / "domain.pddl").write_text("(define (domain blocks))")
    splits = make_task("blocksworld", path=str(tmp_path)).splits
    goals = [[problem.metadata["goal"] for problem in splits.distinct(0, split, 9)] for split in ("train", "test")]
    assert goals == [[{"orange": "blue"}], [{"blue": "orange"}]]


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ("(on a b) (on b a)", "cannot be reached"),
        ("(on a z)", "on a z"),
        ("(not (on b a))", "not"),
        ("(on b a)", "start"),
        ("(on c b) (on a", "cut off"),
        ("(or (on a b) (on c b))", r"fact \(or"),
    ],
)
def test_a_broken_instance_is_named(tmp_path, goal, message):
    (file := tmp_path / "bad.pddl").write_text(instance(goal))
    with pytest.raises(ConfigError, match=rf"bad\.pddl: .*{message}"):
        make_task("blocksworld", path=str(file))


def test_a_start_must_be_possible_however_it_is_spaced(tmp_path):
    (file := tmp_path / "one.pddl").write_text(instance("(on a b)").replace("(:", "( :"))
    assert make_task("blocksworld", path=str(file)).problem(0, 0).metadata["plan_length"] == 4
    (file := tmp_path / "two.pddl").write_text(instance("(on a b)").replace("(ontable c)", "(on c a)"))
    with pytest.raises(ConfigError, match="two blocks on one"):
        make_task("blocksworld", path=str(file))
    for impossible in "(on a b)", "(holding a)":
        file.write_text(instance("(on c b)").replace("(ontable a)", impossible))
        with pytest.raises(ConfigError, match="nor in a tower"):
            make_task("blocksworld", path=str(file))
    file.write_text(instance("(on a b)"), encoding="utf-16")
    with pytest.raises(ConfigError, match="not UTF-8"):
        make_task("blocksworld", path=str(file))
