"""SIGKILL at moments that the run does not choose. `KILLS=20 pytest tests/test_kills.py -s` tries more of them."""

import os
import random
import time

from tests import forks, runs, tiny
from tests.test_runs import assert_same_run

KILLS = int(os.environ.get("KILLS", 3))


def test_a_run_that_is_killed_again_and_again_equals_an_unbroken_one(fit, tmp_path):
    model = tiny.save(tmp_path / "model", hidden_size=256, intermediate_size=1024)  # large enough to catch in a write
    flags = (
        f"--trainer.max_steps {4 * KILLS + 4} --trainer.val_check_interval 3 --model.kl_coef 0.1 --ckpt_path last",
        "--model.learning_rate 1e-3 --model.rate_schedule cosine --callbacks.checkpoints.every_n_steps 2",
    )
    folder, rng, in_a_write = tmp_path / "killed", random.Random(0), 0

    def is_writing():
        return any(folder.glob("checkpoints/.step-*.partial"))

    def wait_until(condition):
        while not condition():
            assert process.is_alive(), log.read_text()
            time.sleep(0.001)

    for kill in range(KILLS):
        with forks.started(runs.MAIN, *runs.arguments(model, folder, flags)) as ([process], log):
            wait_until(lambda: "\nstep " in log.read_text())
            if kill % 2:
                wait_until(is_writing)
            else:  # at some point of the next two steps
                start = time.monotonic()
                wait_until(lambda: log.read_text().count("\nstep ") > 1)
                time.sleep(rng.uniform(0, 1.5) * (time.monotonic() - start))
            assert process.is_alive()
        in_a_write += is_writing()
    print(f"{KILLS} kills, {in_a_write} of them during a checkpoint write")
    assert_same_run(fit(*flags, model=model, folder=folder), fit(*flags, model=model))
    assert not list(folder.rglob(".*.partial"))
