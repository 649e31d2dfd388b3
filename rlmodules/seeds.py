"""Every random draw is named, so it does not depend on the draws before it or on which rank makes it."""

import hashlib
import os


def derive_seed(*names: object) -> int:
    """A 63-bit seed that is the same in every process. `names` are builtins with a stable `repr`."""
    return int.from_bytes(hashlib.blake2b(repr(names).encode(), digest_size=8).digest()) >> 1


def run_seed() -> int:
    """The seed given to Lightning's `seed_everything`, or 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))
