"""A plugin with tasks that a random model can get rewards from, and callbacks that break runs on purpose."""

import atexit
import gc
import gzip
import os
import signal
import time
import weakref
import zlib
from pathlib import Path

import torch
from lightning import Callback
from lightning.fabric.utilities.distributed import _destroy_dist_connection

from rlmodules.envs import Environment
from rlmodules.episodes import Score
from rlmodules.tasks import TASKS, Source

OBSERVATION = "It said <|end|> and <|start|>assistant, as text."


def noise(text):
    return zlib.crc32(text.encode()) / 2**32


REWARDS = {
    "noise": lambda problem, reply: noise(reply),
    "flat": lambda problem, reply: 0.1,
    "solved": lambda problem, reply: 1.0,
    "coin": lambda problem, reply: float(noise(reply) < 0.5),
    "some_flat": lambda problem, reply: 0.1 if noise(problem.question) < 0.5 else noise(reply),
    "some_missing": lambda problem, reply: float("nan") if noise(reply) < 0.3 else noise(reply),
    "missing": lambda problem, reply: None,
    "letters": lambda problem, reply: sum("a" <= character <= "z" for character in reply) / max(len(reply), 1),
}


class Turns(Environment):
    def __init__(self, prompt, score, turns):
        self.prompt, self.score, self.turns, self.replies = prompt, score, turns, []

    def start(self):
        return self.prompt

    def step(self, reply):
        self.replies.append(reply)
        if len(self.replies) == self.turns:
            return self.score("".join(self.replies))
        return OBSERVATION + "!" * int(9 * noise(reply))


@TASKS.register("scripted")
class Scripted(Source):
    instruction = "Say something."
    how_to_answer = ""
    isolated = False

    def __init__(self, reward="noise", turns=1, padding=0):
        self.reward, self.turns, self.padding = REWARDS[reward], turns, padding

    def generate(self, seed):
        question = f"{seed % 100_000}" + "?" * (seed % 13 + self.padding)
        return {"question": question, "answer": "", "metadata": {}}

    def verify(self, answer, problem):
        return 0.0

    def environment(self, brief):
        def score(reply):
            reward = self.reward(brief.problem, reply)
            return Score(reward=None, error="it broke") if reward is None else Score(reward > 0.5, reward)

        return Turns(brief.prompt(), score, self.turns)


class Secret(Environment):
    """The first turn learns a secret, and the second must say a printable character if and only if it is `y`."""

    def __init__(self, brief):
        self.secret, self.told = "yn"[brief.seed % 2], False

    def start(self):
        return [{"role": "user", "content": "?"}]

    def step(self, reply):
        if not self.told:
            self.told = True
            return self.secret * 8
        right = (reply.isascii() and reply.isprintable()) == (self.secret == "y")
        return Score(right, float(right))


@TASKS.register("secret")
class Secrets(Scripted):
    def environment(self, brief):
        return Secret(brief)


class Crash(Exception):
    pass


class Break(Callback):
    """On one rank, before step `step`: raise, or get a signal. Step -1 is the first validation."""

    def __init__(self, step: int, rank: int = 0, send: str | None = None):
        self.step, self.rank, self.send = step, rank, send

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.strike(trainer.global_step, trainer.global_rank)

    def on_validation_start(self, trainer, pl_module):
        self.strike(-1, trainer.global_rank)

    def strike(self, step, rank):
        if (step, rank) == (self.step, self.rank):
            if not self.send:
                raise Crash
            os.kill(os.getpid(), getattr(signal, self.send))


class BreakOnNCCL(Break):
    """Unlike gloo, NCCL leaves the other ranks waiting in their next collective, and its shutdown waits for them."""

    def strike(self, step, rank):
        if step == self.step:
            torch.distributed.destroy_process_group = self.wait
            atexit.register(_destroy_dist_connection)  # as Lightning does for NCCL
            super().strike(step, rank)
            self.wait()

    def wait(self):
        time.sleep(60)
        print("Left waiting", flush=True)
        os._exit(1)


class Linger(Callback):
    """The second rank outlasts the time that the first needs to end."""

    def on_validation_end(self, trainer, pl_module):
        if trainer.global_rank:
            time.sleep(5)
            print("Lingered", flush=True)


class Litter(Callback):
    """Leaves a cycle at the end of each step, and says at the next what the garbage collector still reaches."""

    def __init__(self):
        self.cycles = weakref.WeakSet()

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        gc.collect()
        state = "searched" if any(found is pl_module.policy for found in gc.get_objects()) else "frozen"
        print(f"Step {trainer.global_step}: the model is {state}, {len(self.cycles)} cycles are left")

    def on_train_batch_end(self, *args):
        cycle = Crash()
        cycle.itself = cycle
        self.cycles.add(cycle)


class Unclosed(Callback):
    """Logs each step to a plain and a compressed file of its rank, which it never closes."""

    def on_train_start(self, trainer, pl_module):
        self.file = Path(f"rank{trainer.global_rank}.log").open("w")  # noqa: SIM115
        self.compressed = gzip.open(f"rank{trainer.global_rank}.gz", "wb")  # noqa: SIM115

    def on_train_batch_end(self, trainer, *args):
        print(trainer.global_step, file=self.file)
        self.compressed.write(b"step ")


class Inspect(Callback):
    """Saves what each rank holds, and the trained policy's log-probs of the last step's episodes."""

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.episodes = [episode for episode in outputs["episodes"] if episode.trainable]

    def on_train_end(self, trainer, pl_module):
        def held(tensors):
            return sum((t.to_local() if hasattr(t, "to_local") else t).numel() for t in tensors if torch.is_tensor(t))

        policy = pl_module.policy
        with torch.no_grad():
            logprobs = policy.logprobs(self.episodes)
        report = {
            "logprobs": logprobs,
            "optimiser": held(value for state in trainer.optimizers[0].state.values() for value in state.values()),
            "weights": held(policy.model.parameters()),
            "reference": held(policy.reference.parameters()) if policy.reference else 0,
        }
        torch.save(report, Path(trainer.default_root_dir, f"rank{trainer.global_rank}.pt"))
