import gc
import os
import signal
from itertools import count

import pytest
import torch

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and so do their processes
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

from tests import forks, runs, tiny

torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))  # so that no worker ends on one, alone
    gc.freeze()  # as main.py does: the libraries' objects all stay


def pytest_sessionfinish():
    gc.unfreeze()  # or Triton lists its objects as leaks


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def fit(llama, tmp_path):
    """Runs `main.py fit` on a tiny model, in this process unless there are several ranks."""
    numbers = count()

    def run(*flags, model=llama, folder=None, ranks=1):
        folder = folder or tmp_path / f"run{next(numbers)}"
        args = runs.arguments(model, folder, flags)
        if ranks == 1:
            return runs.Folder(folder, runs.in_process(args))
        forks.run(runs.MAIN, *args, "--trainer.devices", ranks, ranks=ranks)
        return runs.Folder(folder)

    return run
