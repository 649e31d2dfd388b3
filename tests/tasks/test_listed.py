"""Files, folders and levels, through the tasks that read them."""

import csv
import datetime
import io
import json
from pathlib import Path
from random import Random

import pytest

from rlmodules import make_task
from rlmodules.errors import ConfigError
from rlmodules.tasks import listed
from rlmodules.tasks.questions import read_questions
from rlmodules.tasks.tables import read_table

ROWS = [
    {"question": 'Say "007", with its zeros;\nall of them.', "answer": "007"},
    {"question": "Où est 1,5?", "answer": "NA"},
    {"question": "Long", "answer": "12345678901234567890123"},
    {"question": "When", "answer": "2024-01-05"},
    {"question": "Is it", "answer": "true"},
]


def as_csv(rows, separator=",", end="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)


def questions(name, count=1, **columns):
    return as_lines({"question": f"{name}{number}", "answer": number, **columns} for number in range(count))


def levels(task):
    return [[item["question"] for item in level.rows] for level in task.all_levels]


CAPITALS = [{"Question": row["question"], " ANSWER ": row["answer"]} for row in ROWS]
SAVED = {
    "clean.csv": as_csv(ROWS),
    "windows.CSV": "\ufeff" + as_csv(CAPITALS, ";").replace("\n", "\r\n"),
    "blank.csv": "\n,\n" + as_csv(ROWS).replace("\nLong", "\n\n,\n  \nLong") + ",\n",
    "title.csv": "My questions, March\nsep=;\n\n" + as_csv(ROWS, ";"),
    "index.csv": as_csv([{"": number, **row} for number, row in enumerate(ROWS)]),
    "joined.csv": as_csv(ROWS[:2]) + "\ufeff" + as_csv(CAPITALS[2:]),
    "joined.jsonl": as_lines(ROWS[:2]) + "\ufeff" + as_lines(ROWS[2:]),
    "tabs.tsv": as_csv(ROWS, "\t"),
    "lines.jsonl": "\ufeff\r\n" + as_lines(CAPITALS).replace("\n", "\r\n\r\n"),
    "lines.json": as_lines(ROWS),
    "array.json": "\ufeff" + json.dumps(ROWS, indent=2),
    "array.jsonl": json.dumps(ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_problems_however_it_was_saved(tmp_path, name):
    task = make_task("math", path=write(tmp_path / name, SAVED[name]))
    assert [task.problem(0, index).item for index in range(5)] == [row | {"metadata": {}} for row in ROWS]


def test_questions_come_from_every_file_of_a_folder_that_has_no_training_files(tmp_path):
    write(tmp_path / "driving_test.tsv", "question\nLeft, or right?\n")
    labelled = [{"label": labels, "text": ["x", "y"]} for labels in (["A", "B"], ["1", "2"])]
    options = [*labelled, '["x", "y", null]', "['x' 'y']"]
    write(tmp_path / "more.jsonl", as_lines([{"question": "Pick", "choices": choices} for choices in options]))
    questions = [problem.question for problem in read_questions(make_task("blocksworld"), str(tmp_path))]
    assert questions == ["Left, or right?", *["Pick\nA) x\nB) y"] * 4]
    write(tmp_path / "train.csv", "question\nSeen\n")
    assert len(read_questions(make_task("blocksworld"), str(tmp_path))) == 1


def test_an_answer_is_an_options_own_label_before_it_is_a_text(tmp_path):
    row = {"question": "Pick", "choices": {"label": ["1", "2"], "text": ["2", "1"]}, "answer": "2"}
    assert make_task("math", path=write(tmp_path / "a.jsonl", as_lines([row]))).problem(0, 0).answer == "B"


def test_any_text_survives_a_csv_file(tmp_path):
    random = Random(0)
    for number in range(100):
        rows = [{name: "x" + "".join(random.choices('a,;\t|"\n é', k=6)) for name in "ab"} for _ in range(4)]
        path = write(tmp_path / f"{number}.csv", as_csv(rows, random.choice(",;\t|"), random.choice(["\n", "\r\n"])))
        assert read_table(path) == rows


def test_typed_values_become_the_text_that_their_author_meant(tmp_path):
    from pyarrow import array, parquet, table

    values = [True, 0, 10**25, 1e-7, 2.5]
    path = write(tmp_path / "a.jsonl", as_lines({"question": "?", "answer": value} for value in values))
    answers = [item["answer"] for item in make_task("math", path=path).all_levels[0].rows]
    assert answers == ["true", "0", "1" + "0" * 25, "0.0000001", "2.5"]
    day = datetime.date(2024, 1, 5)
    parquet.write_table(table({"Question": ["?"], "answer": [2**62 + 1], "day": [day]}), tmp_path / "a.parquet")
    problem = make_task("math", path=str(tmp_path / "a.parquet")).problem(0, 0)
    assert (problem.answer, problem.metadata) == (str(2**62 + 1), {"day": "2024-01-05"})
    parquet.write_table(table({"question": [b"Pi?"], "answer": array([3.14], "float32")}), tmp_path / "b.parquet")
    problem = make_task("math", path=str(tmp_path / "b.parquet")).problem(0, 0)
    assert (problem.question, problem.answer) == ("Pi?", "3.14")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "question,result\n1,2\n", r"no column 'answer'.*'result'.*answer_column"),
        ("a.csv", 'question,answer\n"two\nlines",1\n\nq,\n', "line 5: the column 'answer' is empty"),
        ("a.csv", "question,answer\nq,1\nAdd 1, 2,3\n", "line 3 is broken: more cells"),
        ("a.csv", 'question,answer\n"open,1\nq,2\n', "line 2 is broken"),
        ("a.csv", "question,answer,Answer\nq,1,2\n", "same name"),
        ("a.csv", "question,answer,level\nq,1,1\nr,2,\n", "line 3: the column 'level' is empty"),
        ("a.csv", "question,answer,level\nq,1,1\nr,2,#N/A\n", "line 3: '#N/A' is no level"),
        ("a.csv", "question,answer\n", "has no rows"),
        ("a.csv", "question,answer\né,1\n".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", "", "has no rows"),
        ("a.jsonl", questions("q", 2) + '\n{"question": "cut\n' + questions("r"), "line 4 is not valid JSON"),
        ("a.jsonl", '{"question": \n' + questions("q", 2), "line 1 is not valid JSON"),
        ("a.jsonl", questions("q") + "[1]\n", "line 2: a row must be an object"),
        ("a.jsonl", questions("q") + '{"question": "r", "answer": null}', "line 2: the column 'answer' is empty"),
        ("a.jsonl", questions("q", level=1) + questions("r"), "line 2: .*level"),
        ("a.json", '[\n{"question": "q", "answer": 1},\n{"question" 2}\n]', "line 3 is not valid JSON"),
        ("a.json", '[{"question": "q", "answer": 1}, {"question": "r"}]', "entry 2: there is no column"),
        ("a.json", '{"question": {"0": "q"}, "answer": {"0": 1}}', "holds a list or an object.*orient='records'"),
        ("a.jsonl", '{"question": "q", "answer": ["Lima"]}', "is a list"),
        ("a.jsonl", '{"question": "q", "choices": ["x", "y"], "answer": 1}', "none of the options.*first_option"),
        ("a.csv", "question,answer\nq,#DIV/0!\n", "line 2: .* a spreadsheet's error"),
        ("a.csv", "My quiz\n\nq,a\nq1,1\n", "no header with any of the columns question"),
        ("a.tsv", 'question\tanswer\n"Hamlet" is by?\tx\n', "line 2 is broken.*double those in it"),
        ("a.parquet", "text", "not a whole Parquet file"),
        ("a.xlsx", "text", "must end in"),
    ],
)
def test_a_broken_file_gets_one_error_with_its_place(tmp_path, name, text, message):
    with pytest.raises(ConfigError, match=rf"{name}.*{message}"):
        make_task("math", path=write(tmp_path / name, text))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Set data.task.path"),
        ({"path": "data/absent.csv"}, "does not exist"),
        ({"options": {"levl": 1}}, "'level'"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        make_task("math", **options)


@pytest.mark.parametrize("names", [["Level 2", "level_9", 10.0], ["Easy", "medium", "HARD"], [0.25, 0.5, 1]])
def test_a_column_gives_levels_easiest_first(tmp_path, names):
    path = write(tmp_path / "a.jsonl", "".join(questions("abc"[n], Difficulty=names[n]) for n in (2, 0, 1)))
    assert levels(make_task("math", path=path)) == [["a0"], ["b0"], ["c0"]]
    assert levels(make_task("math", path=path, options={"level_column": None})) == [["c0", "a0", "b0"]]


def test_levels_are_chosen_by_name_or_by_file_and_a_file_is_read_once_until_it_changes(tmp_path, monkeypatch):
    reads = []
    monkeypatch.setattr(listed, "read_table", lambda path, *args: reads.append(path) or read_table(path, *args))
    path = write(tmp_path / "a.jsonl", "".join(questions(name, tier=f"Level {n}") for n, name in enumerate("abc", 1)))
    other = write(tmp_path / "b.jsonl", questions("d"))
    chosen = [{"level": [1, 2]}, {"level": 3}, {"path": other, "level_column": None}]
    options = {"path": path, "options": {"level_column": "tier"}}
    assert levels(make_task("math", levels=chosen, **options)) == [["a0", "b0"], ["c0"], ["d0"]]
    assert reads == [path, other]
    with pytest.raises(ConfigError, match=r"no rows of level 4\. Its levels are 1, 2, 3"):
        levels(make_task("math", levels=[{"level": [3, 4]}], **options))
    write(tmp_path / "a.jsonl", questions("new", tier=1))
    assert levels(make_task("math", **options)) == [["new0"]]


@pytest.mark.parametrize(
    "layout",
    [
        "{level}/{split}.jsonl",
        "{split}/{level}.jsonl",
        "level{level}_{split}.jsonl",
        "{level}/{split}set.jsonl",
        "{level}/TrainData/{split}.jsonl",
        "{level}/eval/tTest_{split}.jsonl",
        "{level}/trainTestSplit/{split}Data.jsonl",
    ],
)
def test_a_folder_gives_levels_and_keeps_test_rows_out_of_training(tmp_path, layout):
    for level, split in (2, "train"), (2, "test"), (2, "dev"), (10, "train"), (10, "test"), (11, "test"):
        write(tmp_path / layout.format(level=level, split=split), questions(f"{split}{level}-", 8))
    task = make_task("math", path=str(tmp_path))
    assert task.level_count == 2
    drawn = {
        split: [{p.question[:-2] for p in task.splits.distinct(level, split, 8)} for level in range(3)]
        for split in ("train", "test")
    }
    assert drawn == {"train": [{"train2"}, {"train10"}, set()], "test": [{"test2"}, {"test10"}, {"test11"}]}


@pytest.mark.parametrize("splits", [["train"], ["train", "test"]])
def test_more_levels_take_no_more_scans_of_their_folder(tmp_path, monkeypatch, splits):
    scanned, rglob = [], Path.rglob
    monkeypatch.setattr(Path, "rglob", lambda root, pattern: scanned.append(root.name) or rglob(root, pattern))
    for count in 2, 20:
        for level, split in ((level, split) for level in range(count) for split in splits):
            write(tmp_path / f"{count}/{level}/{split}.jsonl", questions(f"{split}{level}-"))
        task = make_task("math", path=str(tmp_path / str(count)))
        assert len(levels(task)) == len(task.splits.lists) == count
    assert 0 < scanned.count("2") == scanned.count("20")


@pytest.mark.parametrize("chosen", [None, [{"level": 1}, {"level": 2}]])
def test_a_later_task_sees_what_changed_in_a_folder(tmp_path, chosen):
    write(tmp_path / "1/train.jsonl", questions("a"))
    write(tmp_path / "2/train.jsonl", questions("b"))
    assert make_task("math", path=str(tmp_path), levels=chosen).splits.lists[1]["test"] == []
    write(tmp_path / "1/train.jsonl", questions("new"))
    write(tmp_path / "2/test.jsonl", questions("c"))
    task = make_task("math", path=str(tmp_path), levels=chosen)
    assert levels(task) == [["new0"], ["b0"]] and task.problem(1, 0, "test").question == "c0"


def test_an_empty_file_of_a_level_is_refused(tmp_path):
    write(tmp_path / "1/train.jsonl", questions("q"))
    write(tmp_path / "2/train.jsonl", "\n")
    with pytest.raises(ConfigError, match=r"2/train\.jsonl has no rows"):
        make_task("math", path=str(tmp_path))


def test_a_test_file_follows_the_levels(tmp_path):
    path = write(tmp_path / "a.jsonl", questions("a", level=1) + questions("b", level=2))
    tests = write(tmp_path / "b.jsonl", questions("d", level=2) + questions("c", level=1))
    task = make_task("math", path=path, test_path=tests)
    assert [task.problem(level, 0, "test").question for level in (0, 1)] == ["c0", "d0"]
    with pytest.raises(ConfigError, match="test rows without a level"):
        make_task("math", path=path, test_path=write(tmp_path / "c.jsonl", questions("c"))).problem(0, 0, "test")


def test_a_hub_data_set_gives_its_subset_and_splits(tmp_path, monkeypatch):
    import datasets

    for split in "train", "test":
        write(tmp_path / f"{split}.jsonl", questions(split, 2))
    load, asked = datasets.load_dataset, set()

    def stand_in(name, subset, split):
        asked.add((name, subset))
        if name != "owner/set":
            raise FileNotFoundError("no such set")
        return load(str(tmp_path), split=split, cache_dir=str(tmp_path / ".cache"))

    monkeypatch.setattr(datasets, "load_dataset", stand_in)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    task = make_task("math", path="owner/set:main")
    assert levels(task) == [["train0", "train1"]] and task.problem(0, 0, "test").question.startswith("test")
    assert asked == {("owner/set", "main")}
    part = make_task("math", path="owner/set::train[:1]")
    assert levels(part) == [["train0"]] and part.problem(0, 0, "test").question.startswith("test")
    assert levels(make_task("math", path="owner/set::test")) == [["test0", "test1"]]
    with pytest.raises(ConfigError, match=r"owner/other is no file.*no such set"):
        make_task("math", path="owner/other")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '[{"target": 9, "nums": [1.0, 2, 3, 3]}, {"target": 23, "nums": ["30", 100, 93]}]'),
        ("a.jsonl", '{"input": "1,2,3,3", "output": "9"}\n{"input": "30,100,93", "output": "23"}'),
        ("a.csv", 'Target;Nums\n9.0;"[1, 2, 3, 3]"\n23;[ 30 100  93]'),
    ],
)
def test_countdown_reads_published_files_with_a_level_for_each_count(tmp_path, name, text):
    path = write(tmp_path / name, text)
    task = make_task("countdown", path=path, examples=2)
    assert levels(task) == [["Using 30, 100 and 93, make 23."], ["Using 1, 2, 3 and 3, make 9."]]
    assert task.judge(task.problem(0, 0), "30 + 93 - 100").correct and not task.judge(task.problem(0, 0), "23").correct
    assert len(task.messages(task.problem(0, 0))) == 5
    assert levels(make_task("countdown", path=path, levels=[{"max_value": 50}])) == levels(task)[1:]


@pytest.mark.parametrize(
    "row",
    [
        '{"nums": [1.5, 2], "target": 3}',
        '{"nums": [1, 2], "target": "1 + 2"}',
        '{"nums": [1, 2], "target": "1.000"}',
        '{"nums": "1,500; 2", "target": 3}',
    ],
)
def test_countdown_refuses_rows_that_are_not_whole_numbers(tmp_path, row):
    with pytest.raises(ConfigError, match=r"line 1: .* whole number"):
        make_task("countdown", path=write(tmp_path / "a.jsonl", row))


@pytest.mark.parametrize("cell", ["n/a", "N.A.", "NaN", "<NA>", "#NAME?", "#DIV/0!", "\u2014", "??"])
def test_a_placeholder_is_no_level(tmp_path, cell):
    with pytest.raises(ConfigError, match=r"line 2: .* is no level"):
        make_task("math", path=write(tmp_path / "a.jsonl", questions("a", level=1) + questions("b", level=cell)))


def test_a_level_that_is_named_as_a_test_level_is_not_trained_on(tmp_path):
    path = write(tmp_path / "a.jsonl", "".join(questions(name, level=n) for n, name in enumerate("abc", 1)))
    task = make_task("math", path=path, test_levels=[{"level": [2, "Level 3"]}])
    assert task.level_count == 1 and levels(task) == [["a0"], ["b0", "c0"]]
    assert make_task("countdown", test_levels=[{"min_numbers": 5, "max_numbers": 5}]).level_count == 3


def test_a_test_question_in_another_case_or_spacing_is_not_trained_on(tmp_path):
    path = write(tmp_path / "a.jsonl", questions("Say it ", 2))
    task = make_task("math", path=path, test_path=write(tmp_path / "b.jsonl", questions("say  IT\n")))
    assert [problem.question for problem in task.splits.distinct(0, "train", 9)] == ["Say it 1"]


def test_no_task_of_a_mixture_trains_on_what_another_is_evaluated_on(tmp_path):
    some, more, most = (write(tmp_path / f"{size}.jsonl", questions("q", size)) for size in (3, 20, 60))
    mix = [{"name": "math", "path": more, "label": "first"}, {"name": "math", "path": most, "test_path": some}]
    parts = make_task("mixture", mix=mix).parts.values()
    train, val, test = (
        {problem.question for part in parts for problem in part.splits.distinct(0, split, 60)}
        for split in ("train", "val", "test")
    )
    assert val and test >= {"q0", "q1", "q2"} and not train & (val | test)


def test_regrouping_a_large_files_levels_moves_no_row_out_of_training(tmp_path):
    path = tmp_path / "large.csv"
    path.write_text("\n".join(["question,answer,level", *(f"Question {n}?,{n},{n % 2}" for n in range(10_000))]))

    def questions(split, **options):
        lists = make_task("math", path=str(path), options=options).splits.lists
        return {item["question"] for parts in lists.values() for item in parts[split]}

    assert len(questions("test")) > 1100 and questions("test") == questions("test", level_column=None)


def test_a_held_out_level_is_never_trained_on_however_it_is_written():
    five = {"min_numbers": 5, "max_numbers": 5}
    task = make_task("countdown", test_levels=[five | {"max_value": 100}])
    assert [level.source.max_numbers for level in task.all_levels] == [2, 3, 4, 5] and task.level_count == 3
    for name, default in ("countdown", {"shuffle": True}), ("connect_four", {"rows": 6}), ("gcd", {"min_numbers": 2}):
        with pytest.raises(ConfigError, match="is in both"):
            make_task(name, levels=[{}], test_levels=[default])


@pytest.mark.parametrize(
    ("trained", "others"),
    [
        (["mathTrain"], ["mathTest", "eval"]),
        (["TrainSet"], ["TestSet", "algebra"]),
        (["contest"], ["std_dev"]),
        (["data-00000-of-00002", "data-00001-of-00002"], []),
        (["part-00000-1a2b.c000", "part-00001-1a2b.c000"], []),
    ],
)
def test_the_names_in_a_folder_say_what_trains_and_a_doubt_is_shown(tmp_path, caplog, trained, others):
    for name in trained + others:
        write(tmp_path / f"{name}.jsonl", questions(name))
    assert levels(make_task("math", path=str(tmp_path))) == [[f"{name}0" for name in trained]]
    assert all((name in caplog.text) == (name in others) for name in ("algebra", "std_dev"))


def test_a_run_says_which_number_each_named_level_has(tmp_path):
    task = make_task(
        "math", path=write(tmp_path / "a.jsonl", questions("q", level="hard") + questions("r", level="easy"))
    )
    assert task.notes == ["Metrics and logs number the levels of math: 0 is 'easy', 1 is 'hard'."]


@pytest.mark.parametrize(
    ("choices", "answer", "first"),
    [(["1", "2", "it's 3"], 2, 0), ("['1' '2'\n \"it's 3\"]", "C", None), ('[1, 2, "it\'s 3"]', "3", 1)],
)
def test_options_are_asked_alike_in_training_and_by_predict(tmp_path, choices, answer, first):
    path = write(tmp_path / "a.jsonl", as_lines([{"question": "1 + 2?", "choices": choices, "answer": answer}]))
    task = make_task("math", path=path, options={"first_option": first})
    assert task.problem(0, 0).answer == "C"
    assert task.problem(0, 0).question == read_questions(task, path)[0].question == "1 + 2?\nA) 1\nB) 2\nC) it's 3"
