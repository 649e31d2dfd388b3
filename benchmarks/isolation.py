"""One measurement in a process of its own."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from tempfile import NamedTemporaryFile
from typing import Any

from rlmodules.errors import RunError


def _write_to(log: str) -> None:
    for descriptor in 1, 2:
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)


def isolated[T](function: Callable[..., T], *args: Any, timeout: float | None = None) -> T:
    """Run in a fresh process, so that its peak memory is its own. Its output is shown only if it ends early."""
    spawn = multiprocessing.get_context("spawn")
    with NamedTemporaryFile() as log, ProcessPoolExecutor(1, spawn, _write_to, (log.name,)) as pool:
        try:
            return pool.submit(function, *args).result(timeout)
        except SystemExit:
            raise RunError(f"The run stopped: {log.read()[-500:].decode(errors='replace').strip()}") from None
        except BrokenProcessPool:
            raise RunError("The run was killed, as when memory runs out.") from None
        except TimeoutError, KeyboardInterrupt:
            pool.kill_workers()
            raise
