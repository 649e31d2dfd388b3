"""Processes that start with the libraries already imported, which takes longer than most runs in these tests."""

import fcntl
import multiprocessing
import os
import runpy
import sys
import time
from contextlib import contextmanager, suppress
from multiprocessing import forkserver
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import NamedTemporaryFile
from unittest.mock import patch

from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.pytorch.utilities import rank_zero_only

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["rlmodules.cli", "callbacks", "transformers.models.llama.modeling_llama", "peft.tuners.lora.bnb"]
)
AT_IMPORT = dict(os.environ)  # the libraries read it once, so not from whichever test forks first


def _become(words, log, env):
    for descriptor in 1, 2:
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    fcntl.flock(1, fcntl.LOCK_SH)  # held until no process has this output open
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.clear()
    os.environ.update(env)
    rank_zero_only.rank = int(env.get("LOCAL_RANK", 0))  # Lightning reads that only at its import
    sys.argv = words
    runpy.run_path(words[0], run_name="__main__")


@contextmanager
def started(script, *args, ranks=1):
    """Runs a script once per rank, as torchrun would. Gives the processes, and the file of their output."""
    with patch.dict(os.environ, AT_IMPORT, clear=True):
        forkserver.ensure_running()
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    envs = [meeting | {"LOCAL_RANK": str(rank)} for rank in range(ranks)] if ranks > 1 else [{}]
    words, processes = [str(word) for word in (script, *args)], []
    with NamedTemporaryFile() as log:
        try:
            for env in envs:
                process = CONTEXT.Process(target=_become, args=(words, log.name, os.environ | env))
                process.start()
                processes.append(process)
            yield processes, Path(log.name)
        finally:
            for process in processes:
                process.kill()
                process.join()


def run(script, *args, ranks=1, code=0):
    """The output, once every rank has ended with `code`, and so has whatever it started. None is any failure."""
    with started(script, *args, ranks=ranks) as (processes, log):
        running = {process.sentinel: process for process in processes}
        while running:
            ended = wait(running, timeout=600)
            assert ended, log.read_text()
            for process in map(running.pop, ended):
                process.join()
                assert process.exitcode != 0 if code is None else process.exitcode == code, log.read_text()
        deadline = time.monotonic() + 300
        with log.open() as file:
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return file.read()
                time.sleep(0.02)
        raise TimeoutError(f"A process outlived the ranks.\n{log.read_text()}")
