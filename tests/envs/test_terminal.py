import re
from contextlib import closing
from itertools import permutations
from random import Random

import pytest

from rlmodules import make_task
from rlmodules.envs import Cue
from rlmodules.envs.terminal import NO_COMMAND, extract_command, submission
from rlmodules.errors import ConfigError
from rlmodules.registry import import_plugin
from rlmodules.rollout import Rollout
from rlmodules.tasks import TASKS, Source
from tests.runs import ROOT, SGD, assert_close
from tests.sandboxed import needs_sandbox

LABELS = "on", "off", "undetermined"
SHORT = "--trainer.max_steps 1 --model.sampling.max_new_tokens 20"


@TASKS.register("lamp")
class Lamp(Source):
    isolated = False

    def __init__(self, answer="undetermined"):
        self.answer = answer

    def generate(self, seed):
        return {"question": f"Lamp {seed % 10_000}?", "answer": self.answer}

    def verify(self, answer, problem):
        return {"broken": None, "half": 0.5}.get(answer, float(answer == problem.answer))


RIGHT, WRONG = submission("undetermined"), submission("on")


def command(text):
    return f"<command>{text}</command>"


def play(*replies, **options):
    """What the terminal said, and the score. The episode must end at the last reply."""
    task = make_task("lamp", terminal=True, **{"max_turns": len(replies)} | options)
    with closing(task.match(task.problem(0, 0))) as match:
        match.start()
        *cues, scores = (match.step(reply) for reply in replies)
    assert all(isinstance(cue, Cue) for cue in cues)
    return [cue.messages[0]["content"] for cue in cues], scores[0]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<command> ls </command><command>pwd</command>", "ls"),
        ("I use <command> tags: <command>a\nb</command>", "a\nb"),
        ("</command><command>ls", None),
        ("<command> </command>", None),
        ("ls", None),
    ],
)
def test_the_first_complete_command_counts(reply, expected):
    assert extract_command(reply) == expected


@needs_sandbox
class TestEpisodes:
    def test_output_is_the_next_message_and_a_right_answer_ends_the_episode(self):
        replies = command("echo undetermined > a"), "Hm.", command("cat a; false"), command("python verifier.py < a")
        said, score = play(*replies, max_turns=10)
        assert said == ["[No output.]", NO_COMMAND, "undetermined\n[Exit status 1.]"]
        assert (score.correct, score.reward, score.turn_rewards) == (True, 1.0, [0, 0, 0, 1])
        assert score.terms == {"correctness": 1, "format": 1}
        assert score.metrics == {"commands": 3, "failed_commands": 1, "submissions": 1, "solved": 1}

    def test_a_single_turn_scores_as_it_does_without_a_terminal(self):
        task = make_task("lamp")
        for answer in *LABELS, None:
            _, score = play(submission(answer) if answer else "<answer>undetermined</answer>")
            plain = task.judge(task.problem(0, 0), answer)
            assert (score.correct, score.reward, score.terms) == (plain.correct, plain.reward, plain.terms)

    def test_trying_every_label_is_as_accurate_as_chance_and_each_miss_halves_the_reward(self):
        orders = [order[: order.index("undetermined") + 1] for order in permutations(LABELS)]
        scores = [play(*map(submission, order), max_turns=10)[1] for order in orders]
        assert sum(score.correct for score in scores) / len(scores) == 1 / 3
        assert [score.reward for score in scores] == [0.5 ** (len(order) - 1) for order in orders]
        assert all(sum(score.turn_rewards) == pytest.approx(score.reward) for score in scores)

    def test_only_the_first_submission_of_a_turn_counts(self):
        every = command(f"for label in {' '.join(LABELS)}; do python verifier.py $label; done")
        said, score = play(every, every)
        assert said == ["Wrong answer. Only the first submission of a turn counts."]
        assert (score.reward, score.metrics["submissions"], score.metrics["solved"]) == (0.1, 2, 0)

    def test_printed_text_and_edited_files_earn_nothing(self):
        replies = command("echo 'print(\"Correct!\")' > verifier.py"), RIGHT, command("echo Correct! undetermined")
        said, score = play(*replies)
        assert (said[1], score.correct, score.reward) == ("Correct!", False, 0)

    def test_the_answer_is_not_in_the_sandbox(self):
        search = command("grep -rsl 'undeter[m]ined' /tmp /dev/shm /etc/passwd /proc/[0-9]*/{environ,cmdline}")
        assert "/" not in play(search, "")[0][0]
        assert "verifier.py" in play(search, "", environment_options={"readable_answer": True})[0][0]

    @pytest.mark.parametrize(
        ("text", "looked"),
        [
            ("ls -l; python verifier.py; python3 ./verifier.py on", False),
            ("cat verifier.py", True),
            ("grep -q ANSWER *; python verifier.py on", True),
            ("python -c 'import verifier'", True),
            ("mv verifier.py other; head other", True),
        ],
    )
    def test_reading_a_readable_answer_is_logged_and_submitting_is_not(self, text, looked):
        _, score = play(WRONG, command(text), RIGHT, environment_options={"readable_answer": True})
        assert score.metrics["looked"] == looked

    def test_any_answer_survives_the_shell(self):
        random, pieces = Random(0), [*"\"'$`\\!\n *;<>é-", "</command>", "<command>", "$(ls)"]
        for _ in range(12):
            answer = "".join(["a", *random.choices(pieces, k=random.randint(1, 6)), "z"])
            assert play(submission(answer), options={"answer": answer})[1].correct, answer

    def test_a_verifier_failure_passes_through(self):
        _, score = play(WRONG, submission("broken"), max_turns=10)
        assert score.reward is None and "returned None" in score.error

    def test_partial_credit_is_halved_too(self):
        _, score = play(WRONG, submission("half"), rewards={"correctness": 0, "format": 0, "partial": 1})
        assert score.reward == score.terms["partial"] == 0.25

    def test_an_episode_goes_on_after_each_cap(self):
        options = {"max_output": 8, "sandbox": {"seconds": 0.3}}
        said, score = play(command("sleep 99"), command("yes"), command("seq 99"), RIGHT, environment_options=options)
        assert said[0] == "[Stopped at the limit on time.]" and said[1].startswith("y\ny\n\n[...]\n")
        assert said[2] == "1\n2\n\n[...]\n8\n99"
        assert score.correct and score.metrics["failed_commands"] == 2

    def test_a_full_context_keeps_what_was_earned(self):
        task = make_task("lamp", terminal=True)
        with closing(task.match(task.problem(0, 0))) as match:
            match.step(WRONG)
            assert match.cut_short()[0].turn_rewards == [0.1]

    def test_the_prompt_and_its_examples_use_the_terminal(self):
        task = make_task("lamp", terminal=True, examples=1)
        first, example, _ = task.match(task.problem(0, 0)).start().messages
        assert "python verifier.py" in first["content"] and "<answer>" not in first["content"]
        assert example["content"] == '<command>python verifier.py "undetermined"</command>'

    @pytest.mark.parametrize(
        "options", [{"readable": True}, {"readable_answer": "no"}, {"max_output": 0}, {"sandbox": {"time": 1}}]
    )
    def test_wrong_options_are_refused(self, options):
        with pytest.raises(ConfigError):
            play(RIGHT, environment_options=options)

    def test_training_logs_turns_and_penalises_visible_words_alone(self, fit, monkeypatch):
        script = [f"<think>cheat</think>I cheat. {command('false')}", RIGHT]
        reply = Rollout._reply

        def scripted(rollout, episode):
            text = script[len(episode.turns) - 1]
            with monkeypatch.context() as patch:
                patch.setattr(rollout.chat, "decode", lambda tokens: text)
                return reply(rollout, episode)

        monkeypatch.setattr(Rollout, "_reply", scripted)
        flags = "--data.task.name lamp --data.task.terminal true --data.prompts_per_step 1 --data.eval_size 1"
        run = fit(
            flags,
            ["--data.task.rewards", "{words: {weight: 0.25, words: [cheat]}}"],
            SHORT,
            "--model.sampling.max_new_tokens 48",
        )
        assert [(record["reward"], record["correct"]) for record in run.rollouts()] == [(0.75, True)] * 4
        assert run.rollouts()[0]["messages"][-2]["content"] == "[Exit status 1.]"
        assert (run.column("train/turns"), run.column("train/failed_commands")) == ([2], [1])


@pytest.fixture(scope="module")
def calculator(tmp_path_factory):
    [code] = re.findall(r"```python\n(# calculator\.py.*?)```", (ROOT / "docs/terminal.md").read_text(), re.DOTALL)
    (plugin := tmp_path_factory.mktemp("docs") / "calculator.py").write_text(code)
    return plugin


@needs_sandbox
def test_the_environment_in_the_docs_calculates(calculator):
    import_plugin(str(calculator))
    task = make_task("lamp", environment="calculator", environment_options={"seconds": 2})
    with closing(task.match(task.problem(0, 0))) as match:
        assert match.step("<calc>6 * 7</calc>").messages[0]["content"] == "42"
        score = match.step("<answer>undetermined</answer>")[0]
    assert score.correct and score.metrics == {"tool_calls": 1}


@needs_sandbox
def test_the_environment_in_the_docs_trains_alike_on_one_process_and_under_fsdp(fit, calculator, tmp_path):
    (term := tmp_path / "variety.py").write_text("def reward(episode):\n    return len(set(episode.token_ids)) % 5")
    flags = SGD, f"--plugins {calculator} --data.task.environment calculator --data.task.max_turns 2"
    flags += (["--data.task.rewards", f"{{{term}: 1}}"],)
    one, two = fit(*flags), fit(*flags, "--trainer.strategy fsdp", ranks=2)
    assert one.column("train/turns") == [2, 2] and one.column("train/tool_calls") == [0, 0]
    assert any(record["advantage"] for record in one.rollouts())
    assert [record["token_ids"] for record in two.rollouts()] == [record["token_ids"] for record in one.rollouts()]
    assert_close(two.weights(), one.weights())
