"""`variance_regularized`, on simulated levels and on a tiny model."""

from random import Random
from statistics import fmean

import pytest

from rlmodules.curriculum import variance_regularized
from rlmodules.episodes import Episode, Problem, Score
from rlmodules.errors import ConfigError
from tests.runs import assert_close


def episode(level, score, player=0):
    return Episode(Problem("task", level, "", None, {}), 0, score=score, player=player)


def solving(chances, group_size=4):
    """Rewards have a format term and a length term, which vary at every level."""

    def play(random, step, level):
        results = [random.random() < chances(step)[level] for _ in range(group_size)]
        return [episode(level, Score(r, 0.9 * r + random.choice([0, 0.1]) - random.random())) for r in results]

    return play


def simulate(play, steps=30, seed=0, **options):
    """The levels that each step drew, of three."""
    schedule, random, drawn = variance_regularized(**options), Random(seed), []
    for step in range(steps):
        probabilities = schedule.probabilities(step, steps, 3)
        assert sum(probabilities) == pytest.approx(1) and min(probabilities) >= 0.2 / 3
        drawn.append(random.choices(range(3), probabilities, k=8))
        schedule.observe([play(random, step, level) for level in drawn[-1]])
    return drawn


def share(drawn, level):
    return fmean(levels.count(level) / len(levels) for levels in drawn)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("chance", "group_size"), [(0.5, 4), (0.1, 8), (0.5, 1)])
def test_the_learnable_level_gets_most_samples_within_30_steps(chance, group_size, seed):
    assert share(simulate(solving(lambda step: [1, chance, 0], group_size), seed=seed), 1) > 0.65


@pytest.mark.parametrize("seed", range(5))
def test_the_learnable_level_is_followed_as_it_moves(seed):
    phases = [0.5, 0, 0], [1, 0.5, 0], [1, 1, 0.5]
    drawn = simulate(solving(lambda step: phases[step // 30]), 90, seed)
    for level in range(3):
        assert share(drawn[30 * level + 15 : 30 * level + 30], level) > 0.65


def test_of_two_levels_that_vary_alike_the_one_that_lags_is_lifted():
    def probabilities(lift):
        schedule = variance_regularized(lift, warmup_steps=0, min_prob=0)
        results = [1, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0]
        schedule.observe([[episode(level, Score(r, r)) for r in row] for level, row in enumerate(results)])
        return schedule.probabilities(1, 10, 3)

    assert probabilities(0) == pytest.approx([0.5, 0.5, 0], abs=0.005)
    assert probabilities(1) == pytest.approx([0.4, 0.6, 0], abs=0.005)


def test_a_level_whose_problems_are_each_always_or_never_solved_is_not_learnable():
    def play(random, step, level):
        chance = 0.5 if level == 1 else random.choice([0, 1])
        return solving(lambda step: [chance] * 3)(random, step, level)

    assert share(simulate(play), 1) > 0.65


@pytest.mark.parametrize("matches", [1, 4])
def test_a_game_that_one_side_always_wins_is_not_learnable(matches):
    def play(random, step, level):
        winners = [[0, random.randrange(2), 1][level] for _ in range(matches)]
        return [episode(level, Score(p == winner, float(p == winner)), p) for winner in winners for p in (0, 1)]

    assert share(simulate(play), 1) > 0.65


def test_a_game_that_can_be_drawn_but_never_won_is_learnable():
    def play(random, step, level):
        return [episode(level, Score(metrics={"draws": random.randrange(2) * (level == 1)})) for _ in range(4)]

    assert share(simulate(play), 1) > 0.65


def test_partial_credit_counts_and_a_failed_verifier_does_not():
    def play(random, step, level):
        if level == 0:
            return [episode(0, Score(True, random.choice([1.0, None]))) for _ in range(4)]
        return [episode(level, Score(False, 0.1, {"partial": random.random() * (level == 1)})) for _ in range(4)]

    assert share(simulate(play), 1) > 0.65


def test_levels_are_alike_in_the_warm_up_and_while_none_varies():
    schedule = variance_regularized(warmup_steps=2)
    schedule.observe([[episode(level, Score(r and level == 1)) for r in (0, 1)] for level in range(3)])
    assert schedule.probabilities(1, 10, 3) == pytest.approx([1 / 3] * 3)
    assert schedule.probabilities(2, 10, 3)[1] > 0.8
    assert share(simulate(solving(lambda step: [1, 0, 0]), 100), 1) == pytest.approx(1 / 3, abs=0.05)
    assert variance_regularized().probabilities(5, 10, 1) == [1]


@pytest.mark.parametrize("option", ["lift", "half_life", "warmup_steps", "min_prob"])
def test_a_negative_option_is_refused(option):
    with pytest.raises(ConfigError, match=f"data.schedule.{option}"):
        variance_regularized(**{option: -1}).probabilities(0, 1, 3)


ADAPTIVE = "--data.schedule variance_regularized"
SMALL = "--data.prompts_per_step 6 --model.sampling.max_new_tokens 4 --trainer.limit_val_batches 0"
LEVELS = ["--data.task.levels", "[{reward: solved}, {reward: coin}, {reward: flat}]"]


def test_a_run_wastes_fewer_episodes_on_flat_groups_than_balanced(fit):
    even, adaptive = (fit(LEVELS, SMALL, "--trainer.max_steps 20", flags) for flags in ("", ADAPTIVE))
    assert fmean(adaptive.column("train/flat_groups")) < fmean(even.column("train/flat_groups")) - 0.25
    assert fmean(adaptive.column("train/share/level_1")) > 0.65


def test_a_run_resumes_exactly_and_two_ranks_draw_what_one_does(fit):
    flags = LEVELS, SMALL, ADAPTIVE, "--data.schedule.warmup_steps 1 --ckpt_path last"
    unbroken = fit(*flags, "--trainer.max_steps 6")
    resumed = fit(*flags, "--trainer.max_steps 6", folder=fit(*flags, "--trainer.max_steps 3").path)
    assert resumed.rollouts() == unbroken.rollouts()
    assert_close(resumed.weights(), unbroken.weights(), atol=0)

    folder = fit(*flags, "--trainer.max_steps 2").path
    fit(*flags, "--trainer.max_steps 4", folder=folder, ranks=2)
    moved = fit(*flags, "--trainer.max_steps 6", folder=folder)
    assert [r["question"] for r in moved.rollouts()] == [r["question"] for r in unbroken.rollouts()]
    assert moved.cli.datamodule.state_dict() == unbroken.cli.datamodule.state_dict()
    assert unbroken.cli.datamodule.feed.probabilities(5, 6)[1] > 0.8
