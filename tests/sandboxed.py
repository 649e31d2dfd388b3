"""Tests that need a sandbox are skipped where none starts, unless RLMODULES_REQUIRE_SANDBOX is set."""

import os

import pytest

from rlmodules.envs.sandbox import Caps, check
from rlmodules.errors import ConfigError


def _obstacle():
    try:
        check(Caps())
    except ConfigError as error:
        return "" if os.environ.get("RLMODULES_REQUIRE_SANDBOX") else str(error)
    return ""


OBSTACLE = _obstacle()
needs_sandbox = pytest.mark.skipif(bool(OBSTACLE), reason=OBSTACLE)
