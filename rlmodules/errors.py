"""Errors that the command line shows as one message, without a traceback."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class ConfigError(ValueError):
    """A setting or an input is wrong."""


class RunError(RuntimeError):
    """A run cannot go on."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ConfigError(message)


def unknown(kind: str, name: str, known: Iterable[str]) -> ConfigError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1) or [known for known in names if name and name in known]:
        return ConfigError(f"Unknown {kind} '{name}'. Did you mean '{nearest[0]}'?")
    choices = f" Choose from: {', '.join(names)}." if len(names) <= 20 else ""
    return ConfigError(f"Unknown {kind} '{name}'.{choices}")


def require_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    if others := sorted(name for name in names if name not in known):
        raise unknown(kind, others[0], known)
