import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from rlmodules.workers import SIZE, Limits, Remote, Stuck, WorkerError, concurrently
from tests.runs import ROOT


def remote(function, **limits):
    return Remote(lambda: function, Limits(**limits))


def is_gone(pid):
    for _ in range(200):
        if not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            return True
        time.sleep(0.05)
    return False


def test_workers_are_reused_and_results_keep_their_order():
    square = remote(lambda number: (number**2, os.getpid()))
    results = concurrently(lambda number: square.call("__call__", number), range(50))
    assert [value for value, _ in results] == [number**2 for number in range(50)]
    pids = {pid for _, pid in results}
    assert len(pids) <= SIZE and os.getpid() not in pids


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 9**9**9**9, "took more than 0.5 s"),
        (lambda: bytearray(2 * 10**9), "raised MemoryError"),
        (lambda: exit(), "raised SystemExit"),
        (lambda: os._exit(0), "ended its process"),
        (lambda: (x for x in "a"), "raised TypeError"),
    ],
)
def test_a_fault_costs_one_call(fault, message):
    fault.__module__ = None  # the worker need not import this file
    maybe = remote(lambda breaks: fault() if breaks else "fine", seconds=0.5, gigabytes=1.5)
    with pytest.raises(WorkerError, match=message):
        maybe.call("__call__", True)
    assert maybe.call("__call__", False) == "fine"


def test_a_stuck_worker_is_killed_with_its_children(tmp_path):
    def stuck():
        (tmp_path / "pid").write_text(str(subprocess.Popen(["sleep", "100"]).pid))
        time.sleep(100)

    with pytest.raises(Stuck):
        remote(stuck, seconds=1).call("__call__")
    assert is_gone(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_no_worker_outlives_the_trainer_even_inside_a_call(stop):
    code = (
        "import os; from rlmodules.workers import *\n"
        "Remote(lambda: lambda: print(os.getpid(), flush=True) or 9**9**9, Limits(100)).call('__call__')"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes) as trainer:
        worker = int(trainer.stdout.readline())
        trainer.send_signal(stop)
        trainer.wait(30)
    assert is_gone(worker)
