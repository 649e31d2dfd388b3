import pytest

from rlmodules.envs.environment import Environment, Solo
from rlmodules.errors import ConfigError


class Forgetful(Environment):
    def start(self):
        return [{"role": "user", "content": "Hi"}]

    def step(self, reply):
        pass


def test_a_step_that_returns_nothing_is_named():
    with pytest.raises(ConfigError, match=r"Forgetful\.step must return text or a Score, not None"):
        Solo(Forgetful()).step("Hello")
