"""Runs the manual's `python main.py` commands: `python -m tests.manual MODEL FOLDER`. Each `fit` is cut short."""

import os
import re
import shlex
import subprocess
import sys
from glob import glob
from pathlib import Path

from rlmodules import commands
from tests.runs import ROOT
from tests.tiny import SMOLLM

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORT = "--trainer.max_steps 1 --data.prompts_per_step 2 --data.eval_size 1 --model.group_size 2"
SHORT += " --trainer.num_sanity_val_steps 0"  # it validates after its step
NEEDS_RUNS = "reports.md"  # it goes on in the README's folder
TOO_LONG = "results.md"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def save_files(page):
    """A Python sample that begins with a file's name is saved under it."""
    files = [(match[1], code) for code in blocks(page, "python") if (match := re.match(r"# (\S+\.py)\n", code))]
    for name, text in files + [("questions.csv", table) for table in blocks(page, "csv")]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def run(line, model):
    words = shlex.split(line.replace("runs/NAME", "runs/first").replace(SMOLLM, model), comments=True)[2:]
    words = [path for word in words for path in (glob(word) if word.endswith("*") else [word])]
    if words[0] == "fit":  # after the configs, and before the flags
        place = max((at + 2 for at, word in enumerate(words) if word == "--config"), default=1)
        words[place:place] = ["--model.name", model, *SHORT.split()]
    if "--trainer.devices" in words:
        subprocess.run([sys.executable, ROOT / "main.py", *words], check=True)
    else:
        sys.argv = ["main.py", *words]
        commands.main()


def main(model, folder):
    for page in (page for page in PAGES if page.name != TOO_LONG):
        place = Path(folder, "README.md" if page.name == NEEDS_RUNS else page.name)
        if not place.exists():
            place.mkdir()
            (place / "configs").symlink_to(ROOT / "configs")
        os.chdir(place)
        save_files(page)
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
            if line.startswith("python main.py"):
                print(f"$ {line}", flush=True)
                run(line, model)
            elif line.startswith("printf"):
                subprocess.run(line, shell=True, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
