import signal
from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks import trainers
from benchmarks.baselines import best_policies
from benchmarks.isolation import isolated
from benchmarks.shapes import SHAPES, save_random
from benchmarks.workload import WORKLOADS
from rlmodules.errors import RunError

SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8, "vocab_size": 300}


@pytest.mark.parametrize(("name", "published"), [("qwen2.5-1.5b", 1.54e9), ("qwen3-4b", 4.02e9)])
def test_a_shape_has_the_published_size(name, published):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPES[name]))
    assert model.num_parameters() == pytest.approx(published, rel=0.005)


@pytest.mark.parametrize(("name", "generation"), list(zip(SHAPES, ["generate", "compiled"], strict=True)))
def test_both_trainers_do_the_same_work_on_random_weights(tmp_path, monkeypatch, name, generation):
    pytest.importorskip("trl")
    monkeypatch.setattr("sys.argv", ["main.py"])
    model = save_random(SHAPES[name] | SMALL, tmp_path)
    workload = replace(WORKLOADS[name], model=model, prompts=2, prompt_tokens=40, new_tokens=5)
    ours = trainers.run_ours(workload, 2, [])
    theirs = trainers.run_trl(workload, 2, trainers.TRLSettings("fp32", generation=generation))
    assert ours.reply_tokens == theirs.reply_tokens == [5, 5]
    assert ours.flat_groups == theirs.flat_groups == 0
    assert 2 * 38 + 16 < ours.distinct_tokens <= 2 * 40 + 16 * 4 and ours.decoding_steps == 5


def test_the_best_trivial_policies_are_found():
    puzzles = [([3, 9, 4], 10), ([8, 1, 2], 9), ([5, 7, 1], 11), ([1, 2, 4], 7)]
    records = [{"task": "countdown", "answer": None, "metadata": {"numbers": n, "target": t}} for n, t in puzzles]
    assert best_policies(records) == {"constant operator": ("a + b + c", 0.25), "constant form": ("a + b - c", 0.75)}
    assert best_policies([{"task": "gcd", "answer": answer} for answer in "2321"]) == {"constant answer": ("2", 0.5)}


def test_a_run_that_ends_early_or_takes_too_long_does_not_hang_the_benchmark():
    with pytest.raises(RunError, match="stopped: bad flag"):
        isolated(exec, "print('bad flag', flush=True); raise SystemExit(2)")
    with pytest.raises(RunError, match="killed"):
        isolated(signal.raise_signal, signal.SIGKILL)
    with pytest.raises(TimeoutError):
        isolated(signal.pause, timeout=0.1)
