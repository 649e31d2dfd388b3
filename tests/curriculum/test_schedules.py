import pytest

from rlmodules.curriculum import balanced, classic, cosine, gaussian
from rlmodules.errors import ConfigError


@pytest.mark.parametrize("schedule", [balanced(), classic(), cosine(), gaussian(), gaussian(sigma=1e-200, min_prob=0)])
@pytest.mark.parametrize("levels", [1, 2, 5])
def test_probabilities_sum_to_one(schedule, levels):
    for step in range(17):
        probabilities = schedule.probabilities(step, 17, levels)
        assert len(probabilities) == levels and min(probabilities) >= 0
        assert sum(probabilities) == pytest.approx(1)


def test_gaussian_draws_e2hs_expected_number_of_hardest_problems():
    hardest = sum(8 * gaussian().probabilities(step, 1600, 4)[-1] for step in range(1600))
    assert hardest == pytest.approx(3580.07, abs=0.005)


def test_classic_gives_each_level_its_share_in_turn():
    assert [classic().probabilities(step, 7, 3).index(1) for step in range(7)] == [0, 0, 0, 1, 1, 2, 2]


def test_cosine_goes_from_easy_through_even_to_hard():
    assert cosine().probabilities(0, 100, 3) == pytest.approx([3 / 6, 2 / 6, 1 / 6])
    assert cosine().probabilities(50, 100, 3) == pytest.approx([1 / 3] * 3)
    assert cosine().probabilities(99, 100, 3) == pytest.approx([1 / 6, 2 / 6, 3 / 6], abs=1e-3)


def test_a_floor_that_exceeds_one_in_all_is_refused():
    with pytest.raises(ConfigError, match="min_prob"):
        gaussian(min_prob=0.3).probabilities(0, 10, 4)
