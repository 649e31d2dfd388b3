"""The page in headless Chromium, with the network switched off."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from rlmodules.episodes import Score
from rlmodules.report import write_report
from tests import logged
from tests.logged import episode

HTML = "</script><script>window.ran=1</script><img src=x onerror='window.ran=1'><!--<script><b>&amp;{{ 1 }}"
FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


@pytest.fixture(scope="module")
def browser():
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), "disable-sync", "window-size=1400,1000", *["no-sandbox"] * as_root]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    def open_page(*folders):
        browser.get(write_report(folders, tmp_path / "page.html").as_uri())
        # On a busy machine, `get` can return before the page's scripts have run. The last one writes the count.
        WebDriverWait(browser, 60).until(lambda page: any(texts(page, "#count")))
        return browser

    yield open_page
    assert browser.get_log("browser") == [], "a script failed, or the page asked for something outside it"


def texts(page, selector):
    return page.execute_script("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)


def drawn(page):
    """By the title of its chart: the values of each named trace, and the number of shapes on the screen."""
    return page.execute_script(
        """return Object.fromEntries([...document.querySelectorAll(".plot")].map((plot) => [
            plot.previousSibling.querySelector("select")?.value ?? plot.previousSibling.textContent,
            [Object.fromEntries(plot.data.filter((trace) => trace.name).map((trace) => [trace.name, trace.y])),
             [...plot.querySelectorAll(".plot path")].filter((path) => path.getBBox().width > 50).length],
        ]))"""
    )


def rows(scale=1.0, scope="sums/level_"):
    def row(step):
        levels = {f"{name}/{scope}{level}": 0.5 for name in ("train/share", "val/accuracy") for level in (2, 10)}
        overall = dict.fromkeys(["train/reward", "val/accuracy", "train/kl", "train/wins"], scale * step / 4)
        return (
            levels | overall | {f"train/accuracy/{scope}2": step / 2, "train/accuracy/sums": 1, "train/truncations": 0}
        )

    return [row(step) for step in range(3)]


def test_the_curves_and_the_levels_are_drawn(show, tmp_path):
    page = show(logged.run(tmp_path / "run", rows()))
    Select(page.find_element("id", "metric")).select_by_value("train/accuracy/sums")
    rising, halves = [0, 0.25, 0.5], {"sums level 2": [0.5] * 3, "sums level 10": [0.5] * 3}
    assert {title: traces for title, (traces, shapes) in drawn(page).items() if shapes} == {
        "Reward": {"train": rising},
        "Accuracy": {"val": rising},
        "KL to the reference": {"train": rising},
        "Level mix": halves,
        "Training accuracy per level": {"sums level 2": [0, 0.5, 1]},
        "Validation accuracy per level": halves,
        "Wins": {"train": rising},
        "train/accuracy/sums": {"train/accuracy/sums": [1, 1, 1]},
    }
    assert "The same throughout: truncations 0." in texts(page, ".note")
    page.find_element("id", "smoothing").send_keys(webdriver.Keys.END)
    assert drawn(page)["Reward"][0] == {"train": [0.125, 0.25, 0.375]}


def test_runs_are_compared_with_bands_over_seeds(show, tmp_path):
    settings = [(1, 0, 0.1), (2, 1, 0.1), (4, 0, 0.2)]
    folders = [
        logged.run(tmp_path / f"run{scale}", rows(scale), [[episode(f"r{scale}")]], seed_everything=seed, kl_coef=kl)
        for scale, seed, kl in settings
    ]
    page = show(*folders)
    assert drawn(page)["Reward"][0] == {"kl_coef=0.1, train": [0, 0.375, 0.75], "kl_coef=0.2, train": [0, 1, 2]}
    assert len(page.find_elements("css selector", "#curves figure:first-child .js-fill")) == 1
    assert texts(page, "#legend span") == ["kl_coef=0.1 (2 runs)", "kl_coef=0.2"]
    Select(page.find_element("id", "run")).select_by_value("run2")
    assert texts(page, ".episode .text") == ["r2$"]


def test_an_empty_run_draws_without_errors(show, tmp_path):
    assert texts(show(logged.run(tmp_path / "run")), "#count") == ["0 episodes in 0 groups"]


def test_filters_choose_episodes_and_a_group_stands_side_by_side(show, tmp_path):
    right, failed = Score(True, 1.0), Score(reward=None)
    first = [episode("a", score=right), episode("b~"), episode("c", level=1, group=1, question="Needle?")]
    second = [episode("d", score=right), episode("e needle", score=failed)]
    page = show(logged.run(tmp_path / "run", steps=[first, second, *([episode("z", level=2)] for _ in range(10))]))

    def shown(**choices):
        for name, value in choices.items():
            Select(page.find_element("id", name)).select_by_visible_text(value)
        return "".join(text[0] for text in texts(page, ".episode .text"))

    assert shown() == "z" * 10
    page.find_element("id", "more").click()
    assert shown() == "z" * 10 + "deabc"
    assert shown(level="0") == "deab"
    left, beside = (card.rect for card in page.find_elements("css selector", ".episode")[:2])
    assert left["y"] == beside["y"] and left["x"] + left["width"] <= beside["x"]
    assert shown(order="oldest first") == "abde"
    assert shown(level="all", outcome="correct") == "ad"
    assert shown(step="1") == "d"
    assert shown(outcome="verifier failed") == "e"
    assert shown(step="all", outcome="forced close") == "b"
    assert shown(outcome="all", kind="rewards differ") == "ab"
    shown(kind="all")
    page.find_element("id", "search").send_keys("NEEDLE")
    assert shown() == "ce" and texts(page, "#count") == ["2 episodes in 2 groups"]


def test_a_group_whose_returns_differ_is_not_flat(show, tmp_path):
    def played(name, group, first_return):
        return episode(name, "x", group=group, score=Score(False, 1.0, returns=[first_return, 1.0]))

    episodes = [played("a", 0, 0.5), played("b", 0, 0.5), played("c", 1, 0.5), played("d", 1, 0.0)]
    page = show(logged.run(tmp_path / "run", steps=[episodes]))
    Select(page.find_element("id", "kind")).select_by_visible_text("rewards differ")
    assert texts(page, "#count") == ["2 episodes in 1 group"]


def test_turns_are_numbered_and_their_tokens_marked(show, tmp_path):
    played = episode("<think>hm~</think>yes", "no", score=Score(turn_rewards=[0.25, 1]))
    page = show(logged.run(tmp_path / "run", steps=[[played]]))
    marked = {mark: "".join(texts(page, f".episode .{mark}")) for mark in ("thinking", "forced", "trained")}
    assert marked == {"thinking": "<think>hm~</think>", "forced": "~", "trained": "<think>hm</think>yes$no$"}
    assert texts(page, ".episode .role") == [
        "turn 1, assistant · 22 tokens · reward 0.25 · advantage -0.5 · forced close",
        "turn 1, user",
        "turn 2, assistant · 3 tokens · reward 1 · advantage 0.5",
    ]


def test_html_stays_text_wherever_it_comes_from(show, tmp_path):
    steps = [[episode(HTML, question=HTML, score=Score(reward=None, error=HTML, metrics={HTML: 1}))]]
    metrics = [row | {f"train/{HTML}": 1} for row in rows(scope="<b>bold<b>/level_")]
    first = logged.run(tmp_path / "<img src=x>", metrics, steps, model={"name": HTML})
    page = show(first, logged.run(tmp_path / "other", metrics, model={"name": "<i>it</i>"}))
    assert texts(page, ".episode .text") == [HTML + "$"] and texts(page, ".question") == [HTML]
    assert HTML in texts(page, "td") and "<b>bold<b> level 2" in texts(page, ".legendtext")
    assert page.execute_script("return [window.ran, document.images.length]") == [None, 0]
